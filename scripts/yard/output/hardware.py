"""The hardware catalogue as `yard hardware` searches it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpuyard.hardware import Catalogue, Ec2Type, GceType
from gpuyard.hardware.machines import Offered
from gpuyard.hardware.tables import table

DEFAULT_REGIONS = {"aws": "us-east-1", "gcp": "us-central1"}
LOCAL_SSD_GIB = 375


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A machine type, or a GPU that attaches to one. None is unknown or doesn't apply."""

    name: str
    cloud: str
    region: str
    architecture: str | None = None
    vcpus: int | None = None
    memory_mib: int | None = None
    usable_memory_mib: int | None = None
    gpus: float = 0
    gpu: str | None = None
    gpu_memory_mib: int | None = None
    efa_cards: int = 0
    nvme_gib: int = 0
    usd_per_hour: float | None = None
    spot_usd_per_hour: float | None = None
    zones: tuple[str, ...] | None = None

    def matches(self, word: str) -> bool:
        traits = (self.cloud, self.architecture, "efa" if self.efa_cards else "", "gpu" if self.gpus else "")
        return word in self.name or word in (self.gpu or "").lower() or word in traits


@dataclass(frozen=True)
class Price:
    name: str
    cloud: str
    region: str
    unit: str
    usd: float | None


def entries(catalogue: Catalogue, regions: dict[str, str]) -> Iterator[Entry]:
    """Yields the machine types and GPUs of each cloud in `regions`, a family at a time, smallest first."""
    machines: list[Ec2Type | GceType | None] = []
    if "aws" in regions:
        machines += map(catalogue.ec2, catalogue.ec2_names())
    if "gcp" in regions:
        machines += map(catalogue.gce, catalogue.gce_names())
    for machine in sorted(
        filter(None, machines), key=lambda each: (isinstance(each, GceType), each.family, each.vcpus)
    ):
        yield _machine(machine, regions)
    for gpu in filter(
        None, map(catalogue.attachable_gpu, catalogue.attachable_gpu_names() if "gcp" in regions else ())
    ):
        yield Entry(**_offer(gpu, "gcp", regions), gpus=1, gpu=gpu.name)


def other_prices(catalogue: Catalogue, regions: dict[str, str]) -> Iterator[Price]:
    for name in table("other-prices").names():
        row = table("other-prices").rows(name)[0]
        if region := regions.get(row["cloud"]):
            yield Price(name, row["cloud"], region, row["unit"], catalogue.price(name, region))


def _machine(machine: Ec2Type | GceType, regions: dict[str, str]) -> Entry:
    shape: dict[str, Any] = {
        "architecture": machine.architecture,
        "vcpus": machine.vcpus,
        "memory_mib": machine.memory_mib,
        "gpus": machine.gpus if machine.gpu_fraction == 1 else machine.gpus * machine.gpu_fraction,
        "gpu_memory_mib": machine.gpu_memory_mib or None,
    }
    if isinstance(machine, Ec2Type):
        return Entry(
            **_offer(machine, "aws", regions),
            **shape,
            usable_memory_mib=machine.usable_memory_mib,
            gpu=machine.gpu_model,
            efa_cards=machine.efa_cards,
            nvme_gib=machine.nvme_gib,
        )
    return Entry(
        **_offer(machine, "gcp", regions),
        **shape,
        usable_memory_mib=machine.allocatable_memory_mib,
        gpu=machine.accelerator,
        nvme_gib=machine.local_ssds * LOCAL_SSD_GIB,
    )


def _offer(offered: Offered, cloud: str, regions: dict[str, str]) -> dict[str, Any]:
    region = regions[cloud]
    return {
        "name": offered.name,
        "cloud": cloud,
        "region": region,
        "usd_per_hour": offered.price(region),
        "spot_usd_per_hour": offered.price(region, spot=True),
        "zones": offered.zones(region),
    }
