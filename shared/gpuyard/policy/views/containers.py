"""Containers wherever they are declared: Batch job definitions, ECS task definitions and Kubernetes workloads."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.unknowns import remembered, separately
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import Subjects
from gpuyard.policy.views.pods import GPU_RESOURCES, pods_of, request

JOB_DEFINITION = "aws.batch.JobDefinition"
TASK_DEFINITION = "aws.ecs.TaskDefinition"


@dataclass(frozen=True)
class Container:
    resource: Resource
    spec: Value
    task: Value
    """What it shares with its neighbours: the pod's spec, the ECS task, or for Batch's lone container itself."""
    in_pod: bool = False

    @property
    def variables(self) -> list[Value]:
        return self.spec.first("env", "envs", "environment").each()

    @property
    def words(self) -> list[Value]:
        """Its command line."""
        return [word for key in ("entryPoint", "command", "commands", "args") for word in self.spec[key].each()]

    @property
    def gpus(self) -> float:
        if self.in_pod:
            return max(request(self.spec, name) for name in GPU_RESOURCES)
        return self.requirement("GPU") or 0

    @property
    def on_fargate(self) -> bool:
        platforms = self.resource.inputs.first("platformCapabilities", "requiresCompatibilities")
        return "fargate" in (platform.word() for platform in platforms.items())

    def requirement(self, kind: str, old_field: str = "") -> float | None:
        """How much VCPU, MEMORY or GPU it asks for. `resourceRequirements` wins over the older `vcpus` and `memory`."""
        for each in self.spec["resourceRequirements"].items():
            if each["type"].text().upper() == kind:
                return each["value"].number()
        return self.spec[old_field].number() if old_field else None


@remembered
def containers_of(resource: Resource) -> list[Container]:
    found: list[Container] = []
    if resource.kind == TASK_DEFINITION:
        specs = resource["containerDefinitions"].document(any_case=True).each()
        return [Container(resource, spec, resource.inputs) for spec in specs]
    if resource.kind == JOB_DEFINITION:
        for node in [resource.inputs, *node_ranges(resource)]:
            found += containers_on(resource, node)
        return found
    return [Container(resource, spec, pod.spec, in_pod=True) for pod in pods_of(resource) for spec in pod.containers]


def node_ranges(definition: Resource) -> list[Value]:
    with separately():
        return definition["nodeProperties"].document(any_case=True).walk("nodeRangeProperties")
    return []


def containers_on(definition: Resource, node: Value) -> Iterator[Container]:
    """The containers that Batch runs on one host. `node` is a definition's inputs, or one of its node ranges."""
    with separately():
        for spec in node.first("containerProperties", "container").document(any_case=True).each():
            yield Container(definition, spec, spec)
    with separately():
        for task in node["ecsProperties"].document(any_case=True).walk("taskProperties"):
            yield from (Container(definition, spec, task) for spec in task.walk("containers"))
    for pod in node.walk("eksProperties.podProperties"):
        for spec in pod.walk("initContainers") + pod.walk("containers"):
            yield Container(definition, spec, pod, in_pod=True)


CONTAINERS = Subjects(
    "containers of Batch, ECS and Kubernetes", (JOB_DEFINITION, TASK_DEFINITION, "kubernetes.*"), containers_of
)
ECS_CONTAINERS = Subjects(
    "containers of Batch and ECS",
    (JOB_DEFINITION, TASK_DEFINITION),
    lambda resource: [each for each in containers_of(resource) if not each.in_pod],
)
