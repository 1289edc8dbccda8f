"""Google IAM"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource, StackView
from gpuyard.policy.resources.unknowns import remembered
from gpuyard.policy.rules import resources, rule
from gpuyard.policy.views.node_pools import CLUSTER


@rule(resources("gcp.serviceaccount.IAMMember", "gcp.serviceaccount.IAMBinding"), advisory=True, whole_stack=True)
def workload_identity_waits_for_the_cluster(grant: Resource) -> Iterator[str]:
    """A project's identity pool exists only once its first cluster does, and a grant to it fails until then."""
    if grant.stack.of(CLUSTER) and grant.urn not in _after_a_cluster(grant.stack):
        members = grant.inputs.first("member", "members").texts()
        if any(".svc.id.goog" in member for member in members):
            yield "The grant may be made before the cluster exists. Make it depend on the cluster."


@remembered
def _after_a_cluster(stack: StackView) -> set[str]:
    after = {cluster.urn for cluster in stack.of(CLUSTER)}
    for resource in stack.resources.values():  # A resource is registered after all that it waits for.
        if after.intersection(resource.waits_for):
            after.add(resource.urn)
    return after
