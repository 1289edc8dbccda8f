"""Validates the machine types, zone, image and boot disk that settings choose for hosts."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from gpuyard.contracts import AwsNetwork
from gpuyard.errors import Key, Problem, suggestion
from gpuyard.fields import Lower, Section, matching
from gpuyard.hardware import Ec2Type
from gpuyard.hardware.offerings import ec2_offering_problems
from gpuyard.limits import ebs, ec2
from gpuyard.project import Context
from gpuyard.settings.units import GIB

GPU_IMAGE_GIB = 100
CPU_IMAGE_GIB = 30
# Amazon's GPU images carry NVIDIA's open driver, which starts with Turing.
FAMILIES_WITHOUT_DRIVER = frozenset({"p2", "p3", "p3dn", "g2", "g3", "g3s"})

ImageId = Annotated[Lower, matching(r"ami-[0-9a-f]+", "a machine image's id, such as ami-0123456789abcdef0")]


def image_problems(key: Key, hosts: Section) -> Iterator[Problem]:
    if {"machine_image", "image_revision"} <= hosts.model_fields_set:
        message = "This rolls Amazon's image, and `machineImage` names your own. Remove it: a new id rolls yours."
        yield Problem((*key, "imageRevision"), message, warning=True)


def machines(context: Context, names: Sequence[str]) -> list[Ec2Type]:
    """Looks up instance types in the catalogue, and skips those that it lacks."""
    return [machine for name in names if (machine := context.environment.catalogue.ec2(name))]


def efa_cards(hosts: Sequence[Ec2Type]) -> tuple[int, ...]:
    """Returns the EFA cards of these types, or none if they differ, since one launch template serves them all."""
    layouts = {host.efa_card_indexes for host in hosts}
    return layouts.pop() if len(layouts) == 1 else ()


def zones(context: Context, zone: str | None) -> tuple[str, ...]:
    """Lists the zones that hosts may start in: the one that is named, or else all of the network's."""
    network = context.find(AwsNetwork)
    return (zone,) if zone else tuple(network.zones) if network else ()


def zone_problems(context: Context, key: Key, zone: str | None) -> Iterator[Problem]:
    network = context.find(AwsNetwork)
    if zone and network and zone not in network.zones:
        fix = f"Use {' or '.join(network.zones)}, or add the zone to `network`."
        yield Problem(key, f"The network has no subnet in {zone}. {fix}")


def machine_problems(
    context: Context,
    key: Key,
    names: Sequence[str],
    zone: str | None,
    *,
    own_image: bool = False,
    has_grid: bool = False,
) -> Iterator[Problem]:
    """Finds types that are unknown, not on offer, without a driver, or unable to share one image.

    An `own_image` is trusted to have its drivers. `has_grid` says that Amazon's image can drive a part of a GPU.
    """
    catalogue = context.environment.catalogue
    for name in names:
        if (machine := catalogue.ec2(name)) is None:
            if sizes := [each.name for each in catalogue.ec2_family(name)]:
                yield Problem(key, f'"{name}" is a family. Name its sizes. {suggestion("", sizes)}')
            else:
                fix = "`yard hardware` lists the types, and `hardware` in the environment file adds one."
                close = suggestion(name, catalogue.ec2_names_like(name))
                yield Problem(key, " ".join(filter(None, (f'The catalogue has no EC2 type "{name}".', close, fix))))
        elif not own_image and (fault := next(_driver_problems(machine, has_grid), None)):
            yield Problem(key, fault)
        else:
            yield from ec2_offering_problems(key, machine, context.aws.region, zones(context, zone))
    hosts = machines(context, names)
    for other in hosts[1:]:
        if other.architecture != hosts[0].architecture:
            difference = f"{hosts[0].name} is {hosts[0].architecture} and {other.name} is {other.architecture}"
        elif bool(other.gpus) != bool(hosts[0].gpus):
            difference = f"only one of {hosts[0].name} and {other.name} has GPUs"
        else:
            continue
        yield Problem(key, f"One machine image serves all these types, but {difference}. List them apart.")


def _driver_problems(machine: Ec2Type, has_grid: bool) -> Iterator[str]:
    yield from ec2.stock_image_problems(machine.name)
    if machine.gpus and (machine.gpu_maker != "NVIDIA" or machine.family in FAMILIES_WITHOUT_DRIVER):
        yield f"Amazon's GPU images have no driver for {machine.name}. Use g4dn, g5, g6, p4d or newer."
    if machine.gpu_fraction < 1 and not has_grid:
        fix = "Use a whole one, or a `machineImage` that has the driver."
        yield f"{machine.name} has part of a GPU, and Amazon's Deep Learning image lacks its GRID driver. {fix}"


def boot_disk_problems(key: Key, size: int, hosts: Sequence[Ec2Type]) -> Iterator[Problem]:
    least = GPU_IMAGE_GIB if any(host.gpus for host in hosts) else CPU_IMAGE_GIB
    if size < least * GIB:
        yield Problem(key, f"The machine image needs more room than this. Give at least {least}Gi.")
    else:
        yield from (Problem(key, message) for message in ebs.problems("gp3", size / GIB))
