"""Finds edits since the last commit that can't be made in place. A deploy compares with the state instead."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from gpuyard.errors import Problem, Refusal
from gpuyard.project import ProjectSettings
from gpuyard.settings import stack_file
from gpuyard.settings.validation import validate
from yard.repo import Repo, git
from yard.repo.check import Checked

UNDEPLOYED = "If the committed value was never deployed, commit this change first."


def problems(repo: Repo, checked: Checked) -> Iterator[Problem]:
    for project in checked.projects.values():
        now, file = project.settings, project.file
        if now is None or file is None or type(now).change_problems is ProjectSettings.change_problems:
            continue
        if not project.validated.problems and (before := _committed(repo, project.name, file.name, type(now))):
            for problem in now.change_problems(before):
                yield file.locate(replace(problem, message=f"{problem.message} {UNDEPLOYED}"))


def _committed(repo: Repo, project: str, cited: str, model: type[ProjectSettings]) -> ProjectSettings | None:
    """Reads a project's settings at the last commit. Returns None without git, or if they were absent or invalid."""
    with suppress(Refusal), TemporaryDirectory(prefix="yard-") as scratch:
        (path := Path(scratch, "committed.yaml")).write_bytes(git.output(repo, "show", f"HEAD:./{cited}"))
        result = validate(model, stack_file.read(path, project, cited).settings.values)
        return None if result.problems else result.model
    return None
