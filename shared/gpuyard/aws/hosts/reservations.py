"""Capacity reservations and Capacity Blocks, for pools, fleets and hosts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from gpuyard.errors import Key, Problem
from gpuyard.fields import Lower, matching
from gpuyard.limits import ec2
from gpuyard.settings.costs import CostLine
from gpuyard.settings.units import MINUTE

BLOCK = "block"
BLOCK_MARKET = "capacity-block"
BLOCK_ENDS_EARLY = 30 * MINUTE
"""How long before a block's end EC2 starts to terminate its hosts."""
BLOCK_TAG = "gpuyard:block"
"""The tag that names a Batch pool's block, since a team's members may not read its launch template."""
SERIES_IN_BLOCKS = ("p", "trn")

ReservationId = Annotated[Lower, matching(r"cr-[0-9a-f]+", "a reservation's id, such as cr-0123456789abcdef0")]


@dataclass(frozen=True)
class Reserved:
    """The `capacity` and `reservation` settings of a pool, a fleet or a host."""

    capacity: str
    id: str | None

    @property
    def is_block(self) -> bool:
        return self.capacity == BLOCK

    @property
    def block(self) -> str | None:
        return self.id if self.is_block else None

    def problems(self, key: Key, types: Sequence[str], zone: str | None) -> Iterator[Problem]:
        at = (*key, "reservation")
        if not self.id:
            if self.is_block:
                yield Problem(at, "gpuyard never buys a Capacity Block. Buy one in EC2, and give its id, cr-…, here.")
        elif self.capacity == "spot":
            yield Problem(at, "A reservation holds no spot hosts. Set `capacity` to on-demand or block.")
        elif not zone or len(types) != 1:
            yield Problem(at, "A reservation is for one type in one zone. Name just that type, and the `zone`.")
        elif self.is_block and ec2.series_of(types[0]) not in SERIES_IN_BLOCKS:
            message = f"EC2 sells Capacity Blocks of P and Trainium types, and {types[0]} is neither."
            yield Problem((*key, "capacity"), f"{message} For a plain reservation, use on-demand.", warning=True)

    @property
    def launch_arguments(self) -> dict[str, Any]:
        """The arguments that aim a launch template or an instance at it. A block also needs its market type."""
        if not self.id:
            return {}
        target = {"capacity_reservation_target": {"capacity_reservation_id": self.id}}
        market = {"instance_market_options": {"market_type": BLOCK_MARKET}} if self.is_block else {}
        return {"capacity_reservation_specification": target} | market

    def billed(self, line: CostLine) -> CostLine:
        """Raises a line's idle cost to its ceiling, since a reservation costs the same with or without hosts."""
        if not self.id:
            return line
        what = f"{line.what}, {'in a Capacity Block' if self.is_block else 'reserved'}"
        return replace(line, what=what, idle=line.most, reservation=self.id, is_block=self.is_block)
