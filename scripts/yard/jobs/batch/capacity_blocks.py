"""Checks that a run can end before the Capacity Blocks behind its queue do."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from gpuyard.aws.hosts.reservations import BLOCK_ENDS_EARLY
from gpuyard.errors import Problem, Refusal
from gpuyard.jobs.published import BatchJob
from gpuyard.settings.units import MINUTE, show_duration
from yard.jobs.aws.teams import Teams
from yard.jobs.backend import Request
from yard.jobs.plans import misfit, need_of
from yard.output.console import moment

USABLE_STATES = ("active", "scheduled", "pending", "payment-pending")


class Blocks:
    """Looks up Capacity Blocks in EC2 at each submission, since one can be extended after the deploy."""

    def __init__(self, teams: Teams) -> None:
        self._teams = teams
        self._described: dict[str, dict[str, Any]] = {}

    def problems(self, job: BatchJob, request: Request) -> Iterator[Problem]:
        """Yields errors if the run would outlast every pool that it fits, and otherwise warnings."""
        pools = [
            pool
            for pool in job.pools
            if not misfit(need_of(request), [host for host in job.hosts if host.pool == pool.name])
        ]
        faults = []
        for block in (pool.block for pool in pools if pool.block):
            try:
                found = self._describe(job.team, block)
            except Refusal as refusal:
                yield Problem((), f"The end of Capacity Block {block} isn't checked. {refusal}", warning=True)
                continue
            if fault := _too_late(block, found, request):
                faults.append(fault)
            elif found["State"] != "active":
                yield Problem((), f"Capacity Block {block} starts at {moment(found['StartDate'])}.", warning=True)
        yield from (Problem(("timeout",), fault, warning=len(faults) < len(pools)) for fault in faults)

    def _describe(self, team: str, block: str) -> dict[str, Any]:
        if block not in self._described:
            answer = self._teams.call(team, "ec2", "describe_capacity_reservations", CapacityReservationIds=[block])
            [self._described[block]] = answer["CapacityReservations"]
        return self._described[block]


def _too_late(block: str, found: dict[str, Any], request: Request) -> str | None:
    last, tries = found["EndDate"] - timedelta(seconds=BLOCK_ENDS_EARLY), request.job.retries + 1
    left = int((last - max(datetime.now(UTC), found["StartDate"])).total_seconds())
    # Rounded down by a minute at least, so that the advice still holds when it is followed.
    fits = (left // tries // MINUTE - 1) * MINUTE
    if found["State"] not in USABLE_STATES or fits <= 0:
        return f"Capacity Block {block} is over, and no host will launch in it. Use another queue with --queue."
    if (seconds := (request.timeout_seconds or 0) * tries) <= left:
        return None
    retries = ", with its retries" if tries > 1 else ""
    return (
        f"The run may take {show_duration(seconds)}{retries}, and EC2 terminates the hosts "
        f"of Capacity Block {block} from {moment(last)}. Give --timeout {show_duration(fits)} or less."
    )
