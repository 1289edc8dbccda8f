"""Finds what two of a repo's stacks would both make in one account, Google project or cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuyard.contracts import CiAccess
from gpuyard.errors import Problem
from gpuyard.project import Claim
from gpuyard.settings.environment import Environment
from gpuyard.settings.names import Names
from gpuyard.settings.settings_file import SettingsFile


@dataclass(frozen=True)
class Claimant:
    stack: str
    environment_name: str
    environment: Environment
    file: SettingsFile
    projects: dict[str, tuple[SettingsFile, list[Claim]]]
    """The stack file and the claims of each project that can have any."""

    @property
    def is_personal(self) -> bool:
        return self.stack != self.environment_name

    @property
    def names(self) -> Names:
        return Names(self.environment.prefix, self.stack)

    @property
    def places(self) -> set[str]:
        aws, gcp = self.environment.aws, self.environment.gcp
        return {place for place in (aws and f"account {aws.account}", gcp and f"project {gcp.project}") if place}


def problems(own: Claimant, others: Sequence[Claimant], *, with_ci: bool) -> Iterator[Problem]:
    """Finds where `own` collides with the others. Somebody's personal stack is never an environment's problem."""
    for other in (other for other in others if own.is_personal or not other.is_personal):
        yield from _same_names(own, other)
        for project, (file, claims) in own.projects.items():
            clash = _first_clash(claims, other)
            if clash and (with_ci or not (project == CiAccess.project or clash.warning)):
                yield file.locate(clash)
        if with_ci:
            yield from _names_within_reach(own, other)


def _first_clash(claims: list[Claim], other: Claimant) -> Problem | None:
    taken = {claim.thing for _, theirs in other.projects.values() for claim in theirs}
    claim = next((claim for claim in claims if claim.clash and claim.thing in taken), None)
    return Problem(claim.key, f"{other.stack} {claim.clash}", claim.warning) if claim else None


def _same_names(own: Claimant, other: Claimant) -> Iterator[Problem]:
    if own.names.scope == other.names.scope and (shared := own.places & other.places):
        message = f"{own.stack} and {other.stack} would both start their names with {own.names.scope} in {min(shared)}."
        yield own.file.locate(Problem(("prefix",), f"{message} Give the newer one another name or prefix."))


def _names_within_reach(own: Claimant, other: Claimant) -> Iterator[Problem]:
    inside = own.names.scope.startswith(f"{other.names.scope}-")
    if inside and CiAccess.project in other.projects and (shared := own.places & other.places):
        message = (
            f"The names of {own.stack} start like those of {other.stack}, with {other.names.scope}-, in {min(shared)}. "
            f"They can clash, and the CI roles of {other.stack} reach both. Choose a name that starts otherwise."
        )
        yield own.file.locate(Problem(("prefix",), message, warning=True))
