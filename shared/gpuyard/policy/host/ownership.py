"""Whether the stack under judgement is one of this repo's. Only those get the environment's exemptions and budget."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuyard.errors import Refusal

if TYPE_CHECKING:
    from gpuyard.settings.environment import Environment


@dataclass(frozen=True)
class RunningStack:
    project: str
    stack: str
    config: Mapping[str, Any]
    directory: Path | None
    """Where the engine runs, if the system tells."""


def engine_directory() -> Path | None:
    """A pack runs in its own folder and is told only names, which a stranger's stack can share with ours."""
    import psutil

    try:
        engine = next((each for each in psutil.Process().parents() if each.name() == "pulumi"), None)
        return Path(engine.cwd()) if engine else None
    except (psutil.Error, OSError):
        return None


def environment_of(root: Path, running: RunningStack) -> "Environment | None":
    if not _is_ours(root, running):
        return None
    from gpuyard.settings.environment import load_environment

    try:
        return load_environment(root, str(running.config.get("gpuyard:environment") or running.stack))
    except Refusal:
        return None  # The program reads the same file and says what is wrong with it.


def _is_ours(root: Path, running: RunningStack) -> bool:
    if running.directory is None:
        return _has_same_settings(root / "projects" / running.project / f"Pulumi.{running.stack}.yaml", running)
    folders = (running.directory, *running.directory.parents)
    project = next((folder for folder in folders if (folder / "Pulumi.yaml").is_file()), None)
    return project is not None and any(project.samefile(ours) for ours in root.glob("projects/*/"))


def _has_same_settings(path: Path, running: RunningStack) -> bool:
    """Where the system doesn't tell, a stack is taken for ours if it has the settings of our stack of that name."""
    from gpuyard.settings import stack_file

    try:
        keys = stack_file.read(path, running.project, str(path)).settings.values
    except Refusal:
        return False
    given = {key.rpartition(":")[2] for key in running.config if key.rpartition(":")[0] in (running.project, "")}
    return keys.keys() <= given if keys else not given
