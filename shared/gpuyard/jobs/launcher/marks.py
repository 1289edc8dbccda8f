"""Keeps a team's work off a node whose GPUs are bad, without any right over the node.

The launcher leaves a small pod there, and the team's GPU pods have an anti-affinity to it. An anti-affinity sees only
its own namespace, so one team's mark means nothing to another.
"""

from __future__ import annotations

from typing import Any

from . import cluster
from .common import say
from .leases import lease

MARK = "gpuyard/bad-gpus"
"""The label of such a pod, and of the Lease of the worker that left it."""
MARK_SECONDS = 24 * 3600
MARK_LIMITS = {"cpu": "100m", "memory": "128Mi"}
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
MOST_MARKS = 6
"""For a run's nodes, and for one worker's pods. An image that upsets nvidia-smi would make every node look bad."""
RUN, WORKER = "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-completion-index"


def mark_node() -> bool:
    """Whether it is marked and counted. Only then may the pod be replaced for free, or that could go on for ever."""
    if not cluster.is_there():
        return False
    try:
        pod = cluster.own_pod()
        labels, node = pod["metadata"]["labels"], pod["spec"]["nodeName"]
        earlier = cluster.call("GET", "leases", labelSelector=f"{MARK},{RUN}={labels[RUN]}")["items"]
        others = {each["spec"]["holderIdentity"] for each in earlier} - {node}
        own = [each for each in earlier if each["metadata"]["labels"].get(WORKER) == labels.get(WORKER)]
        if max(len(others), len(own)) >= MOST_MARKS:
            say(f"the node isn't marked, since this run has met bad GPUs {MOST_MARKS} times. Is its image at fault?")
            return False
        lease.write(finished=True, labels={MARK: "true"})
        cluster.call("POST", "pods", mark_beside(pod))
    except cluster.TROUBLE as trouble:
        say(f"the node can't be marked, so the next pod may land on it: {trouble}")
        return False
    say(f"the team's GPU jobs keep off the node {node} for a day, and this worker starts again on another")
    return True


def mark_beside(pod: Any) -> dict[str, Any]:
    """Describes a pod that marks the worker's node as bad until a reboot. It runs an image that the node has."""
    container = {
        "name": "mark",
        "image": next(each["image"] for each in pod["spec"]["containers"] if each["name"] == "worker"),
        "imagePullPolicy": "IfNotPresent",
        "command": ["python3", "-Ic", f"import time; time.sleep({MARK_SECONDS})"],
        "resources": {"requests": dict.fromkeys(MARK_LIMITS, "0"), "limits": MARK_LIMITS},
        "securityContext": {"allowPrivilegeEscalation": False},
    }
    spec = {
        "nodeName": pod["spec"]["nodeName"],
        "tolerations": pod["spec"].get("tolerations", []),
        "containers": [container],
        "restartPolicy": "Never",
        "activeDeadlineSeconds": MARK_SECONDS,
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
    }
    # The autoscaler may then remove the node, once nothing else runs on it.
    metadata = {"labels": {MARK: "true"}, "annotations": {SAFE_TO_EVICT: "true"}}
    return {"metadata": {"name": f"{pod['metadata']['name']}-bad-gpus", **metadata}, "spec": spec}
