"""Stacks that are still deployed though the repo no longer describes them."""

from collections.abc import Iterator
from typing import Any

from gpuyard.contracts.base import COST_OUTPUT
from gpuyard.errors import Refusal
from gpuyard.settings import layout
from yard.deploy.engine.results import StackResult, Status, shared
from yard.deploy.engine.stacks import Engine
from yard.repo import Repo
from yard.repo.check import Checked

SANDBOX_SUFFIX = "-sandbox"


def projects(engine: Engine, checked: Checked) -> list[str]:
    """Lists this environment's leftover stacks. A backend that it doesn't name may hold others' stacks too."""
    target = engine.target
    is_own_backend = target.simulated or target.environment.backend
    return [
        name
        for name in sorted(engine.sizes)
        if engine.is_deployed(name) and name not in checked.projects
        if name in engine.files.repo.projects or (is_own_backend and COST_OUTPUT in engine.state(name).outputs)
    ]


def protect(engine: Engine, checked: Checked, result: StackResult) -> None:
    """Refuses to remove anything from a stack that a leftover reads, since nothing can preview the leftover."""
    loses = any(step.removes for step in result.steps) or not _within(shared(result.old_outputs), result.outputs)
    if result.status is not Status.OK or not loses:
        return
    for name in projects(engine, checked):
        if result.project in engine.state(name).reads:
            result.refuse(
                f"Held back: {name} is still deployed and may use what this removes, but it takes no part in "
                f"{checked.stack} now, so nothing can tell. {_ways_on(engine, checked, name)}"
            )


def notes(engine: Engine, checked: Checked) -> Iterator[str]:
    for name in projects(engine, checked):
        yield (
            f"{name} is deployed but takes no part in {checked.stack} now, so it stays as it is and goes on costing. "
            f"{_ways_on(engine, checked, name)}"
        )
    repo, stranded = engine.files.repo, dict[str, list[str]]()
    for (project, stack), listed in engine.listing.items():
        if project in repo.projects and listed.get("resourceCount"):
            stranded.setdefault(stack.removesuffix(SANDBOX_SUFFIX) if engine.target.simulated else stack, []).append(
                project
            )
    for stack, names in sorted(stranded.items()):
        if not _has_environment(repo, stack):
            command = f"yard destroy {stack}{' --sandbox' if engine.target.simulated else ''}"
            yield (
                f"The environment {stack} is still deployed ({', '.join(sorted(names))}) and goes on costing, but "
                f"{layout.environment_file(stack)} is gone. A renamed environment starts empty, and nothing moves to "
                f"it. Restore the old one's files to keep it, or to remove it with `{command}`."
            )


def _has_environment(repo: Repo, stack: str) -> bool:
    try:
        return repo.environment_name(stack) in layout.environment_names(repo.root)
    except Refusal:
        return True  # Its own commands say what is wrong with its files.


def _ways_on(engine: Engine, checked: Checked, name: str) -> str:
    destroy, repo = engine.target.yard_command("destroy", name), engine.files.repo
    if name not in repo.projects:
        return f"Restore projects/{name} to keep it, or to remove it with `{destroy}`."
    cited = layout.stack_file(name, checked.stack)
    lacking = "its cloud in the environment file" if (repo.root / cited).exists() else cited
    return f"Restore {lacking}, or remove it: {destroy}"


def _within(old: Any, new: Any) -> bool:
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and _within(value, new[key]) for key, value in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return all(any(_within(item, other) for other in new) for item in old)
    return bool(old == new)
