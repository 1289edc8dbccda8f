"""Reads a resource's properties as Pulumi encodes them: plain JSON, with marks for what is unknown or secret."""

from collections.abc import Callable
from typing import Any

Object = dict[str, Any]

UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
"""Stands for a value that only deployment will tell."""
UNKNOWN_MARKERS = {
    *(UNKNOWN, "1c4a061d-8072-4f0a-a4cb-0ff528b18fe7", "3eeb2bf0-c639-47a8-9e75-3b44932eb421"),
    *("6a19a0b0-7e62-4c92-b797-7f8e31da9cc2", "dd056dcd-154b-4c76-9bd3-c8f88648b5ff"),
    *("030794c1-ac77-496b-92df-f27374a8bd58", "e48ece36-62e2-4504-bad9-02848725956a"),
}
"""A policy pack gets one mark for each type: string, boolean, number, list, object, asset and archive."""
SIGNATURE, SECRET = "4dabf18193072939515e22adb298388d", "1b47061264138c4ac30d75fd1eb44270"
MASK = "[secret]"


def secret(value: Any) -> Object:
    return {SIGNATURE: SECRET, "value": value}


def is_secret(value: Any) -> bool:
    return isinstance(value, dict) and value.get(SIGNATURE) == SECRET


def masked(value: Any) -> Any:
    """Returns a copy with MASK in place of each secret."""
    if isinstance(value, dict):
        return MASK if is_secret(value) else {key: masked(item) for key, item in value.items()}
    return [masked(item) for item in value] if isinstance(value, list) else value


def replaced(value: Any, mark: str, by: Any) -> Any:
    """Returns a copy with `by` in place of each `mark`, such as UNKNOWN or MASK."""
    if isinstance(value, dict):
        return {key: replaced(item, mark, by) for key, item in value.items()}
    if isinstance(value, list):
        return [replaced(item, mark, by) for item in value]
    return by if value == mark else value


def reveal(value: Any) -> Any:
    """Returns a copy without secrets' wrappers or nulls."""
    if is_secret(value):
        return reveal(value.get("value"))
    if isinstance(value, dict):
        return {key: revealed for key, item in value.items() if (revealed := reveal(item)) is not None}
    return [reveal(item) for item in value] if isinstance(value, list) else value


def conceal(value: Any, like: Any) -> Any:
    """Marks as secret whatever is secret at the same place in `like`."""
    if isinstance(value, dict) and isinstance(like, dict) and not is_secret(like):
        return {key: conceal(item, like.get(key)) for key, item in value.items()}
    # A list is hidden whole, since a server may reorder it.
    return secret(value) if _holds(like, is_secret) else value


def is_hidden(value: Any) -> bool:
    return value in (UNKNOWN, MASK)


def holds_hidden(value: Any) -> bool:
    return _holds(value, is_hidden)


def holds_unknown(value: Any) -> bool:
    return _holds(value, lambda part: part == UNKNOWN)


def _holds(value: Any, test: Callable[[Any], bool]) -> bool:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return test(value) or any(_holds(part, test) for part in parts)


def at(value: Any, path: str) -> Any:
    """Follows a dotted path. Returns None where it ends early, unless it ends at something hidden."""
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else value if is_hidden(value) else None
    return value


def each_at(value: Any, path: str) -> list[Any]:
    found = at(value, path)
    return found if isinstance(found, list) else [] if found in (None, "") else [found]


def number_at(value: Any, path: str) -> float | None:
    found = at(value, path)
    return found if isinstance(found, int | float) else None
