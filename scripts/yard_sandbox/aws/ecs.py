"""ECS: deleted clusters are not listed, and Fargate tasks can be started."""

from typing import Any

from moto.ecs.models import EC2ContainerServiceBackend

from yard_sandbox.aws.patches import added_to


@added_to(EC2ContainerServiceBackend)
def list_clusters(self: Any) -> list[str]:
    return [cluster.arn for cluster in self.clusters.values() if cluster.status != "INACTIVE"]


@added_to(EC2ContainerServiceBackend)
def _calculate_task_resource_requirements(self: Any, definition: Any) -> dict[str, Any]:
    """Takes the size from the task, as Fargate does, and only otherwise from its containers."""
    sizes = {
        name.upper(): int(
            getattr(definition, name) or sum(each.get(name, 0) for each in definition.container_definitions)
        )
        for name in ("cpu", "memory")
    }
    return sizes | {"PORTS": [], "PORTS_UDP": []}
