"""Encryption"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import Subjects, parts, resources, rule
from gpuyard.policy.views.containers import JOB_DEFINITION, TASK_DEFINITION, containers_of
from gpuyard.policy.views.hosts import DISKS, LAUNCHERS
from gpuyard.policy.views.iam import statements_in

COPIES = parts(
    "copies of snapshots, single or scheduled",
    {
        "aws.ebs.SnapshotCopy": [""],
        "aws.dlm.LifecyclePolicy": [
            "policyDetails.schedules.crossRegionCopyRules",
            "policyDetails.action.crossRegionCopies.encryptionConfiguration",
        ],
    },
)
EFS_VOLUMES = Subjects(
    "EFS volumes of Batch jobs and ECS tasks",
    (JOB_DEFINITION, TASK_DEFINITION),
    lambda definition: [
        volume
        for task in (
            [definition.inputs]
            if definition.kind == TASK_DEFINITION
            else (each.task for each in containers_of(definition))
        )
        for volume in task.walk("volumes.efsVolumeConfiguration")
    ],
)


@rule(DISKS)
def volumes_are_encrypted(disk: Value) -> Iterator[str]:
    """An unencrypted volume leaks through every snapshot of it, and can't be encrypted afterwards."""
    if not disk["encrypted"].flag():
        yield f"The volume isn't encrypted. Set {disk.at('encrypted')} to true."


@rule(COPIES, advisory=True)
def snapshot_copies_are_encrypted(copy: Value) -> Iterator[str]:
    """A copy that doesn't ask for it is encrypted only if its source is, or if its region says so."""
    if not copy["encrypted"].flag():
        yield f"Nothing asks for the copy to be encrypted. Set {copy.at('encrypted')} to true."


@rule(resources(*LAUNCHERS), advisory=True)
def root_disks_are_declared(host: Resource) -> Iterator[str]:
    """A root disk that the program doesn't describe is encrypted only if the image or the account says so."""
    if not host["rootBlockDevice"].given and not host["launchTemplate"].given:
        yield "Nothing asks for the root disk to be encrypted. Add rootBlockDevice with encrypted set to true."


@rule(resources("aws.ebs.EncryptionByDefault"))
def default_encryption_stays_on(setting: Resource) -> Iterator[str]:
    """The account's default is all that encrypts the disks that no program describes."""
    if not setting["enabled"].flag(True):
        yield "This turns off EBS encryption by default for the whole region. Set enabled to true."


@rule(resources("aws.efs.FileSystem"))
def file_systems_are_encrypted(file_system: Resource) -> Iterator[str]:
    """EFS can be encrypted only when it is created."""
    if not file_system["encrypted"].flag():
        yield "The file system isn't encrypted. Set encrypted to true."


@rule(EFS_VOLUMES, advisory=True)
def file_system_traffic_is_encrypted(volume: Value) -> Iterator[str]:
    """NFS crosses the network in the clear unless it is asked not to."""
    if volume["transitEncryption"].word() != "enabled":
        yield f"Traffic to the file system isn't encrypted. Set {volume.at('transitEncryption')} to ENABLED."


@rule(resources("aws.sqs.Queue"))
def queues_are_encrypted(queue: Resource) -> Iterator[str]:
    """Messages wait on disk for up to two weeks. SQS encrypts them unless it is told not to."""
    if not queue["kmsMasterKeyId"].given and not queue["sqsManagedSseEnabled"].flag(True):
        yield "The queue's encryption is turned off. Set sqsManagedSseEnabled to true, or give kmsMasterKeyId."


@rule(resources("aws.sns.Topic"), advisory=True)
def topics_are_encrypted(topic: Resource) -> Iterator[str]:
    """Events about jobs hold their commands and variables."""
    if not topic["kmsMasterKeyId"].given:
        yield "The topic has no key. Give kmsMasterKeyId a key that its publishers may use."


@rule(resources("aws.kms.Key", "gcp.kms.CryptoKey"), advisory=True)
def keys_rotate(key: Resource) -> Iterator[str]:
    """Rotation limits how much data one version of a key protects."""
    rotates = key["enableKeyRotation"]
    if key.kind == "gcp.kms.CryptoKey":
        if key["purpose"].text("ENCRYPT_DECRYPT") == "ENCRYPT_DECRYPT" and not key["rotationPeriod"].given:
            yield "The key never rotates. Set rotationPeriod, to 7776000s for 90 days."
    elif key["customerMasterKeySpec"].text("SYMMETRIC_DEFAULT") == "SYMMETRIC_DEFAULT" and not rotates.flag():
        yield "The key never rotates. Set enableKeyRotation to true."


@rule(resources("aws.kms.Key"), advisory=True)
def keys_are_enabled(key: Resource) -> Iterator[str]:
    """While a key is disabled, its objects can't be read and its volumes can't be attached."""
    if not key["isEnabled"].flag(True):
        yield "The key is disabled. Set isEnabled to true, unless nothing uses it any more."


@rule(resources("aws.s3.Bucket"), advisory=True, whole_stack=True)
def buckets_are_encrypted_with_kms(bucket: Resource) -> Iterator[str]:
    """S3's own key decrypts for anyone who can read the bucket, so one wrong grant is enough to leak it."""
    rules = bucket.inputs.walk("serverSideEncryptionConfiguration.rule")
    for setting in bucket.referrers("aws.s3.BucketServerSideEncryptionConfiguration", "bucket"):
        rules += setting["rules"].items()
    if not any("kms" in each["applyServerSideEncryptionByDefault"]["sseAlgorithm"].word() for each in rules):
        yield "The bucket uses S3's own key. Add a BucketServerSideEncryptionConfiguration with aws:kms."


@rule(resources("aws.s3.Bucket"), advisory=True, whole_stack=True)
def buckets_require_tls(bucket: Resource) -> Iterator[str]:
    """S3 answers over plain HTTP unless the bucket's policy denies it."""
    holders = (bucket, *bucket.referrers("aws.s3.BucketPolicy", "bucket"))
    for holder in holders:
        holder["policy"].known()
        for statement in statements_in(holder, "policy"):
            tests = (test for each in statement.spec["Condition"].entries().values() for test in each.entries().items())
            if not statement.allows and any(_is_plain_http(*test) for test in tests):
                return
    yield "The bucket accepts plain HTTP. Add a BucketPolicy that denies s3:* when aws:SecureTransport is false."


def _is_plain_http(key: str, values: Value) -> bool:
    return key.lower() == "aws:securetransport" and any(not value.flag(True) for value in values.items())
