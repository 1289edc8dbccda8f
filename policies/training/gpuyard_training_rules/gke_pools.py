"""GKE node pools"""

from collections.abc import Iterator

from gpuyard.limits import gke
from gpuyard.policy.resources.unknowns import Unjudged
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import rule
from gpuyard.policy.views.catalogue import not_in_catalogue
from gpuyard.policy.views.node_pools import GPU_FAMILY, NODE_POOL, NODE_POOLS, NodePool
from gpuyard_training_rules.naming import has_fixed_name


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
def flex_start_pools_are_accepted(pool: NodePool) -> Iterator[str]:
    """Flex-start needs autoscaling and an explicit `NO_RESERVATION`, and excludes spot and auto-repair."""
    if pool.config["flexStart"].flag():
        yield from gke.flex_start_problems(
            autoscaling=pool.autoscales,
            reservation=pool.config["reservationAffinity"]["consumeReservationType"].text(),
            spot=pool.spot,
            auto_repair=pool.spec["management"]["autoRepair"].flag(True),
            max_run_seconds=Value(pool.config["maxRunDuration"].text().removesuffix("s")).number(),
        )


@rule(NODE_POOLS)
def on_demand_pools_are_offered(pool: NodePool) -> Iterator[str]:
    """Google offers its newest GPUs only as spot, flex-start or reserved machines."""
    reserved = pool.config["reservationAffinity"]["consumeReservationType"].text("NO_RESERVATION") != "NO_RESERVATION"
    queued = pool.config["flexStart"].flag() or pool.spec["queuedProvisioning"]["enabled"].flag()
    if not (pool.spot or reserved or queued):
        yield from gke.on_demand_problems(pool.machine_type)


@rule(NODE_POOLS, whole_stack=True)
def compact_pools_have_one_zone(pool: NodePool) -> Iterator[str]:
    """Nodes can be close together only within a zone."""
    if pool.spec["placementPolicy"]["type"].word() == "compact":
        yield from gke.compact_placement_problems(pool.zones)


@rule(NODE_POOLS)
def autoscaling_limits_are_accepted(pool: NodePool) -> Iterator[str]:
    """GKE takes limits for each zone or for the whole pool, never both."""
    keys = ("minNodeCount", "maxNodeCount", "totalMinNodeCount", "totalMaxNodeCount")
    least, most, total_least, total_most = (pool.spec["autoscaling"][key].whole() for key in keys)
    if (least or most) and (total_least or total_most):
        yield "The pool has limits for each zone and in total. Keep totalMinNodeCount and totalMaxNodeCount."
    elif least > most or total_least > total_most:
        yield "The pool's fewest nodes are more than its most. Lower the minimum."


@rule(NODE_POOLS, advisory=True)
def node_pools_leave_their_size_to_the_scaler(pool: NodePool) -> Iterator[str]:
    """A deployment restores a declared size, and drains the nodes that were added since."""
    if pool.autoscales and pool.spec["nodeCount"].given and not pool.resource.ignores("nodeCount"):
        yield f"{pool.spec.at('nodeCount')} fights the autoscaler. Use initialNodeCount."


@rule(NODE_POOLS, advisory=True)
def replaced_node_pools_take_a_new_name(pool: NodePool) -> Iterator[str]:
    """Under a fixed name, a replacement takes the old nodes away before there are new ones."""
    if pool.resource.kind == NODE_POOL and has_fixed_name(pool.spec["name"]):
        yield "Replacing the pool would remove its capacity first. Use namePrefix, or leave the name out."
