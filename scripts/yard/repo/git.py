"""Runs git in the repo."""

import os
import subprocess

from gpuyard.errors import Refusal
from yard.repo import Repo


def output(repo: Repo, *arguments: str) -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=repo.root, capture_output=True, check=False)
    except OSError:
        raise Refusal("git isn't on PATH.") from None
    if done.returncode:
        raise Refusal(
            f"`git {arguments[0]}` failed: {done.stderr.decode(errors='replace').strip() or 'no common commit'}"
        )
    return done.stdout


def names(repo: Repo, *arguments: str) -> list[str]:
    """Runs a git command that was given `-z`, and returns the names that it printed."""
    return [name for name in os.fsdecode(output(repo, *arguments)).split("\0") if name]


def fork_point(repo: Repo, ref: str) -> str:
    try:
        return output(repo, "merge-base", "--end-of-options", ref, "HEAD").decode().strip()
    except Refusal as refusal:
        raise Refusal(f"{refusal}\n--changed needs the history back to {ref}. In CI, fetch all of it.") from None
