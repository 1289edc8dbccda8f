"""EBS volumes and hosts' disks"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import parts, resources, rule
from gpuyard.policy.views.hosts import DISKS, LAUNCHERS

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
