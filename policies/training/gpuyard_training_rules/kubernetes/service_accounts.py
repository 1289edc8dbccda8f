"""Kubernetes service accounts and their cloud identities"""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from gpuyard.policy.resources import Resource, StackView
from gpuyard.policy.resources.unknowns import remembered
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import resources, rule
from gpuyard.policy.views.iam import statements_in
from gpuyard.policy.views.pods import namespace_of
from gpuyard.policy.views.references import one_of, text_if_known

ACCOUNT, GOOGLE_ACCOUNT = "kubernetes.ServiceAccount", "gcp.serviceaccount.Account"
ACCOUNT_GRANTS = ("gcp.serviceaccount.IAMMember", "gcp.serviceaccount.IAMBinding")
GOOGLE_IDENTITY, AWS_IDENTITY = "iam.gke.io/gcp-service-account", "eks.amazonaws.com/role-arn"


@rule(resources(ACCOUNT), whole_stack=True)
def cloud_identities_trust_their_account(account: Resource) -> Iterator[str]:
    """A ServiceAccount's annotation only asks for an identity. The identity must name that namespace and account."""
    annotations = account["metadata"]["annotations"]
    address = annotations[GOOGLE_IDENTITY]
    if google := one_of(account, address, GOOGLE_ACCOUNT) or _by_address(account, address):
        member = f".svc.id.goog[{namespace_of(account)}/{account['metadata']['name'].text()}]"
        members = [
            each
            for kind in ACCOUNT_GRANTS
            for grant in google.referrers(kind, "serviceAccountId")
            if grant["role"].text().endswith(("workloadIdentityUser", "TokenCreator"))
            for each in grant.inputs.first("member", "members").texts()
        ]
        admitted = any(each.endswith(member) or each.startswith("principal") for each in members)
        if not admitted and not _grants_elsewhere(account.stack):
            yield (
                f'Account "{google.name}" doesn\'t admit it. '
                f"Grant roles/iam.workloadIdentityUser to <project>{member:.200}."
            )
    if role := one_of(account, annotations[AWS_IDENTITY], "aws.iam.Role"):
        subject = f"system:serviceaccount:{namespace_of(account)}:{account['metadata']['name'].text()}"
        role["assumeRolePolicy"].known()
        federated = [
            each for each in statements_in(role, "assumeRolePolicy") if each.covered(["sts:AssumeRoleWithWebIdentity"])
        ]
        named = [
            [text for key, texts in each.limits.items() if key.endswith(":sub") for text in texts] for each in federated
        ]
        if not any(not texts or any(fnmatchcase(subject, text) for text in texts) for texts in named):
            yield f'Role "{role.name}" doesn\'t admit it. Allow sts:AssumeRoleWithWebIdentity to {subject:.200}.'


def _by_address(account: Resource, address: Value) -> Resource | None:
    name = text_if_known(address).partition("@")[0]
    return google_accounts(account.stack).get(name) if name else None


@remembered
def google_accounts(stack: StackView) -> dict[str, Resource]:
    return {text_if_known(each["accountId"]): each for each in stack.of(GOOGLE_ACCOUNT)}


@remembered
def _grants_elsewhere(stack: StackView) -> bool:
    """Whether the role may be granted in a way that names no account of this stack."""
    grants = stack.of("gcp.projects.IAMMember", "gcp.projects.IAMBinding", *ACCOUNT_GRANTS)
    return bool(stack.of("gcp.serviceaccount.IAMPolicy")) or any(
        text_if_known(each["role"]).endswith("workloadIdentityUser")
        and not one_of(each, each["serviceAccountId"], GOOGLE_ACCOUNT)
        for each in grants
    )


@rule(resources(ACCOUNT, *ACCOUNT_GRANTS))
def workload_identities_are_spelt_right(resource: Resource) -> Iterator[str]:
    """The annotation takes an account's address or a role's ARN, and the grant a member of one exact form."""
    if resource.kind == ACCOUNT:
        annotations = resource["metadata"]["annotations"]
        for key, form, words in (
            (GOOGLE_IDENTITY, r"[^/:@]+@.+", "the account's address"),
            (AWS_IDENTITY, r"arn:.+:role/.+", "a role's ARN"),
        ):
            if (text := text_if_known(annotations[key])) and not re.fullmatch(form, text):
                yield f"{key} is {annotations[key]}. It takes {words}."
        return
    listed = resource.inputs.first("member", "members")
    for member in [] if listed.unknown else listed.items():
        text = text_if_known(member)
        if ".svc.id.goog" in text and not re.fullmatch(r"serviceAccount:.+\.goog\[[^/\]]+/[^/\]]+\]|principal.+", text):
            yield f"{member.path} is {member}. Write serviceAccount:<project>.svc.id.goog[<namespace>/<account>]."
