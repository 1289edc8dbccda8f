import json

import pytest

from gpuyard.policy.host.ownership import RunningStack, environment_of

FILE = """
config:
  storage:volumes: {data: {size: 100, zones: [a, b], label: , token: {secure: ciphertext}}}
  team: vision
"""
DATA = {"size": 100, "zones": ["a", "b"], "label": "", "token": "plain"}


def config(team="vision", **data):
    return {"storage:volumes": json.dumps({"data": DATA | data}), "storage:team": team}


@pytest.fixture
def found(tmp_path):
    (tmp_path / "projects/storage").mkdir(parents=True)
    (tmp_path / "shared/environments").mkdir(parents=True)

    def found(config, file=FILE, stack="dev", named=None, environment="budget: {maxGpus: 8}"):
        (tmp_path / "shared/environments/dev.yaml").write_text(environment)
        (tmp_path / f"projects/storage/Pulumi.{stack}.yaml").write_text(file)
        return environment_of(tmp_path, RunningStack("storage", stack, config), named)

    return found


@pytest.mark.parametrize("more", [{}, {"pulumi:tags": "{}", "storage:fromEsc": "x"}])
def test_stack_with_our_settings_gets_its_environment(found, more):
    assert found(config() | more).budget.max_gpus == 8


@pytest.mark.parametrize(
    "theirs",
    [
        {},
        {"gpuyard:environment": "dev"},
        {"storage:cidr": "10.0.0.0/8"},
        config(team="speech"),
        config(zones=["a"]),
        config(size=200),
        config() | {"storage:volumes": "{}"},
        config() | {"storage:volumes": "many"},
    ],
)
def test_strangers_stack_of_the_same_names_gets_none(found, theirs):
    assert found(theirs) is None


def test_stack_can_name_its_environment(found):
    assert found(config(), stack="mine") is None
    assert found({"gpuyard:environment": "dev"}, "config: {gpuyard:environment: dev}", "mine") is not None


@pytest.mark.parametrize("file", ["config: {}", "config:", ""])
def test_stack_without_settings_is_ours_only_if_yard_says_so(found, file):
    assert found({}, file) is None
    assert found({}, file, named="dev") is not None


def test_project_that_the_repo_lacks_gets_none(tmp_path):
    assert environment_of(tmp_path, RunningStack("other", "dev", config())) is None


def test_broken_environment_file_exempts_nothing(found):
    assert found(config(), environment="exemptions: [") is None
