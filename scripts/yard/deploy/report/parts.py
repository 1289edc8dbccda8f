"""What a report's lines are made of. Each format decides how to keep a part as text."""


class Code(str):
    """A name, a value or a command, within a line."""


class Block(str):
    """Lines that keep their shape. It ends an entry."""


Entry = tuple[str, ...]
