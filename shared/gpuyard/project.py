"""What a project's settings tell about it, with no engine running. `yard check` and the project both ask."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Self, TypeVar

from gpuyard.contracts import Contract
from gpuyard.errors import Problem, Refusal
from gpuyard.fields import Section
from gpuyard.settings import layout
from gpuyard.settings.costs import CostLine
from gpuyard.settings.environment import Aws, Environment, Gcp
from gpuyard.settings.names import Names, label

AnyContract = TypeVar("AnyContract", bound=Contract)


@dataclass
class Context:
    """One project in one environment."""

    root: Path
    project: str
    stack_name: str
    environment_name: str
    environment: Environment
    contracts: dict[type[Contract], Contract] = field(default_factory=dict)

    @property
    def directory(self) -> Path:
        return self.root / "projects" / self.project

    @property
    def names(self) -> Names:
        return Names(self.environment.prefix, self.stack_name)

    @property
    def aws(self) -> Aws:
        if self.environment.aws is None:
            raise Refusal(self.lacks("aws"))
        return self.environment.aws

    @property
    def gcp(self) -> Gcp:
        if self.environment.gcp is None:
            raise Refusal(self.lacks("gcp"))
        return self.environment.gcp

    def lacks(self, cloud: str) -> str:
        return (
            f"{self.project} needs `{cloud}` in {layout.environment_file(self.environment_name)}. "
            f"Add it, or delete {layout.stack_file(self.project, self.environment_name)} to leave the project out."
        )

    def find(self, contract: type[AnyContract]) -> AnyContract | None:
        """An upstream contract, or None while that project's own settings are at fault."""
        found = self.contracts.get(contract)
        return found if isinstance(found, contract) else None

    def tags(self, team: str | None = None) -> dict[str, str]:
        given = self.environment.tags
        owner = {} if any(key.lower() == "owner" for key in given) else {"owner": self.environment.prefix}
        own = {"environment": self.environment_name, "project": self.project, "stack": self.names.scope}
        return owner | given | own | ({"team": team} if team else {})

    def labels(self, team: str | None = None) -> dict[str, str]:
        return {label(key): label(value) for key, value in self.tags(team).items()}


class ProjectSettings(Section):
    """The root of a project's settings: `Settings` in its package's settings.py, which imports no provider SDK."""

    reads: ClassVar[tuple[type[Contract], ...]] = ()
    """Every contract that the project may read."""
    exports: ClassVar[tuple[type[Contract], ...]] = ()
    clouds: ClassVar[tuple[str, ...]] = ()
    """Those that it can't do without. An environment that lacks one leaves the project out."""
    only_when_named: ClassVar[bool] = False

    @classmethod
    def takes_renames(cls) -> bool:
        """Whether anything in these settings has `renamedFrom`. A user's own project may declare volumes too."""
        return '"renamedFrom"' in json.dumps(cls.model_json_schema())

    def needs(self, environment: Environment) -> Iterable[type[Contract]]:
        """The contracts that these settings read."""
        return self.reads

    def takes_part(self, environment: Environment) -> bool:
        return environment.clouds >= set(self.clouds)

    def problems(self, context: Context) -> Iterable[Problem]:
        """What can't work, though each value is well formed."""
        return ()

    def change_problems(self, before: Self) -> Iterable[Problem]:
        """Edits that can't be made in place. `yard check` asks, with the settings of the last commit."""
        return ()

    def outline(self, context: Context) -> Iterable[Contract]:
        """What dependents will read, with LATER for ids. Only asked of settings that have no problem."""
        return ()

    def costs(self, context: Context) -> Iterable[CostLine]:
        """Only asked of settings that have no problem."""
        return ()
