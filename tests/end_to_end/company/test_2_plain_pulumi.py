"""Plain `pulumi`, with no flag."""

import json
import re

import pytest

from support.release import SECOND_RELEASE, Release
from yard_sandbox import rehearse

pytestmark = pytest.mark.slow

PROJECTS = ("network", "artifacts", "ebs-storage", "ec2-asg", "ecs-batch")
SCRATCH = {"size": "500Gi", "zone": "us-east-2a"}
OWN_VOLUME = """
import pulumi_aws as aws
aws.ebs.Volume("own", availability_zone="us-east-2a", size=1, tags={"owner": "me"}, opts=program.stack.on_aws())
"""
OWN_DATA = """
import pulumi_aws as aws
stack = program.stack
aws.ssm.Parameter("notes", type="String", insecure_value="1", tags=stack.tags(), opts=stack.on_aws(holds_data=True))
"""
OWN_DATABASE = """
import pulumi_aws as aws
aws.glue.CatalogDatabase("notes", name="notes", opts=program.stack.on_aws(holds_data=True))
"""
OWN_RULE = '''
from gpuyard.policy.rules import resources, rule

@rule(resources("aws.ssm.Parameter"))
def no_ids_in_parameters(parameter):
    """Ours."""
    if parameter["insecureValue"].text().startswith("vol-"):
        yield "It holds an id."
'''


@pytest.fixture
def repo(company):
    yield company
    company.undo()


def refused(repo, project, **options):
    """What Pulumi said. The state is as it was, though there was no preview."""
    before = repo.resources(project)
    said = repo.pulumi(project, "up", "--yes", "--skip-preview", fails=True, **options)
    assert "Traceback" not in said
    assert repo.resources(project) == before
    return said


def follow(repo, project, said):
    """Runs the commands that a refusal printed."""
    *commands, deploy = re.findall(r"(?m)^ +((?:GPUYARD_ALLOW_DESTROY=|pulumi state ).*)$", said)
    for command in (*commands, f"{deploy} --yes"):
        repo.inside("sh", "-c", command, project=project)


def append(repo, project, text):
    with (repo.root / f"projects/{project}/__main__.py").open("a") as file:
        file.write(text)


def volumes(repo):
    found = repo.aws("ec2").describe_volumes(Filters=[{"Name": "tag:project", "Values": ["ebs-storage"]}])["Volumes"]
    return {tag["Value"].rpartition("-")[2]: each for each in found for tag in each["Tags"] if tag["Key"] == "Name"}


@pytest.mark.parametrize("project", PROJECTS)
def test_second_run_changes_nothing(repo, project):
    assert "unchanged" in repo.pulumi(project, "up", "--yes", "--skip-preview", "--expect-no-changes")


def test_renamed_volume_is_refused_with_the_advice_that_keeps_it(repo):
    repo.set("ebs-storage", {"volumes.scratch": None, "volumes.work": SCRATCH})
    said = refused(repo, "ebs-storage")
    assert "delete aws.ebs.Volume scratch: it holds data. If work is scratch under a new name" in said
    repo.set("ebs-storage", {"volumes.work.renamedFrom": "scratch"})
    assert "to delete" not in repo.pulumi("ebs-storage", "preview")


def test_shorter_retention_is_refused_until_it_is_allowed_by_name(repo):
    repo.set("artifacts", {"keepCheckpoints": "1d"})
    said = refused(repo, "artifacts", allow="artifacts/checkpoint")
    assert "objects older than 1 day would be deleted" in said
    assert 'Did you mean "artifacts/checkpoints"' in said
    follow(repo, "artifacts", said)
    rules = repo.aws("s3").get_bucket_lifecycle_configuration(Bucket="orbit-dev-sandbox-checkpoints-777788889999")
    assert 1 in [rule["Expiration"].get("Days") for rule in rules["Rules"] if "Expiration" in rule]


def test_refresh_that_finds_a_longer_retention_does_not_shorten_it(repo):
    repo.set("artifacts", {"keepCheckpoints": "30d"})
    s3, bucket = repo.aws("s3"), "orbit-dev-sandbox-checkpoints-777788889999"
    rule = {"ID": "long", "Status": "Enabled", "Filter": {}, "Expiration": {"Days": 3650}}
    s3.put_bucket_lifecycle_configuration(Bucket=bucket, LifecycleConfiguration={"Rules": [rule]})
    said = repo.pulumi("artifacts", "up", "--yes", "--skip-preview", "--refresh", fails=True)
    assert re.search("BucketLifecycleConfiguration checkpoints, for rules: .*objects older than 30 days", said), said
    assert [each["ID"] for each in s3.get_bucket_lifecycle_configuration(Bucket=bucket)["Rules"]] == ["long"]


def test_destroy_and_forced_replacement_stop_at_data(repo):
    [urn] = [urn for urn in repo.resources("ebs-storage") if urn.endswith("ebs/volume:Volume::scratch")]
    before = repo.resources("ebs-storage")
    # These refusals are Pulumi's. A current CLI interrupts the program for one, and shows that traceback.
    for arguments in (("destroy", "--yes"), ("up", "--yes", "--replace", urn)):
        assert "protect" in repo.pulumi("ebs-storage", *arguments, fails=True)
    assert repo.resources("ebs-storage") == before


def test_violation_is_refused_unless_it_is_exempted_or_its_level_is_lowered(repo):
    append(repo, "ebs-storage", OWN_VOLUME)
    assert "[mandatory]  volumes-are-encrypted" in refused(repo, "ebs-storage")
    exemption = {
        "rule": "volumes-are-encrypted",
        "resource": "ebs-storage/own",
        "reason": "Public.",
        "until": "2999-01-01",
    }
    repo.set("environment", {"exemptions": [exemption]})
    repo.pulumi("ebs-storage", "preview")
    repo.set("environment", {"exemptions": None})
    (repo.root / "policies/security/config.dev.json").write_text('{"volumes-are-encrypted": "advisory"}')
    repo.pulumi("ebs-storage", "preview")


def test_rules_see_what_a_transform_makes_of_a_resource(repo):
    transform = 'lambda it: pulumi.ResourceTransformResult({**it.props, "encrypted": True}, it.opts)'
    append(repo, "ebs-storage", "import pulumi\n" + OWN_VOLUME.replace("on_aws()", f"on_aws(transforms=[{transform}])"))
    assert "aws:ebs:Volume own create" in repo.pulumi("ebs-storage", "preview")


def test_own_rule_stops_a_value_that_only_the_deploy_tells(repo):
    (repo.root / "policies/company/company_rules/parameters.py").write_text(OWN_RULE)
    repo.set("ebs-storage", {"volumes.fresh": SCRATCH})
    append(repo, "ebs-storage", OWN_DATA.replace('"1"', 'program.volumes["fresh"].volume.id'))
    said = repo.pulumi("ebs-storage", "up", "--yes", "--skip-preview", fails=True)
    assert ("no-ids-in-parameters" in said, "Traceback" in said) == (True, False)
    assert not any(urn.endswith("::notes") for urn in repo.resources("ebs-storage"))
    repo.undo()
    follow(repo, "ebs-storage", refused(repo, "ebs-storage"))
    assert volumes(repo).keys() == {"corpus", "scratch"}


def test_rule_runs_once_under_yard(repo, tmp_path):
    counting = OWN_RULE.replace("    if param", f"    print(file=open({str(tmp_path / 'runs')!r}, 'a'))\n    if param")
    (repo.root / "policies/company/company_rules/parameters.py").write_text(counting)
    append(repo, "network", OWN_DATA)
    repo.yard("preview", "dev", "network", "--sandbox")
    assert (tmp_path / "runs").read_text() == "\n"


def test_stack_that_fits_the_budget_alone_is_refused_if_the_environment_does_not(repo):
    repo.set("environment", {"budget": {"maxGpus": 16}})
    repo.set("ec2-asg", {"fleets.notebooks.maxHosts": 6})
    assert re.search(r"over its budget of 16 GPUs: ec2-asg reaches 6 GPUs, ecs-batch", refused(repo, "ec2-asg"))


def test_replacement_goes_ahead_as_the_message_says_and_is_protected_again(repo):
    repo.set("ebs-storage", {"volumes.scratch.zone": "us-east-2b"})
    said = refused(repo, "ebs-storage")
    assert "replace aws.ebs.Volume scratch, for availabilityZone: it holds data." in said
    assert "pulumi state unprotect" in refused(repo, "ebs-storage", allow="ebs-storage/scratch")
    follow(repo, "ebs-storage", said)
    repo.commit()
    assert volumes(repo)["scratch"]["AvailabilityZone"] == "us-east-2b"
    assert [each["protect"] for urn, each in repo.resources("ebs-storage").items() if "$aws:ebs" in urn] == [True] * 2


def test_resource_that_is_said_to_hold_data_is_guarded_by_both_and_yard_needs_no_other_command(repo):
    append(repo, "network", OWN_DATA)
    repo.pulumi("network", "up", "--yes", "--skip-preview")
    repo.undo()
    assert "delete aws.ssm.Parameter notes: it holds data." in refused(repo, "network")
    [step] = repo.yard_json("preview", "dev", "network", "--sandbox")["stacks"][0]["steps"]
    assert (step["op"], step["destructive"], step["allowDestroy"]) == ("delete", True, "network/notes")
    repo.yard("up", "dev", "network", "--sandbox", "--yes", "--allow-destroy", "network/notes")
    assert not any(urn.endswith("::notes") for urn in repo.resources("network"))


@pytest.mark.parametrize("options", ["protect", "holds_data=True, protect"])
def test_yard_leaves_alone_what_the_user_protects(repo, options):
    append(repo, "network", OWN_DATA.replace("holds_data", options))
    repo.pulumi("network", "up", "--yes", "--skip-preview")
    repo.undo()
    said = repo.yard("up", "dev", "network", "--sandbox", "--yes", "--allow-destroy", "network/notes", status=1).stdout
    assert "aws.ssm.Parameter notes is protected" in said
    assert any(urn.endswith("::notes") for urn in repo.resources("network"))


def test_failed_deploy_of_yard_leaves_the_protection_that_it_would_have_lifted(repo):
    repo.set("ebs-storage", {"volumes.scratch": None})
    append(repo, "ebs-storage", 'import pulumi\nassert pulumi.runtime.is_dry_run(), "fails"\n')
    repo.yard("up", "dev", "ebs-storage", "--sandbox", "--yes", "--allow-destroy", "ebs-storage/scratch", status=1)
    assert [each["protect"] for urn, each in repo.resources("ebs-storage").items() if "$aws:ebs" in urn] == [True] * 2


def test_first_deploy_after_the_second_release_is_guarded(repo, tmp_path):
    repo.yard("destroy", "dev", "ebs-storage", "--sandbox", "--yes")
    append(repo, "ebs-storage", OWN_DATABASE)
    old = Release(tmp_path, SECOND_RELEASE).variables(rehearse(repo.root, "dev").variables)
    repo.run("pulumi", "up", "--yes", "--skip-preview", project="ebs-storage", variables=old)
    assert not any(each.get("protect") for each in repo.resources("ebs-storage").values())
    repo.undo()
    repo.set("ebs-storage", {"volumes.scratch.zone": "us-east-2a", "volumes.corpus.size": "2Ti"})
    said = refused(repo, "ebs-storage")
    assert "replace aws.ebs.Volume scratch" in said
    assert "delete aws.glue.CatalogDatabase notes: it may hold data" in said
    assert "for size: it holds data, and Pulumi would not stop this change from replacing it. Deploy once" in said
    repo.undo()
    append(repo, "ebs-storage", OWN_DATABASE)
    repo.pulumi("ebs-storage", "up", "--yes", "--skip-preview")
    assert sum(each.get("protect", False) for each in repo.resources("ebs-storage").values()) == 3
    assert json.loads(repo.pulumi("ebs-storage", "stack", "output", "holdsData"))[0].endswith("::notes")
