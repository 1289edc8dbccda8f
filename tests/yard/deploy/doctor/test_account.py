"""What the doctor finds in an account that has things in it already."""

import pytest

from gpuyard.aws import iam

pytestmark = pytest.mark.slow

IAM = "arn:aws:iam::123456789012:"
ISSUER = "https://token.actions.githubusercontent.com"
DOCUMENT = iam.document([iam.allow(["s3:GetObject"], ["*"])])


@pytest.fixture(autouse=True)
def on_aws_alone(yard):
    yard.set("environment", {"gcp": None, "teams.vision.members": None})


@pytest.fixture
def name(yard):
    """Has a project of the user's own name something, in any form."""
    (yard.root / "projects/mine").mkdir()
    (yard.root / "projects/mine/Pulumi.yaml").write_text("name: mine\nruntime: python\n")
    yard.file("mine").touch()
    return lambda **settings: yard.set("mine", settings)


@pytest.fixture
def adopt(yard, wire):
    """Gives the VPC's main route table."""

    def run(bits=20, **more):
        ec2 = wire.session.client("ec2")
        vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        made = {
            zone: ec2.create_subnet(VpcId=vpc, CidrBlock=f"10.0.{16 * index}.0/{bits}", AvailabilityZone=zone)["Subnet"]
            for index, zone in enumerate(("us-west-2a", "us-west-2b"))
        }
        subnets = {zone: subnet["SubnetId"] for zone, subnet in made.items()}
        yard.set("network", {"aws": {"vpcId": vpc, "subnets": subnets, **more}})
        [table] = ec2.describe_route_tables(Filters=[{"Name": "vpc-id", "Values": [vpc]}])["RouteTables"]
        return ec2, vpc, subnets, {"RouteTableId": table["RouteTableId"], "DestinationCidrBlock": "0.0.0.0/0"}

    return run


def give_nat(ec2, subnets, route):
    gateway = ec2.create_nat_gateway(
        SubnetId=subnets["us-west-2b"], AllocationId=ec2.allocate_address()["AllocationId"]
    )
    ec2.create_route(**route, NatGatewayId=gateway["NatGateway"]["NatGatewayId"])


def test_subnet_needs_a_route_out_in_the_table_that_it_uses(adopt, doctor):
    ec2, vpc, subnets, route = adopt()
    assert [each.count("has no route out") for each in doctor("subnets", status=["failed"])] == [1, 1]
    give_nat(ec2, subnets, route)
    assert not doctor("subnets")
    own = ec2.create_route_table(VpcId=vpc)["RouteTable"]["RouteTableId"]
    ec2.associate_route_table(RouteTableId=own, SubnetId=subnets["us-west-2a"])
    [finding] = doctor("subnets")
    assert finding.startswith(f"failed: {subnets['us-west-2a']} in us-west-2a has no route out")
    assert own in finding


def test_internet_gateway_is_no_way_out_for_hosts_without_public_addresses(adopt, doctor):
    ec2, _, subnets, route = adopt()
    ec2.create_route(**route, GatewayId=ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"])
    for subnet, public in zip(subnets.values(), (False, True), strict=True):
        ec2.modify_subnet_attribute(SubnetId=subnet, MapPublicIpOnLaunch={"Value": public})
    assert sorted(each.partition(":")[0] for each in doctor("subnets") if "is public" in each) == ["failed", "warning"]


def test_vpc_that_is_said_to_have_no_nat_is_asked_for_endpoints(yard, adopt, doctor):
    ec2, vpc, _, _ = adopt(nat="none")
    ec2.create_vpc_endpoint(VpcId=vpc, ServiceName="com.amazonaws.us-west-2.s3")
    [finding] = doctor("subnets")
    assert finding.startswith("warning")
    assert "ecr.dkr" in finding
    assert " s3" not in finding


def test_too_few_addresses_fail_only_if_the_deploy_needs_them(yard, adopt, doctor):
    ec2, _, subnets, route = adopt(bits=28)
    give_nat(ec2, subnets, route)
    yard.set("environment", {"budget": None, "teams.vision.gpuQuota": None})
    fleet = {"instanceTypes": ["m7i.large"], "zone": "us-west-2a", "maxHosts": 20, "scaleOn": "cpu"}
    yard.set("ec2-asg", {"fleets": {"big": fleet}})
    assert doctor("subnets")[0].startswith(f"warning: {subnets['us-west-2a']}: 11 addresses are free")
    yard.set("ec2-asg", {"fleets.big.minHosts": 11})
    assert doctor("subnets")[0].startswith("failed")


def test_subnet_under_the_wrong_zone_is_named(yard, adopt, doctor):
    _, _, subnets, _ = adopt()
    yard.set("network", {"aws.subnets": dict(zip(subnets, reversed(subnets.values()), strict=True))})
    assert "which is for us-west-2b and not us-west-2a" in doctor("outside")[0]


@pytest.mark.parametrize(
    ("value", "status"),
    [
        *((f"{kind}-0123456789abcdef0", "failed") for kind in ("vpc", "subnet", "sg", "ami", "snap")),
        *((f"{IAM}{kind}/absent", "failed") for kind in ("policy", "role", "user")),
        ("arn:aws:kms:eu-west-1:123456789012:key/1234abcd-12ab-34cd-56ef-1234567890ab", "failed"),
        ("arn:aws:secretsmanager:us-west-2:123456789012:secret:absent-AbC123", "warning"),
        ("s3://absent/prefix", "warning"),
    ],
)
def test_missing_thing_is_named_with_its_line(name, doctor, value, status):
    name(thing=value)
    [finding] = doctor("outside")
    assert finding.startswith(f"{status}: projects/mine/Pulumi.dev.yaml:2 names")
    assert "doesn't exist" in finding


def test_things_that_exist_or_that_the_deploy_makes_pass(name, wire, doctor):
    client = wire.session.client
    client("s3", "us-east-1").create_bucket(Bucket="theirs")
    sso = {"RoleName": f"AWSReservedSSO_Vision_{'a' * 16}", "Path": "/aws-reserved/sso.amazonaws.com/eu-west-1/"}
    things = [
        client("iam").create_policy(PolicyName="boundary", PolicyDocument=DOCUMENT)["Policy"]["Arn"],
        client("iam").create_role(**sso, AssumeRolePolicyDocument="{}")["Role"]["Arn"],
        client("kms", "eu-west-1").create_key()["KeyMetadata"]["Arn"],
        *("sso:Vision", "s3://theirs/a", "s3://theirs/b", "s3://gpuyard-dev-data-123456789012/datasets"),
    ]
    name(things=things)
    assert doctor("outside", status=["ok", "warning", "failed"]) == [
        "ok: Found 5 things that the settings name in AWS. "
    ]
    name(things=["sso:Vis", things[1].replace(sso["Path"], "/")])
    unassigned, pathless = doctor("outside")
    assert "nobody holds" in unassigned
    assert f"IAM knows as {things[1]}" in pathless


def test_snapshot_must_fit_its_volume(yard, wire, doctor):
    ec2 = wire.session.client("ec2")
    snapshot = ec2.create_snapshot(VolumeId=ec2.create_volume(AvailabilityZone="us-west-2b", Size=2000)["VolumeId"])
    yard.set("ebs-storage", {"volumes.datasets.restoreFrom": snapshot["SnapshotId"]})
    assert "holds 2000 GiB" in doctor("outside", status=["failed"])[0]


@pytest.mark.parametrize(
    ("operation", "answer", "says"),
    [
        ("DescribeImages", {"Images": [{"Architecture": "arm64"}]}, "is for arm64 and not x86_64"),
        ("DescribeImages", {"Images": []}, "doesn't exist"),
        ("DescribeImages", "UnauthorizedOperation", "warning: "),
        ("DescribeCapacityReservations", {"CapacityReservations": [{"State": "expired"}]}, "state expired"),
        ("DescribeCapacityReservations", {"CapacityReservations": [{"InstanceType": "p5.48xlarge"}]}, "not g6.xlarge"),
    ],
)
def test_thing_that_is_not_what_the_settings_take_it_for_is_not_passed(name, wire, doctor, operation, answer, says):
    name(pool={"instanceTypes": ["g6.xlarge"], "thing": "ami-01" if "Images" in operation else "cr-01"})
    wire.answers[operation] = answer
    assert says in doctor("outside")[0]


def test_google_bucket_that_cannot_be_described_fails(yard, name, doctor):
    yard.set("environment", {"gcp": {"project": "mine-dev", "region": "us-central1"}})
    name(data="gs://theirs/a")
    assert "gs://theirs. ERROR: 404" in doctor("outside", {"gcloud storage": "ERROR: 404"})[0]
    assert not doctor("outside", {"gcloud storage": {}})


@pytest.mark.parametrize(
    ("creates", "owner", "audience", "says"),
    [
        (True, None, None, "ok: "),
        (False, None, None, "warning: The account has no identity provider"),
        (True, "gpuyard-dev", "sts.amazonaws.com", "ok: "),
        (
            True,
            "gpuyard-staging",
            "sts.amazonaws.com",
            "failed: The account has an identity provider for GitHub already",
        ),
        (False, "gpuyard-staging", "sts.amazonaws.com", "ok: "),
        (False, "gpuyard-staging", "other", "warning: The account's identity provider for GitHub lacks the audience"),
    ],
)
def test_githubs_provider_is_made_once_and_then_shared(yard, wire, doctor, creates, owner, audience, says):
    yard.set("ci-access", {"createOidcProvider": creates})
    if owner:
        tags = [{"Key": "project", "Value": "ci-access"}, {"Key": "stack", "Value": owner}]
        wire.session.client("iam").create_open_id_connect_provider(Url=ISSUER, ClientIDList=[audience], Tags=tags)
    assert doctor("github", status=["ok", "warning", "failed"])[0].startswith(says)
