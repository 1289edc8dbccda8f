"""The settings of `file-systems`."""

from collections.abc import Iterator
from typing import Self

from pydantic import Field

from gpuyard.contracts import LATER, AwsArtifacts, AwsNetwork, Contract, FileSystems, GcpNetwork
from gpuyard.errors import Problem
from gpuyard.fields import Name
from gpuyard.project import Context, ProjectSettings
from gpuyard.settings import renames
from gpuyard.settings.costs import CostLine
from gpuyard.settings.environment import Environment
from gpuyard_file_systems.file_system_settings import Kind, SharedFileSystem

SECTION = "fileSystems"


class Settings(ProjectSettings):
    reads = (AwsNetwork, AwsArtifacts, GcpNetwork)
    exports = (FileSystems,)

    file_systems: dict[Name, SharedFileSystem] = Field(default_factory=dict)
    """The shared file systems to create, each under a name that you choose and that `mounts` refer to. All are
    encrypted."""

    def needs(self, environment: Environment) -> list[type[Contract]]:
        clouds = {each.cloud for each in self.file_systems.values()} & environment.clouds
        return [contract for contract in self.reads if contract.section in clouds]

    def takes_part(self, environment: Environment) -> bool:
        return bool(environment.clouds)

    def problems(self, context: Context) -> Iterator[Problem]:
        for name, each in self.file_systems.items():
            yield from each.problems(context, (SECTION, name))
        yield from renames.problems(SECTION, {name: each.renamed_from for name, each in self.file_systems.items()})
        yield from renames.adoption_problems(SECTION, {name: each.existing for name, each in self.file_systems.items()})

    def change_problems(self, before: Self) -> Iterator[Problem]:
        for name, each in self.file_systems.items():
            earlier = before.file_systems.get(name) or before.file_systems.get(each.renamed_from or "")
            # Adopting another one changes nothing in place.
            if earlier and each.existing in (None, earlier.existing):
                yield from each.growth_problems((SECTION, name), earlier)

    def outline(self, context: Context) -> Iterator[FileSystems]:
        records = {}
        for name, each in self.file_systems.items():
            points = dict.fromkeys(each.teams_in(context), LATER) if each.kind is Kind.EFS else {}
            records[name] = each.record(name, id=LATER, access_points=points, address=LATER, share=LATER)
        yield FileSystems(file_systems=records)

    def costs(self, context: Context) -> Iterator[CostLine]:
        return (each.cost(context, (SECTION, name)) for name, each in self.file_systems.items())
