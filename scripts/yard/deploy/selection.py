"""Chooses the projects of an environment that a command acts on."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from gpuyard.errors import Refusal, suggestion
from gpuyard.settings import layout
from yard.repo import Repo, git
from yard.repo.check import Checked

TOUCH_EVERY_PROJECT = ("shared", "policies", "pyproject.toml", "requirements.lock", "requirements.txt")


def named(repo: Repo, checked: Checked, names: Sequence[str] | None) -> list[str]:
    for name in names or ():
        if name not in repo.projects:
            raise Refusal(f'There is no project "{name}". {suggestion(name, repo.projects)}')
        if name not in checked.projects:
            cited = layout.stack_file(name, checked.stack)
            why = "the environment leaves its cloud out" if (repo.root / cited).exists() else f"{cited} is missing"
            raise Refusal(f"{name} takes no part in {checked.stack}: {why}.")
    return [
        name for name, project in checked.projects.items() if (name in names if names else not project.only_when_named)
    ]


def with_dependents(checked: Checked, names: Iterable[str]) -> list[str]:
    chosen = set(names)
    for name, project in checked.projects.items():
        if chosen.intersection(project.upstream):
            chosen.add(name)
    return [name for name in checked.projects if name in chosen]


def changed_since(repo: Repo, checked: Checked, ref: str) -> list[str]:
    """Lists the projects that the working tree has changed since it parted from `ref`, and their dependents."""
    paths = [
        *git.names(repo, "diff", "--name-only", "--no-renames", "--relative", "-z", git.fork_point(repo, ref)),
        *git.names(repo, "ls-files", "--others", "--exclude-standard", "-z"),
    ]
    found = touched(repo, checked, map(PurePosixPath, paths))
    # One that has just left the environment has no preview, but may still be deployed.
    return [*with_dependents(checked, found), *sorted(found - set(checked.projects))]


def touched(repo: Repo, checked: Checked, paths: Iterable[PurePosixPath]) -> set[str]:
    named_files = {
        name: paths_in(project.file.values, repo.directory(name))
        for name, project in checked.projects.items()
        if project.file
    }
    found: set[str] = set()
    for path in paths:
        whole = (repo.root / path).resolve()
        found |= {name for name, files in named_files.items() if whole in files or not files.isdisjoint(whole.parents)}
        if path.suffix == ".md":
            continue
        if path.parent == PurePosixPath(layout.ENVIRONMENTS) and path.stem != checked.environment_name:
            continue
        if path.parts[0] in TOUCH_EVERY_PROJECT:
            return set(checked.projects)
        is_another_stack = path.match("Pulumi.*.yaml") and path.name != f"Pulumi.{checked.stack}.yaml"
        if path.parts[0] == "projects" and len(path.parts) > 2 and not is_another_stack:
            found.add(path.parts[1])
    return found


def paths_in(settings: Any, folder: Path) -> set[Path]:
    """Resolves each text in the settings as a path from the project's folder, since any may name a file."""
    return {Path(os.path.realpath(folder / text)) for text in _texts(settings) if _may_be_a_path(text)}


def _may_be_a_path(text: str) -> bool:
    return 0 < len(text) < 256 and text.isprintable() and not Path(text).is_absolute() and bool(text.strip("./"))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
