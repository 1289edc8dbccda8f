"""Buckets, on AWS and Google"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import resources, rule

PUBLIC_ACLS = ("public-read", "public-read-write", "authenticated-read", "publicread", "publicreadwrite")
PUBLIC_GROUPS = ("/AllUsers", "/AuthenticatedUsers")
BUCKET_BLOCK, ACCOUNT_BLOCK = "aws.s3.BucketPublicAccessBlock", "aws.s3.AccountPublicAccessBlock"
OWNERSHIP = "aws.s3.BucketOwnershipControls"
S3_BUCKET, GCS_BUCKET = "aws.s3.Bucket", "gcp.storage.Bucket"


@rule(resources(S3_BUCKET, "aws.s3.BucketAcl", "aws.s3.BucketObject", "aws.s3.BucketObjectv2", "gcp.storage.BucketACL"))
def acls_are_not_public(holder: Resource) -> Iterator[str]:
    """A public ACL, or one for every signed-in user of the cloud, hands the data to anyone who guesses its name."""
    acl = holder.inputs.first("acl", "predefinedAcl")
    if acl.word() in (*PUBLIC_ACLS, "authenticatedread"):
        yield f"The ACL {acl} opens the data to everyone. Make it private, and grant access to named principals."
    for uri in holder.inputs.walk("grants.uri") + holder.inputs.walk("accessControlPolicy.grants.grantee.uri"):
        if uri.text().endswith(PUBLIC_GROUPS):
            yield f"{uri.path} opens the data to everyone. Remove the grant."


@rule(resources(S3_BUCKET, GCS_BUCKET), advisory=True, whole_stack=True)
def buckets_block_public_access(bucket: Resource) -> Iterator[str]:
    """A block that the program declares stops a later public grant, and shows as drift if someone lifts it."""
    if bucket.kind == GCS_BUCKET:
        if bucket["publicAccessPrevention"].word() != "enforced":
            yield "Nothing stops a public grant on the bucket. Set publicAccessPrevention to enforced."
    elif not (bucket.referrers(BUCKET_BLOCK, "bucket") or bucket.stack.of(ACCOUNT_BLOCK)):
        yield "The bucket declares no block on public access. Add a BucketPublicAccessBlock."


@rule(resources(GCS_BUCKET, OWNERSHIP), advisory=True)
def buckets_use_uniform_access(bucket: Resource) -> Iterator[str]:
    """Without uniform access, each object can carry an ACL that the bucket's IAM policy doesn't show."""
    if bucket.kind == OWNERSHIP:
        if bucket["rule"]["objectOwnership"].word() != "bucketownerenforced":
            yield "Objects can have ACLs of their own. Set rule.objectOwnership to BucketOwnerEnforced."
    elif not bucket["uniformBucketLevelAccess"].flag():
        yield "Objects can have ACLs of their own. Set uniformBucketLevelAccess to true."


@rule(resources(S3_BUCKET, GCS_BUCKET), advisory=True, whole_stack=True)
def buckets_are_versioned(bucket: Resource) -> Iterator[str]:
    """Versions are what brings back a dataset or a checkpoint that was overwritten or deleted."""
    settings = bucket.referrers("aws.s3.BucketVersioning", "bucket") if bucket.kind == S3_BUCKET else []
    statuses = [setting["versioningConfiguration"]["status"].word() for setting in settings]
    if "enabled" not in statuses and not bucket["versioning"]["enabled"].flag():
        yield "The bucket keeps no earlier versions of its objects. Turn versioning on."
