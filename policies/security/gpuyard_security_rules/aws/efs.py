"""EFS"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import Subjects, resources, rule
from gpuyard.policy.views.containers import JOB_DEFINITION, TASK_DEFINITION, containers_of


def _efs_volumes(definition: Resource) -> list[Value]:
    is_task = definition.kind == TASK_DEFINITION
    tasks = [definition.inputs] if is_task else [each.task for each in containers_of(definition)]
    return [volume for task in tasks for volume in task.walk("volumes.efsVolumeConfiguration")]


EFS_VOLUMES = Subjects("EFS volumes of Batch jobs and ECS tasks", (JOB_DEFINITION, TASK_DEFINITION), _efs_volumes)


@rule(resources("aws.efs.FileSystem"))
def file_systems_are_encrypted(file_system: Resource) -> Iterator[str]:
    """EFS can be encrypted only when it is created."""
    if not file_system["encrypted"].flag():
        yield "The file system isn't encrypted. Set encrypted to true."


@rule(EFS_VOLUMES, advisory=True)
def file_system_traffic_is_encrypted(volume: Value) -> Iterator[str]:
    """NFS crosses the network in the clear unless it is asked not to."""
    if volume["transitEncryption"].word() != "enabled":
        yield f"Traffic to the file system isn't encrypted. Set {volume.at('transitEncryption')} to ENABLED."


@rule(resources("aws.efs.FileSystem"), advisory=True, whole_stack=True)
def file_systems_have_a_policy(efs: Resource) -> Iterator[str]:
    """Without a policy, every client that reaches a mount target may read and write all of it, as root."""
    if not efs.referrers("aws.efs.FileSystemPolicy", "fileSystemId"):
        yield "Any host that reaches the file system has all of it. Add an aws.efs.FileSystemPolicy that names roles."
