"""The state of the stack that the program is running as."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pulumi

from gpuyard.changes.state import State

MONITOR_FLAG = "--monitor"


def is_under_the_engine() -> bool:
    """Whether Pulumi's CLI started this process. On mocks nothing is deployed."""
    return MONITOR_FLAG in sys.orig_argv


def deployed_state() -> State:
    """Unlike a stack's outputs, its state is up to date after a failed deploy, and whichever release wrote it."""
    return _exported() if is_under_the_engine() else State()


@cache
def _exported() -> State:
    # The CLI is installed beside the script with which it starts Python programs.
    beside = [str(Path(each).parent) for each in sys.orig_argv if each.endswith("pulumi-language-python-exec")]
    if (cli := shutil.which("pulumi", path=os.pathsep.join([*beside, *os.get_exec_path()]))) is None:
        raise pulumi.RunError("The program reads its stack's state with Pulumi's CLI. Put `pulumi` on the PATH.")
    name = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"
    done = subprocess.run(
        [cli, "stack", "export", "--stack", name, "--non-interactive"],
        env=os.environ | {"PULUMI_SKIP_UPDATE_CHECK": "true"},
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
    if done.returncode:
        raise pulumi.RunError(
            f"Without the stack's state, nothing can tell what a deploy would lose. `pulumi stack export` said: "
            f"{done.stderr.strip()}"
        )
    return State.of(done.stdout)
