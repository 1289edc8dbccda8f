"""The resources that pulumi-gcp takes from Google's beta provider, which conda-forge doesn't carry."""

from gpuyard.properties import UNKNOWN, Object
from yard_sandbox.bridge.names import Node, sdk_class
from yard_sandbox.bridge.pool import Kind
from yard_sandbox.bridge.shapes import Shape, proposed
from yard_sandbox.bridge.terraform import Plan, State

_GIVEN = Shape("string")
_CHOSEN = Shape("string", settable=False, computed=True)

RESOURCES = {
    "gcp:projects/serviceIdentity:ServiceIdentity": (
        "google_project_service_identity",
        {
            "id": _CHOSEN,
            "email": _CHOSEN,
            "member": _CHOSEN,
            "project": Shape("string", computed=True),
            "service": _GIVEN,
        },
    ),
}


def kind(token: str) -> Kind:
    name, fields = RESOURCES[token]
    return Kind(name, Node(Shape("object", fields=fields, block=True), sdk_class(token)))


def plan(shape: Shape, prior: State | None, config: Object) -> Plan:
    """Plans a change without a provider. None of these can be changed in place, so any change replaces."""
    offered = proposed(shape, prior.values if prior else None, config)
    planned = {name: UNKNOWN if value is None else value for name, value in offered.items()}
    return Plan(prior, config, State(planned), [(name,) for name in config], loose=False)
