"""Writes what is measured: the whole example, an empty program and pack, and environments of two sizes."""

import copy
import sys
from pathlib import Path
from typing import Any

import yaml

from dev.bench.timers import run
from gpuyard.settings import layout
from yard.repo import init

EMPTY_PROGRAM = (
    'import pulumi_aws\n\npulumi_aws.Provider("aws", region="us-west-2", allowed_account_ids=["123456789012"])\n'
)
# CrossGuard refuses a pack with no policy at all.
EMPTY_PACK = """\
from pulumi_policy import PolicyPack, ResourceValidationPolicy

PolicyPack("empty", policies=[ResourceValidationPolicy("nothing", "Evaluates nothing.", lambda args, report: None)])
"""
RUNTIME = {"runtime": {"name": "python", "options": {"virtualenv": sys.prefix}}}
NAMED_SECTIONS = ("pools", "queues", "jobs", "tasks", "fleets", "volumes", "hosts")


def write_repo(root: Path) -> None:
    init.write_repo(root, (), None)
    for folder, manifest, name, code in (
        ("empty-program", "Pulumi.yaml", {"name": "empty"}, EMPTY_PROGRAM),
        ("empty-pack", "PulumiPolicy.yaml", {}, EMPTY_PACK),
    ):
        (root / folder).mkdir()
        (root / folder / manifest).write_text(yaml.safe_dump(name | RUNTIME))
        (root / folder / "__main__.py").write_text(code)
    write_multiple(root, "usual", 1)
    write_multiple(root, "tenfold", 10)
    run(["git", "init", "-q"], root)
    run(["git", "add", "-A"], root)
    run(["git", "-c", "user.name=bench", "-c", "user.email=bench@example.com", "commit", "-qm", "Start"], root)


def write_multiple(root: Path, name: str, times: int) -> None:
    """Writes a copy of dev with every team, pool, queue, job, fleet, volume and host repeated."""
    environment = yaml.safe_load((root / layout.environment_file("dev")).read_text())
    environment["teams"] = _repeated(environment["teams"], times)
    environment["budget"] = {key: ceiling * times for key, ceiling in environment["budget"].items()}
    (root / layout.environment_file(name)).write_text(yaml.safe_dump(environment))
    # An account has one identity provider for GitHub, and dev's makes it.
    for source in set(root.glob("projects/*/Pulumi.dev.yaml")) - {root / "projects/ci-access/Pulumi.dev.yaml"}:
        config = yaml.safe_load(source.read_text())["config"]
        config = {
            key: _repeated(value, times) if key.endswith(NAMED_SECTIONS) else value for key, value in config.items()
        }
        source.with_name(f"Pulumi.{name}.yaml").write_text(yaml.safe_dump({"config": config}))


def _repeated(entries: dict[str, Any], times: int) -> dict[str, Any]:
    return {
        f"{name}-{index}": _renamed(entry, f"-{index}") for index in range(times) for name, entry in entries.items()
    }


def _renamed(entry: dict[str, Any], suffix: str) -> dict[str, Any]:
    entry = copy.deepcopy(entry)
    entry |= {key: entry[key] + suffix for key in ("team", "queue", "pool") if key in entry}
    if "pools" in entry:
        entry["pools"] = [pool + suffix for pool in entry["pools"]]
    if "mounts" in entry:
        entry["mounts"] = {volume + suffix: folder for volume, folder in entry["mounts"].items()}
    return entry
