"""Words, machine types and sizes, on AWS and Google"""

import re
from collections.abc import Iterator

from gpuyard.limits import file_systems as limits
from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import kinds_in, resources, rule
from gpuyard.policy.views.hosts import BATCH_POOL, EKS_GROUP, FLEET, GROUPS, TEMPLATE, Hosts
from gpuyard.policy.views.node_pools import CLUSTER, NODE_POOL, google_host, pools_in
from gpuyard.policy.views.references import known_at
from gpuyard_training_rules.aws.file_systems.lustre import LUSTRE, deployment_of
from gpuyard_training_rules.gcp.filestore import FILESTORE

GOOGLE_HOSTS = ("gcp.compute.Instance", "gcp.compute.InstanceTemplate")
VERSION = (r"[0-9]+|\$Latest|\$Default", "a number, $Latest or $Default")


@rule(resources(LUSTRE, FILESTORE))
def file_system_sizes_are_offered(files: Resource) -> Iterator[str]:
    """Lustre and Filestore come in steps, which depend on the deployment type or the tier."""
    if files.kind == FILESTORE:
        yield from limits.filestore_size_problems(files["fileShares"]["capacityGb"].whole(), files["tier"].text())
        return
    storage, throughput = files["storageType"].text("SSD"), files["perUnitStorageThroughput"].number() or None
    yield from limits.lustre_throughput_problems(throughput, deployment_of(files), storage)
    if files["storageCapacity"].given or not files["backupId"].given:
        yield from limits.lustre_size_problems(
            files["storageCapacity"].whole(), deployment_of(files), storage, throughput
        )


def _one_of(*words: str) -> tuple[str, str]:
    return "|".join(words), " or ".join(words)


NODES = {
    "nodeConfig.diskType": (
        r"pd-(standard|balanced|ssd)|hyperdisk-[\w-]+",
        "pd-balanced, pd-ssd or hyperdisk-balanced",
    ),
    "nodeConfig.workloadMetadataConfig.mode": _one_of("GKE_METADATA", "GCE_METADATA", "MODE_UNSPECIFIED"),
    "nodeConfig.reservationAffinity.consumeReservationType": (
        r"\w+_RESERVATION\w*|UNSPECIFIED",
        "a word such as NO_RESERVATION",
    ),
    "nodeConfig.maxRunDuration": (r"[0-9.]+s", "seconds, such as 86400s"),
}
SCHEDULING = {
    "scheduling.onHostMaintenance": _one_of("MIGRATE", "TERMINATE"),
    "scheduling.provisioningModel": _one_of("STANDARD", "SPOT", "FLEX_START", "RESERVATION_BOUND"),
    "scheduling.instanceTerminationAction": _one_of("STOP", "DELETE"),
}
# What the APIs' models leave as free text, and their descriptions then fix: a pattern, and the same in words.
FORMS: dict[str, dict[str, tuple[str, str]]] = {
    FLEET: {
        "launchTemplate.version": VERSION,
        "mixedInstancesPolicy.launchTemplate.launchTemplateSpecification.version": VERSION,
        "mixedInstancesPolicy.instancesDistribution.spotAllocationStrategy": _one_of(
            "price-capacity-optimized", "capacity-optimized", "capacity-optimized-prioritized", "lowest-price"
        ),
        "mixedInstancesPolicy.instancesDistribution.onDemandAllocationStrategy": _one_of("prioritized", "lowest-price"),
        "healthCheckType": (r"(EC2|ELB|EBS|VPC_LATTICE)(,\w+)*", "EC2 or ELB"),
        "suspendedProcesses": _one_of(
            *("Launch", "Terminate", "AddToLoadBalancer", "AlarmNotification", "AZRebalance", "HealthCheck"),
            *("InstanceRefresh", "ReplaceUnhealthy", "ScheduledActions", "RemoveFromLoadBalancerLowPriority"),
        ),
        "terminationPolicies": (
            r"Default|AllocationStrategy|Oldest(Instance|LaunchTemplate|LaunchConfiguration)|NewestInstance"
            r"|ClosestToNextInstanceHour|arn:.+",
            "a policy such as OldestInstance",
        ),
    },
    BATCH_POOL: {"computeResources.launchTemplate.version": VERSION},
    EKS_GROUP: {"launchTemplate.version": VERSION, "version": (r"[0-9]+\.[0-9]+", "a minor version, such as 1.33")},
    "aws.eks.Cluster": {"version": (r"[0-9]+\.[0-9]+", "a minor version, such as 1.33")},
    "aws.ec2.Instance": {"launchTemplate.version": VERSION},
    "aws.ebs.Volume": {"type": _one_of("gp3", "gp2", "io2", "io1", "st1", "sc1", "standard")},
    "aws.efs.AccessPoint": {
        "rootDirectory.path": (
            r"/|(/[^/.][^/]*){1,4}",
            "a path from /, of up to four folders and with no / at its end",
        ),
        "rootDirectory.creationInfo.permissions": (r"[0-7]{3,4}", "octal digits, such as 750"),
    },
    "aws.fsx.LustreFileSystem": {
        **dict.fromkeys(("importPath", "exportPath"), (r"s3://.+", "an address that starts with s3://")),
        "weeklyMaintenanceStartTime": (r"[1-7]:([01][0-9]|2[0-3]):?[0-5][0-9]", "a day and a time, such as 7:03:00"),
    },
    NODE_POOL: NODES
    | {
        "autoscaling.locationPolicy": _one_of("ANY", "BALANCED"),
        "placementPolicy.type": _one_of("COMPACT", "TYPE_UNSPECIFIED"),
    },
    CLUSTER: NODES | {"releaseChannel.channel": _one_of("REGULAR", "STABLE", "RAPID", "EXTENDED", "UNSPECIFIED")},
    **dict.fromkeys(GOOGLE_HOSTS, SCHEDULING),
}


@rule(kinds_in("fleets, pools, clusters, hosts, volumes and file systems", FORMS))
def fixed_words_are_spelt_right(resource: Resource) -> Iterator[str]:
    """The provider passes these on as free text, and the service takes only some."""
    for path, (pattern, words) in FORMS[resource.kind].items():
        for value in known_at(resource.inputs, path):
            if isinstance(value.raw, str) and value.given and not re.fullmatch(pattern, value.raw):
                yield f"{value.path} is {value}. It takes {words}."


@rule(resources(*GROUPS, TEMPLATE, CLUSTER, NODE_POOL, *GOOGLE_HOSTS), advisory=True)
def machine_types_exist(resource: Resource) -> Iterator[str]:
    """A family comes in only some sizes. One may be newer than the catalogue, so this can only warn."""
    catalogue = resource.stack.catalogue
    if resource.kind.startswith("aws."):
        for name in Hosts(resource).own_type_names:
            text = name.text()
            if "." in text and not catalogue.ec2(text):
                yield from _other_size(name, catalogue.ec2_names_like(text), ".")
        return
    for pool in [google_host(resource)] if resource.kind in GOOGLE_HOSTS else pools_in(resource):
        # The catalogue has every size of the families with GPUs, and only some of the others'.
        is_listed_whole = re.fullmatch(r"[ag]\d-(?!custom).*g?(?<!nolssd)", pool.machine_type)
        if is_listed_whole and not catalogue.gce(pool.machine_type):
            yield from _other_size(pool.config["machineType"], catalogue.gce_names_like(pool.machine_type), "-")


def _other_size(name: Value, known: list[str], separator: str) -> Iterator[str]:
    family = name.word().partition(separator)[0] + separator
    if sizes := sorted((each for each in known if each.startswith(family)), key=lambda each: (len(each), each)):
        yield f"Its family has no size {name}. Choose from: {', '.join(sizes)}."
