"""Converts properties to and from the protobuf Structs in which Pulumi's processes exchange them."""

from typing import Any

from google.protobuf.struct_pb2 import Struct

from gpuyard.properties import Object


def to_struct(properties: Object) -> Any:
    struct = Struct()
    struct.update(properties)
    return struct


def from_struct(struct: Any) -> Object:
    """Returns plain values, with secrets still wrapped. Unlike `MessageToDict`, it takes a NaN or an infinity."""
    return {key: _plain(value) for key, value in struct.fields.items()}


def _plain(value: Any) -> Any:
    match value.WhichOneof("kind"):
        case "struct_value":
            return from_struct(value.struct_value)
        case "list_value":
            return [_plain(item) for item in value.list_value.values]
        case "number_value":
            return int(value.number_value) if value.number_value.is_integer() else value.number_value
        case "string_value" | "bool_value" as kind:
            return getattr(value, kind)
    return None
