"""Pulumi's property values: secrets, unknowns and paths."""

import json
from typing import Any

from google.protobuf import json_format, struct_pb2

from gpuyard.changes.paths import Path

UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
SIGNATURE = "4dabf18193072939515e22adb298388d"
SECRET = "1b47061264138c4ac30d75fd1eb44270"

Object = dict[str, Any]


def from_struct(struct: Any) -> Object:
    """Secrets stay wrapped. Whole numbers, which travel as floats, become integers again."""
    return dict(_with_integers(json_format.MessageToDict(struct)))


def to_struct(properties: Object) -> Any:
    struct = struct_pb2.Struct()
    struct.update(properties)
    return struct


def reveal(value: Any) -> Any:
    """A copy without secret wrappers or nulls."""
    if _is_secret(value):
        return reveal(value.get("value"))
    if isinstance(value, dict):
        return {key: revealed for key, item in value.items() if (revealed := reveal(item)) is not None}
    if isinstance(value, list):
        return [reveal(item) for item in value]
    return value


def conceal(value: Any, like: Any) -> Any:
    """Marks as secret whatever is secret at the same place in `like`."""
    if isinstance(value, dict) and isinstance(like, dict) and not _is_secret(like):
        return {key: conceal(item, like.get(key)) for key, item in value.items()}
    # A list is hidden whole, since the server may reorder it.
    return secret(value) if holds_secret(like) else value


def secret(value: Any) -> Object:
    return {SIGNATURE: SECRET, "value": value}


def holds_secret(value: Any) -> bool:
    return _is_secret(value) or any(holds_secret(item) for item in _children(value))


def holds_unknown(value: Any) -> bool:
    return bool(value == UNKNOWN) or any(holds_unknown(item) for item in _children(value))


def show_path(path: Path) -> str:
    steps = (f".{step}" if str(step).isidentifier() else f"[{json.dumps(step, ensure_ascii=False)}]" for step in path)
    return "".join(steps).removeprefix(".")


def is_within(path: Path, parent: Path) -> bool:
    return len(path) >= len(parent) and all(wanted in ("*", step) for wanted, step in zip(parent, path, strict=False))


def _is_secret(value: Any) -> bool:
    return isinstance(value, dict) and value.get(SIGNATURE) == SECRET


def _children(value: Any) -> list[Any]:
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []


def _with_integers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
