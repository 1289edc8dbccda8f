"""What `yard bootstrap` and `yard up` made."""

import pytest

from support import iam
from support.repos import own_files

pytestmark = pytest.mark.slow

BOUNDARY = "arn:aws:iam::777788889999:policy/guard/boundary"


@pytest.fixture
def repo(company):
    return company


def created(repo, kind):
    steps = (step for report in repo.reports for stack in report["stacks"] for step in stack["steps"])
    return [step["inputs"] for step in steps if step["type"] == kind]


def test_two_commands_deploy_everything_and_change_no_file(repo):
    deployed = {stack["project"] for report in repo.reports for stack in report["stacks"] if stack["applied"]}
    assert deployed >= {"ci-access", "network", "artifacts", "ecs-batch", "ec2-asg", "ebs-storage"}
    assert own_files(repo.root) == repo.written


def test_ci_access_has_no_step_left_after_its_state_has_moved(repo):
    """The next file asks the same of the other projects."""
    [stack] = repo.yard_json("preview", "dev", "ci-access", "--sandbox")["stacks"]
    assert stack["steps"] == []


def test_state_is_in_its_own_bucket_under_its_own_key(repo):
    bucket = repo.reports[0]["stacks"][0]["outputs"]["state_bucket"]
    state = repo.aws("s3").get_object(Bucket=bucket, Key=".pulumi/stacks/ci-access/dev-sandbox.json")["Body"].read()
    assert b"awskms://alias/orbit-dev-sandbox-state?region=us-east-2" in state
    assert b'"encryptedkey"' in state
    assert b"aws:s3/bucket:Bucket::state" in state


def test_every_role_has_the_boundary(repo):
    roles = created(repo, "aws:iam/role:Role")
    assert {"orbit-dev-sandbox-ci-deploy", "orbit-dev-sandbox-team-speech"} <= {role["name"] for role in roles}
    assert {role.get("permissionsBoundary") for role in roles} == {BOUNDARY}


def test_only_a_teams_own_roles_read_its_prefixes(repo):
    client = repo.aws("iam")

    def policies(role):
        for name in client.list_role_policies(RoleName=role)["PolicyNames"]:
            yield client.get_role_policy(RoleName=role, PolicyName=name)["PolicyDocument"]

    roles = {role["name"]: role for role in created(repo, "aws:iam/role:Role")}
    for path, team in (("orbit-data/photos", "vision"), ("orbit-out/vision", "vision"), ("orbit-data/calls", "speech")):
        readers = [name for name in roles if iam.allows(list(policies(name)), "s3:GetObject", f"arn:aws:s3:::{path}/1")]
        assert {roles[name]["tags"].get("team") for name in readers} == {team}, readers


def test_hosts_and_volumes_use_the_companys_ids(repo):
    ec2 = repo.aws("ec2")
    [host] = ec2.describe_instances(Filters=[{"Name": "tag:Name", "Values": ["*-librarian"]}])["Reservations"]
    assert host["Instances"][0]["SubnetId"] == "subnet-0aa11bb22cc33dd44"
    assert ec2.describe_volumes(Filters=[{"Name": "snapshot-id", "Values": ["snap-0123abcd4567ef890"]}])["Volumes"]
    assert "ami-0fedcba9876543210" in [
        each.get("imageId") for each in created(repo, "aws:ec2/launchTemplate:LaunchTemplate")
    ]


def test_object_is_written_and_read_back_in_every_bucket(repo):
    s3 = repo.aws("s3")
    buckets = [each["Name"] for each in s3.list_buckets()["Buckets"]]
    assert {"orbit-data", "orbit-dev-sandbox-data-777788889999"} <= set(buckets)
    for bucket in buckets:
        s3.put_object(Bucket=bucket, Key="vision/probe", Body=bucket.encode())
        assert s3.get_object(Bucket=bucket, Key="vision/probe")["Body"].read() == bucket.encode()
    assert "aws:SecureTransport" in s3.get_bucket_policy(Bucket="orbit-dev-sandbox-data-777788889999")["Policy"]


def test_doctor_takes_the_identity_provider_for_ours_and_says_what_it_could_not_check(repo):
    findings = {each["check"]: each["status"] for each in repo.yard_json("doctor", "dev", "--sandbox")["findings"]}
    assert (findings["github"], findings["outside"]) == ("ok", "warning")
