"""Compares a resource's inputs, whose objects have keys that a plugin added."""

from typing import Any

Inputs = dict[str, Any]


def plain(value: Any) -> Any:
    """Drops plugins' keys and empty parts, in which declared and deployed values differ while meaning the same."""
    if isinstance(value, dict):
        pairs = ((key, plain(item)) for key, item in value.items() if not key.startswith("__"))
        return {key: item for key, item in pairs if item not in (None, "", [], {}, 0)}
    return [plain(item) for item in value] if isinstance(value, list) else value


def without_defaults(value: Any) -> Any:
    """Returns deployed inputs as the program gave them. A plugin lists what it filled in under `__defaults`."""
    if isinstance(value, dict):
        added = ("__defaults", *(value.get("__defaults") or ()))
        return {key: without_defaults(item) for key, item in value.items() if key not in added}
    return [without_defaults(item) for item in value] if isinstance(value, list) else value


def changed_keys(before: Inputs, after: Inputs, deployed: Inputs) -> list[str]:
    """Lists the inputs that differ. Giving one the value that the cloud had chosen for it is no change."""
    old, new, live = plain(before), plain(after), plain(deployed)
    return sorted(
        key
        for key in old.keys() | new.keys()
        if old.get(key) != new.get(key) and not (key in new and new[key] == live.get(key))
    )
