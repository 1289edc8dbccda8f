"""Whom a role of this stack trusts, and what its policies let it do."""

from collections.abc import Iterable, Mapping, Sequence

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.unknowns import remembered
from gpuyard.policy.resources.values import Value
from gpuyard.policy.views.iam import Statement, statements_in
from gpuyard.policy.views.references import one_of, text_if_known

ROLE, PROFILE = "aws.iam.Role", "aws.iam.InstanceProfile"
ATTACHMENTS = {
    "aws.iam.RolePolicyAttachment": ("role", "policyArn"),
    "aws.iam.PolicyAttachment": ("roles", "policyArn"),
    "aws.iam.RolePolicyAttachmentsExclusive": ("roleName", "policyArns"),
}


def trusts(role: Resource, service: str, action: str = "sts:AssumeRole") -> bool:
    """Whether a service may assume a role. `service` is the start of its principal, such as `ecs-tasks`."""
    role["assumeRolePolicy"].known()
    return any(
        statement.allows and statement.covered([action]) and _names_service(statement, service)
        for statement in statements_in(role, "assumeRolePolicy")
    )


def _names_service(statement: Statement, service: str) -> bool:
    named = statement.principals("Service")
    return "*" in statement.principals() or any(each.startswith(f"{service}.amazonaws.com") for each in named)


def managed_name(arn: str) -> str:
    """The name of one of AWS's own policies, or ""."""
    return arn.rpartition("/")[2] if ":iam::aws:policy/" in arn else ""


def lacks(role: Resource, actions: Iterable[str], managed: Mapping[str, Sequence[str]]) -> list[str]:
    """The actions that none of its policies allows on anything. A policy that can't be read may allow them all.

    `managed` has the actions of AWS's own policies, by name.
    """
    statements, names = _policies(role)
    if None in names or any(name not in managed for name in names):
        return []
    missing = [action for action in actions if not any(action in managed[name] for name in names if name)]
    allowed = {action for each in statements if each.allows for action in each.covered(missing)}
    return [action for action in missing if action not in allowed]


@remembered
def _policies(role: Resource) -> tuple[list[Statement], list[str | None]]:
    """A role's own statements, and the names of its AWS-managed policies, with None for any that can't be read."""
    arns: list[tuple[Resource, Value]] = [(role, role["managedPolicyArns"])]
    arns += [(each, each[key]) for kind, (holder, key) in ATTACHMENTS.items() for each in role.referrers(kind, holder)]
    documents = [(role, each["policy"]) for each in role["inlinePolicies"].items()]
    documents += [(each, each["policy"]) for each in role.referrers("aws.iam.RolePolicy", "role")]
    names: list[str | None] = []
    for holder, listed in arns:
        for arn in [listed] if listed.unknown else listed.items():
            name = managed_name(text_if_known(arn))
            if not name and (policy := one_of(holder, arn, "aws.iam.Policy")):
                documents.append((policy, policy["policy"]))
            else:
                names.append(name or None)
    statements = []
    for holder, document in documents:
        if document.unknown:
            names.append(None)
        else:
            statements += [Statement(holder, spec) for spec in document.document()["Statement"].items()]
    return statements, names
