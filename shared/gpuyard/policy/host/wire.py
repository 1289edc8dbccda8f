"""Turns the engine's protobuf properties into plain values."""

from typing import Any

from gpuyard.policy.resources.values import UNKNOWN, Secret, Value

# The protocol's marks for an unknown string, boolean, number, list, object, asset and archive, and for a secret.
UNKNOWN_MARKERS = {
    *("04da6b54-80e4-46f7-96ec-b56ff0331ba9", "1c4a061d-8072-4f0a-a4cb-0ff528b18fe7"),
    *("3eeb2bf0-c639-47a8-9e75-3b44932eb421", "6a19a0b0-7e62-4c92-b797-7f8e31da9cc2"),
    *("dd056dcd-154b-4c76-9bd3-c8f88648b5ff", "030794c1-ac77-496b-92df-f27374a8bd58"),
    "e48ece36-62e2-4504-bad9-02848725956a",
}
SIGNATURE_KEY, SECRET_SIGNATURE = "4dabf18193072939515e22adb298388d", "1b47061264138c4ac30d75fd1eb44270"


def properties(struct: Any) -> Value:
    return Value(_object(struct))


def _object(struct: Any) -> Any:
    entries = {key: _plain(value) for key, value in struct.fields.items()}
    if entries.get(SIGNATURE_KEY) == SECRET_SIGNATURE:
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
