"""GKE node pools: machines and GPUs"""

import re
from collections.abc import Iterator

from gpuyard.limits import gke
from gpuyard.policy.resources.unknowns import Unjudged
from gpuyard.policy.rules import rule
from gpuyard.policy.views.catalogue import not_in_catalogue
from gpuyard.policy.views.node_pools import GPU_FAMILY, NODE_POOLS, NodePool
from gpuyard_training_rules.kubernetes.nodes import DAEMON_SET, installs_charts

SMALLEST_BOOT_DISK_GB = 12
DRIVER_VERSIONS = ("default", "latest", "specific", "installation_disabled", "gpu_driver_version_unspecified")
PARTITIONED = re.compile(r"a100|h100|h200|b200|rtx-pro")


def offers_in(pool: NodePool, region: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """A GPU machine type or the attached GPUs, each with the zones of the region that have it."""
    catalogue = pool.resource.stack.catalogue
    built_in = GPU_FAMILY.match(pool.machine_type)
    for offer in [pool.machine] if built_in else [catalogue.attachable_gpu(name) for name, _ in pool.accelerators]:
        if offer is not None and (zones := offer.zones(region)) is not None:
            yield offer.name, zones


@rule(NODE_POOLS)
def accelerators_match_their_machine(pool: NodePool) -> Iterator[str]:
    """A machine's family fixes its GPU and its size their number. Only n1 machines take attached ones."""
    for name, count in pool.accelerators:
        if GPU_FAMILY.match(pool.machine_type):
            yield from gke.accelerator_problems(pool.machine_type, pool.machine.accelerator, pool.gpus, name, count)
        elif problems := list(gke.accelerator_problems(pool.machine_type, None, 0, name, count)):
            yield from problems
        else:
            yield from _attachment_problems(pool, name, count)


def _attachment_problems(pool: NodePool, name: str, count: int) -> Iterator[str]:
    catalogue = pool.resource.stack.catalogue
    if name in gke.RETIRED_GPUS:
        yield f"Google has retired {name}. Use nvidia-tesla-t4, or a g2 machine."
        return
    if gpu := catalogue.attachable_gpu(name):
        machine = catalogue.gce(pool.machine_type)
        yield from gke.attached_gpu_problems(name, count, gpu.counts, machine.vcpus if machine else 0)
        return
    machines = filter(None, map(catalogue.gce, catalogue.gce_names()))
    if owner := next((each for each in machines if each.accelerator == name), None):
        yield f"{name} can't be attached to {pool.machine_type}. Use a type that comes with it, such as {owner.name}."
    else:
        raise Unjudged(pool.config.at("guestAccelerators"), not_in_catalogue(pool.resource, name))


@rule(NODE_POOLS, whole_stack=True)
def gpu_pools_are_offered_in_their_zones(pool: NodePool) -> Iterator[str]:
    """GKE refuses a pool if one of its zones lacks the machine type or the GPU."""
    for what, offered in offers_in(pool, pool.region) if pool.gpus else ():
        yield from gke.zone_problems(what, pool.zones or ([] if offered else [pool.region]), offered)


@rule(NODE_POOLS, advisory=True, whole_stack=True)
def gpu_pools_name_their_zones(pool: NodePool) -> Iterator[str]:
    """Left to itself a pool takes the three zones that GKE chose for the cluster, whatever GPUs they have."""
    if pool.gpus and not pool.zones:
        yield f"GKE may choose a zone without these GPUs. Set {pool.spec.at('nodeLocations')}."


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
    compact = pool.spec["placementPolicy"]["type"].word() == "compact"
    if compact and machine and machine.family in ("n1", "e2", "t2a", "t2d"):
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
        if driver.word("default") not in DRIVER_VERSIONS:
            yield f"{driver.path} is {driver}. Write DEFAULT or LATEST."
        if gpu["count"].whole() and pool.config["imageType"].word().startswith("windows"):
            yield "GKE runs GPUs only on Linux. Use COS_CONTAINERD."
        if pool.config["imageType"].word().startswith("ubuntu") and driver.word() == "latest":
            yield "GKE installs the LATEST driver only on its own image. Use COS_CONTAINERD, or DEFAULT."


@rule(NODE_POOLS, advisory=True, whole_stack=True)
def gpu_nodes_get_a_driver(pool: NodePool) -> Iterator[str]:
    """With GKE's installation turned off, a node offers no GPU until something else installs a driver."""
    stack = pool.resource.stack
    for version in pool.config.walk("guestAccelerators.gpuDriverInstallationConfig.gpuDriverVersion"):
        if version.text() == "INSTALLATION_DISABLED" and not stack.of(DAEMON_SET) and not installs_charts(stack):
            yield f"Nothing in the stack installs a driver. Set {version.path} to DEFAULT or LATEST."
