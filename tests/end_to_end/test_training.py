"""The example's trainer, sent from a folder outside the repo, on hosts that are taken away."""

import re
import shutil
import subprocess
import zipfile

import pytest

from support.kube import eventually
from support.researcher import Researcher
from support.sandbox import REPO, YARD, copy_of_repo
from yard_sandbox import tools

pytestmark = [pytest.mark.slow, pytest.mark.pytorch]

PROJECTS = ("network", "artifacts", "ecs-batch", "gke-cluster", "k8s-jobs")
STEPS = 200
OPTIONS = ["paced.py", "--steps", str(STEPS), "--checkpoint-every", "20"]
ALONE = {"team": "vision", "image": "pytorch/pytorch:2.8.0", "cpus": 1, "memory": "3Gi", "timeout": "1h"}
ALONE |= {"command": ["python", *OPTIONS], "env": {"OMP_NUM_THREADS": "1"}}
PAIR = ALONE | {"command": ["torchrun", *OPTIONS], "mode": "distributed", "workers": 2}
ON_KUBERNETES = {"start": False, "pool": "cpu"}


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    tools.install("pytorch")
    with copy_of_repo(tmp_path_factory.mktemp("repo"), PROJECTS) as copy:
        cpu = {"instanceTypes": "m7i.xlarge", "maxCpus": 16}
        pools = {"steady": cpu, "spot": cpu | {"capacity": "spot"}}
        queues = {"default": {"pools": "spot"}, "steady": {"pools": "steady"}}
        jobs = {"alone": ALONE, "pair": PAIR | {"queue": "steady"}}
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
