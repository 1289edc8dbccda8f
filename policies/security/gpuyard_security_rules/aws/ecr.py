"""ECR"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import resources, rule


@rule(resources("aws.ecr.Repository"), advisory=True, whole_stack=True)
def images_are_scanned(repository: Resource) -> Iterator[str]:
    """Training images hold thousands of packages, and a scan is how a known flaw in one comes to light."""
    by_registry = repository.stack.of("aws.ecr.RegistryScanningConfiguration")
    if not by_registry and not repository["imageScanningConfiguration"]["scanOnPush"].flag():
        yield "Images aren't scanned. Set imageScanningConfiguration.scanOnPush to true."
