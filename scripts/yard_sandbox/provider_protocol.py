"""The parts of Pulumi's provider protocol that all the stand-in plugins answer alike."""

import functools
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import grpc
from pulumi.runtime.proto import plugin_pb2, provider_pb2, provider_pb2_grpc, status_pb2
from pulumi.runtime.proto.provider_pb2 import DiffResponse, PropertyDiff

from gpuyard.errors import Refusal
from gpuyard.properties import Object, reveal
from gpuyard.properties.paths import Path, show_path
from gpuyard.properties.structs import from_struct

Handler = Callable[[Any, Any, Any], Any]


class StandInProvider(provider_pb2_grpc.ResourceProviderServicer):
    package: str

    def GetPluginInfo(self, request: Any, context: Any) -> Any:
        return plugin_pb2.PluginInfo(version=version(f"pulumi-{self.package}"))

    def CheckConfig(self, request: Any, context: Any) -> Any:
        return provider_pb2.CheckResponse(inputs=request.news)


def reporting_errors(handler: Handler) -> Handler:
    @functools.wraps(handler)
    def handle(provider: Any, request: Any, context: Any) -> Any:
        try:
            return handler(provider, request, context)
        except Refusal as error:
            return context.abort(grpc.StatusCode.UNKNOWN, str(error))

    return handle


def given(struct: Any) -> Object:
    """Reads a request's properties, without secrets' wrappers or nulls."""
    return dict(reveal(from_struct(struct)))


def type_of(request: Any) -> str:
    return str(request.urn.split("::")[2].rpartition("$")[2])


def plain_diff(changed: Sequence[str], replaces: Sequence[str]) -> Any:
    changes = DiffResponse.DIFF_SOME if changed else DiffResponse.DIFF_NONE
    return DiffResponse(changes=changes, diffs=changed, replaces=replaces)


def detailed_diff(found: Mapping[Path, str], **fields: Any) -> Any:
    """Answers with each property's kind of change: ADD, DELETE or UPDATE, and `_REPLACE` if it forces one."""
    kinds = {show_path(path): PropertyDiff(kind=PropertyDiff.Kind.Value(kind)) for path, kind in found.items()}
    changes = DiffResponse.DIFF_SOME if found else DiffResponse.DIFF_NONE
    return DiffResponse(changes=changes, hasDetailedDiff=True, detailedDiff=kinds, **fields)


def report_partial_state(context: Any, error: Exception, identifier: str, properties: Any, inputs: Any) -> None:
    """Tells Pulumi that the resource exists though its step failed, or Pulumi would forget it."""
    status = status_pb2.Status(code=grpc.StatusCode.UNKNOWN.value[0], message=str(error))
    status.details.add().Pack(
        provider_pb2.ErrorResourceInitFailed(id=identifier, properties=properties, inputs=inputs, reasons=[str(error)])
    )
    context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
