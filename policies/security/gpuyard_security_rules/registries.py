"""Image registries, on AWS and Google"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import resources, rule


@rule(resources("aws.ecr.Repository", "gcp.artifactregistry.Repository"), advisory=True)
def image_tags_are_immutable(repository: Resource) -> Iterator[str]:
    """A version pins an image only if nobody can push another under it."""
    if repository.kind == "aws.ecr.Repository":
        if not repository["imageTagMutability"].text().startswith("IMMUTABLE"):
            yield "Tags can be overwritten. Set imageTagMutability to IMMUTABLE."
        return
    kind, mode = repository["format"].word(), repository["mode"].word("standard_repository")
    if kind == "docker" and mode == "standard_repository" and not repository["dockerConfig"]["immutableTags"].flag():
        yield "Tags can be overwritten. Set dockerConfig.immutableTags to true."
