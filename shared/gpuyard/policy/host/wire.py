"""Turns the engine's protobuf properties into plain values."""

from typing import Any

from pulumi_policy import deserialize, proxy

from gpuyard.policy.resources.values import UNKNOWN, Secret, Value

UNKNOWN_MARKERS = frozenset(marker for name, marker in vars(proxy).items() if name.startswith("UNKNOWN_"))


def properties(struct: Any) -> Value:
    return Value(_object(struct))


def _object(struct: Any) -> Any:
    entries = {key: _plain(value) for key, value in struct.fields.items()}
    if entries.get(deserialize.SPECIAL_SIG_KEY) == deserialize.SPECIAL_SECRET_SIG:
        return Secret(entries.get("value"))
    return entries


def _plain(value: Any) -> Any:
    match value.WhichOneof("kind"):
        case "string_value":
            return UNKNOWN if value.string_value in UNKNOWN_MARKERS else value.string_value
        case "number_value":
            return value.number_value
        case "bool_value":
            return value.bool_value
        case "struct_value":
            return _object(value.struct_value)
        case "list_value":
            return [_plain(item) for item in value.list_value.values]
    return None
