"""Random edits to the example. What an edit loses is worked out from the settings, which the gate never sees."""

import math
import random

import pytest

from gpuyard.changes.gate import address
from gpuyard.runtime import losses
from support import steps
from support.file_systems import DECLARED
from support.programs import Yard
from yard.deploy import gate
from yard.repo import Repo, check

pytestmark = pytest.mark.slow

SEEDS, EDITS_AT_ONCE = 16, 6
PROJECTS = ("network", "artifacts", "ebs-storage", "ecs-batch", "ec2-asg", "file-systems")
VOLUME = {"size": "500Gi", "zone": "us-west-2a", "snapshots": {"every": "24h", "keep": 7}}
CHOICES = {
    ("environment", "teams.speech"): [None],
    ("environment", "prefix"): ["acme", None, None],
    ("network", "aws.zones"): [["us-west-2b", "us-west-2a"], ["us-west-2a", "us-west-2b", "us-west-2c"]],
    ("network", "aws.flowLogs"): [False, True],
    ("artifacts", "keepCheckpoints"): ["1d", "29d", "31d", "forever"],
    ("artifacts", "repositories"): [[], ["serve"], ["serve", "train"]],
    ("ecs-batch", "keepLogs"): ["1d", "60d", "365d"],
    ("ec2-asg", "fleets.trainers.scaleOn"): ["gpu"],
    ("ec2-asg", "fleets.trainers"): [None],
    ("ebs-storage", "volumes"): [{"corpus": VOLUME}, {"datasets": VOLUME, "more": VOLUME}],
    ("ebs-storage", "volumes.datasets.size"): ["100Gi", "499Gi", "1Ti"],
    ("ebs-storage", "volumes.datasets.zone"): ["us-west-2b"],
    ("ebs-storage", "volumes.datasets.restoreFrom"): ["snap-0123"],
    ("ebs-storage", "volumes.datasets.snapshots"): [None],
    ("ebs-storage", "volumes.datasets.snapshots.keep"): [1, 6, 30],
    ("ebs-storage", "volumes.datasets.snapshots.every"): ["1h", "12h"],
    **{("file-systems", f"fileSystems.{name}"): [None] for name in ("home", "corpus")},
    **{("file-systems", f"fileSystems.{name}.backups"): [False] for name in ("home", "work", "shared")},
    **{("file-systems", f"fileSystems.{name}.keepBackups"): ["7d", "60d"] for name in ("work", "shared")},
    ("file-systems", "fileSystems.work.size"): ["1200Gi", "4800Gi"],
    ("file-systems", "fileSystems.shared.size"): ["1Ti", "3Ti"],
    ("file-systems", "fileSystems.corpus.writeBack"): [False],
}


def started(root):
    """Without the host, jobs and tasks that would make most edits invalid."""
    yard = Yard(root)
    for project in ("gke-cluster", "k8s-jobs"):
        yard.file(project).unlink()
    yard.set("ebs-storage", {"hosts": None})
    yard.set("ec2-asg", {"fleets.boosting": None, "fleets.trainers.minHosts": 1})
    yard.set("ecs-batch", {"jobs.pretrain": None, "tasks.preprocess.team": "vision"})
    yard.set("network", {"aws.flowLogs": True})
    yard.file("file-systems").write_text(DECLARED)
    work = {"kind": "lustre", "size": "2400Gi", "zone": "us-west-2a"}
    yard.set("file-systems", {"fileSystems.work": work, "fileSystems.corpus.writeBack": True})
    yard.set("file-systems", {"fileSystems.shared.size": "2Ti"})
    return yard


def kept(yard):
    """How much is kept, by the --allow-destroy name and what it is. A thing under another name is another thing."""
    checked = check.sound(Repo(yard.root), "dev")
    environment, found = checked.environment, {}
    network, artifacts, storage, batch, fleets, shared = (checked.projects[name].settings for name in PROJECTS)
    prefix = environment.prefix
    found |= {(f"network/nat-{zone}", "address"): 1 for zone in network.aws.nat_zones}
    found["network/flow-logs", prefix] = int(bool(network.aws.flow_logs))
    found["artifacts/data", prefix] = 1
    found["artifacts/checkpoints", prefix] = artifacts.keep_checkpoints or math.inf
    for cloud in ("", "gcp-"):
        found |= {(f"artifacts/{cloud}{name}", prefix): 1 for name in artifacts.repositories}
    for team in environment.all_teams:
        found[f"artifacts/gcp-checkpoints-{team}", prefix] = artifacts.keep_checkpoints or math.inf
    found["ecs-batch/jobs-vision", prefix] = batch.keep_logs
    found |= {
        (f"ec2-asg/backlog-{name}", prefix): 1 for name, each in fleets.fleets.items() if each.scale_on == "backlog"
    }
    for name, volume in storage.volumes.items():
        found[f"ebs-storage/{name}", (volume.zone, volume.restore_from)] = volume.size
        if volume.snapshots:
            found[f"ebs-storage/{name}", "snapshots"] = volume.snapshots.keep
            found[f"ebs-storage/{name}", "history"] = volume.snapshots.keep * volume.snapshots.every
    for name, each in shared.file_systems.items():
        amounts = {"size": each.size or 1, "backups": each.backup_days, "writes": each.write_back}
        found |= {(f"file-systems/{name}", what): amount for what, amount in amounts.items()}
    return found


def edit_at_random(yard, chance):
    for project, key in chance.sample(list(CHOICES), EDITS_AT_ONCE):
        before = yard.file(project).read_text()
        yard.set(project, {key: chance.choice(CHOICES[project, key])})
        if check.check(Repo(yard.root), "dev").errors:
            yard.file(project).write_text(before)


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    yard = started(tmp_path_factory.mktemp("deployed") / "repo")
    return kept(yard), {project: yard.program(project) for project in PROJECTS}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_edit_removes_or_shortens_what_holds_data_unmarked(deployed, tmp_path, seed):
    (before, programs), yard, chance, lost = deployed, started(tmp_path / "repo"), random.Random(seed), set()
    while not lost:
        edit_at_random(yard, chance)
        after = kept(yard)
        lost = {name for (name, what), amount in before.items() if after.get((name, what), 0) < amount}
    marked, refused = set(), set()
    for project in sorted({name.partition("/")[0] for name in lost}):
        result = steps.between(project, programs[project], edited := yard.program(project))
        gate.mark(result)
        marked |= {address(project, step) for step in gate.unapproved(result)}
        foreseen = losses.of(steps.forecast(project, programs[project], edited), project, ())
        refused |= {address(project, step) for step in foreseen}
    assert lost - marked == set()
    # A public address is no data, and only yard guards it.
    assert {name for name in lost if not name.startswith("network/nat-")} <= refused <= marked
