"""Follows references without giving notices, for rules that speak only if the stack declares all that is involved."""

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value


def all_of(holder: Resource, reference: Value, kind: str) -> list[Resource]:
    """Everything that a property names, or nothing if some of it lies outside this stack."""
    if not reference.given:
        return []
    found = holder.targets(reference, kind)
    return found if reference.unknown or len(found) >= len(reference.items()) else []


def one_of(holder: Resource, reference: Value, kind: str) -> Resource | None:
    """The resource that a property names, or None if that lies outside this stack or may be one of several."""
    found = holder.targets(reference, kind) if reference.given else []
    return found[0] if len(found) == 1 else None


def text_if_known(value: Value) -> str:
    """A value's text, or "" with no notice if it is unknown. An id or an ARN is then checked in the next preview."""
    return "" if value.unknown else value.text()


def is_set(value: Value) -> bool:
    """Whether the program sets a value. Providers fill in false, 0 and empty blocks for what it leaves out."""
    return value.given and value.raw not in (False, 0, {})


def set_among(block: Value, *keys: str) -> list[str]:
    """The paths of those of these properties that are set."""
    return [block.at(key) for key in keys if is_set(block[key])]


def known_at(value: Value, path: str) -> list[Value]:
    """The known values at a dotted path. Unlike `walk`, it gives no notice for the others, which are checked later."""
    found = [value]
    for key in path.split("."):
        found = [item for each in found if not each[key].unknown for item in each[key].items() if not item.unknown]
    return found
