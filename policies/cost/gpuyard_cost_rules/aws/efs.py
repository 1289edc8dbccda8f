"""EFS"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import resources, rule


@rule(resources("aws.efs.FileSystem"), advisory=True)
def cold_files_move_to_cheaper_storage(efs: Resource) -> Iterator[str]:
    """EFS's standard storage costs about twelve times as much as its class for files that are seldom read."""
    if not efs.inputs.walk("lifecyclePolicies.transitionToIa"):
        yield "Files stay in standard storage for ever. Add a lifecycle policy with transitionToIa."
