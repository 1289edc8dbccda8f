"""The example's trainer as a declared job, in environments that have no AWS."""

import re
import shutil

import pytest

from support.kube import eventually
from support.sandbox import REPO, copy_of_repo
from yard_sandbox import tools
from yard_sandbox.kube.credentials import CONTEXT

pytestmark = [pytest.mark.slow, pytest.mark.pytorch]

PROJECTS = ("network", "artifacts", "gke-cluster", "k8s-jobs")
STEPS = 200
PAIR = {
    "pool": "cpu",
    "image": "pytorch/pytorch:2.8.0",
    "mode": "distributed",
    "workers": 2,
    "cpus": 1,
    "memory": "3Gi",
}
TRAINER = PAIR | {"files": "../../examples/trainer/train.py", "env": {"OMP_NUM_THREADS": "1"}}
TRAINING = TRAINER | {"command": ["torchrun", "paced.py", "--steps", str(STEPS), "--checkpoint-every", "100"]}
TRAINING["files"] = [TRAINER["files"], "paced.py"]


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    tools.install("pytorch")
    with copy_of_repo(tmp_path_factory.mktemp("repo"), PROJECTS) as copy:
        copy.set("environment", {"aws": None})
        shutil.copy(REPO / "tests/support/paced.py", copy.root / "projects/k8s-jobs")
        slowed = TRAINING | {"env": TRAINER["env"] | {"SLOW": "1"}}
        copy.set("k8s-jobs", {"jobs": {"calm": TRAINING, "evicted": slowed}})
        copy.yard("sandbox", "start", "--run-pods")
        yield copy


def test_evicted_training_resumes_and_ends_with_the_weights_of_an_undisturbed_run(repo):
    for project in PROJECTS:
        repo.pulumi(project, "up", "--yes", "--skip-preview")
    api = repo.cluster()
    calm, evicted = api.run_of("calm"), api.run_of("evicted")
    eventually(lambda: "step 100 " in "".join(api.logs(evicted)))
    api.evict(api.pods(evicted)[1])

    assert [api.ending(run)["type"] for run in (calm, evicted)] == ["Complete", "Complete"]
    disturbed, undisturbed = ("".join(api.logs(run)) for run in (evicted, calm))
    resumed = [int(step) for step in re.findall(r"resumed from step (\d+)", disturbed)]
    assert len(resumed) == 2
    assert 100 <= resumed[0] < STEPS
    assert "resumed" not in undisturbed
    weights = re.findall(r"finished with weights (\w+)", disturbed + undisturbed)
    assert weights == [weights[0]] * 4


def test_trainer_sweeps_on_any_context_with_no_cloud_and_checkpoints_to_a_claim(repo):
    (repo.root / "shared/environments/lab.yaml").write_text("protect: false\n")
    (repo.root / "projects/k8s-jobs/Pulumi.lab.yaml").write_text("config: {}\n")
    command = ["python", "train.py", "--steps", "20", "--lr", "0.1", "0.01"]
    job = TRAINER | {"pool": None, "mode": "sweep", "command": command, "checkpoints": {"claim": "shared"}}
    repo.set("k8s-jobs", {"context": CONTEXT, "jobs.rates": job}, "lab")
    repo.pulumi("k8s-jobs", "up", "--yes", "--skip-preview", environment="lab")
    api = repo.cluster("lab")
    size = {"accessModes": ["ReadWriteMany"]}
    for kind, spec in (
        ("PersistentVolume", {"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/shared"}}),
        ("PersistentVolumeClaim", {"resources": {"requests": {"storage": "1Gi"}}}),
    ):
        metadata = {"name": "shared"} | ({"namespace": "ml-workloads"} if "Claim" in kind else {})
        api.put({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": size | spec})

    run = api.run_of("rates")
    assert api.ending(run)["type"] == "Complete"
    assert len({log.split()[-1] for log in api.logs(run)}) == 2
    saved = (repo.folder.clusters / "lab/claims/ml-workloads/shared/rates" / run).glob("*/latest.pt")
    assert sorted(path.parent.name for path in saved) == ["trial-0", "trial-1"]
