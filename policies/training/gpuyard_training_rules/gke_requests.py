"""GKE settings that can't work together"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from gpuyard.limits import gke, kubernetes
from gpuyard.policy.resources import Resource, StackView
from gpuyard.policy.resources.unknowns import remembered
from gpuyard.policy.rules import resources, rule
from gpuyard.policy.views.networks import network_in
from gpuyard.policy.views.node_pools import CLUSTER, NODE_POOL, NODE_POOLS, ZONE, NodePool
from gpuyard.policy.views.references import one_of, set_among, text_if_known

CLUSTERS, SUBNETWORK = resources(CLUSTER), "gcp.compute.Subnetwork"
SMALLEST_BOOT_DISK_GB = 12
EFFECTS = ("NO_SCHEDULE", "PREFER_NO_SCHEDULE", "NO_EXECUTE")
RESERVED_LABEL = re.compile(r"((node-role\.)?kubernetes\.io|k8s\.io)/.*")
PARTITIONED = re.compile(r"a100|h100|h200|b200|rtx-pro")
PULLING_SCOPES = ("cloud-platform", "devstorage", "storage-", "gke-default", "default")
ACCOUNT = "gcp.serviceaccount.Account"
# Roles that may read a registry, among them any of one's own and any that isn't known.
PULLING_ROLES = re.compile(r"artifactregistry|storage\.|editor|owner|^$|^(projects|organizations)/")


def region_of(place: str) -> str:
    return zone[1] if (zone := ZONE.fullmatch(place)) else place


def _cluster_of(pool: NodePool) -> Resource | None:
    return pool.resource if pool.resource.kind == CLUSTER else one_of(pool.resource, pool.spec["cluster"], CLUSTER)


@rule(NODE_POOLS)
def node_hardware_suits_the_machine(pool: NodePool) -> Iterator[str]:
    """A machine's family decides which disks and network cards it takes, and newer ones come with their SSDs."""
    config, name = pool.config, pool.machine_type
    disk = config["diskType"] if config["diskType"].given else config["bootDisk"]["diskType"]
    yield from gke.disk_problems(name, disk.text())
    if 0 < config["diskSizeGb"].whole() < SMALLEST_BOOT_DISK_GB:
        yield f"{config.at('diskSizeGb')} is {config['diskSizeGb']}. Give {SMALLEST_BOOT_DISK_GB} or more."
    machine = pool.resource.stack.catalogue.gce(name)
    if config["gvnic"].given and not config["gvnic"]["enabled"].flag() and machine and machine.needs_gvnic:
        yield f"{name} has only gVNIC. Set {config.at('gvnic')}.enabled to true."
    if config["fastSocket"]["enabled"].flag() and not config["gvnic"]["enabled"].flag():
        yield f"NCCL Fast Socket needs gVNIC. Set {config.at('gvnic')}.enabled to true."
    counts = [config[key]["localSsdCount"] for key in ("ephemeralStorageLocalSsdConfig", "localNvmeSsdBlockConfig")]
    for count in (each for each in (*counts, config["localSsdCount"]) if each.whole()):
        if machine and machine.local_ssds and count.whole() != machine.local_ssds:
            yield f"{name} always has {machine.local_ssds} local SSDs. Set {count.path} to that."
        elif name.startswith(("e2-", "n4-", "t2a-", "t2d-")):
            yield f"{name} takes no local SSD. Remove {count.path}, or use n2."
    if (
        pool.spec["placementPolicy"]["type"].word() == "compact"
        and machine
        and machine.family in ("n1", "e2", "t2a", "t2d")
    ):
        yield f"{name} can't be placed compactly. Remove placementPolicy, or use a2, a3, c2, g2 or n2."


@rule(NODE_POOLS)
def gpu_options_are_accepted(pool: NodePool) -> Iterator[str]:
    """Only some GPUs can be partitioned, sharing needs its strategy and its number, and GPUs need Linux."""
    for gpu in pool.config["guestAccelerators"].items():
        sharing, driver = gpu["gpuSharingConfig"], gpu["gpuDriverInstallationConfig"]["gpuDriverVersion"]
        if gpu["gpuPartitionSize"].given and not PARTITIONED.search(gpu["type"].text()):
            yield f"{gpu['type']} can't be partitioned. Remove {gpu.at('gpuPartitionSize')}, or share it by time."
        if sharing.given and sharing["gpuSharingStrategy"].text() not in ("TIME_SHARING", "MPS"):
            yield f"{sharing.at('gpuSharingStrategy')} is {sharing['gpuSharingStrategy']}. Write TIME_SHARING or MPS."
        elif sharing.given and not 2 <= sharing["maxSharedClientsPerGpu"].whole() <= 48:
            yield f"{sharing.at('maxSharedClientsPerGpu')} is {sharing['maxSharedClientsPerGpu']}. Give 2 to 48."
        if driver.word("default") not in (
            "default",
            "latest",
            "specific",
            "installation_disabled",
            "gpu_driver_version_unspecified",
        ):
            yield f"{driver.path} is {driver}. Write DEFAULT or LATEST."
        if gpu["count"].whole() and pool.config["imageType"].word().startswith("windows"):
            yield "GKE runs GPUs only on Linux. Use COS_CONTAINERD."
        if pool.config["imageType"].word().startswith("ubuntu") and driver.word() == "latest":
            yield "GKE installs the LATEST driver only on its own image. Use COS_CONTAINERD, or DEFAULT."


@rule(NODE_POOLS)
def pool_capacity_is_of_one_kind(pool: NodePool) -> Iterator[str]:
    """Spot, preemptible, reserved and queued nodes each exclude the others."""
    config, affinity = pool.config, pool.config["reservationAffinity"]
    kind = affinity["consumeReservationType"].text()
    if config["spot"].flag() and config["preemptible"].flag():
        yield "The pool is both spot and preemptible. Keep spot."
    if kind == "SPECIFIC_RESERVATION" and pool.spot:
        yield "Spot nodes can't use a reservation. Remove one of them."
    if (kind == "SPECIFIC_RESERVATION") != (
        affinity["key"].given and affinity["values"].given
    ) and kind != "ANY_RESERVATION_THEN_FAIL":
        yield f"A key and values go with SPECIFIC_RESERVATION, and only with it. Mend {affinity.path}."
    queued, size = pool.spec["queuedProvisioning"]["enabled"].flag(), pool.spec.first("nodeCount", "initialNodeCount")
    if queued and (kind != "NO_RESERVATION" or not pool.autoscales or size.whole()):
        yield "A queued pool starts empty, autoscales and has the affinity NO_RESERVATION. Set all three."
    upgrades = pool.spec["upgradeSettings"]
    if (
        upgrades["maxSurge"].number() == 0
        and not upgrades["maxUnavailable"].whole()
        and upgrades["strategy"].text("SURGE") == "SURGE"
    ):
        yield "An upgrade could neither add a node nor take one away. Raise maxSurge or maxUnavailable."


@rule(NODE_POOLS)
def node_labels_and_taints_are_accepted(pool: NodePool) -> Iterator[str]:
    """GKE spells a taint's effect its own way, and keeps some labels for itself."""
    for effect in pool.config.walk("taints.effect"):
        if effect.text() not in EFFECTS:
            yield f"{effect.path} is {effect}. Write {' or '.join(EFFECTS)}."
    for key, value in pool.config["labels"].entries().items():
        if RESERVED_LABEL.fullmatch(key):
            yield f"GKE keeps the label {key:.100} for itself. Remove it, or use a prefix of your own."
        elif not kubernetes.is_label_key(key) or not kubernetes.is_label_value(text_if_known(value)):
            yield f"Kubernetes refuses the label {value.path:.200}. Use up to 63 letters, digits, dashes, dots and _."
    if (image := pool.config["imageType"]).word() in ("cos", "ubuntu"):
        yield f"{image} runs Docker, which GKE no longer does. Use {image.text().upper()}_CONTAINERD."
    if pool.spec["maxPodsPerNode"].given and pool.spec["maxPodsPerNode"].whole() < gke.PODS_PER_NODE[0]:
        yield f"{pool.spec.at('maxPodsPerNode')} is {pool.spec['maxPodsPerNode']}. Give {gke.PODS_PER_NODE[0]} or more."


@rule(NODE_POOLS, whole_stack=True)
def pools_suit_their_cluster(pool: NodePool) -> Iterator[str]:
    """A pool is found by its cluster's location, and relies on what its cluster has turned on."""
    cluster, own = _cluster_of(pool), text_if_known(pool.resource["location"])
    home = text_if_known(cluster["location"]) if cluster else own
    if own and home and own != home:
        yield f"The cluster is in {home:.40}, not {own:.40}. Set location to that, and choose zones with nodeLocations."
    for zone in pool.spec["nodeLocations"].texts() if home else ():
        if not ZONE.fullmatch(zone) or not zone.startswith(f"{region_of(home)}-"):
            yield f"{zone:.40} is no zone of {region_of(home):.40}. Name zones of the cluster's region."
    if cluster is None:
        return
    if cluster["enableAutopilot"].flag() and pool.resource.kind == NODE_POOL:
        yield f'Cluster "{cluster.name}" is on Autopilot, which makes its own pools. Remove this one.'
    if (
        pool.config["workloadMetadataConfig"]["mode"].text() == "GKE_METADATA"
        and not cluster["workloadIdentityConfig"].given
    ):
        yield f'GKE_METADATA needs Workload Identity. Set workloadIdentityConfig of cluster "{cluster.name}".'
    if pool.spec["networkConfig"]["additionalNodeNetworkConfigs"].given and not cluster["enableMultiNetworking"].flag():
        yield f'The pool has more networks than one. Set enableMultiNetworking of cluster "{cluster.name}" to true.'
    on_a_channel = cluster["releaseChannel"]["channel"].text("UNSPECIFIED") != "UNSPECIFIED"
    if on_a_channel and not pool.spec["management"]["autoUpgrade"].flag(True):
        yield "A pool of a cluster on a release channel must upgrade itself. Set management.autoUpgrade to true."


@rule(CLUSTERS)
def cluster_settings_go_together(cluster: Resource) -> Iterator[str]:
    """GKE refuses these combinations, some only after minutes of creating the cluster."""
    private, ranges = cluster["privateClusterConfig"], cluster["ipAllocationPolicy"]
    if cluster["enableAutopilot"].flag():
        if extra := set_among(cluster.inputs, "removeDefaultNodePool", "nodePools", "defaultMaxPodsPerNode"):
            yield f"Autopilot takes no {', '.join(extra)}. Remove it."
    elif not cluster["nodePools"].given and not cluster["initialNodeCount"].whole():
        yield "A cluster starts with a pool, even one that is then removed. Set initialNodeCount to 1."
    if (cidr := network_in(private["masterIpv4CidrBlock"])) and cidr.prefixlen != 28:
        yield f"{private.at('masterIpv4CidrBlock')} is a /{cidr.prefixlen}. Give a /28."
    if private["enablePrivateEndpoint"].flag() and not cluster["masterAuthorizedNetworksConfig"].given:
        yield "A private endpoint needs authorised networks. Add masterAuthorizedNetworksConfig, even an empty one."
    if cluster["datapathProvider"].text() == "ADVANCED_DATAPATH" and cluster["networkPolicy"]["enabled"].flag():
        yield "Dataplane V2 enforces network policy itself. Remove networkPolicy."
    if not text_if_known(pool := cluster["workloadIdentityConfig"]["workloadPool"]).endswith(
        ".id.goog"
    ) and text_if_known(pool):
        yield f"{pool.path} is {pool}. Write <project>.svc.id.goog."
    if ranges["clusterSecondaryRangeName"].given and ranges["clusterIpv4CidrBlock"].given:
        yield f"{ranges.path} names a range for pods and gives one. Keep one of them."
    if cluster["networkingMode"].text() == "ROUTES" and (ranges.given or private["enablePrivateNodes"].flag()):
        yield "Private nodes and secondary ranges need a VPC-native cluster. Set networkingMode to VPC_NATIVE."
    if (
        cluster["enableMultiNetworking"].flag()
        and cluster["datapathProvider"].text() != "ADVANCED_DATAPATH"
        and not cluster["enableAutopilot"].flag()
    ):
        yield "Multi-networking needs Dataplane V2. Set datapathProvider to ADVANCED_DATAPATH."
    identified = cluster["workloadIdentityConfig"].given or cluster["enableAutopilot"].flag()
    if cluster["addonsConfig"]["gcsFuseCsiDriverConfig"]["enabled"].flag() and not identified:
        yield "The driver for buckets needs Workload Identity. Set workloadIdentityConfig."
    scaling = cluster["clusterAutoscaling"]
    limited = {each.text() for each in scaling.walk("resourceLimits.resourceType")}
    if scaling["enabled"].flag() and not cluster["enableAutopilot"].flag() and not {"cpu", "memory"} <= limited:
        yield "Node auto-provisioning needs limits for cpu and memory. Add both to resourceLimits."


@rule(CLUSTERS, whole_stack=True)
def clusters_suit_their_subnetwork(cluster: Resource) -> Iterator[str]:
    """A cluster's subnetwork lies in its region, and has the secondary ranges that it names."""
    if (subnetwork := one_of(cluster, cluster["subnetwork"], SUBNETWORK)) is None:
        return
    here, there = region_of(text_if_known(cluster["location"])), text_if_known(subnetwork["region"])
    if here and there and here != there:
        yield f'Subnetwork "{subnetwork.name}" is in {there:.40}, and the cluster in {here:.40}. Use one region.'
    declared = {text_if_known(each["rangeName"]) for each in subnetwork["secondaryIpRanges"].items()}
    for name in (cluster["ipAllocationPolicy"][f"{key}SecondaryRangeName"] for key in ("cluster", "services")):
        if text_if_known(name) and not declared & {name.text(), ""}:
            yield f'Subnetwork "{subnetwork.name}" has no range {name}. Add it to secondaryIpRanges.'
    used = [subnetwork["ipCidrRange"], *subnetwork.inputs.walk("secondaryIpRanges.ipCidrRange")]
    used += [cluster["privateClusterConfig"]["masterIpv4CidrBlock"]]
    used += [cluster["ipAllocationPolicy"][f"{key}Ipv4CidrBlock"] for key in ("cluster", "services")]
    for one, other in combinations(filter(None, map(network_in, used)), 2):
        if one.overlaps(other):
            yield f"The cluster's ranges {one} and {other} overlap. Give each its own."


@rule(NODE_POOLS, advisory=True, whole_stack=True)
def nodes_may_pull_images(pool: NodePool) -> Iterator[str]:
    """Nodes pull images as their own account, within their scopes, whatever Workload Identity gives the pods."""
    scopes = pool.config["oauthScopes"].texts()
    if scopes and not any(word in scope for scope in scopes for word in PULLING_SCOPES):
        yield f"The nodes can't read a registry. Add the scope cloud-platform to {pool.config.at('oauthScopes')}."
    account = one_of(pool.resource, pool.config["serviceAccount"], ACCOUNT)
    if account and not any(map(PULLING_ROLES.search, _roles(account.stack).get(account, ()))):
        yield f'Account "{account.name}" may read no registry. Grant it roles/artifactregistry.reader.'


@remembered
def _roles(stack: StackView) -> dict[Resource, set[str]]:
    """What the stack grants each of its accounts, anywhere."""
    accounts = {text_if_known(each["accountId"]): each for each in stack.of(ACCOUNT)}
    found = defaultdict(set)
    for grant in stack.resources.values():
        if grant.kind.startswith("gcp.") and grant.kind.lower().endswith(("iammember", "iambinding")):
            members = grant.inputs.first("member", "members")
            texts = [] if members.unknown else map(text_if_known, members.items())
            named = [accounts.get(text.partition(":")[2].partition("@")[0]) for text in texts if text]
            for account in filter(None, [*grant.sources(members, ACCOUNT), *named]):
                found[account].add(text_if_known(grant["role"]))
    return found
