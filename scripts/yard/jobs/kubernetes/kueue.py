"""Runs in Kueue's queue, which holds a Workload for each Job."""

import time
from contextlib import suppress

from gpuyard.errors import Refusal
from gpuyard.jobs.workloads import Manifest
from yard.clouds.kubernetes import Api, Denied, Missing, path_of
from yard.output.console import remark

MOST_PENDING = 100_000
"""The most Workloads that Kueue will list. Unless asked, it stops at 1,000."""
PAUSES = (0, 0.2, 0.8, 2)
"""The seconds to wait before each look for the Workload, which Kueue makes a moment after the Job."""


def positions(api: Api, namespace: str, queue: str) -> dict[str, int]:
    """Returns each waiting run's place from 1, by handle. It is empty without Kueue, or with this API turned off."""
    with suppress(Refusal):
        path = f"{path_of(namespace, 'localqueues', queue)}/pendingworkloads"
        return {
            f"{namespace}/{owner['name']}": item["positionInClusterQueue"] + 1
            for item in api.call("GET", path, limit=str(MOST_PENDING))["items"] or ()
            for owner in item["metadata"].get("ownerReferences", ())
            if owner["kind"] == "Job"
        }
    return {}


def leave(api: Api, job: Manifest) -> None:
    """Takes a cancelled Job out of the queue. Suspended, it has no deadline, and could still preempt a borrower."""
    metadata = job["metadata"]
    path, own = path_of(metadata["namespace"], "workloads"), f"kueue.x-k8s.io/job-uid={metadata['uid']}"
    try:
        for pause in PAUSES:
            time.sleep(pause)
            if found := list(api.items(path, labelSelector=own)):
                for workload in found:
                    api.call("PATCH", f"{path}/{workload['metadata']['name']}", {"spec": {"active": False}})
                return
        reason = "Kueue has made no Workload for it yet"
    except Missing:
        return
    except Denied:
        reason = "you may not change its Workload"
    remark(f"{metadata['name']} may stay in the queue, since {reason}. It ends as soon as it is admitted.")
