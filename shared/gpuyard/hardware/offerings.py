"""Checks that an EC2 type is offered where the settings want it."""

from collections.abc import Iterable, Iterator

from gpuyard.errors import Problem
from gpuyard.hardware.machines import Ec2Type


def ec2_offering_problems(
    key: tuple[str | int, ...], machine: Ec2Type, region: str, zones: Iterable[str] = ()
) -> Iterator[Problem]:
    """Refuses a type that the region lacks, and warns when none of `zones` seems to have it.

    AWS shuffles zone letters between accounts, so only the region's offering is the same for everyone.
    """
    offered, wanted = machine.zones(region), sorted(zones)
    correction = f"list its zones under hardware.ec2.{machine.name}.zones in the environment file"
    if offered == ():
        yield Problem(
            key, f"{machine.name} is not offered in {region}. Choose another type or, if it is, {correction}."
        )
    elif offered and wanted and not set(wanted) & set(offered):
        yield Problem(
            key,
            f"{machine.name} may not be offered in {' or '.join(wanted)}: it is listed in {', '.join(offered)}, "
            f"but zone letters differ between accounts. `yard doctor` asks yours; then {correction}.",
            warning=True,
        )
