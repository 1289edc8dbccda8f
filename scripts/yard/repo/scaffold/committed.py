"""An upgrade starts from a commit, so that git can show all of it and undo it."""

import os
import subprocess
from pathlib import Path

from gpuyard.errors import Refusal

MOST_NAMES_SHOWN = 5


def committed_files(root: Path) -> set[str]:
    """Refuses unless everything in `root` that git doesn't ignore is committed."""
    if changed := _listed(root, "status", "--porcelain", "--no-renames", "--untracked-files=normal"):
        names = [entry[3:] for entry in changed[:MOST_NAMES_SHOWN]]
        if len(changed) > MOST_NAMES_SHOWN:
            names.append("…")
        raise Refusal(
            f"There are uncommitted changes: {', '.join(names)}.\n"
            "Commit or stash them first, so that git can show the upgrade alone, and undo it."
        )
    if not (tracked := _listed(root, "ls-files")):
        raise Refusal(f"git ignores {root}, so it couldn't undo an upgrade. Run `git init` in it, and commit.")
    return set(tracked)


def _listed(root: Path, *arguments: str) -> list[str]:
    try:
        output = subprocess.run(["git", *arguments, "-z", "."], cwd=root, capture_output=True, check=True).stdout
    except FileNotFoundError:
        raise Refusal("`yard upgrade` needs git, to be sure that it can be undone. Install git.") from None
    except subprocess.CalledProcessError as failure:
        raise Refusal(
            f"git says: {os.fsdecode(failure.stderr).strip()}\n"
            "`yard upgrade` changes only a repo whose files are all committed. If this one has no history yet:\n"
            '  git init && git add --all && git commit --message "Before the upgrade"'
        ) from None
    return os.fsdecode(output).split("\0")[:-1]
