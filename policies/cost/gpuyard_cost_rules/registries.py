"""Image registries, on AWS and Google"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import resources, rule


@rule(resources("aws.ecr.Repository", "gcp.artifactregistry.Repository"), advisory=True, whole_stack=True)
def old_images_are_cleaned_up(repository: Resource) -> Iterator[str]:
    """A training image is often over 10 GB, and each build adds one."""
    if repository.kind == "aws.ecr.Repository":
        if not repository.referrers("aws.ecr.LifecyclePolicy", "repository"):
            yield "The repository keeps every image. Add an aws.ecr.LifecyclePolicy."
    elif not repository["cleanupPolicies"].given:
        yield "The repository keeps every image. Add cleanupPolicies."
