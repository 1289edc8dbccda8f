"""Google IAM"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import Subjects, resources, rule

BASIC_ROLES = ("roles/owner", "roles/editor")
TAKEOVER_ROLES = (
    *("roles/iam.serviceAccountUser", "roles/iam.serviceAccountTokenCreator", "roles/iam.serviceAccountKeyAdmin"),
    *("roles/iam.serviceAccountAdmin", "roles/iam.securityAdmin", "roles/resourcemanager.projectIamAdmin"),
)
DEFAULT_COMPUTE_ACCOUNT = "-compute@developer.gserviceaccount.com"
DEFAULT_ACCOUNTS = (DEFAULT_COMPUTE_ACCOUNT, "@appspot.gserviceaccount.com")
WIDE_GRANTS = Subjects(
    "IAM grants on Google projects, folders and organizations",
    tuple(
        f"gcp.{scope}.IAM{form}"
        for scope in ("projects", "folder", "organizations")
        for form in ("Member", "Binding", "Policy")
    ),
    lambda resource: [resource.inputs, *resource["policyData"].document().walk("bindings")],
)
EVERYONE = ("allUsers", "allAuthenticatedUsers")


@rule(WIDE_GRANTS)
def basic_roles_are_not_granted(grant: Value) -> Iterator[str]:
    """Owner and Editor can read and delete nearly everything in a project."""
    if grant["role"].text() in BASIC_ROLES:
        yield f"This grants {grant['role']}. Grant the predefined roles that are needed."


@rule(WIDE_GRANTS)
def impersonation_names_its_accounts(grant: Value) -> Iterator[str]:
    """Granted on a project, these roles can act as, or take over, every service account in it."""
    if grant["role"].text() in TAKEOVER_ROLES and not grant["condition"].given:
        yield f"{grant['role']} reaches every service account here. Grant it on one account, or add a condition."


@rule(WIDE_GRANTS, advisory=True)
def service_admin_roles_are_not_granted(grant: Value) -> Iterator[str]:
    """Granted on a project, a service's admin role can delete or share every resource of that service."""
    role = grant["role"]
    if role.word().endswith("admin") and role.text() not in TAKEOVER_ROLES and not grant["condition"].given:
        yield f"{role} reaches all of its service here. Grant it on single resources, or grant a narrower role."


@rule(WIDE_GRANTS, advisory=True)
def default_accounts_get_no_grants(grant: Value) -> Iterator[str]:
    """Every machine that names no service account runs as the default one, and gets what it is granted."""
    for member in grant.first("member", "members").each():
        if member.text().endswith(DEFAULT_ACCOUNTS):
            yield f"{member.path} is a default service account. Give the workload an account of its own."


@rule(resources("gcp.iam.WorkloadIdentityPoolProvider"))
def identity_providers_have_a_condition(provider: Resource) -> Iterator[str]:
    """GitHub and GitLab sign tokens for all their users, and only a condition keeps the others out of the pool."""
    shared = ("githubusercontent.com", "gitlab.com", "app.terraform.io")
    issuer = provider["oidc"]["issuerUri"]
    if not provider["attributeCondition"].given and any(host in issuer.text() for host in shared):
        yield "The pool admits every token of a shared issuer. Set attributeCondition to name your repository."


def _google_members(resource: Resource) -> list[Value]:
    if "iam" not in resource.kind.rpartition(".")[2].lower() and not resource.kind.startswith("gcp.storage."):
        return []
    found = [each for key in ("member", "members", "entity", "roleEntities") for each in resource.inputs.walk(key)]
    return found + resource["policyData"].document().walk("bindings.members")


@rule(Subjects("Google IAM grants and storage ACLs", ("gcp.*",), _google_members))
def google_grants_are_not_public(member: Value) -> Iterator[str]:
    """`allAuthenticatedUsers` is anyone with a Google account, and so as public as `allUsers`."""
    if member.text().rpartition(":")[2] in EVERYONE:
        yield f"{member.path} grants access to {member}. Name the users, groups or service accounts instead."
