"""Words that are nearly right"""

import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches

from gpuyard.errors import nearest
from gpuyard.policy.resources import Resource, StackView
from gpuyard.policy.resources.unknowns import remembered
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import Subjects, resources, rule
from gpuyard.policy.views.containers import JOB_DEFINITION, containers_of
from gpuyard.policy.views.hosts import BATCH_POOL, EKS_GROUP, FLEET, GROUPS, TEMPLATE, Hosts
from gpuyard.policy.views.node_pools import CLUSTER, NODE_POOL, google_host, pools_in
from gpuyard.policy.views.pods import whole_pods
from gpuyard.policy.views.references import known_at, text_if_known
from gpuyard.policy.views.roles import PROFILE, ROLE
from gpuyard_training_rules.kubernetes_references import NAMED_BY_PODS, named_at

GOOGLE_HOSTS = ("gcp.compute.Instance", "gcp.compute.InstanceTemplate")
VERSION = (r"[0-9]+|\$Latest|\$Default", "a number, $Latest or $Default")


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
# The properties that name a resource of another kind.
NAMING = {
    BATCH_POOL: {
        "serviceRole": ROLE,
        "computeResources.spotIamFleetRole": ROLE,
        "computeResources.instanceRole": PROFILE,
        "computeResources.launchTemplate.launchTemplateName": TEMPLATE,
    },
    "aws.batch.JobQueue": {"computeEnvironmentOrders.computeEnvironment": BATCH_POOL},
    "aws.ecs.TaskDefinition": {"executionRoleArn": ROLE, "taskRoleArn": ROLE},
    "aws.ecs.Service": {
        "cluster": "aws.ecs.Cluster",
        "capacityProviderStrategies.capacityProvider": "aws.ecs.CapacityProvider",
    },
    EKS_GROUP: {"nodeRoleArn": ROLE, "clusterName": "aws.eks.Cluster", "launchTemplate.name": TEMPLATE},
    FLEET: {"launchTemplate.name": TEMPLATE, "placementGroup": "aws.ec2.PlacementGroup"},
    TEMPLATE: {"iamInstanceProfile.name": PROFILE, "iamInstanceProfile.arn": PROFILE},
    "aws.ec2.Instance": {"iamInstanceProfile": PROFILE},
    **{kind: {"role": ROLE} for kind in (PROFILE, "aws.iam.RolePolicy", "aws.iam.RolePolicyAttachment")},
    NODE_POOL: {"cluster": CLUSTER},
    CLUSTER: {"network": "gcp.compute.Network", "subnetwork": "gcp.compute.Subnetwork"},
}
AUTO_NAMED = re.compile(r"-?[0-9a-f]{7,8}$")
MOST_NAMES_COMPARED = 200


@rule(Subjects("fleets, pools, clusters, hosts, volumes and file systems", tuple(FORMS), lambda each: [each]))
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
        if re.fullmatch(r"[ag]\d-(?!custom).*g?(?<!nolssd)", pool.machine_type) and not catalogue.gce(
            pool.machine_type
        ):
            yield from _other_size(pool.config["machineType"], catalogue.gce_names_like(pool.machine_type), "-")


def _other_size(name: Value, known: list[str], separator: str) -> Iterator[str]:
    family = name.word().partition(separator)[0] + separator
    if sizes := [each for each in known if each.startswith(family)]:
        yield f"Its family has no size {name}. Use one such as {nearest(name.text(), sizes) or sizes[0]}."


@remembered
def _names(stack: StackView) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for each in stack.resources.values():
        name = each.inputs["metadata"] if each.kind.startswith("kubernetes.") else each.inputs
        if isinstance(name.raw, dict) and (text := text_if_known(name["name"])):
            found.setdefault(each.kind, set()).add(text)
    return found


def _meant(value: Value, declared: Collection[str]) -> str | None:
    """The declared name that a reference only just misses: by a slip, or by the ending that Pulumi adds."""
    name = text_if_known(value).rpartition("/")[2]
    if not name or name in declared or len(declared) > MOST_NAMES_COMPARED:
        return None
    if plain := next((each for each in sorted(declared) if AUTO_NAMED.sub("", each) == name), None):
        return plain
    # Names that differ in a number are a series, and no slip.
    close = get_close_matches(name, declared, n=1, cutoff=0.9)
    return close[0] if close and re.sub(r"\d", "", close[0]) != re.sub(r"\d", "", name) else None


@rule(
    Subjects("references by name", (*NAMING, JOB_DEFINITION, "kubernetes.*"), lambda each: [each]),
    advisory=True,
    whole_stack=True,
)
def references_match_the_names_in_the_stack(resource: Resource) -> Iterator[str]:
    """A name that is typed out misses its resource by one slip, or by the random ending that Pulumi gives it."""
    named = [
        (value, kind)
        for path, kind in NAMING.get(resource.kind, {}).items()
        for value in known_at(resource.inputs, path)
    ]
    for container in containers_of(resource) if resource.kind == JOB_DEFINITION else ():
        named += [(container.task[key], ROLE) for key in ("jobRoleArn", "executionRoleArn")]
    for pod in whole_pods(resource):
        named += [
            (value, kind) for kind, paths in NAMED_BY_PODS.items() for path in paths for value in named_at(pod, path)
        ]
    for value, kind in named:
        if meant := _meant(value, _names(resource.stack).get(kind, ())):
            yield f'{value.path} is {value}, and the stack declares "{meant:.100}". Pass that resource\'s output.'
