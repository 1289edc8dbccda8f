"""A researcher's own code on every backend, from a folder outside the repo. The tests share one deployment."""

import json
import os
import re
import shutil
import subprocess
import zipfile

import pytest

from gpuyard.hardware import Catalogue
from support.kube import eventually
from support.sandbox import REPO, YARD, copy_of_repo
from yard_sandbox import tools
from yard_sandbox.simulated import NOTICE

pytestmark = pytest.mark.slow

PROJECTS = ("network", "artifacts", "ecs-batch", "gke-cluster", "k8s-jobs")
STEPS = 200
OPTIONS = ["paced.py", "--steps", str(STEPS), "--checkpoint-every", "20"]
ALONE = {"team": "vision", "image": "pytorch/pytorch:2.8.0", "cpus": 1, "memory": "3Gi", "timeout": "1h"}
ALONE |= {"command": ["python", *OPTIONS], "env": {"OMP_NUM_THREADS": "1"}}
PAIR = ALONE | {"command": ["torchrun", *OPTIONS], "mode": "distributed", "workers": 2}
ON_KUBERNETES = {"start": False, "pool": "cpu"}
ON_GPUS = {"image": "any:1", "queue": "gpus", "cpus": 1, "memory": "1Gi", "command": ["sleep", "2"]}


class Researcher:
    def __init__(self, copy, folder):
        self.copy, self.folder = copy, folder

    def job(self, command, *arguments, status=0):
        done = subprocess.run(
            [YARD, "job", command, "dev", "--sandbox", *arguments],
            cwd=self.folder,
            env=os.environ | {"GPUYARD_REPO": str(self.copy.root)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    tools.install("pytorch")
    with copy_of_repo(tmp_path_factory.mktemp("repo"), PROJECTS) as copy:
        cpu = {"instanceTypes": "m7i.xlarge", "maxCpus": 16}
        pools = {"steady": cpu, "spot": cpu | {"capacity": "spot"}}
        queues = {"default": {"pools": "spot"}, "steady": {"pools": "steady"}}
        jobs = {"alone": ALONE, "pair": PAIR | {"queue": "steady"}}
        pools["gpus"], queues["gpus"] = (
            {"instanceTypes": "g5.12xlarge", "capacity": "spot", "maxGpus": 8},
            {"pools": "gpus"},
        )
        jobs |= {team: ON_GPUS | {"team": team, "gpus": gpus} for team, gpus in (("vision", 2), ("speech", 1))}
        copy.set("ecs-batch", {"pools": pools, "queues": queues, "jobs": jobs})
        copy.set("k8s-jobs", {"jobs": {"alone": ALONE | ON_KUBERNETES, "pair": PAIR | ON_KUBERNETES}})
        copy.yard("sandbox", "start", "--run-pods")
        copy.yard("up", "dev", "--sandbox", "--yes")
        yield copy


@pytest.fixture
def me(deployed, tmp_path):
    shutil.copy(REPO / "examples/trainer/train.py", tmp_path)
    shutil.copy(REPO / "tests/support/paced.py", tmp_path)
    return Researcher(deployed, tmp_path)


@pytest.mark.parametrize(("name", "lost", "notice"), [("alone", 0, ()), ("pair", 1, ("--notice", "0"))])
def test_trainer_that_loses_a_host_ends_with_the_weights_of_an_undisturbed_run(me, name, lost, notice):
    calm = me.job("submit", name, "--on", "batch", "--code", ".", "--wait").stdout
    assert "resumed" not in calm
    (weights,) = set(re.findall(r"finished with weights (\w+)", calm))
    for backend in ("batch", "kubernetes"):
        run = me.job("submit", name, "--on", backend, "--code", ".", "-e", "SLOW=1").stdout.strip()
        with subprocess.Popen(
            [YARD, "job", "logs", "dev", run, "-f", "--on", backend, "--sandbox"],
            cwd=me.copy.root,
            stdout=subprocess.PIPE,
            text=True,
        ) as following:
            assert any("step 100 " in line for line in following.stdout), me.job("logs", run).stdout
            me.copy.yard("sandbox", "reclaim", "dev", run, "--worker", str(lost), *notice)
            after = following.stdout.read()
        assert 100 <= int(re.findall(r"resumed from step (\d+)", after)[0]) < STEPS, after
        assert set(re.findall(r"finished with weights (\w+)", after)) == {weights}, after
        eventually(lambda run=run, backend=backend: "succeeded" in me.job("status", run, "--on", backend).stdout)
        results = me.folder.with_name(f"{name}-{backend}")
        me.job("fetch", run, results, "--on", backend)
        assert zipfile.is_zipfile(results / "trial-0/latest.pt")


@pytest.mark.parametrize(("name", "backend"), [("preprocess", "fargate"), ("alone", "kubernetes")])
def test_grid_gets_its_requirements_and_each_runs_results_are_fetched(me, name, backend):
    with zipfile.ZipFile(me.folder / "greeting-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "WORD = 'hello'")
        wheel.writestr("greeting-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n")
        wheel.writestr("greeting-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greeting-1.dist-info/RECORD", "")
    (me.folder / "requirements.txt").write_text("--no-index\n--find-links .\ngreeting\n")
    script = "python -c 'import greeting; print(greeting.WORD, \"{name}\")' > $CHECKPOINT_DIR/said"
    code = ("--code", ".", "--requirements", "requirements.txt", "--on", backend)
    started = me.job(
        "submit", name, *code, "--sweep", "name=a,b", "--wait", "--", "sh", "-c", f"mkdir -p $CHECKPOINT_DIR; {script}"
    )
    grid = started.stdout.split()[0].removesuffix("-0")
    assert re.search(rf"{grid}-1 +b +(s3|gs)://", me.job("status", grid, "--on", backend).stdout)
    me.job("fetch", grid, "results", "--on", backend)
    assert [(me.folder / f"results/{grid}-{n}/said").read_text() for n in (0, 1)] == ["hello a\n", "hello b\n"]


def test_each_json_report_of_the_sandbox_says_so(me):
    save = "mkdir -p $CHECKPOINT_DIR; touch $CHECKPOINT_DIR/result"
    started = json.loads(me.job("submit", "preprocess", "--json", "--wait", "--", "sh", "-c", save).stdout)
    run = started["runs"][0]["id"], "--on", "fargate"
    asked = [("list",), ("list", "--declared"), *((each, *run) for each in ("status", "logs", "why", "cancel"))]
    asked += [("fetch", *run, "results"), ("submit", "preprocess", "--dry-run")]
    reports = {each: json.loads(me.job(*each, "--json").stdout) for each in asked}
    for command, *rest in (("outputs", "network"), ("drift", "network"), ("doctor",), ("usage",)):
        reports[command] = me.copy.yard_json(command, "dev", *rest, "--sandbox", status=None)
    assert {name: report for name, report in reports.items() if report.get("simulated") != NOTICE} == {}


def test_usage_gives_what_the_runs_took_by_their_known_times(me):
    (me.folder / "nvidia-smi").write_text("#!/bin/sh\necho 40, 10, 200, 300")
    (me.folder / "nvidia-smi").chmod(0o755)
    waits = ("--", "sh", "-c", "echo up; [ $AWS_BATCH_JOB_ATTEMPT = 2 ] || sleep 600")
    reclaimed = json.loads(me.job("submit", "vision", "--json", *waits).stdout)["runs"][0]
    calm = json.loads(me.job("submit", "speech", "-e", f"PATH={me.folder}:{os.defpath}", "--json", "--wait").stdout)[
        "runs"
    ][0]
    eventually(lambda: "up" in me.job("logs", reclaimed["id"], "--on", "batch").stdout)
    (pool,) = (each for each in me.copy.yard_json("usage", "dev", "--sandbox")["pools"] if each["name"] == "gpus")
    assert (pool["gpusInUse"], pool["maxGpus"], pool["heldBy"]) == (2, 8, {"vision": 2})
    me.copy.yard("sandbox", "reclaim", "dev", reclaimed["id"], "--notice", "0")
    batch, logs = me.copy.aws("batch"), me.copy.aws("logs")
    kept = {"logGroupName": "/gpuyard-dev-sandbox/usage/vision"}
    eventually(lambda: [e for e in logs.filter_log_events(**kept)["events"] if reclaimed["id"] in e["message"]])

    jobs = {each["name"]: each for each in me.copy.yard_json("usage", "dev", "--sandbox")["jobs"]}
    price = Catalogue().ec2("g5.12xlarge").price("us-west-2")
    for run, gpus, lost, use in ((reclaimed, 2, 1, None), (calm, 1, 0, 0.4)):
        (job,) = batch.describe_jobs(jobs=[run["handle"]])["jobs"]
        hours = [gpus * (each["stoppedAt"] - each["startedAt"]) / 3_600_000 for each in job["attempts"]]
        known = {
            "runs": 1,
            "gpuHours": sum(hours),
            "usd": sum(hours) * price / 4,
            "lostGpuHours": sum(hours[:lost]),
            "gpuUse": use,
        }
        assert len(hours) == 1 + lost
        assert {key: jobs[f"{run['team']}/{run['job']}"][key] for key in known} == pytest.approx(known, abs=2e-6)
