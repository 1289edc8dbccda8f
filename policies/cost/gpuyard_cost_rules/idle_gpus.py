"""Idle GPUs, on AWS and Google"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import kinds_in, rule
from gpuyard.policy.views.hosts import BATCH_POOL, EKS_GROUP, FLEET, Hosts
from gpuyard.policy.views.node_pools import CLUSTER, NODE_POOL, pools_in

POOLS = kinds_in(
    "Batch pools, Auto Scaling groups, EKS node groups and GKE node pools",
    (BATCH_POOL, FLEET, EKS_GROUP, CLUSTER, NODE_POOL),
)


@rule(POOLS, advisory=True, whole_stack=True)
def gpu_capacity_reaches_zero(resource: Resource) -> Iterator[str]:
    """An idle GPU costs as much as a busy one."""
    if resource.kind in (CLUSTER, NODE_POOL):
        for pool in pools_in(resource):
            if pool.fewest_nodes and pool.gpus:
                yield f"{pool.fewest_nodes} GPU nodes run even when idle. Let the pool autoscale from 0."
        return
    hosts = Hosts(resource)
    least = (resource["scalingConfig"] if resource.kind == EKS_GROUP else hosts.spec).first("minVcpus", "minSize")
    if least.whole() > 0 and hosts.has_gpus and not hosts.is_reserved:
        yield f"{least.path} is {least}, so GPU hosts run even when idle. Set it to 0."
