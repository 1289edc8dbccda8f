"""Converts a container's mounts to the volumes and mount points of Batch and ECS."""

from typing import Any

from gpuyard.aws import mounts
from gpuyard.jobs.mounts import CHECKPOINTS
from gpuyard.project import Context
from gpuyard_ecs_batch.job_settings import AwsContainer

Document = dict[str, Any]


def volumes(context: Context, spec: AwsContainer) -> list[Document]:
    declared: list[Document] = []
    for index, use in enumerate(spec.uses):
        found = use.file_system(context)
        assert found is not None
        if found.kind == "efs":
            authorization = {"accessPointId": mounts.access_point(found, spec.team), "iam": "ENABLED"}
            efs = {"fileSystemId": mounts.efs_id(found), "transitEncryption": "ENABLED"}
            source: Document = {"efsVolumeConfiguration": efs | {"authorizationConfig": authorization}}
        else:
            # The checkpoints' folder is part of their address instead, as it has to be on EFS.
            folder = "" if use.path == CHECKPOINTS else use.mount.folder
            source = {"host": {"sourcePath": f"{mounts.HOST_FOLDER}/{found.first_name}/{folder}".rstrip("/")}}
        declared.append({"name": f"mount-{index}", **source})
    return declared


def mount_points(spec: AwsContainer) -> list[Document]:
    return [
        {"sourceVolume": f"mount-{index}", "containerPath": use.path, "readOnly": not use.mount.writable}
        for index, use in enumerate(spec.uses)
    ]


def task_volumes(context: Context, spec: AwsContainer) -> list[Any]:
    """Converts a task's volumes, which on Fargate are all EFS, from JSON to Pulumi's arguments."""
    return [
        {
            "name": volume["name"],
            "efs_volume_configuration": {
                "file_system_id": (efs := volume["efsVolumeConfiguration"])["fileSystemId"],
                "transit_encryption": "ENABLED",
                "authorization_config": {
                    "access_point_id": efs["authorizationConfig"]["accessPointId"],
                    "iam": "ENABLED",
                },
            },
        }
        for volume in volumes(context, spec)
    ]
