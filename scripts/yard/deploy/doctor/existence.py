"""Checks that what the settings name in AWS exists, and is what they take it for."""

from collections.abc import Iterator, Sequence

from botocore import xform_name
from botocore.exceptions import ClientError

from gpuyard.errors import counted
from gpuyard.settings.external_ids import ExternalId, Kind
from gpuyard.settings.principals import SSO_PATH, SSO_SUFFIX_LENGTH
from yard.clouds.aws import ERRORS, Account, code_of, refusal
from yard.deploy.doctor.findings import Finding, Status

ABSENT = ("NotFound", "NoSuchEntity", "Malformed", "InvalidAMIID.Unavailable", "404")
# Nothing checks these while it is deployed, so only jobs and people would fail.
NEEDED_LATER = (Kind.BUCKET, Kind.SECRET, Kind.PERMISSION_SET)
OF_IAM = (Kind.POLICY, Kind.ROLE, Kind.USER)
DEAD_STATES = ("deregistered", "disabled", "failed", "error", "expired", "cancelled", "payment-failed", "unsupported")
MISSING = "doesn't exist"


def examine(account: Account, things: Sequence[ExternalId]) -> Iterator[Finding]:
    sound = 0
    # Signing in has shown whether the deploy role exists.
    for thing in (thing for thing in things if thing.id != account.aws.assume_role):
        named = f"{thing.place} names the {thing.kind} {thing.id}"
        if thing.kind in OF_IAM and thing.id.split(":")[4] not in (account.aws.account, "aws"):
            yield Finding("outside", Status.WARNING, f"{named}, which is another account's and isn't checked.")
            continue
        try:
            fault = _fault(account, thing)
        except ERRORS as error:
            if not any(word in code_of(error) for word in ABSENT):
                yield Finding("outside", Status.WARNING, f"{named}, which isn't checked. {refusal(error)}")
                continue
            fault = MISSING
        if fault:
            status = Status.WARNING if thing.kind in NEEDED_LATER else Status.FAILED
            where = (
                f"Correct it, or have it made in or shared with account {account.aws.account} in {account.aws.region}."
            )
            yield Finding("outside", status, f"{named}, which {fault}.", where if fault == MISSING else "")
        sound += not fault
    if sound:
        yield Finding("outside", Status.OK, f"Found {counted(sound, 'thing')} that the settings name in AWS.")


def _fault(account: Account, thing: ExternalId) -> str | None:
    name = thing.id.rpartition("/")[2]
    match thing.kind:
        case Kind.BUCKET:
            try:
                account.client("s3").head_bucket(Bucket=thing.id)
            except ClientError as error:
                # Only a bucket that exists refuses, and whoever deploys needn't read it.
                if code_of(error) != "403":
                    raise
        case Kind.POLICY:
            account.client("iam").get_policy(PolicyArn=thing.id)
        case Kind.ROLE:
            return _other_path(thing, account.client("iam").get_role(RoleName=name)["Role"]["Arn"])
        case Kind.USER:
            return _other_path(thing, account.client("iam").get_user(UserName=name)["User"]["Arn"])
        case Kind.PERMISSION_SET:
            roles = account.all("iam", "list_roles", "Roles", PathPrefix=f"/{SSO_PATH}")
            assigned = any(role["RoleName"][:-SSO_SUFFIX_LENGTH] == f"AWSReservedSSO_{thing.id}_" for role in roles)
            return None if assigned else "nobody holds in this account. Assign it in IAM Identity Center"
        case Kind.KEY:
            kms = account.in_region(thing.id.split(":")[3]).client("kms")
            state = kms.describe_key(KeyId=thing.id)["KeyMetadata"]["KeyState"]
            return None if state == "Enabled" else f"is in the state {state}. Enable it"
        case Kind.SECRET:
            account.in_region(thing.id.split(":")[3]).client("secretsmanager").describe_secret(SecretId=thing.id)
        case Kind.FILE_SYSTEM if thing.settings.get("kind") == "lustre":
            account.client("fsx").describe_file_systems(FileSystemIds=[thing.id])
        case Kind.FILE_SYSTEM:
            account.client("efs").describe_file_systems(FileSystemId=thing.id)
        case _:
            return _fault_in_ec2(account, thing)
    return None


def _other_path(thing: ExternalId, arn: str) -> str | None:
    return None if arn == thing.id else f"IAM knows as {arn}. Write that"


def _fault_in_ec2(account: Account, thing: ExternalId) -> str | None:
    plural, ids = {
        Kind.VPC: ("Vpcs", "VpcIds"),
        Kind.SUBNET: ("Subnets", "SubnetIds"),
        Kind.SECURITY_GROUP: ("SecurityGroups", "GroupIds"),
        Kind.IMAGE: ("Images", "ImageIds"),
        Kind.SNAPSHOT: ("Snapshots", "SnapshotIds"),
        Kind.VOLUME: ("Volumes", "VolumeIds"),
        Kind.RESERVATION: ("CapacityReservations", "CapacityReservationIds"),
    }[thing.kind]
    operation = xform_name(f"Describe{plural}")
    found = next(iter(getattr(account.client("ec2"), operation)(**{ids: [thing.id]})[plural]), None)
    if found is None:
        return MISSING
    if found.get("State") in DEAD_STATES:
        return f"is in the state {found['State']}. Name another"
    expected = {
        "VpcId": thing.vpc if thing.kind is not Kind.VPC else None,
        "AvailabilityZone": thing.zone if thing.kind is not Kind.SNAPSHOT else None,
        "Architecture": thing.architecture,
        "InstanceType": thing.instance_type,
    }
    for field, value in expected.items():
        if value and found.get(field, value) != value:
            return f"is for {found[field]} and not {value}. Correct one of the two"
    if thing.size_gib and found.get("VolumeSize", 0) > thing.size_gib:
        return f"holds {found['VolumeSize']} GiB. Give the volume a size of at least that"
    return None
