"""Grants on Cloud Storage buckets: our own, and those that a team's `reads` and `writes` name."""

import json
from typing import Any

import pulumi_gcp as gcp

from gpuyard.contracts import Id
from gpuyard.settings.external_data import Location
from gpuyard.stack import Stack


def grant(
    stack: Stack[Any], holder: str, member: str, place: Location, *, writable: bool, **options: Any
) -> gcp.storage.BucketIAMMember:
    """Grants a member a bucket or a folder. Google can't limit a listing, so it shows all the bucket's names."""
    bucket = f"projects/_/buckets/{place.bucket}"
    objects = json.dumps(f"{bucket}/objects/{place.prefix}", ensure_ascii=False)
    within = f'resource.name == "{bucket}" || resource.name.startsWith({objects})'
    return gcp.storage.BucketIAMMember(
        f"{'writes' if writable else 'reads'}/{place.bucket}/{place.prefix}{holder}",
        bucket=place.bucket,
        role="roles/storage.objectUser" if writable else "roles/storage.objectViewer",
        member=member,
        condition={"title": stack.names.scope, "expression": within} if place.folder else None,
        opts=stack.on_gcp(**options),
    )


def grant_role(
    stack: Stack[Any], name: str, bucket: Id, role: str, member: str, own_folders: str | None = None, **options: Any
) -> None:
    """Gives a member a storage role on one of our buckets. The condition `own_folders` narrows it."""
    gcp.storage.BucketIAMMember(
        name,
        bucket=bucket,
        role=f"roles/storage.{role}",
        member=member,
        condition={"title": "own-folders", "expression": own_folders} if own_folders else None,
        opts=stack.on_gcp(**options),
    )
