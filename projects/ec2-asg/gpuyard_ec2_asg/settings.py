"""The settings of `ec2-asg`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated
from zoneinfo import available_timezones

from pydantic import AfterValidator, Field

from gpuyard.aws.hosts import choices
from gpuyard.aws.hosts.reservations import ReservationId, Reserved
from gpuyard.aws.hosts.startup import HostSettings
from gpuyard.contracts import AwsArtifacts, AwsNetwork, Contract, FileSystems, Fleets
from gpuyard.errors import Key, Problem, suggestion
from gpuyard.fields import Count, Distinct, Email, Lower, Name, Positive, Section, Text, Word, shown
from gpuyard.jobs.mounts import Mount, Use, checks, uses_of
from gpuyard.limits import cron
from gpuyard.project import Context, ProjectSettings
from gpuyard.settings.costs import CostLine, times
from gpuyard.settings.environment import Environment

SCRIPTS = [Path(__file__).with_name("agent.sh")]
MOST_TYPES = 40
MOST_SCHEDULES = 125


def _cron(value: str) -> str:
    if fix := cron.problem(value):
        raise ValueError(f"{shown(value)} is not a cron time. {fix}")
    return " ".join(value.split())


class Capacity(Word):
    ON_DEMAND = "on-demand"
    SPOT = "spot"
    BLOCK = "block"


class ScaleOn(Word):
    CPU = "cpu"
    GPU = "gpu"
    BACKLOG = "backlog"
    SCHEDULE = "schedule"


class Shift(Section):
    cron: Annotated[Text, AfterValidator(_cron)]
    """When the fleet changes size, as a cron expression in the fleet's `timeZone`. For example, `"0 8 * * 1-5"` is
    08:00 on weekdays."""
    hosts: Count
    """How many hosts the fleet has from that time on, between `minHosts` and `maxHosts`. Automatic scaling doesn't go
    below it until the next entry, and busy hosts stay until they are idle."""


class Fleet(HostSettings):
    instance_types: Annotated[Distinct[Lower], Field(min_length=1, max_length=MOST_TYPES)]
    """The EC2 instance types that the fleet may launch, such as `g5.xlarge`, in order of preference. They decide the
    machine image, and whether EFA networking is available."""
    capacity: Capacity = Capacity.ON_DEMAND
    """How you pay for the instances: `on-demand`, `spot` (cheaper, but EC2 may take them back), or `block` for a
    Capacity Block that you have bought and named in `reservation`."""
    reservation: ReservationId | None = None
    """The id (`cr-...`) of an EC2 capacity reservation or Capacity Block to launch the hosts into. You must then set
    `zone`, and list only one instance type."""
    min_hosts: Count = 1
    """The fewest instances that the fleet shrinks to. It can be 0 only with `scaleOn: backlog` or a `schedule`, because
    nothing else starts an empty fleet again."""
    max_hosts: Positive = 5
    """The most instances that the fleet may grow to."""
    scale_on: ScaleOn = ScaleOn.CPU
    """What makes the fleet grow and shrink. `cpu` and `gpu` keep average use near `target`, `backlog` creates an SQS
    queue and adds hosts while messages wait in it, and `schedule` follows only the times in `schedule`."""
    target: Annotated[Positive, Field(le=100)] = 60
    """With `scaleOn: cpu` or `gpu`, the average utilisation to aim for, in percent. The fleet grows above it and
    shrinks below it."""
    schedule: Annotated[dict[Name, Shift], Field(max_length=MOST_SCHEDULES)] = Field(default_factory=dict)
    """Times at which the fleet changes to a given size, each under a name that you choose. `scaleOn: schedule` needs at
    least one, and you can also combine them with any other `scaleOn`."""
    time_zone: Text = "UTC"
    """The time zone of the cron expressions in `schedule`, such as `Europe/Berlin`."""
    zone: Lower | None = None
    """The one availability zone to keep the hosts in, which also turns on EFA networking if their instance types have
    it. By default they may be in any zone of the network."""
    mounts: dict[checks.HostPath, Mount] = Field(default_factory=dict)
    """The shared file systems that each host mounts, written as `/path: {fileSystem: NAME}`. The boot script starts
    only once they are mounted."""

    @property
    def uses(self) -> list[Use]:
        return uses_of(self.mounts)

    @property
    def reserved(self) -> Reserved:
        return Reserved(self.capacity, self.reservation)

    @property
    def has_floors(self) -> bool:
        """Whether the schedule also sets the group's minimum size, so that automatic scaling can't undo it."""
        return bool(self.schedule) and self.scale_on is not ScaleOn.SCHEDULE

    def problems(self, context: Context, key: Key) -> Iterator[Problem]:
        found = [
            *self.boot_problems(context, key, self.instance_types),
            *checks.on_aws(context, key, self.team, self.uses),
            *checks.zone_problems(context, key, self.uses, "the fleet", self.zone),
            *checks.count_problems(context, (*key, "mounts"), self.uses),
        ]
        yield from found
        if all(problem.warning for problem in found):
            yield from self.size_problems(context, key, SCRIPTS)
        yield from choices.zone_problems(context, (*key, "zone"), self.zone)
        yield from choices.machine_problems(
            context, (*key, "instanceTypes"), self.instance_types, self.zone, own_image=bool(self.machine_image)
        )
        yield from self.reserved.problems(key, self.instance_types, self.zone)
        if self.scale_on is ScaleOn.BACKLOG and not (self.boot_script or self.machine_image):
            yield Problem(
                (*key, "scaleOn"),
                "Nothing on these hosts reads the backlog, so one message would keep the fleet at its ceiling for "
                "14 days. Add a `bootScript` that starts a worker, as the project's worker.sh does.",
                warning=True,
            )
        if self.min_hosts > self.max_hosts:
            yield Problem((*key, "minHosts"), f"This is above `maxHosts`, {self.max_hosts}. Lower it, or raise that.")
        wakes = any(shift.hosts for shift in self.schedule.values())
        if self.scale_on in (ScaleOn.CPU, ScaleOn.GPU) and not self.min_hosts and not wakes:
            yield Problem(
                (*key, "minHosts"),
                f"An empty fleet reports no {self.scale_on.upper()} use, so nothing would wake it. "
                "Keep one host, add a `schedule`, or use `scaleOn: backlog`.",
            )
        if self.scale_on is ScaleOn.GPU and any(
            not host.gpus for host in choices.machines(context, self.instance_types)
        ):
            yield Problem((*key, "scaleOn"), "These types have no GPU to measure. Use `cpu`, or types with GPUs.")
        yield from self._schedule_problems(key)

    def _schedule_problems(self, key: Key) -> Iterator[Problem]:
        if self.scale_on is ScaleOn.SCHEDULE and not self.schedule:
            yield Problem(
                (*key, "schedule"), 'Nothing would scale. Add shifts, like `day: {cron: "0 8 * * *", hosts: 2}`.'
            )
        taken: dict[str, str] = {}
        for name, shift in self.schedule.items():
            if not self.min_hosts <= shift.hosts <= self.max_hosts:
                message = f"The fleet has {self.min_hosts} to {self.max_hosts} hosts. Choose a number in that range."
                yield Problem((*key, "schedule", name, "hosts"), message)
            if (other := taken.setdefault(shift.cron, name)) != name:
                yield Problem((*key, "schedule", name, "cron"), f'"{other}" starts at the same time. Change one.')
        # Without the system's database, it is left to AWS.
        if self.time_zone != "UTC" and (known := available_timezones()) and self.time_zone not in known:
            fix = suggestion(self.time_zone, known, "Name one such as Europe/Berlin.")
            yield Problem((*key, "timeZone"), f'There is no time zone "{self.time_zone}". {fix}')

    def cost(self, context: Context, key: Key) -> CostLine:
        hosts = choices.machines(context, self.instance_types)
        prices = [host.price(context.aws.region) for host in hosts]
        dearest = None if None in prices else max(price or 0 for price in prices)
        line = CostLine(
            key,
            f"{self.max_hosts} x {' or '.join(self.instance_types)}",
            times(self.min_hosts, dearest),
            times(self.max_hosts, dearest),
            self.max_hosts * max(host.gpus for host in hosts),
            tuple(self.instance_types),
            self.max_hosts * max(host.vcpus for host in hosts),
            self.capacity is Capacity.SPOT,
            choices.zones(context, self.zone),
            hosts=self.max_hosts,
            hosts_at_once=0 if self.reserved.is_block else self.min_hosts,
        )
        return self.reserved.billed(line)


class Settings(ProjectSettings):
    reads = (AwsNetwork, AwsArtifacts, FileSystems)
    exports = (Fleets,)
    clouds = ("aws",)

    fleets: dict[Name, Fleet] = Field(default_factory=dict)
    """The fleets to create, each under a name that you choose. A fleet is an EC2 Auto Scaling group of training
    machines."""
    alert_emails: Distinct[Email] = Field(default_factory=list)
    """The email addresses to alert when messages have waited in a fleet's SQS queue for 30 minutes and no host has
    taken one. Each address must first confirm an email from AWS."""

    def needs(self, environment: Environment) -> tuple[type[Contract], ...]:
        mounts = any(use.mount.file_system for each in self.fleets.values() for use in each.uses)
        return self.reads if mounts else (AwsNetwork, AwsArtifacts)

    def problems(self, context: Context) -> Iterator[Problem]:
        for name, fleet in self.fleets.items():
            yield from fleet.problems(context, ("fleets", name))

    def costs(self, context: Context) -> Iterator[CostLine]:
        return (fleet.cost(context, ("fleets", name)) for name, fleet in self.fleets.items())
