"""EFS, FSx for Lustre and Filestore"""

import itertools
import re
from collections.abc import Iterator

from gpuyard.limits import file_systems as limits
from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import resources, rule
from gpuyard.policy.views.networks import GROUP, allows, network_in
from gpuyard.policy.views.node_pools import CLUSTER, ZONE
from gpuyard.policy.views.references import all_of, one_of, set_among

EFS, MOUNT_TARGET = "aws.efs.FileSystem", "aws.efs.MountTarget"
LUSTRE, LINK, FILESTORE = "aws.fsx.LustreFileSystem", "aws.fsx.DataRepositoryAssociation", "gcp.filestore.Instance"
DEFAULT_DEPLOYMENT = "SCRATCH_1"
BASIC_TIERS = ("BASIC_HDD", "BASIC_SSD", *limits.FILESTORE_ALIASES)


def _deployment(lustre: Resource) -> str:
    return lustre["deploymentType"].text(DEFAULT_DEPLOYMENT)


def _is_linked(lustre: Resource) -> bool:
    return lustre["importPath"].given or bool(lustre.referrers(LINK, "fileSystemId"))


@rule(resources(LUSTRE, FILESTORE))
def file_system_sizes_are_offered(files: Resource) -> Iterator[str]:
    """Lustre and Filestore come in steps, which depend on the deployment type or the tier."""
    if files.kind == FILESTORE:
        yield from limits.filestore_size_problems(files["fileShares"]["capacityGb"].whole(), files["tier"].text())
        return
    storage, throughput = files["storageType"].text("SSD"), files["perUnitStorageThroughput"].number() or None
    yield from limits.lustre_throughput_problems(throughput, _deployment(files), storage)
    if files["storageCapacity"].given or not files["backupId"].given:
        yield from limits.lustre_size_problems(
            files["storageCapacity"].whole(), _deployment(files), storage, throughput
        )


@rule(resources(LUSTRE), whole_stack=True)
def lustre_settings_suit_its_type(lustre: Resource) -> Iterator[str]:
    """The deployment type decides how Lustre is linked to a bucket, and whether it takes a key and backups."""
    deployment, links = _deployment(lustre), lustre.referrers(LINK, "fileSystemId")
    if not lustre["subnetIds"].unknown and len(lustre["subnetIds"].items()) > 1:
        yield "Lustre lies in one subnet. Name one."
    old_link = set_among(lustre.inputs, "importPath", "exportPath")
    if old_link and (deployment == "PERSISTENT_2" or links):
        yield f"This file system takes no {' or '.join(old_link)}. Link it with a DataRepositoryAssociation alone."
    elif old_link == ["exportPath"]:
        yield "exportPath needs an importPath in the same bucket. Add one."
    if links and (
        deployment == "SCRATCH_1" or lustre["fileSystemTypeVersion"].text(_default_version(deployment)) == "2.10"
    ):
        yield "SCRATCH_1 and Lustre 2.10 take no DataRepositoryAssociation. Use PERSISTENT_2."
    if deployment.startswith("SCRATCH") and (
        extra := set_among(lustre.inputs, "kmsKeyId", "automaticBackupRetentionDays")
    ):
        yield f"A scratch file system takes no {' or '.join(extra)}. Remove it, or use PERSISTENT_2."
    elif lustre["automaticBackupRetentionDays"].whole() and _is_linked(lustre):
        yield f"{limits.LUSTRE_BACKUP_WITH_SOURCE} Set automaticBackupRetentionDays to 0."
    if deployment != "PERSISTENT_2" and (extra := set_among(lustre.inputs, "efaEnabled", "metadataConfiguration")):
        yield f"Only PERSISTENT_2 takes {' or '.join(extra)}. Use that type."
    if lustre["efaEnabled"].flag() and not lustre["metadataConfiguration"].given:
        yield "Lustre with EFA needs a metadataConfiguration. Add one with the mode AUTOMATIC."
    if lustre["storageType"].text() == "HDD" and not lustre["driveCacheType"].given:
        yield "Lustre on HDD must say whether it has a cache. Set driveCacheType."
    paths = sorted(f"{link['fileSystemPath'].text().rstrip('/')}/" for link in links)
    if any(later.startswith(earlier) for earlier, later in itertools.pairwise(paths)):
        yield "Two buckets are linked at overlapping paths. Give each a folder of its own."


def _default_version(deployment: str) -> str:
    return "2.12" if deployment == "PERSISTENT_2" else "2.10"


@rule(resources(EFS))
def efs_modes_go_together(efs: Resource) -> Iterator[str]:
    """EFS refuses some pairs of its performance mode, throughput mode and storage classes."""
    mode = efs["throughputMode"].word("bursting")
    if (mode == "provisioned") != bool(efs["provisionedThroughputInMibps"].number()):
        yield "provisionedThroughputInMibps and the throughputMode provisioned go together. Set both or neither."
    if efs["performanceMode"].word() == "maxio" and (mode == "elastic" or efs["availabilityZoneName"].given):
        yield "maxIO goes with neither elastic throughput nor One Zone. Use generalPurpose."
    for policy in efs["lifecyclePolicies"].items():
        if len(set_among(policy, "transitionToIa", "transitionToArchive", "transitionToPrimaryStorageClass")) > 1:
            yield f"{policy.path} has several transitions. Give each a policy of its own."
        if policy["transitionToArchive"].given and mode != "elastic":
            yield "Only a file system with elastic throughput can archive. Set throughputMode to elastic."


@rule(resources(FILESTORE))
def filestore_settings_suit_its_tier(filestore: Resource) -> Iterator[str]:
    """The tier decides whether Filestore lies in a zone or a region, and whether it takes a key."""
    tier, place = filestore["tier"].text(), filestore.inputs.first("location", "zone")
    basic, regional = tier in BASIC_TIERS, tier in limits.REGIONAL_FILESTORE_TIERS
    if tier not in (*BASIC_TIERS, *limits.FILESTORE_SIZES):
        yield f"Filestore has no tier {filestore['tier']}. Use ZONAL, REGIONAL, BASIC_HDD or BASIC_SSD."
    elif place.given and regional == bool(ZONE.fullmatch(place.text())):
        yield f"The {tier} tier lies in a {'region' if regional else 'zone'}, and {place} is none. Name one."
    if basic and (filestore["kmsKeyName"].given or filestore["protocol"].text() == "NFS_V4_1"):
        yield "A basic tier takes neither a key of yours nor NFS 4.1. Use ZONAL."
    name, most = filestore["fileShares"]["name"], 16 if basic else 63
    if not re.fullmatch(rf"[A-Za-z][A-Za-z0-9_]{{0,{most - 1}}}", name.text()):
        yield f"Filestore refuses the share's name, {name}. Use up to {most} letters, digits and _, from a letter."
    for network in filestore["networks"].items():
        cidr = network_in(network["reservedIpRange"])
        if cidr and network["connectMode"].text() == "PRIVATE_SERVICE_ACCESS":
            yield f"With private service access, {network.at('reservedIpRange')} takes a range's name. Give that."
        elif cidr and (cidr.prefixlen != 29 if basic else cidr.prefixlen > 26):
            yield f"{network.at('reservedIpRange')} is a /{cidr.prefixlen}. This tier takes a /{29 if basic else 26}."


@rule(resources(MOUNT_TARGET, LUSTRE), whole_stack=True)
def file_system_ports_are_open(server: Resource) -> Iterator[str]:
    """NFS needs TCP 2049. Lustre needs 988 and 1018 to 1023, between its own servers too."""
    groups = all_of(server, server.inputs.first("securityGroups", "securityGroupIds"), GROUP)
    if server.kind == MOUNT_TARGET:
        if not allows(groups, "ingress", limits.NFS_PORT):
            yield f'Security group "{groups[0].name}" keeps NFS out. Let TCP {limits.NFS_PORT} in from the hosts.'
        return
    ports = [port for pair in limits.LUSTRE_PORTS for port in pair]
    if not all(allows(groups, "ingress", port, groups) for port in ports):
        yield f'Security group "{groups[0].name}" keeps Lustre out. Let TCP 988 and 1018-1023 in from the group itself.'
    elif not allows(groups, "egress", ports[0], groups):
        yield (
            f'Security group "{groups[0].name}" keeps Lustre\'s servers apart. Let TCP 988 and 1018-1023 out to itself.'
        )


@rule(resources(EFS), advisory=True, whole_stack=True)
def file_systems_have_a_mount_target(efs: Resource) -> Iterator[str]:
    """Hosts reach EFS only through a mount target, and one with no group of its own gets the VPC's default group."""
    targets = efs.referrers(MOUNT_TARGET, "fileSystemId")
    if not targets:
        yield "Nothing can mount the file system. Add an aws.efs.MountTarget in each zone."
    for target in (each for each in targets if not each["securityGroups"].given):
        yield f'Mount target "{target.name}" admits only the VPC\'s default group. Set its securityGroups.'


@rule(resources("aws.efs.AccessPoint"), advisory=True)
def access_points_create_their_folder(point: Resource) -> Iterator[str]:
    """EFS creates an access point's folder only if it is told the owner, and otherwise refuses every mount."""
    root = point["rootDirectory"]
    if root["path"].text("/") != "/" and not root["creationInfo"].given:
        yield f"Mounts fail unless {root['path']} exists already. Set rootDirectory.creationInfo."


@rule(resources(EFS, LUSTRE), advisory=True, whole_stack=True)
def file_systems_are_backed_up(files: Resource) -> Iterator[str]:
    """Made through the API, neither EFS nor Lustre is backed up unless it asks to be."""
    if files.stack.of("aws.backup.Selection"):
        return
    if files.kind == EFS:
        policies = files.referrers("aws.efs.BackupPolicy", "fileSystemId")
        default = ["enabled"] * files["availabilityZoneName"].given
        if "enabled" not in ([each["backupPolicy"]["status"].word() for each in policies] or default):
            yield "The file system has no backups. Add an aws.efs.BackupPolicy with the status ENABLED."
    elif _deployment(files).startswith("PERSISTENT") and not _is_linked(files):
        if not files["automaticBackupRetentionDays"].whole():
            yield "The file system has no backups. Set automaticBackupRetentionDays, or link it to a bucket."
        if files["skipFinalBackup"].flag(True) and not files.protect:
            yield "Deleting or replacing it loses its data. Set skipFinalBackup to false, or protect it."


@rule(resources(FILESTORE), advisory=True, whole_stack=True)
def filestores_outlive_a_mistake(filestore: Resource) -> Iterator[str]:
    """A change of tier, zone, network or share name replaces an instance with an empty one."""
    kept = filestore.protect or filestore["deletionProtectionEnabled"].flag()
    if not kept and not filestore.stack.of("gcp.filestore.Backup", "gcp.backupdisasterrecovery.BackupPlanAssociation"):
        yield "Deleting or replacing it loses its data. Back it up, or set deletionProtectionEnabled to true."


@rule(resources(FILESTORE), advisory=True, whole_stack=True)
def filestores_share_their_clusters_network(filestore: Resource) -> Iterator[str]:
    """Filestore is peered with one network, and peering doesn't lead on to another."""
    clusters = filestore.stack.of(CLUSTER)
    if len(clusters) != 1:
        return
    theirs = _network(clusters[0], clusters[0]["network"])
    for own in (_network(filestore, each["network"]) for each in filestore["networks"].items()):
        if own and theirs and own != theirs:
            yield f'Cluster "{clusters[0].name}" is in another network, and can\'t mount it. Use one network.'


def _network(holder: Resource, named: Value) -> Resource | str:
    """The network if this stack declares it, else its name, else ""."""
    name = "" if named.unknown else named.text("default").rpartition("/")[2]
    return one_of(holder, named, "gcp.compute.Network") or name
