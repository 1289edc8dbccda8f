"""Chooses which files of a folder are sent. git itself applies the ignore rules."""

import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from gpuyard.errors import Refusal

ALWAYS_IGNORED = ("__pycache__/", ".ipynb_checkpoints/", ".mypy_cache/", ".pytest_cache/", ".ruff_cache/", ".DS_Store")
OTHERS = ("--others", "--exclude-standard", *(f"--exclude={pattern}" for pattern in ALWAYS_IGNORED))


@dataclass(frozen=True)
class Origin:
    commit: str | None = None
    dirty: bool | None = None
    """Whether the folder differs from that commit. None outside git."""


def origin_of(folder: Path) -> Origin:
    if not _is_in_a_repo(folder):
        return Origin()
    changes = _git(folder, "status", "--porcelain", "--untracked-files=normal", "--", ".").stdout
    commit = _git(folder, "rev-parse", "--verify", "--quiet", "HEAD").stdout.decode().strip()
    return Origin(commit or None, bool(changes) or not commit)


def listed(folder: Path) -> Iterator[str]:
    """Yields the relative paths of tracked files, which may be gone, and of others that nothing ignores."""
    if _is_in_a_repo(folder):
        done = _git(folder, "ls-files", "-z", "--cached", *OTHERS)
    else:
        with TemporaryDirectory() as empty:
            _git(Path(empty), "init", "--quiet", "--template=")
            done = _git(folder, f"--git-dir={empty}/.git", "--work-tree=.", "ls-files", "-z", *OTHERS)
    # git only warns of a folder that it can't open.
    if done.returncode or b"could not open directory" in done.stderr:
        raise Refusal(f"--code: git can't list the files of {folder}: {done.stderr.decode(errors='replace').strip()}")
    for name in dict.fromkeys(os.fsdecode(name).rstrip("/") for name in done.stdout.split(b"\0") if name):
        # A submodule, or another repo inside this one, is listed as a whole.
        if os.path.lexists(f"{folder}/{name}/.git") and not (folder / name).is_symlink():
            yield from (f"{name}/{inner}" for inner in listed(folder / name))
        else:
            yield name


def _is_in_a_repo(folder: Path) -> bool:
    """Whether git tracks the folder. One that its repo ignores counts as plain, or nothing of it would be sent."""
    if _git(folder, "rev-parse", "--is-inside-work-tree").stdout.strip() != b"true":
        return False
    return (folder / ".git").exists() or _git(folder, "check-ignore", "--quiet", ".").returncode != 0


def _git(folder: Path, *arguments: str) -> "subprocess.CompletedProcess[bytes]":
    # A hook that runs `yard` has these set for its own repo.
    own = {
        name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    }
    try:
        return subprocess.run(
            ["git", *arguments], cwd=folder, env=own | {"LC_ALL": "C"}, capture_output=True, check=False
        )
    except OSError as error:
        raise Refusal(
            f"--code needs git to read .gitignore files, and can't run it in {folder}: {error.strerror}."
        ) from None
