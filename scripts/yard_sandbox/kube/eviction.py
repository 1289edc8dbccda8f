"""Takes a pod's node away, as far as its Job can tell."""

from pathlib import Path

from gpuyard.jobs.workloads import RUN_LABEL, index_of
from yard_sandbox.kube.api import Api, namespaced, tolerating


def evict(kubeconfig: Path, run: str, worker: int, grace_seconds: int | None) -> bool:
    """Evicts a worker's pod, and says whether it was running."""
    # There may be no cluster, and the name may be one that no Job can have.
    with tolerating(0, 400, 404):
        api = Api(kubeconfig)
        for pod in api.items("/api/v1/pods", labelSelector=f"{RUN_LABEL}={run}", fieldSelector="status.phase=Running"):
            if index_of(pod) == worker:
                namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
                # With none at all, the API server would forget the pod before its Job has seen why it ended.
                options = {} if grace_seconds is None else {"gracePeriodSeconds": max(grace_seconds, 1)}
                eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
                api.call(
                    "POST", f"{namespaced('pods', namespace, name)}/eviction", eviction | {"deleteOptions": options}
                )
                return True
    return False
