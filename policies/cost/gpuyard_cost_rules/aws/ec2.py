"""EC2"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import resources, rule


@rule(resources("aws.ec2.CapacityBlockReservation"))
def capacity_blocks_are_not_bought(block: Resource) -> Iterator[str]:
    """Creating this resource pays for the whole block at once and for good. Destroying it only forgets it."""
    yield "Deploying this would buy a Capacity Block. Buy it in EC2 by hand, and launch into it by its id."
