"""Access to buckets, images and other stores"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import Subjects, resources, rule
from gpuyard.policy.views.iam import Statement, statements_in

PUBLIC_ACLS = ("public-read", "public-read-write", "authenticated-read", "publicread", "publicreadwrite")
PUBLIC_GROUPS = ("/AllUsers", "/AuthenticatedUsers")
EVERYONE = ("allUsers", "allAuthenticatedUsers")
BLOCKS = ("blockPublicAcls", "blockPublicPolicy", "ignorePublicAcls", "restrictPublicBuckets")
BUCKET_BLOCK, ACCOUNT_BLOCK = "aws.s3.BucketPublicAccessBlock", "aws.s3.AccountPublicAccessBlock"
ACCESS_POINT, OWNERSHIP = "aws.s3.AccessPoint", "aws.s3.BucketOwnershipControls"
S3_BUCKET, GCS_BUCKET = "aws.s3.Bucket", "gcp.storage.Bucket"


def _google_members(resource: Resource) -> list[Value]:
    if "iam" not in resource.kind.rpartition(".")[2].lower() and not resource.kind.startswith("gcp.storage."):
        return []
    found = [each for key in ("member", "members", "entity", "roleEntities") for each in resource.inputs.walk(key)]
    return found + resource["policyData"].document().walk("bindings.members")


@rule(resources(S3_BUCKET, "aws.s3.BucketAcl", "aws.s3.BucketObject", "aws.s3.BucketObjectv2", "gcp.storage.BucketACL"))
def acls_are_not_public(holder: Resource) -> Iterator[str]:
    """A public ACL, or one for every signed-in user of the cloud, hands the data to anyone who guesses its name."""
    acl = holder.inputs.first("acl", "predefinedAcl")
    if acl.word() in (*PUBLIC_ACLS, "authenticatedread"):
        yield f"The ACL {acl} opens the data to everyone. Make it private, and grant access to named principals."
    for uri in holder.inputs.walk("grants.uri") + holder.inputs.walk("accessControlPolicy.grants.grantee.uri"):
        if uri.text().endswith(PUBLIC_GROUPS):
            yield f"{uri.path} opens the data to everyone. Remove the grant."


@rule(resources(BUCKET_BLOCK, ACCOUNT_BLOCK, ACCESS_POINT))
def public_access_blocks_are_complete(block: Resource) -> Iterator[str]:
    """A new bucket has all four blocks, and a PublicAccessBlock lifts each one that it leaves out."""
    on_by_default = block.kind == ACCESS_POINT
    switches = block["publicAccessBlockConfiguration"] if on_by_default else block.inputs
    if lifted := [switches.at(key) for key in BLOCKS if not switches[key].flag(on_by_default)]:
        yield f"Public access isn't blocked whole. Set {', '.join(lifted)} to true."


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


@rule(Subjects("buckets' policies", (S3_BUCKET, "aws.s3.BucketPolicy"), lambda holder: statements_in(holder, "policy")))
def bucket_policies_can_be_changed(statement: Statement) -> Iterator[str]:
    """Only the account's root user can lift a policy that forbids everyone to change it."""
    for_everyone = not statement.allows and "*" in statement.principals() and not statement.spec["Condition"].entries()
    # An ARN with a slash names objects, and the policy belongs to the bucket.
    on_the_bucket = any("/" not in arn for arn in statement.spec["Resource"].texts())
    if for_everyone and on_the_bucket and statement.covered(["s3:PutBucketPolicy"]):
        yield f"{statement} locks everyone out, the next deploy too. Add a condition that spares your own roles."


@rule(Subjects("Google IAM grants and storage ACLs", ("gcp.*",), _google_members))
def google_grants_are_not_public(member: Value) -> Iterator[str]:
    """`allAuthenticatedUsers` is anyone with a Google account, and so as public as `allUsers`."""
    if member.text().rpartition(":")[2] in EVERYONE:
        yield f"{member.path} grants access to {member}. Name the users, groups or service accounts instead."


@rule(resources("aws.ec2.AmiLaunchPermission", "aws.ec2.SnapshotCreateVolumePermission"))
def images_and_snapshots_are_private(permission: Resource) -> Iterator[str]:
    """A public machine image or snapshot gives away every file on its disks."""
    if permission.inputs.first("group", "accountId").word() == "all":
        yield "This shares the disk's contents with every AWS account. Name the accounts that need them."


@rule(resources("aws.efs.FileSystem"), advisory=True, whole_stack=True)
def file_systems_have_a_policy(efs: Resource) -> Iterator[str]:
    """Without a policy, every client that reaches a mount target may read and write all of it, as root."""
    if not efs.referrers("aws.efs.FileSystemPolicy", "fileSystemId"):
        yield "Any host that reaches the file system has all of it. Add an aws.efs.FileSystemPolicy that names roles."
