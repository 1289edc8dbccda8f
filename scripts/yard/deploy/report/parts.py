"""The parts of a report's lines. Each format decides how to escape them."""


class Code(str):
    """A name, a value or a command, within a line."""


class Block(str):
    """Lines that keep their shape. It ends an entry."""


Entry = tuple[str, ...]
