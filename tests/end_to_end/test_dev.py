"""dev as shipped, from nothing to destroyed, under the real engine. What was built is asked of the emulators."""

import json
import re

import pytest

from gpuyard.contracts.base import PLANNED_OUTPUTS
from support.sandbox import copy_of_repo
from yard_sandbox import rehearse

pytestmark = pytest.mark.slow

PROJECTS = {"network", "artifacts", "ecs-batch", "ec2-asg", "ebs-storage", "gke-cluster", "k8s-jobs"}
OURS = [{"Name": "tag:stack", "Values": ["gpuyard-dev-sandbox"]}]


def stacks(report):
    return {stack["project"]: stack for stack in report["stacks"]}


def steps(report):
    return {
        (stack["project"], step["op"], step["type"], step["name"])
        for stack in report["stacks"]
        for step in stack["steps"]
    }


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    with copy_of_repo(tmp_path_factory.mktemp("dev")) as repo:
        repo.run("git", "init", "-q")
        repo.commit()
        repo.first_preview = repo.yard_json("preview", "dev", "--sandbox")
        repo.too_early = repo.yard(
            "sandbox", "exec", "dev", "--", "pulumi", "preview", project="ecs-batch", status=None
        )
        repo.first_up = repo.yard_json("up", "dev", "--sandbox", "--yes")
        repo.dirty = repo.run("git", "status", "--porcelain").stdout
        yield repo


@pytest.fixture
def dev(deployed):
    """What a test changes in the files and doesn't commit is undone."""
    yield deployed
    deployed.undo()


def volume(repo):
    [found] = repo.aws("ec2").describe_volumes(Filters=[{"Name": "tag:Name", "Values": ["*-datasets"]}])["Volumes"]
    return found


def hosts(repo, project):
    alive = {"Name": "instance-state-name", "Values": ["pending", "running", "stopped"]}
    found = repo.aws("ec2").describe_instances(Filters=[{"Name": "tag:project", "Values": [project]}, alive])
    return [host for reservation in found["Reservations"] for host in reservation["Instances"]]


def test_never_deployed_environment_previews_whole_with_what_up_then_creates(dev):
    assert set(stacks(dev.first_preview)) == PROJECTS
    assert steps(dev.first_preview) == steps(dev.first_up)
    assert {op for _, op, _, _ in steps(dev.first_up)} == {"create"}


def test_rehearsal_changes_no_tracked_file(dev):
    assert dev.dirty == ""


def test_project_deployed_too_early_says_what_to_deploy(dev):
    assert dev.too_early.returncode != 0
    assert "Deploy network first" in dev.too_early.stdout
    assert "Traceback" not in dev.too_early.stdout


def test_emulators_hold_what_the_settings_ask_for(dev):
    batch, outputs = dev.aws("batch"), {name: stack["outputs"] for name, stack in stacks(dev.first_up).items()}
    subnets = dev.aws("ec2").describe_subnets(Filters=OURS)["Subnets"]
    assert {subnet["VpcId"] for subnet in subnets} == {outputs["network"]["vpc_id"]}
    pools = [each["computeResources"] for each in batch.describe_compute_environments()["computeEnvironments"]]
    assert {(pool["type"], pool["maxvCpus"]) for pool in pools} == {("SPOT", 32), ("EC2", 192), ("FARGATE", 32)}
    assert outputs["ecs-batch"]["job_queue_arn"] in [
        each["jobQueueArn"] for each in batch.describe_job_queues()["jobQueues"]
    ]
    groups = dev.aws("autoscaling").describe_auto_scaling_groups()["AutoScalingGroups"]
    assert {(group["MinSize"], group["MaxSize"]) for group in groups} == {(1, 5), (0, 5)}
    data, [host] = volume(dev), hosts(dev, "ebs-storage")
    assert (data["Size"], data["Iops"], data["Encrypted"]) == (500, 4000, True)
    assert data["Attachments"][0]["InstanceId"] == host["InstanceId"] == outputs["ebs-storage"]["training_instance_id"]
    assert data["AvailabilityZone"] == host["Placement"]["AvailabilityZone"]
    [job] = dev.kubectl_json("get", "jobs", "--all-namespaces")["items"]
    assert (job["metadata"]["namespace"], job["spec"]["completions"]) == ("ml-workloads", 5)


def test_second_up_changes_nothing_even_with_newer_images_and_all_is_judged(dev):
    dev.publish_newer_images()
    # Cold, so that each program has another hash seed than it was deployed with.
    report = dev.yard_json("up", "dev", "--sandbox", "--yes", cold=True)
    assert steps(report) == set()
    assert {each["kind"] for stack in report["stacks"] for each in stack["violations"]} == {"violation"}
    assert {each["level"] for stack in report["stacks"] for each in stack["violations"]} == {"advisory"}


def test_new_zone_shows_downstream_before_anything_is_applied(dev):
    dev.set("network", {"aws.zones": ["us-west-2a", "us-west-2b", "us-west-2c"]})
    report = dev.yard_json("preview", "dev", "--changed", "HEAD", "--sandbox", "--markdown", "out/report.md")
    assert "artifacts" not in stacks(report)
    assert {(project, name) for project, op, _, name in steps(report) if op == "update"} >= {
        *(("ecs-batch", "a10g-spot"), ("ecs-batch", "serverless"), ("ec2-asg", "boosting"), ("ec2-asg", "trainers"))
    }
    assert {op for _, op, _, _ in steps(report)} == {"create", "update"}
    assert "a10g-spot" in (dev.root / "out/report.md").read_text()
    assert "us-west-2c" not in {
        each["AvailabilityZone"] for each in dev.aws("ec2").describe_subnets(Filters=OURS)["Subnets"]
    }


def test_removed_output_fails_in_its_dependent_and_holds_the_upstream_back(dev):
    dev.edit("projects/network/gpuyard_network/program.py", "sorted(stack.environment.clouds)", "['gcp']")
    report = stacks(dev.yard_json("up", "dev", "network", "ebs-storage", "--sandbox", "--yes", status=1))
    assert report["network"]["status"] == "refused"
    assert "vpc_id is missing" in json.dumps(report["ebs-storage"])
    assert "vpc_id" in dev.yard("outputs", "dev", "network", "--sandbox").stdout


def test_planned_outputs_sway_a_preview_and_never_reach_an_up(dev):
    network = stacks(dev.first_up)["network"]["outputs"] | {"vpc_id": "vpc-0123456789abcdef0"}
    (dev.root / "planned.json").write_text(json.dumps({"network": network}))
    variables = rehearse(dev.root, "dev").variables | {PLANNED_OUTPUTS: str(dev.root / "planned.json")}
    assert "to replace" in dev.run("pulumi", "preview", project="ebs-storage", variables=variables).stdout
    dev.run(
        "pulumi", "up", "--yes", "--skip-preview", "--expect-no-changes", project="ebs-storage", variables=variables
    )


def test_moving_a_volume_to_another_zone_is_refused_and_the_volume_stays(dev):
    before = volume(dev)
    dev.set("ebs-storage", {"volumes.datasets.zone": "us-west-2b"})
    allowing_too_little = ("--allow-destroy", "ebs-storage/trainer")
    [stack] = dev.yard_json("up", "dev", "ebs-storage", "--sandbox", "--yes", *allowing_too_little, status=1)["stacks"]
    [moved] = [step for step in stack["steps"] if step["type"].endswith(":Volume")]
    assert (stack["status"], moved["destructive"], moved["changed"]) == ("refused", True, ["availabilityZone"])
    assert volume(dev) == before


def test_violation_of_a_stack_rule_stops_up_before_any_change(dev):
    dev.set("ec2-asg", {"fleets.boosting.maxHosts": 4})
    with (dev.root / "projects/ec2-asg/__main__.py").open("a") as program:
        program.write(
            "import pulumi_aws as aws\n"
            "stack = program.stack\n"
            "tags, opts, imds = stack.tags(), stack.on_aws(), {'http_tokens': 'required'}\n"
            "big = aws.ec2.LaunchTemplate('big', instance_type='p5.48xlarge', tags=tags, opts=opts,\n"
            "    metadata_options=imds)\n"
            "aws.autoscaling.Group('big', min_size=0, max_size=99, launch_template={'id': big.id}, opts=opts,\n"
            "    availability_zones=['us-west-2a'],\n"
            "    tags=[{'key': 'owner', 'value': 'x', 'propagate_at_launch': True}])\n"
        )
    [stack] = dev.yard_json("up", "dev", "ec2-asg", "--sandbox", "--yes", status=1)["stacks"]
    assert stack["status"] == "refused"
    assert any("an hour" in each["message"] for each in stack["violations"] if each["level"] == "mandatory")
    assert [each["MaxSize"] for each in dev.aws("autoscaling").describe_auto_scaling_groups()["AutoScalingGroups"]] == [
        5,
        5,
    ]


def test_stock_preview_refuses_what_check_refuses_in_the_same_words(dev):
    dev.edit("projects/ecs-batch/Pulumi.dev.yaml", "memory: 14Gi", "memory: 64Gi")
    dev.edit("projects/ecs-batch/Pulumi.dev.yaml", "zone: us-west-2a", "zone: us-west-2d")
    dev.edit("projects/ecs-batch/Pulumi.dev.yaml", "[python, prepare.py]", "[python, 3.10]")
    problems = dev.yard_json("check", "dev", status=1)["problems"]
    shown = dev.pulumi("ecs-batch", "preview", fails=True)
    assert len(problems) == 3
    assert all(
        f"{each['file']}:{each['line']}  {each['key']}" in shown and each["message"] in shown for each in problems
    )
    assert "Traceback" not in shown


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_pulumi_reads_settings_as_people_type_them(dev, encoding):
    typed = """\
x-volume: &big {size: 500 GB, type: GP3}  # à garder
config:
  volumes:
    datasets: {<<: *big, iops: "4000", throughput: 250.0, zone: US-West-2a, key: , snapshots: {every: 1d, keep: 7}}
  ebs-storage:hosts:
    trainer: {team: vision, instance_type: g5.xlarge, mounts: {datasets: /data/}, stop-when-idle: 1h60m}
"""
    path = dev.root / "projects/ebs-storage/Pulumi.dev.yaml"
    path.write_bytes(typed.replace("\n", "\r\n").encode(encoding))
    variables = rehearse(dev.root, "dev").variables
    # The sandbox runs on a copy, so Pulumi is also shown the file itself.
    seen = dev.run(
        "pulumi", "config", "--json", "--config-file", path, project="ebs-storage", variables=variables
    ).stdout
    assert json.loads(seen)["ebs-storage:volumes"]["objectValue"]["datasets"]["size"] == "500 GB"
    assert steps(dev.yard_json("preview", "dev", "ebs-storage", "--sandbox")) == set()


def test_secret_never_shows_in_a_report(dev):
    dev.set("ecs-batch", {"jobs.train.env": {"HF_TOKEN": {"secure": "v1:only-the-real-key-opens-this"}}})
    shown = dev.yard("preview", "dev", "ecs-batch", "--sandbox", "--json", "--markdown", "report.md").stdout
    [stored] = [step for step in json.loads(shown)["stacks"][0]["steps"] if step["name"] == "secret-train-HF_TOKEN"]
    assert stored["inputs"]["value"] == "[secret]"
    assert "sandbox-placeholder" not in shown + (dev.root / "report.md").read_text()


def test_changing_a_job_that_has_ended_is_not_destructive(dev):
    dev.inside("kubectl", "wait", "--for=condition=complete", "--timeout=120s", "job", "--all", "-n", "ml-workloads")
    dev.set("k8s-jobs", {"jobs.sweep.workers": 4})
    [stack] = dev.yard_json("preview", "dev", "k8s-jobs", "--sandbox")["stacks"]
    assert [step["destructive"] for step in stack["steps"] if step["type"].endswith(":Job")] == [False, False]


def test_changing_a_job_that_has_not_ended_is_refused_until_it_is_named(dev):
    dev.set("k8s-jobs", {"jobs.waiting": {"pool": "cpu", "image": "a:1", "command": "train", "queue": "busy"}})
    dev.yard("up", "dev", "k8s-jobs", "--sandbox", "--yes")
    dev.set("k8s-jobs", {"jobs.waiting": None})
    assert (
        "--allow-destroy k8s-jobs/waiting" in dev.yard("up", "dev", "k8s-jobs", "--sandbox", "--yes", status=1).stdout
    )
    dev.yard("up", "dev", "k8s-jobs", "--sandbox", "--yes", "--allow-destroy", "k8s-jobs/waiting")
    assert len(dev.kubectl_json("get", "jobs", "--all-namespaces")["items"]) == 1


@pytest.fixture(scope="module")
def reviewed(deployed):
    """One preview of many edits, as a reviewer gets it."""
    trusted = ["arn:aws:iam::999999999999:user/visitor", "group:vision@example.com"]
    exemption = {"rule": "images-are-pinned", "resource": "ecs-batch/*", "reason": "Trial", "until": "2999-01-01"}
    for project, changes in {
        "environment": {"teams.vision.members": trusted, "budget.maxUsdPerHour": 400, "exemptions": [exemption]},
        "network": {"aws.zones": ["us-west-2b", "us-west-2a"]},
        "artifacts": {"keepCheckpoints": "3d"},
        "ecs-batch": {"keepLogs": "1d", "tasks": None},
        "ebs-storage": {"volumes.datasets.snapshots.keep": 1},
        "ec2-asg": {"fleets.trainers.maxHosts": 2, "fleets.boosting.zone": "us-west-2a", "fleets.boosting.team": None},
        "gke-cluster": {"pools.cpu.maxNodes": 2, "pools.l4-spot.zones": ["us-central1-a"]},
    }.items():
        deployed.set(project, changes)
    deployed.set("environment", {"teams.speech": None})
    (deployed.root / "policies/security/config.json").write_text('{"volumes-are-encrypted": "disabled"}')
    try:
        report = deployed.yard_json("preview", "dev", "--sandbox", "--markdown", "report.md")
        return report | {"markdown": (deployed.root / "report.md").read_text()}
    finally:
        deployed.undo()


def step_of(report, project, kind, name):
    [step] = [each for each in stacks(report)[project]["steps"] if each["type"].endswith(kind) and each["name"] == name]
    return step


@pytest.mark.parametrize(
    ("project", "kind", "name", "reason"),
    [
        ("ecs-batch", ":LogGroup", "jobs-vision", "logs older than 1 day would"),
        ("ebs-storage", ":LifecyclePolicy", "datasets", "newest 1 of 7 snapshots"),
        ("artifacts", ":BucketLifecycleConfiguration", "checkpoints", "older than 3 days"),
        ("artifacts", ":Bucket", "gcp-checkpoints-vision", "older than 3 days"),
        ("network", ":Eip", "nat-us-west-2a", "allow-lists"),
        ("k8s-jobs", ":Namespace", "speech", "claims go too"),
    ],
)
def test_reviewer_is_told_of_each_loss(reviewed, project, kind, name, reason):
    assert reason in step_of(reviewed, project, kind, name)["reason"]


@pytest.mark.parametrize(
    ("project", "kind", "name", "caution"),
    [
        ("ec2-asg", ":Group", "trainers", "shrinks"),
        ("ec2-asg", ":Group", "boosting", "moves"),
        ("gke-cluster", ":NodePool", "cpu", "shrinks"),
        ("gke-cluster", ":NodePool", "l4-spot", "moves"),
    ],
)
def test_reviewer_is_told_of_what_moves_or_shrinks(reviewed, project, kind, name, caution):
    assert caution in step_of(reviewed, project, kind, name)["caution"]


def test_reviewer_is_told_first_of_access_and_guardrails_and_sees_values(reviewed):
    first = reviewed["markdown"].split("### ")[1]
    assert first.startswith("Access and guardrails")
    for words in (
        "`arn:aws:iam::999999999999:user/visitor`, of another AWS account, may now assume",
        "role/vision-researchers` may no longer assume",
        "is raised from \\$250.00 an hour to \\$400.00",
        "`volumes-are-encrypted` of `security` is now `disabled`",
        "from `images-are-pinned` is added",
    ):
        assert words in first
    assert "retentionInDays: 90 → 1" in reviewed["markdown"]
    assert "__defaults" not in reviewed["markdown"]


def test_sandbox_lists_defaults_in_nested_objects_as_the_official_plugins_do(reviewed):
    rules = step_of(reviewed, "artifacts", ":Bucket", "gcp-checkpoints-vision")["inputs"]["lifecycleRules"]
    assert rules[-1]["action"] == {"__defaults": [], "type": "Delete"}


def test_growing_replaces_nothing(dev):
    before, [host] = volume(dev), hosts(dev, "ebs-storage")
    dev.set("network", {"aws.zones": ["us-west-2a", "us-west-2b", "us-west-2c"]})
    dev.set("environment", {"teams.robotics": {"gpuQuota": 4}})
    dev.set(
        "ecs-batch",
        {"pools.a10g-spot.instanceTypes": ["g5.xlarge", "g5.2xlarge", "g6.xlarge"], "pools.a100.maxGpus": 24},
    )
    dev.set("ecs-batch", {"pools.a100.disk": "300Gi"})
    dev.set("ec2-asg", {"fleets.trainers.maxHosts": 8, "fleets.trainers.instanceTypes": ["g6.xlarge", "g6e.xlarge"]})
    dev.set("gke-cluster", {"pools.cpu.maxNodes": 6})
    dev.set("ebs-storage", {"volumes.datasets.size": "1Ti", "hosts.trainer.instanceType": "g5.2xlarge"})
    report = dev.yard_json("up", "dev", "--sandbox", "--yes")
    dev.commit()
    assert {op for _, op, _, _ in steps(report)} == {"create", "update"}
    assert (volume(dev)["VolumeId"], volume(dev)["Size"]) == (before["VolumeId"], 1024)
    assert [(each["InstanceId"], each["InstanceType"]) for each in hosts(dev, "ebs-storage")] == [
        (host["InstanceId"], "g5.2xlarge")
    ]
    pools = [
        each["computeResources"] for each in dev.aws("batch").describe_compute_environments()["computeEnvironments"]
    ]
    assert {(pool["maxvCpus"], len(pool["subnets"])) for pool in pools} == {(32, 3), (288, 1)}
    assert "team-robotics" in dev.inside("kubectl", "get", "namespaces").stdout


def test_data_survives_its_hosts_replacement(dev):
    before, [old] = volume(dev), hosts(dev, "ebs-storage")
    dev.publish_newer_images()
    dev.set("ebs-storage", {"hosts.trainer.imageRevision": 2})
    dev.yard("up", "dev", "ebs-storage", "--sandbox", "--yes", "--allow-destroy", "ebs-storage/trainer")
    dev.commit()
    [new] = hosts(dev, "ebs-storage")
    assert new["ImageId"] != old["ImageId"]
    assert (volume(dev)["VolumeId"], volume(dev)["Attachments"][0]["InstanceId"]) == (
        before["VolumeId"],
        new["InstanceId"],
    )


def test_change_behind_pulumis_back_is_drift_and_scaling_is_not(dev):
    scaling, group = dev.aws("autoscaling"), {"AutoScalingGroupName": "gpuyard-dev-sandbox-boosting"}
    scaling.set_desired_capacity(**group, DesiredCapacity=3)
    assert dev.yard_json("drift", "dev", "--sandbox")["drift"] is False
    scaling.update_auto_scaling_group(**group, MaxSize=50)
    for _ in range(2):
        [stack] = dev.yard_json("drift", "dev", "ec2-asg", "--sandbox", status=3)["stacks"]
        assert [(step["name"], step["changed"]) for step in stack["steps"]] == [("boosting", ["maxSize"])]
    scaling.update_auto_scaling_group(**group, MaxSize=5)


def test_destroy_is_refused_while_a_dependent_is_deployed(dev):
    assert re.search(
        r"network can't go while .*ecs-batch",
        dev.yard("destroy", "dev", "network", "--sandbox", "--yes", status=1).stderr,
    )


def test_destroy_lists_the_jobs_that_it_would_end(dev):
    dev.set("k8s-jobs", {"jobs.waiting": {"pool": "cpu", "image": "a:1", "command": "train", "queue": "busy"}})
    dev.yard("up", "dev", "k8s-jobs", "--sandbox", "--yes")
    asked = dev.yard("destroy", "dev", "k8s-jobs", "--sandbox", status=1).stderr
    assert "running or waiting job (waiting-" in asked
    assert "Add --yes" in asked


def test_destroy_leaves_nothing_but_the_final_snapshot_and_log_buckets(dev):
    ec2, volume_id = dev.aws("ec2"), volume(dev)["VolumeId"]
    dev.yard("destroy", "dev", "--sandbox", "--yes")
    left = [
        ec2.describe_vpcs(Filters=OURS)["Vpcs"],
        ec2.describe_volumes(Filters=OURS)["Volumes"],
        ec2.describe_launch_templates()["LaunchTemplates"],
        hosts(dev, "ebs-storage") + hosts(dev, "ec2-asg"),
        dev.aws("s3").list_buckets()["Buckets"],
        dev.aws("batch").describe_compute_environments()["computeEnvironments"],
        [role for role in dev.aws("iam").list_roles()["Roles"] if role["RoleName"].startswith("gpuyard")],
        dev.simulated_but_log_buckets(),
        dev.kubectl_json("get", "jobs,resourcequotas", "--all-namespaces")["items"],
    ]
    assert left == [[]] * len(left)
    assert len(ec2.describe_snapshots(Filters=[{"Name": "volume-id", "Values": [volume_id]}])["Snapshots"]) == 1
