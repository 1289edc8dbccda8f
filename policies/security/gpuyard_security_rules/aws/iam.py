"""AWS IAM"""

import re
from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import parts, resources, rule
from gpuyard.policy.views.iam import Statement, grants
from gpuyard.policy.views.roles import managed_name

IDENTITY_GRANTS = grants(
    "IAM policies, managed or inline",
    {
        **{f"aws.iam.{kind}": "policy" for kind in ("Policy", "RolePolicy", "UserPolicy", "GroupPolicy")},
        "aws.iam.Role": "inlinePolicies.policy",
        "aws.ssoadmin.PermissionSetInlinePolicy": "inlinePolicy",
    },
)
TRUST = grants("roles' trust policies", {"aws.iam.Role": "assumeRolePolicy"})
RESOURCE_GRANTS = grants(
    "policies of buckets, access points, keys, repositories, queues, topics, event buses, secrets and file systems",
    dict.fromkeys(
        (
            *("aws.s3.Bucket", "aws.s3.BucketPolicy", "aws.kms.Key", "aws.kms.KeyPolicy"),
            *("aws.ecr.RepositoryPolicy", "aws.ecr.RegistryPolicy", "aws.efs.FileSystemPolicy"),
            *("aws.sqs.Queue", "aws.sqs.QueuePolicy", "aws.sns.Topic", "aws.sns.TopicPolicy"),
            *("aws.s3.AccessPoint", "aws.s3control.AccessPointPolicy", "aws.cloudwatch.EventBusPolicy"),
            *("aws.secretsmanager.Secret", "aws.secretsmanager.SecretPolicy"),
        ),
        "policy",
    ),
)
ATTACHED = parts(
    "attachments of managed policies",
    {
        **{f"aws.iam.{holder}PolicyAttachment": ["policyArn"] for holder in ("", "Role", "User", "Group")},
        **{f"aws.iam.{holder}PolicyAttachmentsExclusive": ["policyArns"] for holder in ("Role", "User", "Group")},
        "aws.iam.Role": ["managedPolicyArns"],
        "aws.ssoadmin.ManagedPolicyAttachment": ["managedPolicyArn"],
    },
)
ADMINISTRATOR_POLICIES = ("AdministratorAccess", "PowerUserAccess", "IAMFullAccess")
DATA_ACTIONS = (
    *("s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:DeleteBucket", "s3:PutBucketPolicy"),
    *("kms:Decrypt", "secretsmanager:GetSecretValue", "ssm:GetParameter", "ssm:GetParameters"),
    "ssm:GetParametersByPath",
)
SHARING_ACTIONS = (
    *("s3:PutBucketAcl", "s3:PutObjectAcl", "s3:PutBucketPublicAccessBlock", "s3:DeleteBucketPolicy"),
    *("kms:PutKeyPolicy", "ecr:SetRepositoryPolicy", "ec2:ModifySnapshotAttribute", "ec2:ModifyImageAttribute"),
    *("secretsmanager:PutResourcePolicy", "sqs:AddPermission", "sns:AddPermission"),
)
ESCALATING_ACTIONS = (
    *(f"iam:{verb}{holder}Policy" for verb in ("Attach", "Put") for holder in ("Role", "User", "Group")),
    *("iam:CreatePolicyVersion", "iam:SetDefaultPolicyVersion", "iam:UpdateAssumeRolePolicy", "iam:AddUserToGroup"),
    *("iam:CreateAccessKey", "iam:CreateLoginProfile", "iam:UpdateLoginProfile", "sts:AssumeRole"),
)
# Condition keys, in lower case, that say which resources a statement reaches, and which callers.
NARROWS_RESOURCES = re.compile(
    r"resourcetag/|requesttag/|objecttag/|kms:(resourcealiases|requestalias|viaservice|encryptioncontext)"
    r"|iam:(permissionsboundary|policyarn)"
)
NARROWS_CALLERS = re.compile(
    r"aws:(principal(arn|account|org|servicename)|source(arn|account|owner|org|vpc|ip)|userid)"
    r"|kms:calleraccount|s3:dataaccesspoint(arn|account)|elasticfilesystem:accessedviamounttarget"
)
EVERY_RESOURCE = re.compile(r"[*]+|arn:[^:]*:([^:]*:){0,3}([a-z-]+[/:])?\*(/\*)?")
ONE_BUCKET = re.compile(r"arn:[^:]*:s3:::[^*]")
ANY_ACCOUNT = re.compile(r"\*|arn:[^:]*:(iam|sts)::\*.*")
ANY_SUBJECT = re.compile(r"(repo|project_path|system:serviceaccount)?:?\*.*")


def _reaches_everything(statement: Statement) -> bool:
    named = statement.spec["Resource"].texts()
    every = any(EVERY_RESOURCE.fullmatch(arn) and not ONE_BUCKET.match(arn) for arn in named)
    return (every or statement.spec["NotResource"].given) and not any(map(NARROWS_RESOURCES.search, statement.limits))


def _admits_anyone(statement: Statement) -> bool:
    anyone = statement.spec["NotPrincipal"].given or any(map(ANY_ACCOUNT.fullmatch, statement.principals()))
    limits = (values for key, values in statement.limits.items() if NARROWS_CALLERS.match(key))
    return anyone and all(any(map(ANY_ACCOUNT.fullmatch, values)) for values in limits)


def _grants_every_action(statement: Statement) -> bool:
    return statement.spec["NotAction"].given or any(not action.strip("*:") for action in statement.actions)


def _whole_services(statement: Statement) -> list[str]:
    return [action for action in statement.actions if action.endswith(":*") and action.strip("*:")]


@rule(IDENTITY_GRANTS)
def policies_grant_no_administrator(statement: Statement) -> Iterator[str]:
    """Training code is other people's code, and it runs with whatever its role may do."""
    if _grants_every_action(statement):
        how = "all but a few actions" if statement.spec["NotAction"].given else "every action"
        yield f"{statement} allows {how}. List the actions that are needed."


@rule(IDENTITY_GRANTS)
def policies_grant_no_whole_service(statement: Statement) -> Iterator[str]:
    """`s3:*` on every resource can read, open up and delete every bucket in the account."""
    if (services := _whole_services(statement)) and _reaches_everything(statement):
        yield f"{statement} allows {', '.join(services)} on every resource. List the actions and the resources."


@rule(IDENTITY_GRANTS, advisory=True)
def policies_name_their_actions(statement: Statement) -> Iterator[str]:
    """Even on one resource, a service's wildcard includes deleting it and changing who may use it."""
    if (services := _whole_services(statement)) and not _reaches_everything(statement):
        yield f"{statement} allows {', '.join(services)}. List the actions that are needed."


@rule(IDENTITY_GRANTS)
def data_access_names_its_resources(statement: Statement) -> Iterator[str]:
    """A role that reads every bucket, key or secret leaks all teams' data when one job is compromised."""
    if (actions := statement.covered(DATA_ACTIONS)) and _reaches_everything(statement):
        yield f"{statement} allows {', '.join(actions[:3])} on every resource. Name the buckets, keys or secrets."


@rule(IDENTITY_GRANTS, advisory=True)
def sharing_names_its_resources(statement: Statement) -> Iterator[str]:
    """Whoever may share a snapshot, an image or a key can read it from another account."""
    if (actions := statement.covered(SHARING_ACTIONS)) and _reaches_everything(statement):
        yield f"{statement} allows {', '.join(actions[:3])} on every resource. Name the resources, or require a tag."


@rule(IDENTITY_GRANTS)
def pass_role_names_its_roles(statement: Statement) -> Iterator[str]:
    """Whoever may pass any role can start a job as the account's most powerful one."""
    if statement.covered(["iam:PassRole"]) and _reaches_everything(statement):
        yield f"{statement} allows iam:PassRole on every role. Name the roles, or their path."


@rule(IDENTITY_GRANTS)
def policies_allow_no_escalation(statement: Statement) -> Iterator[str]:
    """Whoever may edit or assume any identity can become an administrator."""
    if (actions := statement.covered(ESCALATING_ACTIONS)) and _reaches_everything(statement):
        yield f"{statement} allows {', '.join(actions[:3])} on every identity. Name them, or require a boundary."


@rule(ATTACHED)
def administrator_policies_are_not_attached(arn: Value) -> Iterator[str]:
    """AWS's administrator and power user policies reach all the account's data."""
    if (name := managed_name(arn.text())) in ADMINISTRATOR_POLICIES:
        yield f"{arn.path} attaches {name}. Attach a policy that lists what is needed."


@rule(ATTACHED, advisory=True)
def full_access_policies_are_not_attached(arn: Value) -> Iterator[str]:
    """AWS's full-access policies cover every resource of a service."""
    if (name := managed_name(arn.text())).endswith("FullAccess") and name not in ADMINISTRATOR_POLICIES:
        yield f"{arn.path} attaches {name}. Attach a policy that names the actions and the resources."


@rule(TRUST)
def roles_trust_named_principals(statement: Statement) -> Iterator[str]:
    """A role that trusts `*` can be assumed from any AWS account."""
    if _admits_anyone(statement):
        yield f"{statement} lets any AWS account assume the role. Name the principals, or require aws:PrincipalOrgID."


@rule(TRUST)
def federated_trust_names_its_subject(statement: Statement) -> Iterator[str]:
    """GitHub signs a token for every repository there is. Only the subject says that it is yours."""
    if any("oidc-provider/" in provider for provider in statement.principals("Federated")):
        keys = (":sub", ":repository", ":repository_id", ":repository_owner_id", ":job_workflow_ref")
        subjects = [values for key, values in statement.limits.items() if key.endswith(keys)]
        if all(any(map(ANY_SUBJECT.fullmatch, values)) for values in subjects):
            yield f"{statement} trusts every token of its provider. Add a condition on the `sub` claim."


@rule(RESOURCE_GRANTS)
def resource_policies_are_not_public(statement: Statement) -> Iterator[str]:
    """`Principal: *` is the whole internet, unless a condition names the callers' account, ARN or network."""
    if _admits_anyone(statement):
        yield f"{statement} allows anyone. Name the principals, or add a condition such as aws:PrincipalOrgID."


@rule(resources("aws.iam.UserPolicy", "aws.iam.UserPolicyAttachment", "aws.iam.PolicyAttachment"), advisory=True)
def users_get_no_policies_of_their_own(grant: Resource) -> Iterator[str]:
    """Access that was given to one user stays with them when they change teams."""
    if grant.inputs.first("user", "users").given:
        yield "This gives a policy to a user. Give it to a role or a group."


@rule(resources("aws.iam.Role"), advisory=True, whole_stack=True)
def role_policies_are_declared_one_way(role: Resource) -> Iterator[str]:
    """A role that lists its policies drops the others at its next update, and running jobs lose their access."""
    for listed, kind, key in (
        ("inlinePolicies", "aws.iam.RolePolicy", "role"),
        ("managedPolicyArns", "aws.iam.RolePolicyAttachment", "role"),
        ("managedPolicyArns", "aws.iam.PolicyAttachment", "roles"),
    ):
        if role[listed].given and (others := role.referrers(kind, key)):
            yield f"{listed} and the {kind} {others[0].name} undo each other. Declare all policies in one of them."
