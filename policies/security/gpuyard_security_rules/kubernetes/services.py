"""Kubernetes Services"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import resources, rule
from gpuyard_security_rules.networks import is_the_internet


@rule(resources("kubernetes.Service"), advisory=True)
def services_are_not_public(service: Resource) -> Iterator[str]:
    """A LoadBalancer Service faces the internet unless it says otherwise, and dashboards seldom ask for a password."""
    spec = service["spec"]
    if spec["type"].text() != "LoadBalancer":
        return
    annotations = service["metadata"]["annotations"].entries()
    if any(key.endswith("-internal") or value.word() == "internal" for key, value in annotations.items()):
        return
    sources = spec["loadBalancerSourceRanges"].items()
    if not sources or any(map(is_the_internet, sources)):
        yield "The Service is open to the internet. Make it internal, or set spec.loadBalancerSourceRanges."
