"""Reads inputs whose parts may be absent, unknown or secret, and whose objects have keys that a plugin added."""

from typing import Any

from gpuyard.changes.state import MASK
from gpuyard.changes.steps import UNKNOWN

Inputs = dict[str, Any]


def at(value: Any, path: str) -> Any:
    """None where the dotted path ends early, unless it ends at something hidden."""
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else value if is_hidden(value) else None
    return value


def each_at(value: Any, path: str) -> list[Any]:
    found = at(value, path)
    return found if isinstance(found, list) else [] if found in (None, "") else [found]


def number_at(value: Any, path: str) -> float | None:
    found = at(value, path)
    return found if isinstance(found, int | float) else None


def is_hidden(value: Any) -> bool:
    return value in (UNKNOWN, MASK)


def holds_hidden(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(holds_hidden, value.values() if isinstance(value, dict) else value))
    return is_hidden(value)


def plain(value: Any) -> Any:
    """Without plugins' keys and empty parts, in which declared and deployed values differ while meaning the same."""
    if isinstance(value, dict):
        pairs = ((key, plain(item)) for key, item in value.items() if not key.startswith("__"))
        return {key: item for key, item in pairs if item not in (None, "", [], {}, 0)}
    return [plain(item) for item in value] if isinstance(value, list) else value


def without_defaults(value: Any) -> Any:
    """Deployed inputs as the program gave them. A plugin lists what it filled in under `__defaults`."""
    if isinstance(value, dict):
        added = ("__defaults", *(value.get("__defaults") or ()))
        return {key: without_defaults(item) for key, item in value.items() if key not in added}
    return [without_defaults(item) for item in value] if isinstance(value, list) else value


def changed_keys(before: Inputs, after: Inputs, deployed: Inputs) -> list[str]:
    """Giving an input the value that the cloud had chosen for it is no change."""
    old, new, live = plain(before), plain(after), plain(deployed)
    return sorted(
        key
        for key in old.keys() | new.keys()
        if old.get(key) != new.get(key) and not (key in new and new[key] == live.get(key))
    )
