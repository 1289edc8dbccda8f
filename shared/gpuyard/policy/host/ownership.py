"""Tells whether a stack is one of this repo's. Only those get the environment's exemptions, budget and hardware.

The engine gives a pack the stack's names and its configuration, but not the program's folder. A stranger's stack can
have the same names, so the configuration decides, unless `yard` has named the environment.
"""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuyard.errors import Refusal

if TYPE_CHECKING:
    from gpuyard.settings.environment import Environment

OPTION = "environment"
"""The option of the notice `exemption-in-use` through which `yard` names the environment."""


@dataclass(frozen=True)
class RunningStack:
    project: str
    stack: str
    config: Mapping[str, str]


def environment_of(root: Path, running: RunningStack, named: str | None = None) -> "Environment | None":
    """The environment that `yard` has `named`, or else that of the repo's stack file which this stack matches."""
    from gpuyard.settings.environment import load_environment

    try:
        name = named or _environment_by_settings(root, running)
        return load_environment(root, name) if name else None
    except Refusal:
        return None  # If the stack is ours, its program reads the same file and says what is wrong with it.


def _environment_by_settings(root: Path, running: RunningStack) -> str | None:
    from gpuyard.settings import stack_file

    path = root / "projects" / running.project / f"Pulumi.{running.stack}.yaml"
    file = stack_file.read(path, running.project, str(path))
    written = {f"{running.project}:{key}": value for key, value in file.settings.values.items()}
    if file.environment:
        written[stack_file.ENVIRONMENT_KEY] = file.environment
    # A file with no settings would match every stack of its name.
    return (file.environment or running.stack) if written and _matches(written, dict(running.config)) else None


def _matches(written: Any, given: Any) -> bool:
    """Whether the engine's value has all that the file's has. The CLI decrypts secrets and respells some scalars."""
    if isinstance(written, dict | list) and isinstance(given, str):
        with contextlib.suppress(ValueError):
            given = json.loads(given)
    if isinstance(written, dict):
        return isinstance(given, dict) and all(key in given and _matches(written[key], given[key]) for key in written)
    if isinstance(written, list):
        return isinstance(given, list) and len(given) == len(written) and all(map(_matches, written, given))
    if type(written) is int:
        return str(written) == str(given)
    return type(written) is not str or not isinstance(given, str) or written == given
