"""What settings can cost, at on-demand list prices."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpuyard.errors import Key


@dataclass(frozen=True)
class CostLine:
    """What one setting costs in US dollars an hour. None is an unknown price, which never counts as zero."""

    key: Key
    """The setting that causes it, such as ("pools", "a100")."""
    what: str
    idle: float | None
    most: float | None
    gpus: int = 0
    # What `yard doctor` holds against the account's quotas and zones.
    types: tuple[str, ...] = ()
    """EC2 or Compute Engine machine types, or "fargate"."""
    vcpus: float = 0
    spot: bool = False
    zones: tuple[str, ...] = ()
    accelerator: str | None = None
    hosts: int = 0
    """The most hosts that it can reach."""
    hosts_at_once: int = 0
    """How many hosts the deploy itself starts and waits for."""
    disk_gib: int = 0
    """Each host's boot disk."""
    reservation: str | None = None
    """The EC2 reservation that its hosts launch into."""
    is_block: bool = False


@dataclass(frozen=True)
class Total:
    idle_usd_per_hour: float
    max_usd_per_hour: float
    max_gpus: int
    unknown_prices: int

    @classmethod
    def of(cls, lines: Iterable[CostLine]) -> "Total":
        listed = list(lines)
        return cls(
            round(sum(line.idle or 0 for line in listed), 4),
            round(sum(line.most or 0 for line in listed), 4),
            sum(line.gpus for line in listed),
            sum(line.most is None for line in listed),
        )


def times(count: float, price: float | None) -> float | None:
    """Multiplies a price that may be unknown. A count of 0 costs nothing, whatever the price."""
    return 0 if not count else None if price is None else count * price


def added(*prices: float | None) -> float | None:
    return None if None in prices else sum(price or 0 for price in prices)
