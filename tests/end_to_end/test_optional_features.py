"""dev, deployed and then given what the example leaves off. The tests run in order."""

import json

import pytest

from support.file_systems import DECLARED, MOUNTED
from support.sandbox import copy_of_repo
from support.upgrades import losses

pytestmark = pytest.mark.slow

UP = ("up", "dev", "--sandbox", "--yes")
BLOCK = {"capacity": "block", "reservation": "cr-0123456789abcdef0", "zone": "us-west-2a"}
TYPE = "p4d.24xlarge"
SHIFTS = {"morning": {"cron": "0 8 * * 1-5", "hosts": 1}, "evening": {"cron": "0 20 * * *", "hosts": 0}}
READER = {"pool": "cpu", "image": "a:1", "command": "read", "start": False}
READER["mounts"] = MOUNTED["k8s-jobs"]["jobs.sweep.mounts"]
ADDED = {
    "environment": {"budget": {"maxUsdPerHour": 1000}},
    "ecs-batch": {"pools.block": BLOCK | {"instanceTypes": TYPE, "maxGpus": 16}, "queues.block": {"pools": "block"}},
    "ec2-asg": {
        "fleets.sg-block": BLOCK | {"instanceTypes": TYPE, "maxHosts": 2},
        "fleets.workday": {"instanceTypes": "c7i.large", "minHosts": 0, "scaleOn": "schedule", "schedule": SHIFTS},
    },
    "ebs-storage": {
        "volumes.restored": {"size": "500Gi", "zone": "us-west-2a", "restoreFrom": "snap-0123456789abcdef0"},
        "hosts.block": BLOCK | {"instanceType": TYPE, "mounts": {"restored": "/data"}},
    },
    "k8s-jobs": {"kueue": True},
}


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    with copy_of_repo(tmp_path_factory.mktemp("optional")) as repo:
        repo.yard(*UP)
        yield repo


def jobs_in(repo):
    return {each["metadata"]["uid"] for each in repo.kubectl_json("get", "jobs", "--all-namespaces")["items"]}


@pytest.fixture(scope="module")
def extended(dev):
    """One deploy of Kueue, Capacity Blocks, a schedule, a restore and file systems, and the preview after it."""
    dev.jobs_before = jobs_in(dev)
    (dev.root / "projects/file-systems/Pulumi.dev.yaml").write_text(DECLARED)
    for project, changes in [*ADDED.items(), *MOUNTED.items()]:
        dev.set(project, changes)
    # Mounting a file system changes a Job, which would hide whether Kueue restarts it.
    dev.set("k8s-jobs", {"jobs.sweep.mounts": None, "jobs.reader": READER})
    dev.extending = dev.yard_json(*UP)
    dev.after = dev.yard_json("preview", "dev", "--sandbox")
    return dev


def test_nothing_is_left_to_change_and_nothing_is_refused_or_unjudged(extended):
    assert [stack["steps"] for stack in extended.after["stacks"]] == [[]] * 8
    found = {(each["kind"], each["level"]) for stack in extended.after["stacks"] for each in stack["violations"]}
    assert found <= {("violation", "advisory")}


def test_kueue_restarts_no_job_and_lets_a_new_one_start(extended):
    assert losses({"stacks": [each for each in extended.extending["stacks"] if each["project"] == "k8s-jobs"]}) == []
    assert jobs_in(extended) == extended.jobs_before
    assert len(extended.kubectl_json("get", "clusterqueues")["items"]) == 3
    [run] = extended.yard_json("job", "submit", "dev", "sweep", "--sandbox", "--yes", "--wait")["runs"]
    job = extended.kubectl_json("get", "job", run["id"], "--namespace", "ml-workloads")
    assert (job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"], job["status"]["succeeded"]) == ("default", 5)


def test_blocks_launch_from_their_reservation_with_nothing_to_remark_on(extended):
    stacks, ec2 = extended.after["stacks"], extended.aws("ec2")
    compute = [stack for stack in stacks if stack["project"] in ("ecs-batch", "ec2-asg")]
    assert [each for stack in compute for each in stack["violations"] if "block" in each["resource"]] == []
    data = [
        ec2.describe_launch_template_versions(LaunchTemplateId=each["LaunchTemplateId"])["LaunchTemplateVersions"][-1]
        for each in ec2.describe_launch_templates()["LaunchTemplates"]
    ]
    markets = [each["LaunchTemplateData"].get("InstanceMarketOptions") for each in data]
    assert markets.count({"MarketType": "capacity-block"}) == 2


def test_shifts_that_have_fired_can_be_edited(extended):
    state = json.loads(extended.inside("pulumi", "stack", "export", project="ec2-asg").stdout)
    for resource in state["deployment"]["resources"]:
        if resource["type"].endswith(":Schedule"):
            resource["outputs"]["startTime"] = "2020-01-01T08:00:00Z"
    (file := extended.root / "fired.json").write_text(json.dumps(state))
    extended.inside("pulumi", "stack", "import", "--file", file, project="ec2-asg")
    extended.set("ec2-asg", {"fleets.workday.scaleOn": "cpu", "fleets.workday.schedule.evening.cron": "0 21 * * *"})
    taken = {(each["op"], each["name"]) for each in extended.yard_json(*UP, "ec2-asg")["stacks"][0]["steps"]}
    assert {("update", "workday/morning"), ("replace", "workday/evening")} <= taken

    # As the morning's shift does.
    name = {"AutoScalingGroupName": "gpuyard-dev-sandbox-workday"}
    extended.aws("autoscaling").update_auto_scaling_group(**name, MinSize=1, DesiredCapacity=1)
    extended.yard("drift", "dev", "ec2-asg", "--sandbox")


def test_filestores_claim_is_bound(extended):
    [claim] = extended.kubectl_json("get", "pvc", "--all-namespaces")["items"]
    assert claim["status"]["phase"] == "Bound"


def test_file_systems_grow_in_place(extended):
    extended.set("file-systems", {"fileSystems.corpus.size": "4800Gi", "fileSystems.shared.size": "2Ti"})
    [stack] = extended.yard_json(*UP, "file-systems")["stacks"]
    assert sorted((step["op"], step["name"]) for step in stack["steps"]) == [("update", "corpus"), ("update", "shared")]


def test_removing_a_file_system_is_stopped_and_renaming_one_is_not(extended):
    for project, changes in MOUNTED.items():
        extended.set(project, dict.fromkeys(changes))
    extended.set("k8s-jobs", {"jobs.reader": None})
    settings = extended.root / "projects/file-systems/Pulumi.dev.yaml"
    kept = settings.read_text()
    extended.set("file-systems", {"fileSystems": {}})
    [stack] = extended.yard_json(*UP, "file-systems", status=1)["stacks"]
    stopped = {step["allowDestroy"] for step in stack["steps"] if step["destructive"]}
    assert (stack["status"], stopped) == ("refused", {f"file-systems/{name}" for name in ("home", "corpus", "shared")})
    for name in ("home", "corpus", "shared"):
        kept = kept.replace(f"    {name}:\n", f"    new-{name}:\n      renamedFrom: {name}\n")
    settings.write_text(kept)
    [stack] = extended.yard_json(*UP, "file-systems")["stacks"]
    assert {step["op"] for step in stack["steps"]} == {"update"}
