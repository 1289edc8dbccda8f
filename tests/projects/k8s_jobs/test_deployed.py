"""Both projects under the real engine, on the sandbox's cluster. The tests share one deployment, in order."""

import re
import shutil

import pytest

from gpuyard.hardware import Catalogue
from support.kube import Inspector, eventually
from support.programs import change_settings
from support.sandbox import REPO, copy_of_repo
from yard_sandbox import rehearse, tools
from yard_sandbox.kube.credentials import CONTEXT

pytestmark = pytest.mark.slow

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
TEXT = "$(HOME) costs $$5, 'quoted' \"twice\" `é`"
JOBS = {
    "buggy": PAIR | {"retries": 1, "command": ["sh", "-c", "echo attempt; [ $WORKER_INDEX = 1 ] && exit 3; sleep 600"]},
    "queued": PAIR | {"queue": "gpus", "command": ["true"]},
    "text": {"pool": "l4-spot", "gpus": 1, "team": "vision", "image": "busybox:1.37", "command": ["echo", TEXT]},
}


def one_of_each_gpu():
    catalogue = Catalogue()
    machines = {
        machine.accelerator: machine.name for machine in map(catalogue.gce, catalogue.gce_names()) if machine.gpus
    }
    pools = {gpu: {"machineType": machine} for gpu, machine in machines.items()}
    pools |= {gpu: {"machineType": "n1-standard-8", "accelerator": gpu} for gpu in catalogue.attachable_gpu_names()}
    pools = {name: pool | {"capacity": "spot", "maxNodes": 2} for name, pool in pools.items()}
    pools["nvidia-h200-141gb"] |= {"capacity": "flex-start", "maxRun": "1d"}
    pools["nvidia-b200"] |= {"capacity": "reserved", "reservation": "ours", "zones": "us-central1-b"}
    pools["nvidia-rtx-pro-6000"] |= {"zones": "us-central1-b"}
    return pools


class Deployment:
    def __init__(self, copy, environment):
        self.copy, self.environment = copy, environment
        variables = rehearse(copy.root, environment, run_pods=True, kubernetes=True, stacks=True).variables
        self.api = Inspector(copy.root / variables["KUBECONFIG"])

    def set(self, project, changes):
        change_settings(self.copy.root / f"projects/{project}/Pulumi.{self.environment}.yaml", changes)

    def up(self, project, *flags):
        command = ("pulumi", "up", "--yes", "--skip-preview", *flags)
        self.copy.inside(*command, project=project, environment=self.environment)

    def run_of(self, job):
        (found,) = self.api.items("/apis/batch/v1/jobs", labelSelector=f"gpuyard/job={job}")
        return found["metadata"]["name"]


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    tools.install("pytorch")
    with copy_of_repo(tmp_path_factory.mktemp("repo"), PROJECTS) as copy:
        change_settings(copy.root / "shared/environments/dev.yaml", {"aws": None, "budget": {"maxUsdPerHour": 1000}})
        dev = Deployment(copy, "dev")
        dev.set("gke-cluster", {f"pools.{name}": pool for name, pool in one_of_each_gpu().items()})
        dev.set("k8s-jobs", {f"jobs.{name}": job for name, job in JOBS.items()})
        for project in PROJECTS:
            dev.up(project)
        yield dev


def test_googles_provider_accepts_every_gpu_in_the_catalogue(dev):
    configs = [pool["properties"]["nodeConfig"] for pool in dev.copy.simulated("google_container_node_pool")]
    assert {gpu["type"] for config in configs for gpu in config.get("guestAccelerators") or []} == set(
        one_of_each_gpu()
    )


def test_each_worker_of_the_sweep_does_its_own_work_on_its_pool(dev):
    run = dev.run_of("sweep")
    assert dev.api.ending(run)["type"] == "Complete"
    assert dev.api.logs(run) == [f"{index}\n" for index in range(5)]
    assert all(pod["spec"]["nodeName"].startswith("cpu-") for pod in dev.api.pods(run))


def test_gpu_job_passes_quota_and_pod_security_and_gets_its_text_as_written(dev):
    run = dev.run_of("text")
    assert dev.api.ending(run, "team-vision")["type"] == "Complete"
    assert dev.api.logs(run, "team-vision") == [f"{TEXT}\n"]


def test_job_with_a_bug_fails_after_its_retries_and_keeps_every_log(dev):
    run = dev.run_of("buggy")
    assert dev.api.ending(run)["reason"] == "PodFailurePolicy"
    _, culprit = dev.api.logs(run)
    assert culprit.splitlines().count("attempt") == 2
    assert "exited with code 3 on worker 1" in culprit


def test_up_neither_undoes_an_admission_nor_starts_a_finished_job_again(dev):
    queued = dev.run_of("queued")
    assert not dev.api.pods(queued)
    admission = {"spec": {"suspend": False, "template": {"spec": {"nodeSelector": {"kubernetes.io/os": "linux"}}}}}
    dev.api.call("PATCH", dev.api.path_of(dev.api.job(queued)), admission, fieldManager="kueue")
    assert dev.api.ending(queued)["type"] == "Complete"
    before = dev.api.items("/apis/batch/v1/jobs")
    dev.up("k8s-jobs", "--refresh", "--expect-no-changes")
    assert dev.api.items("/apis/batch/v1/jobs") == before


def test_evicted_training_resumes_and_ends_with_the_weights_of_an_undisturbed_run(dev):
    shutil.copy(REPO / "tests/support/paced.py", dev.copy.root / "projects/k8s-jobs")
    dev.set("k8s-jobs", {"jobs.calm": TRAINING, "jobs.evicted": TRAINING | {"env": TRAINER["env"] | {"SLOW": "1"}}})
    dev.up("k8s-jobs")
    calm, evicted = dev.run_of("calm"), dev.run_of("evicted")
    eventually(lambda: "step 100 " in "".join(dev.api.logs(evicted)))
    dev.api.evict(dev.api.pods(evicted)[1])

    assert [dev.api.ending(run)["type"] for run in (calm, evicted)] == ["Complete", "Complete"]
    disturbed, undisturbed = ("".join(dev.api.logs(run)) for run in (evicted, calm))
    resumed = [int(step) for step in re.findall(r"resumed from step (\d+)", disturbed)]
    assert len(resumed) == 2
    assert 100 <= resumed[0] < STEPS
    assert "resumed" not in undisturbed
    weights = re.findall(r"finished with weights (\w+)", disturbed + undisturbed)
    assert weights == [weights[0]] * 4


def test_trainer_sweeps_on_any_context_with_no_cloud_and_checkpoints_to_a_claim(dev):
    (dev.copy.root / "shared/environments/lab.yaml").write_text("protect: false\n")
    (dev.copy.root / "projects/k8s-jobs/Pulumi.lab.yaml").write_text("config: {}\n")
    lab = Deployment(dev.copy, "lab")
    command = ["python", "train.py", "--steps", "20", "--lr", "0.1", "0.01"]
    job = TRAINER | {"pool": None, "mode": "sweep", "command": command, "checkpoints": {"claim": "shared"}}
    lab.set("k8s-jobs", {"context": CONTEXT, "jobs.rates": job})
    lab.up("k8s-jobs")
    size = {"accessModes": ["ReadWriteMany"]}
    for kind, spec in (
        ("PersistentVolume", {"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/shared"}}),
        ("PersistentVolumeClaim", {"resources": {"requests": {"storage": "1Gi"}}}),
    ):
        metadata = {"name": "shared"} | ({"namespace": "ml-workloads"} if "Claim" in kind else {})
        lab.api.put({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": size | spec})

    run = lab.run_of("rates")
    assert lab.api.ending(run)["type"] == "Complete"
    assert len({log.split()[-1] for log in lab.api.logs(run)}) == 2
    saved = (dev.copy.folder.clusters / "lab/claims/ml-workloads/shared/rates" / run).glob("*/latest.pt")
    assert sorted(path.parent.name for path in saved) == ["trial-0", "trial-1"]
