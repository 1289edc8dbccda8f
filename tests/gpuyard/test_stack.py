"""What a program learns of its own settings and of other stacks."""

import json

import pulumi
import pytest

from gpuyard.contracts.base import PLANNED_OUTPUTS
from gpuyard.settings.names import Names, shortened


@pytest.fixture(scope="module")
def upstream(example):
    return {name: example.program(name).outputs for name in ("network", "artifacts")}


def test_providers_refuse_another_account_and_pin_the_project(example):
    providers = {each.name: each for each in example.program("network").resources if "providers" in each.type}
    assert json.loads(providers["aws"]["allowedAccountIds"]) == ["123456789012"]
    assert providers["gcp"]["project"] == "acme-ml-dev"


@pytest.mark.parametrize(
    ("network", "says"),
    [
        ({}, "network/dev, which isn't deployed. Deploy network first"),
        ({"gcp_network": "x"}, "vpc_id is missing"),
        ({"vpc_id": 7, "private_subnets": [], "reaches_internet": True}, "vpc_id has another type"),
    ],
)
def test_upstream_that_breaks_its_contract_is_named(example, upstream, network, says):
    with pytest.raises(pulumi.RunError, match=says):
        example.program("ebs-storage", upstream=upstream | {"network": network})


@pytest.mark.parametrize(("preview", "vpc"), [(True, "vpc-planned"), (False, "vpc-id")])
def test_planned_outputs_count_only_in_a_preview(example, upstream, tmp_path, monkeypatch, preview, vpc):
    (planned := tmp_path / "planned.json").write_text(
        json.dumps({"network": upstream["network"] | {"vpc_id": "vpc-planned"}})
    )
    monkeypatch.setenv(PLANNED_OUTPUTS, str(planned))
    assert example.program("ebs-storage", upstream=upstream, preview=preview).one("SecurityGroup")["vpcId"] == vpc


def test_planned_outputs_declare_the_same_as_deployed_ones_whatever_the_order_of_their_keys(
    example, tmp_path, monkeypatch
):
    def declared():
        return {each.urn: each.inputs for each in example.program("k8s-jobs", upstream=outputs, preview=True).resources}

    outputs = {"gke-cluster": example.program("gke-cluster").outputs}
    deployed = declared()
    backwards = json.loads(json.dumps(outputs), object_pairs_hook=lambda pairs: dict(reversed(pairs)))
    monkeypatch.setenv(PLANNED_OUTPUTS, str(planned := tmp_path / "planned.json"))
    for order in (outputs, backwards):
        planned.write_text(json.dumps(order))
        assert declared() == deployed


def test_contract_refuses_a_secret(example, upstream, tmp_path, monkeypatch):
    (planned := tmp_path / "planned.json").write_text(
        json.dumps({"network": upstream["network"] | {"vpc_id": "[secret]"}})
    )
    monkeypatch.setenv(PLANNED_OUTPUTS, str(planned))
    with pytest.raises(pulumi.RunError, match="vpc_id as a secret"):
        example.program("ebs-storage", upstream=upstream, preview=True)


def test_program_refuses_all_its_problems_at_once_across_projects_too(yard, upstream):
    yard.set("ebs-storage", {"volumes.datasets.zone": "us-west-2d", "hosts.trainer.disk": 100})
    with pytest.raises(pulumi.RunError, match=r"(?s)volumes.datasets.zone.*no subnet.*hosts.trainer.disk.*no unit"):
        yard.program("ebs-storage", upstream=upstream)


def test_stacks_that_differ_only_in_spelling_get_different_names():
    scopes = {Names("gpuyard", stack).scope for stack in ("pr-1", "PR-1", "pr_1", "pr.1", "x" * 40, "x" * 41)}
    assert len(scopes) == 6
    assert all(scope == scope.lower() and len(scope) <= 32 for scope in scopes)


def test_shortened_names_never_change():
    assert (shortened("abc", 3), shortened("a" * 30, 16)) == ("abc", "aaaaaaa-3a54fc0c")


def test_a_secret_from_outside_the_file_stays_out_of_the_job_definition(yard, upstream, monkeypatch):
    yard.set("ecs-batch", {"jobs.train.env": {"EPOCHS": "3"}})
    configure = pulumi.runtime.set_all_config

    def with_esc(config):
        jobs = json.loads(config["ecs-batch:jobs"])
        jobs["train"]["env"]["TOKEN"] = "hush"
        configure(config | {"ecs-batch:jobs": json.dumps(jobs)}, ["ecs-batch:jobs"])

    monkeypatch.setattr(pulumi.runtime, "set_all_config", with_esc)
    definition = yard.program("ecs-batch", upstream=upstream).one("JobDefinition", "train")["containerProperties"]
    assert "hush" not in definition
    assert [each["name"] for each in json.loads(definition)["secrets"]] == ["TOKEN"]
    assert {"name": "EPOCHS", "value": "3"} in json.loads(definition)["environment"]
