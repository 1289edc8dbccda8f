"""Settings that deploy, and then never run a job."""

import pytest

from gpuyard.settings.environment import load_environment

OUR_REGISTRY = "{aws.account}.dkr.ecr.{aws.region}.amazonaws.com/{prefix}-dev"
A100 = {"cloud.google.com/gke-accelerator": "nvidia-tesla-a100"}
EIGHT = ["torchrun", "--nproc_per_node=8", "train.py"]


@pytest.mark.parametrize(
    ("project", "key", "value", "said"),
    [
        ("ecs-batch", "pools.small", {"instanceTypes": ["t3.xlarge"], "maxCpus": 8}, "burstable"),
        ("ecs-batch", "pools.small", {"instanceTypes": ["trn1.2xlarge"], "maxCpus": 8}, "Trainium"),
        ("ecs-batch", "pools.small", {"instanceTypes": ["inf2.xlarge"], "maxCpus": 8}, "Inferentia"),
        ("ecs-batch", "pools.small", {"instanceTypes": ["g4ad.2xlarge"], "maxCpus": 8}, "no driver"),
        ("ecs-batch", "jobs.train.command", EIGHT, "8 processes"),
        ("k8s-jobs", "jobs.finetune.command", EIGHT, "8 processes"),
        ("k8s-jobs", "jobs.finetune.command", ["torchrun", "--standalone", "train.py"], "train alone"),
        ("k8s-jobs", "jobs.finetune.nodeSelector", A100, "nvidia-l4"),
    ],
)
def test_check_refuses_what_could_never_run(yard, project, key, value, said):
    yard.set(project, {key: value})
    assert said in str(yard.problems())


def test_image_in_our_registry_needs_its_repository(yard):
    registry = OUR_REGISTRY.format(**dict(load_environment(yard.root, "dev")))
    yard.set("ecs-batch", {"jobs.train.image": f"{registry}/undeclared:1.0.0"})
    assert 'Add "undeclared"' in str(yard.problems())
    yard.set("artifacts", {"repositories": ["undeclared"]})
    assert not yard.problems()


def test_image_in_our_google_registry_needs_its_repository(yard):
    yard.set("k8s-jobs", {"jobs.finetune.image": "us-central1-docker.pkg.dev/acme-ml-dev/gpuyard-dev-undeclared/app:1"})
    assert 'Add "undeclared"' in yard.problems()["jobs.finetune.image"]
    yard.set("artifacts", {"repositories": ["undeclared"]})
    assert not yard.problems()


def test_team_named_after_google_gets_a_bucket_that_google_allows(yard):
    teams = ("google-research", "g00gle-research", "g-research")
    yard.set("environment", {f"teams.{team}": {} for team in teams})
    outputs = yard.program("artifacts").outputs
    for buckets in (outputs["gcp_checkpoint_buckets"], outputs["gcp_code_buckets"]):
        assert not any("google" in name or "g00gle" in name for name in buckets.values())
        assert len({buckets[team] for team in teams}) == 3


def test_image_in_another_regions_ecr_needs_a_way_out(yard):
    yard.set("ecs-batch", {"jobs.train.image": "123456789012.dkr.ecr.eu-west-1.amazonaws.com/train:1"})
    assert yard.problems() == {}
    yard.set("network", {"aws.nat": "none"})
    assert "only in us-west-2" in yard.problems()["jobs.train.image"]


def test_text_that_batch_would_take_for_a_placeholder_is_refused(yard):
    yard.set("ecs-batch", {"jobs.train.command": ["echo", "Ref::x"], "tasks.preprocess.command": ["echo", "Ref::x"]})
    assert list(yard.problems()) == ["jobs.train.command[1]"]


def test_part_of_a_gpu_has_its_driver_in_batchs_image(yard):
    yard.set("ecs-batch", {"pools.sliced": {"instanceTypes": "g6f.xlarge", "maxGpus": 1}})
    assert yard.problems() == {}
