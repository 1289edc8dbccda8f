"""Creates, updates and deletes objects, and waits for them as the official plugin does."""

import threading
import time
from collections.abc import Callable
from copy import deepcopy

from gpuyard.errors import Refusal
from gpuyard.properties import holds_unknown
from gpuyard.properties.paths import dig, parse_path
from yard_sandbox.kube import kueue
from yard_sandbox.kube.api import Api, ApiError, Object, tolerating

FIELD_MANAGER = "pulumi-kubernetes"
DEFAULT_TIMEOUT_SECONDS = 600
STRICT = {"fieldValidation": "Strict"}


class NotReady(Refusal):
    """The object exists, but what was awaited did not come about."""


class Objects:
    def __init__(self, api: Api, cancelled: threading.Event, *, upsert: bool, force: bool) -> None:
        self.api = api
        self._cancelled = cancelled
        self._upsert = upsert
        self._force = force

    def create(self, manifest: Object, *, is_patch: bool) -> Object:
        kueue.serve_kind_of(self.api, manifest)
        path = self.api.path_of(manifest)
        if not (is_patch or self._upsert) and self.api.find(path):
            raise ApiError(409, f'{manifest["kind"]} "{manifest["metadata"]["name"]}" already exists in the cluster.')
        return self._apply(manifest)

    def rehearse_creation(self, manifest: Object) -> None:
        """Has the server validate an object, even one whose namespace is to come or whose name is still taken."""
        if holds_unknown(manifest) or not self.api.describe_kind(manifest["apiVersion"], manifest["kind"]):
            return
        manifest = deepcopy(manifest)
        metadata = manifest["metadata"]
        if metadata.get("namespace") and not self.api.find(f"/api/v1/namespaces/{metadata['namespace']}"):
            metadata["namespace"] = "default"
        collection = self.api.path_of(manifest).rpartition("/")[0]
        # Validation comes before the name is found taken. A refusal by admission may not hold after other steps.
        with tolerating(403, 409):
            self.api.call("POST", collection, manifest, dryRun="All", **STRICT)

    def update(self, manifest: Object, ignored: list[str], *, preview: bool) -> Object:
        manifest = deepcopy(manifest)
        live = self.api.find(self.api.path_of(manifest))
        for *parents, last in map(parse_path, ignored):
            # Applying the live value neither undoes another controller's change nor conflicts with it.
            holder, value = dig(manifest, *parents), dig(live, *parents, last)
            if isinstance(holder, dict) and value is not None:
                holder[last] = value
        return self._apply(manifest, **({"dryRun": "All"} if preview else {}))

    def delete(self, manifest: Object, timeout: float, *, is_patch: bool) -> None:
        with tolerating(404):
            path = self.api.path_of(manifest)
            if is_patch:
                identity = {key: manifest["metadata"].get(key) for key in ("name", "namespace")}
                self.api.call("GET", path)
                self._apply({"apiVersion": manifest["apiVersion"], "kind": manifest["kind"], "metadata": identity})
                return
            policy = (annotation(manifest, "deletionPropagationPolicy") or "foreground").capitalize()
            self.api.call("DELETE", path, propagationPolicy=policy)
            self._wait(lambda: self.api.find(path) is None, manifest, timeout, "be deleted")

    def when_ready(self, live: Object, timeout: float) -> Object:
        """Waits for a Job or a Pod. Of the official plugin's waits, only these can hold up `pulumi up` for hours."""
        is_ready = {"Job": _job_is_done, "Pod": _pod_is_up}.get(live["kind"])
        if is_ready is None or annotation(live, "skipAwait") == "true":
            return live
        path = self.api.path_of(live)
        self._wait(lambda: is_ready(self.api.call("GET", path)), live, timeout, "be ready")
        return self.api.call("GET", path)

    def _apply(self, manifest: Object, **query: str) -> Object:
        force = self._force or annotation(manifest, "patchForce") == "true"
        path = self.api.path_of(manifest)
        return self.api.apply(path, manifest, FIELD_MANAGER, force=str(force).lower(), **STRICT, **query)

    def _wait(self, is_done: Callable[[], bool], manifest: Object, timeout: float, goal: str) -> None:
        stated = annotation(manifest, "timeoutSeconds")
        seconds = timeout or (int(stated) if stated.isdecimal() else DEFAULT_TIMEOUT_SECONDS)
        deadline, pause = time.monotonic() + seconds, 0.02
        while not is_done():
            if time.monotonic() > deadline or self._cancelled.wait(pause):
                raise NotReady(f'Gave up waiting for {manifest["kind"]} "{manifest["metadata"]["name"]}" to {goal}.')
            pause = min(pause * 1.5, 0.25)


def annotation(manifest: Object, name: str) -> str:
    return str(dig(manifest, "metadata", "annotations", f"pulumi.com/{name}") or "")


def _job_is_done(job: Object) -> bool:
    conditions = {item["type"]: item for item in dig(job, "status", "conditions") or [] if item["status"] == "True"}
    if failure := conditions.get("Failed"):
        raise NotReady(f'Job "{job["metadata"]["name"]}" failed: {failure.get("message")}')
    return "Complete" in conditions


def _pod_is_up(pod: Object) -> bool:
    if dig(pod, "status", "phase") == "Failed":
        raise NotReady(f'Pod "{pod["metadata"]["name"]}" failed.')
    return dig(pod, "status", "phase") in ("Running", "Succeeded")
