"""Ceilings"""

from collections.abc import Iterator
from dataclasses import dataclass

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.unknowns import collecting_gaps, separately
from gpuyard.policy.rules import Option, kinds_in, rule
from gpuyard_cost_rules.prices import DOLLARS, FIXTURES, GPUS, MACHINES, Meter, worst_case

DEFAULT_USD_PER_HOUR = 250
AMOUNT = {"type": "number", "minimum": 0}
PRICED = kinds_in(
    "pools, fleets, hosts, clusters, volumes, file systems, NAT gateways and VPC endpoints", (*MACHINES, *FIXTURES)
)


@dataclass(frozen=True)
class Total:
    amount: float
    largest: Resource


def _total(resource: Resource, meter: Meter) -> Total:
    stack = resource.stack
    if meter not in stack.memory:
        amounts = dict.fromkeys(stack.of(*PRICED.kinds), 0.0)
        with collecting_gaps():  # Each resource reports its own.
            for each in amounts:
                with separately():
                    amounts[each] = worst_case(each, meter)
        stack.memory[meter] = Total(sum(amounts.values()), max(amounts, key=amounts.__getitem__))
    total: Total = stack.memory[meter]
    return total


@rule(
    PRICED,
    whole_stack=True,
    max_usd_per_hour=Option(AMOUNT, "US dollars an hour. Default: the environment's budget, else 250."),
)
def cost_stays_under_the_ceiling(resource: Resource, max_usd_per_hour: float | None = None) -> Iterator[str]:
    """A loop that submits jobs fills every pool. The finding names the resource that can cost the most."""
    environment = resource.stack.environment
    budget = environment.budget.max_usd_per_hour if environment else None
    ceiling = next(each for each in (max_usd_per_hour, budget, DEFAULT_USD_PER_HOUR) if each is not None)
    own, total = worst_case(resource, DOLLARS), _total(resource, DOLLARS)
    if total.amount > ceiling and resource is total.largest:
        yield (
            f"The stack can cost ${total.amount:,.2f} an hour, above its ceiling of ${ceiling:,.2f}, "
            f"and ${own:,.2f} of that is this resource. Lower its maximum size, or raise maxUsdPerHour."
        )


@rule(
    kinds_in("pools, fleets and hosts", MACHINES),
    whole_stack=True,
    max_gpus=Option(AMOUNT, "Default: the environment's budget, else no limit."),
)
def gpus_stay_under_the_ceiling(resource: Resource, max_gpus: float | None = None) -> Iterator[str]:
    """Batch caps vCPUs rather than GPUs and can overshoot by a host, and GKE's `maxNodeCount` is for each zone."""
    environment = resource.stack.environment
    ceiling = environment.budget.max_gpus if max_gpus is None and environment else max_gpus
    if ceiling is None:
        return
    own, total = worst_case(resource, GPUS), _total(resource, GPUS)
    if int(total.amount) > ceiling and resource is total.largest:
        yield (
            f"The stack can reach {int(total.amount):,} GPUs, above its ceiling of {ceiling:,.0f}, "
            f"and {int(own):,} of them are this resource's. Lower its maximum size, or raise maxGpus."
        )
