"""The stacks that a repo has settings for: its environments, and personal stacks that borrow one."""

from dataclasses import dataclass, field

from gpuyard.errors import InvalidSettings, Problem, suggestion
from gpuyard.settings import layout, settings_file, stack_file
from yard.repo import Repo


@dataclass
class Stacks:
    environments: list[str]
    personal: dict[str, str] = field(default_factory=dict)
    """The environment that each personal stack borrows."""
    problems: list[Problem] = field(default_factory=list)
    """The problems of stack files that belong to no environment."""

    @property
    def names(self) -> list[str]:
        return [*self.environments, *sorted(self.personal)]


def of(repo: Repo) -> Stacks:
    misnamed = [path.stem for path in (repo.root / layout.ENVIRONMENTS).glob("*.yml")]
    found = Stacks(sorted({*layout.environment_names(repo.root), *misnamed}))
    strays: list[tuple[str, Problem]] = []
    for project in repo.projects:
        for path in sorted(repo.directory(project).glob("Pulumi.*.yaml")):
            stack = path.stem.removeprefix("Pulumi.")
            if stack not in found.environments:
                try:
                    _place(repo, project, stack, found, strays)
                except InvalidSettings as unreadable:
                    strays += ((stack, problem) for problem in unreadable.problems)
    # Checking a personal stack finds whatever is wrong with its other files.
    found.problems += (problem for stack, problem in strays if stack not in found.personal)
    return found


def _place(repo: Repo, project: str, stack: str, found: Stacks, strays: list[tuple[str, Problem]]) -> None:
    cited = layout.stack_file(project, stack)
    whole = settings_file.read(repo.root / cited, cited)
    config = given if isinstance(given := whole.values.get("config"), dict) else {}
    lender, key = config.get(stack_file.ENVIRONMENT_KEY), ("config", stack_file.ENVIRONMENT_KEY)
    if stack_file.SOURCE_KEY in config:
        return
    if lender in found.environments:
        found.personal.setdefault(stack, lender)
    elif lender:
        message = f'There is no environment "{lender}". {suggestion(str(lender), found.environments)}'
        strays.append((stack, Problem(key[1:], message, file=cited, line=whole.locate(Problem(key, "")).line)))
    elif repo.package(project):
        fix = f"Name one with `{stack_file.ENVIRONMENT_KEY}`, add {layout.environment_file(stack)}, or delete the file."
        strays.append((stack, Problem((), f"This stack belongs to no environment. {fix}", warning=True, file=cited)))
