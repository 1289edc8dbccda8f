"""The KMS keys and private S3 buckets that hold data or state."""

from collections.abc import Sequence
from typing import Any

import pulumi
import pulumi_aws as aws

from gpuyard.aws import iam
from gpuyard.components import outside_its_component
from gpuyard.stack import Stack

LifecycleRule = aws.s3.BucketLifecycleConfigurationRuleArgsDict


def key(stack: Stack[Any], name: str, description: str, policy: str | None = None) -> aws.kms.Key:
    return aws.kms.Key(
        name,
        description=description,
        enable_key_rotation=True,
        deletion_window_in_days=30,
        policy=policy,
        tags=stack.tags(),
        opts=stack.on_aws(holds_data=True),
    )


def old_versions_expire(days: int) -> LifecycleRule:
    return {
        "id": "old-versions",
        "status": "Enabled",
        "filter": {},
        "noncurrent_version_expiration": {"noncurrent_days": days},
        "expiration": {"expired_object_delete_marker": True},
    }


def bucket(
    stack: Stack[Any],
    name: str,
    cloud_name: str,
    key: aws.kms.Key,
    rules: Sequence[LifecycleRule],
    *,
    needs: pulumi.Resource,
) -> aws.s3.Bucket:
    """Declares a private, encrypted and versioned bucket. `needs` is the key or alias that reading it takes."""
    # S3 refuses to delete a bucket that holds objects. A destroy that stops there must not have touched its key or
    # its safeguards, hence the dependency and `deleted_with`.
    options = outside_its_component(stack.on_aws(holds_data=True, depends_on=[needs]))
    made = aws.s3.Bucket(name, bucket=cloud_name, tags=stack.tags(), opts=options)
    with_bucket = stack.on_aws(deleted_with=made)
    private = aws.s3.BucketPublicAccessBlock(
        name,
        bucket=made.bucket,
        block_public_acls=True,
        block_public_policy=True,
        ignore_public_acls=True,
        restrict_public_buckets=True,
        opts=with_bucket,
    )
    aws.s3.BucketPolicy(
        name,
        bucket=made.bucket,
        policy=iam.document([iam.tls_only(stack.aws, cloud_name)]),
        # S3 refuses the two changes side by side.
        opts=stack.on_aws(depends_on=[private], deleted_with=made),
    )
    aws.s3.BucketServerSideEncryptionConfiguration(
        name,
        bucket=made.bucket,
        rules=[
            {
                "apply_server_side_encryption_by_default": {"sse_algorithm": "aws:kms", "kms_master_key_id": key.arn},
                "bucket_key_enabled": True,
            }
        ],
        opts=with_bucket,
    )
    aws.s3.BucketVersioning(name, bucket=made.bucket, versioning_configuration={"status": "Enabled"}, opts=with_bucket)
    aws.s3.BucketLifecycleConfiguration(name, bucket=made.bucket, rules=rules, opts=with_bucket)
    return made
