"""What a plan changes, in the terms of Pulumi's detailed diffs."""

from collections.abc import Iterator
from typing import Any

from gpuyard.properties import UNKNOWN, Object, holds_unknown
from gpuyard.properties.paths import Path, dig, is_within
from yard_sandbox.bridge.convert import pulumi_path, to_pulumi
from yard_sandbox.bridge.names import Node
from yard_sandbox.bridge.shapes import Shape
from yard_sandbox.bridge.terraform import Plan


def detailed(node: Node, plan: Plan) -> dict[Path, str]:
    """Each changed property with its kind of change: ADD, DELETE or UPDATE, and `_REPLACE` if it forces one."""
    before = plan.prior.values if plan.prior else {}
    found: dict[Path, str] = {}
    for path, kind in _differences(node.shape, before, plan.planned.values, plan.config, plan.loose, ()):
        replaces = any(is_within(path, cause) or is_within(cause, path) for cause in plan.replacing)
        shown = pulumi_path(node, path) or path[:1]
        if replaces or shown not in found:
            found[shown] = f"{kind}_REPLACE" if replaces else kind
    # Such as `tagsAll`, which follows `tags`. It is named only when nothing else explains the update.
    outputs = {field.pulumi for field in node.by_terraform.values() if not field.node.shape.settable} | {"tagsAll"}
    return {path: kind for path, kind in found.items() if path[0] not in outputs or "REPLACE" in kind} or found


def _differences(shape: Shape, old: Any, new: Any, config: Any, loose: bool, path: Path) -> Iterator[tuple[Path, str]]:
    def is_nothing(value: Any) -> bool:
        return not value if loose else value in (None, [], {})

    def differs(one: Any, other: Any) -> bool:
        return any(_differences(shape.element, one, other, None, loose, ()))

    if new == UNKNOWN:
        # What the provider merely computes again is no change of the user's.
        if holds_unknown(config):
            yield path, "ADD" if is_nothing(old) else "UPDATE"
    elif is_nothing(old) or is_nothing(new):
        if is_nothing(old) != is_nothing(new):
            is_value = not (shape.item or shape.fields) and None not in (old, new) and "" not in (old, new)
            yield path, "UPDATE" if is_value else "ADD" if is_nothing(old) else "DELETE"
    elif shape.kind == "set":
        unmatched = any(all(differs(one, other) for other in new) for one in old)
        if unmatched or len(old) != len(new) or holds_unknown(config):
            yield path, "UPDATE"
    elif shape.item or shape.fields:
        steps = range(max(len(old), len(new))) if shape.kind == "list" else old | new
        for step in steps:
            inner = shape.item or shape.fields[str(step)]
            parts = (dig(old, step), dig(new, step), UNKNOWN if config == UNKNOWN else dig(config, step))
            if shape.kind == "map" and (step in old) != (step in new):
                yield (*path, step), "ADD" if step in new else "DELETE"
            else:
                yield from _differences(inner, *parts, loose, (*path, step))
    elif old != new:
        yield path, "UPDATE"


def refreshed_inputs(node: Node, inputs: Object, before: Object, after: Object) -> Object:
    """Derives the inputs that would give what a refresh found. What didn't change keeps the user's spelling."""
    found = to_pulumi(node, after, inputs_only=True)
    result = dict(inputs)
    for field in node.by_terraform.values():
        shape, name = field.node.shape, field.terraform
        is_users = shape.settable and (field.pulumi in inputs or not shape.computed)
        if is_users and any(_differences(shape, before.get(name), after.get(name), None, True, ())):
            result[field.pulumi] = found.get(field.pulumi)
    return {name: value for name, value in result.items() if value is not None}
