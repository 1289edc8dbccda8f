"""The Cloud KMS keys of data and of state."""

from collections.abc import Sequence
from typing import Any

import pulumi
import pulumi_gcp as gcp

from gpuyard.settings.units import DAY
from gpuyard.stack import Stack

ROTATION_DAYS = 90


def key(
    stack: Stack[Any], name: str, cloud_name: str, *, ring: str, apis: Sequence[pulumi.Resource]
) -> gcp.kms.CryptoKey:
    # A ring can never be deleted, so one made after a destroy needs the new name that Pulumi gives it.
    holder = gcp.kms.KeyRing(ring, location=stack.gcp.region, opts=stack.on_gcp(depends_on=apis))
    return gcp.kms.CryptoKey(
        name,
        name=cloud_name,
        key_ring=holder.id,
        rotation_period=f"{ROTATION_DAYS * DAY}s",
        labels=stack.labels(),
        opts=stack.on_gcp(holds_data=True),
    )


def grant_use(
    name: str, key: gcp.kms.CryptoKey, member: pulumi.Input[str], opts: pulumi.ResourceOptions
) -> gcp.kms.CryptoKeyIAMMember:
    role = "roles/cloudkms.cryptoKeyEncrypterDecrypter"
    return gcp.kms.CryptoKeyIAMMember(name, crypto_key_id=key.id, role=role, member=member, opts=opts)
