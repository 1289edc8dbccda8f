"""Deploys that fail, are stopped, are killed or meet."""

import contextlib
import json
import signal
import subprocess
import time

import psutil
import pytest

from support.programs import change_settings
from support.sandbox import YARD

pytestmark = pytest.mark.slow

UP = ("up", "dev", "--sandbox", "--yes")
OURS = [{"Name": "tag:project", "Values": ["network"]}]
# The program waits for a file, which keeps its deploy in progress for as long as a test needs.
PAUSE = """
import pathlib, time, pulumi
def pause(_):
    pathlib.Path({marks!r}, "paused").touch()
    while not pathlib.Path({marks!r}, "go").exists():
        time.sleep(0.1)
if not pulumi.runtime.is_dry_run():
    program.aws.contract.private_subnets[0].id.apply(pause)
"""


@pytest.fixture(scope="module")
def shared(small, tmp_path_factory):
    small.marks = tmp_path_factory.mktemp("marks")
    program = small.root / "projects/network/__main__.py"
    plain = program.read_text()
    program.write_text(plain + PAUSE.format(marks=str(small.marks)))
    yield small
    program.write_text(plain)
    small.commit()


@pytest.fixture
def repo(shared):
    yield shared
    (shared.marks / "go").touch()


def deploy_until_paused(repo):
    for mark in ("go", "paused"):
        (repo.marks / mark).unlink(missing_ok=True)
    running = subprocess.Popen(
        [YARD, *UP, "network"], cwd=repo.root, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    while not (repo.marks / "paused").exists():
        assert running.poll() is None, running.communicate()
        time.sleep(0.05)
    return running


def test_same_command_finishes_the_job_after_ctrl_c_with_nothing_duplicated(repo):
    running = deploy_until_paused(repo)
    running.send_signal(signal.SIGINT)
    while "Stopping" not in (line := running.stderr.readline()):
        assert line
    (repo.marks / "go").touch()
    out, err = running.communicate()
    assert running.returncode == 1
    assert "Run the same command again" in out
    assert "Traceback" not in err
    assert repo.yard_json(*UP, "network")["stacks"][0]["steps"]
    ec2 = repo.aws("ec2")
    counts = [len(ec2.describe_vpcs(Filters=OURS)["Vpcs"]), len(ec2.describe_subnets(Filters=OURS)["Subnets"])]
    assert [*counts, len(ec2.describe_nat_gateways()["NatGateways"])] == [1, 3, 1]


def test_failed_stack_skips_only_its_dependents(repo):
    program = repo.root / "projects/artifacts/__main__.py"
    working = program.read_text()
    program.write_text("raise SystemExit('broken')")
    report = repo.yard_json(*UP, status=1)
    program.write_text(working)
    statuses = {stack["project"]: stack["status"] for stack in report["stacks"]}
    assert statuses == {"artifacts": "failed", "network": "ok", "ebs-storage": "skipped"}


def test_deploy_that_meets_another_or_a_killed_one_says_what_holds_it_and_how_to_recover(repo):
    settings = repo.root / "projects/network/Pulumi.dev.yaml"
    change_settings(settings, {"aws.endpoints": ["sts"]})
    running = deploy_until_paused(repo)
    change_settings(settings, {"aws.zones": ["us-west-2a", "us-west-2b", "us-west-2c"]})
    meeting = repo.yard(*UP, "network", status=1).stdout
    assert "If that is still running, wait" in meeting or "If it is running, wait" in meeting
    for process in (psutil.Process(running.pid), *psutil.Process(running.pid).children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    running.communicate()
    (repo.marks / "go").touch()
    assert "yard sandbox exec dev -- pulumi cancel -C projects/network" in repo.yard(*UP, "network", status=1).stdout
    repo.inside("pulumi", "cancel", "-C", "projects/network", "--yes")
    repo.inside("pulumi", "refresh", "--clear-pending-creates", "--yes", project="network")
    repo.yard(*UP, "network")
    assert len(repo.aws("ec2").describe_subnets(Filters=OURS)["Subnets"]) == 4


def test_creation_that_a_kill_left_pending_stops_the_next_deploy(repo):
    state = json.loads(repo.inside("pulumi", "stack", "export", project="network").stdout)
    urn = "urn:pulumi:dev-sandbox::network::aws:ec2/eip:Eip::half-made"
    pending = {"type": "creating", "resource": {"urn": urn, "custom": True, "type": "aws:ec2/eip:Eip"}}
    state["deployment"]["pending_operations"] = [pending]
    # Importing a state drops its pending operations, so it is put where a killed engine would have left it.
    path = repo.folder.backend / ".pulumi/stacks/network/dev-sandbox.json"
    checkpoint = json.loads(path.read_text())
    checkpoint["checkpoint"]["latest"] = state["deployment"]
    path.write_text(json.dumps(checkpoint))
    path.with_name(f"{path.name}.attrs").unlink(missing_ok=True)
    refused = repo.yard(*UP, "network", status=1).stdout
    assert "creating half-made" in refused
    assert "pulumi refresh" in refused
    repo.inside("pulumi", "refresh", "--clear-pending-creates", "--yes", project="network")
    repo.yard(*UP, "network")
