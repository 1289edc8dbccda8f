"""A volume and a claim for each Filestore that a team mounts."""

import pulumi
import pulumi_kubernetes as k8s

from gpuyard.contracts import FileSystem
from gpuyard.jobs import workloads
from gpuyard.stack import Stack
from gpuyard_k8s_jobs.cluster import on_cluster
from gpuyard_k8s_jobs.settings import Settings
from gpuyard_k8s_jobs.template import claim_name

DRIVER = "filestore.csi.storage.gke.io"
# NFS ignores it, and a bound claim couldn't follow the file system as it grows.
NOMINAL_SIZE = {"storage": "1Ti"}


def declare_claim(
    stack: Stack[Settings], team: str, file_system: FileSystem, namespace: pulumi.Resource
) -> k8s.core.v1.PersistentVolumeClaim:
    assert file_system.address is not None and file_system.share is not None
    name = f"{team}/{file_system.first_name}"
    place = {"name": claim_name(file_system), "namespace": workloads.namespace_of(team)}
    # Names hold no dots, so no other team and file system come to the same.
    volume_name = f"{place['namespace']}.{place['name']}"
    # The instance's id is projects/PROJECT/locations/ZONE/instances/NAME.
    handle = pulumi.Output.all(file_system.id, file_system.share).apply(
        lambda both: f"modeInstance/{file_system.zone}/{both[0].rpartition('/')[2]}/{both[1]}"
    )
    volume = k8s.core.v1.PersistentVolume(
        name,
        metadata={"name": volume_name},
        spec={
            "storage_class_name": "",
            "capacity": NOMINAL_SIZE,
            "access_modes": ["ReadWriteMany"],
            "persistent_volume_reclaim_policy": "Retain",
            "claim_ref": {"name": place["name"], "namespace": place["namespace"]},
            "csi": {
                "driver": DRIVER,
                "volume_handle": handle,
                "volume_attributes": {"ip": file_system.address, "volume": file_system.share},
            },
        },
        # It only points at the file system, and so does its claim.
        opts=on_cluster(stack, protect=False),
    )
    return k8s.core.v1.PersistentVolumeClaim(
        name,
        metadata={"name": place["name"], "namespace": place["namespace"]},
        spec={
            "storage_class_name": "",
            "volume_name": volume_name,
            "access_modes": ["ReadWriteMany"],
            "resources": {"requests": NOMINAL_SIZE},
        },
        opts=on_cluster(stack, depends_on=[volume, namespace], protect=False),
    )
