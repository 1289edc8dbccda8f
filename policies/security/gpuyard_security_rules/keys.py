"""Encryption keys and access keys, on AWS and Google"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import resources, rule


@rule(resources("aws.iam.AccessKey", "gcp.serviceaccount.Key"), advisory=True)
def identities_have_no_lasting_keys(key: Resource) -> Iterator[str]:
    """A key never expires, and it is kept in the stack's state."""
    instead = "a role" if key.kind.startswith("aws.") else "Workload Identity"
    yield f"This creates a credential that never expires. Use {instead} instead."


@rule(resources("aws.kms.Key", "gcp.kms.CryptoKey"), advisory=True)
def keys_rotate(key: Resource) -> Iterator[str]:
    """Rotation limits how much data one version of a key protects."""
    rotates = key["enableKeyRotation"]
    if key.kind == "gcp.kms.CryptoKey":
        if key["purpose"].text("ENCRYPT_DECRYPT") == "ENCRYPT_DECRYPT" and not key["rotationPeriod"].given:
            yield "The key never rotates. Set rotationPeriod, to 7776000s for 90 days."
    elif key["customerMasterKeySpec"].text("SYMMETRIC_DEFAULT") == "SYMMETRIC_DEFAULT" and not rotates.flag():
        yield "The key never rotates. Set enableKeyRotation to true."
