"""GKE node pools and EKS node groups as the scheduler sees them: labels, taints and GPUs."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpuyard.limits import nodes
from gpuyard.limits.gke import GPU_RESOURCE
from gpuyard.policy.resources import Resource, StackView
from gpuyard.policy.resources.unknowns import remembered
from gpuyard.policy.resources.values import Value
from gpuyard.policy.views.hosts import EKS_GROUP, Hosts
from gpuyard.policy.views.node_pools import CLUSTER, NODE_POOL, NodePool, pools_in
from gpuyard.policy.views.pods import Pod

# The clouds and node add-ons set labels under these, so one that a pool doesn't declare may still be there.
SYSTEM_DOMAINS = ("kubernetes.io", "k8s.io", "google.com", "gke.io", "amazonaws.com", "k8s.aws", "nvidia.com")
REQUIRED_TERMS = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"


@dataclass(frozen=True)
class Taint:
    key: str
    value: str
    effect: str
    """In lower case and one word, such as `noschedule`."""

    def is_tolerated_by(self, pod: Pod) -> bool:
        return any(
            each["effect"].word(self.effect) == self.effect
            and each["key"].text(self.key) == self.key
            and (each["operator"].text() == "Exists" or each["value"].text() == self.value)
            for each in pod.spec["tolerations"].items()
        )


@dataclass(frozen=True)
class Nodes:
    resource: Resource
    labels: nodes.Labels
    taints: tuple[Taint, ...]
    gpus: int

    def may_have(self, key: str, values: list[str]) -> bool:
        if key in self.labels:
            return any(value in self.labels[key] for value in values)
        return key.rpartition("/")[0].endswith(SYSTEM_DOMAINS)

    def are_selected_by(self, pod: Pod) -> bool:
        if not all(self.may_have(key, [value.text()]) for key, value in pod.spec["nodeSelector"].entries().items()):
            return False
        terms = pod.spec.walk(REQUIRED_TERMS)
        return not terms or any(all(map(self._meets, term["matchExpressions"].items())) for term in terms)

    def repelling(self, pod: Pod) -> list[Taint]:
        """The taints that keep a pod off. GKE and EKS spare it one that is named after a resource that it asks for."""
        return [each for each in self.taints if not each.is_tolerated_by(pod) and not pod.asks(each.key)]

    def _meets(self, expression: Value) -> bool:
        chooses = expression["operator"].text() == "In"
        return not chooses or self.may_have(expression["key"].text(), expression["values"].texts())


@remembered
def nodes_in(stack: StackView) -> list[Nodes]:
    """The stack's pools, one of each shape. Empty if something in the stack adds nodes that no pool describes."""
    clusters = stack.of(CLUSTER)
    if any(each["enableAutopilot"].flag() or each["clusterAutoscaling"]["enabled"].flag() for each in clusters):
        return []
    if any("karpenter" in each.kind for each in stack.resources.values()) or stack.of("aws.eks.FargateProfile"):
        return []
    found = [_of_gke(pool) for holder in stack.of(CLUSTER, NODE_POOL) for pool in pools_in(holder)]
    found += map(_of_eks, stack.of(EKS_GROUP))
    return list({(str(each.labels), each.taints, each.gpus): each for each in found}.values())


def _of_gke(pool: NodePool) -> Nodes:
    machine = pool.resource.stack.catalogue.gce(pool.machine_type)
    labels = nodes.gke_labels(
        pool.machine_type,
        accelerator=next(iter(dict(pool.accelerators)), machine.accelerator if machine else None),
        gpus=pool.gpus,
        spot=pool.config["spot"].flag(),
        flex_start=pool.config["flexStart"].flag(),
        architecture=machine.architecture if machine else None,
        zones=pool.spec["nodeLocations"].texts() if pool.resource.kind == NODE_POOL else (),
    )
    if pool.resource.kind == NODE_POOL and isinstance(name := pool.spec["name"].raw, str):
        labels["cloud.google.com/gke-nodepool"] = (name,)
    by_gke = [Taint(GPU_RESOURCE, "present", "noschedule")] if pool.gpus else []
    return Nodes(pool.resource, labels | _own(pool.config), (*_taints(pool.config), *by_gke), pool.gpus)


def _of_eks(group: Resource) -> Nodes:
    types = Hosts(group).types if group["instanceTypes"].given or group["launchTemplate"].given else []
    labels = nodes.eks_labels(
        [each.name for each in types],
        spot=group["capacityType"].word() == "spot",
        architecture=types[0].architecture if types else None,
    )
    gpus = max((each.gpus for each in types), default=0)
    return Nodes(group, labels | _own(group.inputs), tuple(_taints(group.inputs)), gpus)


def _own(config: Value) -> nodes.Labels:
    return {key: (value.text(),) for key, value in config["labels"].entries().items()}


def _taints(config: Value) -> Iterator[Taint]:
    for each in config["taints"].items():
        if (effect := each["effect"].word().replace("_", "")) != "prefernoschedule":
            yield Taint(each["key"].text(), each["value"].text(), effect)
