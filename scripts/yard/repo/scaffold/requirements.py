"""Ties a repo to this installation of gpuyard, and to the versions that gpuyard was tested with."""

import json
import re
import sys
import venv
from importlib.metadata import distribution
from pathlib import Path

from packaging.utils import canonicalize_name

LOCK = "requirements.lock"


def of_gpuyard(extras: str = "") -> str:
    """Returns a requirement that names where this gpuyard came from, so that CI installs the same."""
    installed = distribution("gpuyard")
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if not origin:
        return f"gpuyard{extras}=={installed.version}"
    url = origin["url"]
    if commit := origin.get("vcs_info"):
        url = f"{commit['vcs']}+{url}@{commit['commit_id']}"
    if folder := origin.get("subdirectory"):
        url += f"#subdirectory={folder}"
    return f"gpuyard{extras} @ {url}"


def merged(lock: str, newer: str) -> str:
    """Joins the pins of `newer` with those of `lock` for the other packages, in the order that uv writes."""
    replaced = set(map(_package, newer.splitlines()))
    others = [line for line in lock.splitlines() if _package(line) not in {*replaced, ""}]
    return "".join(f"{line}\n" for line in sorted([*others, *newer.splitlines()], key=_package))


def pointed_here(own: str, supplied: str) -> str:
    """Replaces gpuyard's line in a user's requirements by the one in `supplied`, and adds what else they lack."""
    ours = {_package(line): line for line in supplied.splitlines() if _package(line)}
    lines = [ours["gpuyard"] if _package(line) == "gpuyard" else line for line in own.splitlines()]
    lines += [line for package, line in ours.items() if package not in set(map(_package, lines))]
    return "".join(f"{line}\n" for line in lines)


def link_environment(folder: Path) -> None:
    """Links .venv to this Python, since Pulumi runs projects and packs with it. It serves until `make install`."""
    if (folder / ".venv").exists():
        return
    if sys.prefix == sys.base_prefix:
        venv.create(folder / ".venv", system_site_packages=True, symlinks=True)
    else:
        (folder / ".venv").symlink_to(sys.prefix, target_is_directory=True)


def _package(line: str) -> str:
    """Returns the package that a line names, or nothing for a comment or an option."""
    name = re.match(r"[A-Za-z0-9][\w.-]*", line)
    return canonicalize_name(name[0]) if name else ""
