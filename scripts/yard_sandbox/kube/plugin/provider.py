"""Pulumi's provider protocol. Whichever cluster a program names, objects go to the sandbox's."""

import base64
import functools
import hashlib
import secrets
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import empty_pb2
from pulumi.runtime.proto import plugin_pb2, provider_pb2, provider_pb2_grpc

from gpuyard.errors import Refusal
from gpuyard.properties import UNKNOWN, conceal, holds_unknown, reveal, secret
from gpuyard.properties.paths import dig, show_path
from gpuyard.properties.structs import from_struct, to_struct
from yard_sandbox.kube.api import Api, ApiError, Object, tolerating
from yard_sandbox.kube.plugin import releases
from yard_sandbox.kube.plugin.changes import Change, as_declared, changes
from yard_sandbox.kube.plugin.configuration import changed_settings, is_on
from yard_sandbox.kube.plugin.objects import NotReady, Objects, annotation

Response = provider_pb2.DiffResponse
Handler = Callable[["Provider", Any, Any], Any]


def reporting_errors(handler: Handler) -> Handler:
    @functools.wraps(handler)
    def handle(provider: "Provider", request: Any, context: Any) -> Any:
        if _type_of(request) == releases.TYPE:
            return releases.answer(handler.__name__, request)
        try:
            return handler(provider, request, context)
        except (NotReady, Refusal) as error:
            return context.abort(grpc.StatusCode.UNKNOWN, str(error))

    return handle


class Provider(provider_pb2_grpc.ResourceProviderServicer):
    """One configured provider. `kubeconfig` is asked for at first use, and may start the cluster."""

    def __init__(self, kubeconfig: Path | Callable[[], Path]) -> None:
        self._kubeconfig = kubeconfig
        self._settings: Object = {}
        self._cancelled = threading.Event()

    @functools.cached_property
    def _objects(self) -> Objects:
        api = Api(self._kubeconfig() if callable(self._kubeconfig) else self._kubeconfig)
        upsert, force = (is_on(self._settings, name) for name in ("upsertExistingObjects", "enablePatchForce"))
        return Objects(api, self._cancelled, upsert=upsert, force=force)

    def GetPluginInfo(self, request: Any, context: Any) -> Any:
        from importlib.metadata import version

        return plugin_pb2.PluginInfo(version=version("pulumi-kubernetes"))

    def Cancel(self, request: Any, context: Any) -> Any:
        self._cancelled.set()
        return empty_pb2.Empty()

    def CheckConfig(self, request: Any, context: Any) -> Any:
        return provider_pb2.CheckResponse(inputs=request.news)

    def DiffConfig(self, request: Any, context: Any) -> Any:
        diffs, replaces = changed_settings(reveal(from_struct(request.olds)), reveal(from_struct(request.news)))
        return Response(changes=Response.DIFF_SOME if diffs else Response.DIFF_NONE, diffs=diffs, replaces=replaces)

    def Configure(self, request: Any, context: Any) -> Any:
        self._settings = reveal(from_struct(request.args))
        return provider_pb2.ConfigureResponse(acceptSecrets=True, supportsPreview=True)

    @reporting_errors
    def Check(self, request: Any, context: Any) -> Any:
        marked = from_struct(request.news)
        manifest, old = reveal(marked), reveal(from_struct(request.olds))
        if "kind" not in manifest or "apiVersion" not in manifest:
            raise ApiError(0, f"The sandbox deploys plain Kubernetes objects only, not {_type_of(request)}.")
        metadata = manifest.setdefault("metadata", {})
        if metadata != UNKNOWN:
            if "generateName" in metadata and "name" not in metadata:
                raise ApiError(0, "Server-side apply does not support metadata.generateName. Leave the name out.")
            if "name" not in metadata:
                kept = annotation(old, "autonamed") == "true"
                metadata["name"] = old["metadata"]["name"] if kept else _automatic_name(request)
                if metadata.setdefault("annotations", {}) != UNKNOWN:
                    metadata["annotations"]["pulumi.com/autonamed"] = "true"
            if "namespace" in self._settings and "namespace" not in metadata and self._is_namespaced(manifest):
                metadata["namespace"] = self._settings["namespace"]
        if manifest["kind"] == "Secret":
            _fold_string_data(manifest)
        return provider_pb2.CheckResponse(inputs=to_struct(_concealed(manifest, marked)))

    @reporting_errors
    def Diff(self, request: Any, context: Any) -> Any:
        live, new = reveal(from_struct(request.olds)), reveal(from_struct(request.news))
        old = as_declared(live, live["__inputs"])
        mutable = {kind for kind in ("ConfigMap", "Secret") if is_on(self._settings, f"enable{kind}Mutable")}
        found = changes(
            old, new, list(request.ignoreChanges), mutable | ({new["kind"]} if _is_patch(request) else set())
        )
        replaces = [show_path(change.path) for change in found if change.replaces]
        same_name = all(dig(old, "metadata", key) == dig(new, "metadata", key) for key in ("name", "namespace"))
        return Response(
            changes=Response.DIFF_SOME if found else Response.DIFF_NONE,
            replaces=replaces,
            deleteBeforeReplace=bool(replaces) and same_name and annotation(new, "autonamed") != "true",
            detailedDiff={show_path(change.path): _property_diff(change) for change in found},
            hasDetailedDiff=True,
        )

    @reporting_errors
    def Create(self, request: Any, context: Any) -> Any:
        inputs = from_struct(request.properties)
        if request.preview:
            if not _is_patch(request):
                self._objects.rehearse_creation(reveal(inputs))
            return provider_pb2.CreateResponse(properties=request.properties)
        live = self._objects.create(reveal(inputs), is_patch=_is_patch(request))
        live = self._awaited(live, inputs, request.timeout, context)
        return provider_pb2.CreateResponse(id=_id_of(live), properties=_state(live, inputs))

    @reporting_errors
    def Update(self, request: Any, context: Any) -> Any:
        inputs = from_struct(request.news)
        if request.preview and holds_unknown(inputs):
            return provider_pb2.UpdateResponse(properties=request.news)
        live = self._objects.update(reveal(inputs), list(request.ignoreChanges), preview=request.preview)
        if not request.preview:
            live = self._awaited(live, inputs, request.timeout, context)
        return provider_pb2.UpdateResponse(properties=_state(live, inputs))

    @reporting_errors
    def Read(self, request: Any, context: Any) -> Any:
        marked = from_struct(request.inputs)
        declared = reveal(marked)
        api = self._objects.api
        with tolerating(404):
            live = api.call("GET", api.path_of(declared or _identity_of(request)))
            inputs = _concealed(as_declared(live, declared or _importable(live)), marked)
            return provider_pb2.ReadResponse(id=request.id, properties=_state(live, inputs), inputs=to_struct(inputs))
        return provider_pb2.ReadResponse()

    @reporting_errors
    def Delete(self, request: Any, context: Any) -> Any:
        self._objects.delete(reveal(from_struct(request.properties)), request.timeout, is_patch=_is_patch(request))
        return empty_pb2.Empty()

    def _is_namespaced(self, manifest: Object) -> bool:
        kind = self._objects.api.describe_kind(manifest["apiVersion"], manifest["kind"])
        return kind is None or kind["namespaced"]

    def _awaited(self, live: Object, inputs: Object, timeout: float, context: Any) -> Object:
        try:
            return self._objects.when_ready(live, timeout)
        except NotReady as error:
            _report_partial_state(live, inputs, str(error), context)
            raise


def _property_diff(change: Change) -> Any:
    kind = f"{change.kind}_REPLACE" if change.replaces else change.kind
    return provider_pb2.PropertyDiff(kind=getattr(provider_pb2.PropertyDiff, kind))


def _report_partial_state(live: Object, inputs: Object, reason: str, context: Any) -> None:
    """Tells Pulumi that the object exists though its step failed, or Pulumi would forget it."""
    from google.rpc import status_pb2  # type: ignore[import-untyped]

    status = status_pb2.Status(code=grpc.StatusCode.UNKNOWN.value[0], message=reason)
    status.details.add().Pack(
        provider_pb2.ErrorResourceInitFailed(
            id=_id_of(live), properties=_state(live, inputs), inputs=to_struct(inputs), reasons=[reason]
        )
    )
    context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])


def _state(live: Object, inputs: Object) -> Any:
    metadata = {key: value for key, value in live["metadata"].items() if key != "managedFields"}
    return to_struct({**_concealed({**live, "metadata": metadata}, inputs), "__inputs": inputs})


def _concealed(manifest: Object, like: Object) -> Object:
    always = {"data": secret(None), "stringData": secret(None)} if manifest["kind"] == "Secret" else {}
    return dict(conceal(manifest, like | always))


def _fold_string_data(manifest: Object) -> None:
    """Moves a Secret's `stringData` into `data`, which is all that the server stores and later runs compare."""
    if "stringData" in manifest and not holds_unknown(manifest):
        for key, text in manifest.pop("stringData").items():
            manifest.setdefault("data", {})[key] = base64.b64encode(str(text).encode()).decode()


def _automatic_name(request: Any) -> str:
    suffix = hashlib.sha256(request.randomSeed or secrets.token_bytes()).hexdigest()[:8]
    return f"{request.urn.split('::', 3)[3]}-{suffix}"


def _type_of(request: Any) -> str:
    return str(request.urn.split("::")[2].split("$")[-1])


def _is_patch(request: Any) -> bool:
    return _type_of(request).endswith("Patch")


def _id_of(live: Object) -> str:
    return "/".join(filter(None, (live["metadata"].get("namespace"), live["metadata"]["name"])))


def _identity_of(request: Any) -> Object:
    _, api_version, kind = _type_of(request).split(":")
    namespace, _, name = request.id.rpartition("/")
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": api_version.removeprefix("core/"), "kind": kind, "metadata": metadata}


def _importable(live: Object) -> Object:
    metadata = {key: live["metadata"].get(key) for key in ("name", "namespace", "labels", "annotations")}
    return dict(reveal({**live, "metadata": metadata, "status": None}))
