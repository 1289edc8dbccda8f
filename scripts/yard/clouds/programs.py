"""Runs short commands of other programs, such as gcloud, and returns their output."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuyard.errors import Refusal
from gpuyard.runtime.pulumi_cli import TEMPORARY_ACCOUNT

PATIENCE_SECONDS = 60


def output_of(command: Sequence[str | Path], variables: Mapping[str, str]) -> str:
    """Runs a command and returns what it printed. A failure is a refusal, in the program's own words."""
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PATIENCE_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise Refusal(f"{name} gave no answer in {PATIENCE_SECONDS} s.") from None
    except FileNotFoundError:
        raise Refusal(f"{name} isn't on PATH.") from None
    except OSError as error:
        raise Refusal(f"{name} can't be run: {error.strerror}.") from None
    if TEMPORARY_ACCOUNT in done.stderr:
        raise Refusal(f"{name} uses a temporary account, whose state is lost unless it is claimed.\n{done.stderr}")
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"{name} exited with status {done.returncode}."]
        raise Refusal(next((line for line in lines if line.lower().startswith("error")), lines[0]))
    return done.stdout.strip()


def json_of(command: Sequence[str | Path], variables: Mapping[str, str]) -> Any:
    try:
        return json.loads(output_of(command, variables))
    except ValueError:
        raise Refusal(f"{Path(command[0]).name} didn't answer in JSON.") from None
