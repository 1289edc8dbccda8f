"""Stands in for Kueue, whose controller the sandbox can't run: its objects are kept, and queued Jobs start at once."""

import threading
import time
from contextlib import suppress

from yard_sandbox.kube.api import Api, ApiError, Object, tolerating

GROUP = "kueue.x-k8s.io"
QUEUE_LABEL = f"{GROUP}/queue-name"
ADMITTED = "sandbox.gpuyard/admitted"
KINDS = ("AdmissionCheck", "ClusterQueue", "LocalQueue", "ProvisioningRequestConfig", "ResourceFlavor")
PATIENCE_SECONDS = 30


def serve_kind_of(api: Api, manifest: Object) -> None:
    """Has the cluster keep objects of this kind, without a schema, if it is Kueue's and isn't served yet."""
    (group, _, version), kind = manifest["apiVersion"].partition("/"), manifest["kind"]
    if group != GROUP or kind not in KINDS or api.describe_kind(manifest["apiVersion"], kind):
        return
    plural, anything = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    definition = {
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced" if kind == "LocalQueue" else "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": anything}}],
        },
    }
    with tolerating(409):
        api.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not api.describe_kind(manifest["apiVersion"], kind) and time.monotonic() < deadline:
        time.sleep(0.1)


def keep_admitting(api: Api, stopped: threading.Event) -> None:
    while not stopped.wait(1):
        with suppress(ApiError):
            _admit_jobs(api)


def _admit_jobs(api: Api) -> None:
    """Admits each queued Job, but only once, so that suspending it by hand shows what a preemption does."""
    for job in api.items("/apis/batch/v1/jobs", labelSelector=f"{QUEUE_LABEL},!{ADMITTED}"):
        metadata = job["metadata"]
        namespace, name, queue = metadata["namespace"], metadata["name"], metadata["labels"][QUEUE_LABEL]
        if api.find(f"/apis/{GROUP}/v1beta2/namespaces/{namespace}/localqueues/{queue}"):
            admission = {"metadata": {"labels": {ADMITTED: "true"}}, "spec": {"suspend": False}}
            with tolerating(404):
                api.call("PATCH", f"/apis/batch/v1/namespaces/{namespace}/jobs/{name}", admission)
