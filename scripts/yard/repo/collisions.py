"""What two of a repo's stacks would both claim in one account, Google project or cluster."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuyard.contracts import CiAccess, GkeCluster, Jobs
from gpuyard.errors import Key, Problem
from gpuyard.jobs.workloads import gke_context, namespace_of
from gpuyard.project import ProjectSettings
from gpuyard.settings.environment import Environment
from gpuyard.settings.names import DEFAULT_TEAM, Names
from gpuyard.settings.settings_file import SettingsFile

PROJECTS = (CiAccess.project, GkeCluster.project, Jobs.project)
"""Those that make something whose name doesn't start with the stack's."""


@dataclass(frozen=True)
class Claimant:
    stack: str
    environment_name: str
    environment: Environment
    file: SettingsFile
    projects: dict[str, tuple[SettingsFile, ProjectSettings]]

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

    @property
    def provider_account(self) -> str | None:
        """The account in which it makes GitHub's identity provider."""
        aws = self.environment.aws
        return aws.account if aws and self.setting(CiAccess.project, "makes_identity_provider") else None

    @property
    def cluster(self) -> str | None:
        """Where k8s-jobs deploys, as a kubeconfig calls it."""
        if Jobs.project not in self.projects:
            return None
        gcp = self.environment.gcp
        return str(self.setting(Jobs.project, "context") or (gke_context(gcp, self.names) if gcp else "")) or None

    def setting(self, project: str, name: str) -> object:
        return getattr(self.projects[project][1], name, None) if project in self.projects else None

    def problem(self, project: str | None, key: Key, message: str, *, warning: bool = False) -> Problem:
        return (self.projects[project][0] if project else self.file).locate(Problem(key, message, warning))


def problems(own: Claimant, others: Sequence[Claimant], *, with_ci: bool) -> Iterator[Problem]:
    """Somebody's personal stack is never an environment's problem."""
    for other in (other for other in others if own.is_personal or not other.is_personal):
        yield from _names(own, other)
        yield from _cluster(own, other)
        if with_ci:
            yield from _provider(own, other)
            yield from _reach(own, other)
            yield from _members(own, other)


def _names(own: Claimant, other: Claimant) -> Iterator[Problem]:
    if own.names.scope == other.names.scope and (shared := own.places & other.places):
        message = f"{own.stack} and {other.stack} would both start their names with {own.names.scope} in {min(shared)}."
        yield own.problem(None, ("prefix",), f"{message} Give the newer one another name or prefix.")


def _cluster(own: Claimant, other: Claimant) -> Iterator[Problem]:
    if own.cluster and own.cluster == other.cluster and own.setting(Jobs.project, "context"):
        yield own.problem(
            Jobs.project,
            ("context",),
            f"{other.stack} deploys to {own.cluster} too. Both would own {namespace_of(DEFAULT_TEAM)} and the teams' "
            "namespaces, and destroying one would delete the other's jobs. Give each a cluster of its own.",
        )


def _provider(own: Claimant, other: Claimant) -> Iterator[Problem]:
    if own.provider_account and own.provider_account == other.provider_account:
        where = "this file" if own.is_personal else "whichever of the two is bootstrapped second"
        yield own.problem(
            CiAccess.project,
            ("createOidcProvider",),
            f"{other.stack} makes GitHub's identity provider in account {own.provider_account} too, and an account has "
            f"only one. Set `ci-access:createOidcProvider: false` in {where}.",
        )


def _reach(own: Claimant, other: Claimant) -> Iterator[Problem]:
    inside = own.names.scope.startswith(f"{other.names.scope}-")
    if inside and CiAccess.project in other.projects and (shared := own.places & other.places):
        yield own.problem(
            None,
            ("prefix",),
            f"The names of {own.stack} start like those of {other.stack}, with {other.names.scope}-, in {min(shared)}. "
            f"They can clash, and the CI roles of {other.stack} reach both. Choose a name that starts otherwise.",
            warning=True,
        )


def _members(own: Claimant, other: Claimant) -> Iterator[Problem]:
    gcp, theirs = own.environment.gcp, other.environment.gcp
    if not (gcp and theirs and gcp.project == theirs.project):
        return
    members = [
        {member for team in each.environment.teams.values() for member in team.google_members}
        for each in (own, other)
        if GkeCluster.project in each.projects
    ]
    if len(members) == 2 and (both := members[0] & members[1]):
        yield own.problem(
            GkeCluster.project,
            (),
            f"{own.stack} and {other.stack} both let {min(both)} reach clusters in project {gcp.project}, and Google "
            "keeps one grant. Destroying either cluster removes it: then deploy the other's with --refresh.",
            warning=True,
        )
