"""Terraform's schemas and values. Blocks and attributes are both reduced to one kind of tree."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from tf.gen import tfplugin_pb2  # type: ignore[import-untyped]

from gpuyard.errors import Refusal
from gpuyard.properties import UNKNOWN

_Nested = tfplugin_pb2.Schema.NestedBlock
_COLLECTIONS = {_Nested.LIST: "list", _Nested.SET: "set", _Nested.MAP: "map"}


class BridgeError(Refusal):
    """An error that the engine is told of as the failure of one resource."""


@dataclass(frozen=True)
class Shape:
    kind: str
    """string, number, bool, dynamic, list, set, map or object."""
    item: "Shape | None" = None
    fields: dict[str, "Shape"] = field(default_factory=dict)
    settable: bool = True
    computed: bool = False
    sensitive: bool = False
    block: bool = False

    @property
    def element(self) -> "Shape":
        assert self.item, f"A {self.kind} has no elements."
        return self.item

    @property
    def is_sequence(self) -> bool:
        return self.kind in ("list", "set")

    def absent(self) -> Any:
        """What Terraform sends for something left out: no blocks, or a null attribute."""
        return self.zero() if self.block and self.item else None

    def zero(self) -> Any:
        zeros: dict[str, Any] = {"string": "", "number": 0, "bool": False, "list": [], "set": [], "map": {}}
        return zeros.get(self.kind)

    def filled(self, values: dict[str, Any]) -> dict[str, Any]:
        """Returns an object with every field present, since the wire format allows no gaps."""
        return {name: values.get(name, shape.absent()) for name, shape in self.fields.items()}


def of_block(block: Any) -> Shape:
    fields = {
        attribute.name: replace(
            _of_type(json.loads(attribute.type)),
            settable=attribute.required or attribute.optional,
            computed=attribute.computed,
            sensitive=attribute.sensitive,
        )
        for attribute in block.attributes
    }
    for nested in block.block_types:
        inner = of_block(nested.block)
        kind = _COLLECTIONS.get(nested.nesting)
        fields[nested.type_name] = Shape(kind, inner, block=True) if kind else inner
    return Shape("object", fields=fields, block=True)


def _of_type(description: Any) -> Shape:
    if isinstance(description, str):
        return Shape(description)
    kind, inner = description[:2]
    if kind == "object":
        return Shape(kind, fields={name: _of_type(each) for name, each in inner.items()})
    return Shape(kind, _of_type(inner))


def proposed(shape: Shape, prior: Any, config: Any) -> Any:
    """The state that Terraform's core offers a provider to plan from: the settings, plus what it computed before."""
    if config is None:
        return prior if shape.computed else None
    if config == UNKNOWN or not prior or not shape.block:
        return config
    if shape.kind == "object":
        return {name: proposed(each, prior.get(name), config[name]) for name, each in shape.fields.items()}
    if shape.kind == "map":
        return {key: proposed(shape.element, prior.get(key), item) for key, item in config.items()}
    if shape.kind == "list":
        padded = prior + [None] * len(config)
        return [proposed(shape.element, old, item) for old, item in zip(padded, config, strict=False)]
    # A set's members have no identity: one is kept only when the settings would lead to it again.
    return [next((old for old in prior if proposed(shape.element, old, item) == old), item) for item in config]
