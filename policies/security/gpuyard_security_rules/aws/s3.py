"""S3"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import Subjects, resources, rule
from gpuyard.policy.views.iam import Statement, statements_in
from gpuyard_security_rules.buckets import ACCOUNT_BLOCK, BUCKET_BLOCK, S3_BUCKET

BLOCKS = ("blockPublicAcls", "blockPublicPolicy", "ignorePublicAcls", "restrictPublicBuckets")
ACCESS_POINT = "aws.s3.AccessPoint"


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


@rule(resources(BUCKET_BLOCK, ACCOUNT_BLOCK, ACCESS_POINT))
def public_access_blocks_are_complete(block: Resource) -> Iterator[str]:
    """A new bucket has all four blocks, and a PublicAccessBlock lifts each one that it leaves out."""
    on_by_default = block.kind == ACCESS_POINT
    switches = block["publicAccessBlockConfiguration"] if on_by_default else block.inputs
    if lifted := [switches.at(key) for key in BLOCKS if not switches[key].flag(on_by_default)]:
        yield f"Public access isn't blocked whole. Set {', '.join(lifted)} to true."


@rule(Subjects("buckets' policies", (S3_BUCKET, "aws.s3.BucketPolicy"), lambda holder: statements_in(holder, "policy")))
def bucket_policies_can_be_changed(statement: Statement) -> Iterator[str]:
    """Only the account's root user can lift a policy that forbids everyone to change it."""
    for_everyone = not statement.allows and "*" in statement.principals() and not statement.spec["Condition"].entries()
    # An ARN with a slash names objects, and the policy belongs to the bucket.
    on_the_bucket = any("/" not in arn for arn in statement.spec["Resource"].texts())
    if for_everyone and on_the_bucket and statement.covered(["s3:PutBucketPolicy"]):
        yield f"{statement} locks everyone out, the next deploy too. Add a condition that spares your own roles."
