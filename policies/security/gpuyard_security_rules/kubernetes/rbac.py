"""Kubernetes RBAC"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import parts, resources, rule

GRANTS = parts("Kubernetes Roles and ClusterRoles", {"kubernetes.Role": ["rules"], "kubernetes.ClusterRole": ["rules"]})
CLUSTER_GRANTS = parts("Kubernetes ClusterRoles", {"kubernetes.ClusterRole": ["rules"]})
ANYONE_IN_A_CLUSTER = ("system:anonymous", "system:unauthenticated", "system:authenticated", "system:serviceaccounts")
BINDINGS = resources("kubernetes.RoleBinding", "kubernetes.ClusterRoleBinding")
WRITE = ("create", "update", "patch")
# As (API group, resources, verbs).
Powers = tuple[tuple[str, tuple[str, ...], tuple[str, ...]], ...]
ESCALATIONS: Powers = (
    ("rbac.authorization.k8s.io", ("roles", "clusterroles"), ("bind", "escalate")),
    ("", ("users", "groups", "serviceaccounts"), ("impersonate",)),
    ("certificates.k8s.io", ("signers",), ("approve",)),
)
OPERATORS_POWERS: Powers = (
    ("", ("secrets",), ("get", "list", "watch")),
    ("", ("pods/exec", "nodes/proxy"), ("get", "create")),
    ("", ("services/status",), ("update", "patch")),
    ("admissionregistration.k8s.io", ("mutatingwebhookconfigurations", "validatingwebhookconfigurations"), WRITE),
)


def _on_every_object(grant: Value, powers: Powers) -> list[str]:
    """Those of `powers` that a role's rule gives without naming the objects."""

    def gives(key: str, wanted: str) -> bool:
        return any(each.text() in (wanted, "*") for each in grant[key].items())

    given = [
        f"{verb} on {kind}"
        for group, kinds, verbs in powers
        for kind in kinds
        for verb in verbs
        if gives("verbs", verb) and gives("resources", kind) and gives("apiGroups", group)
    ]
    return [] if given and grant["resourceNames"].items() else given


@rule(GRANTS)
def cluster_roles_have_no_wildcards(grant: Value) -> Iterator[str]:
    """A wildcard includes reading Secrets and granting more roles."""
    sensitive = any(each.text() in ("", "*", "rbac.authorization.k8s.io") for each in grant["apiGroups"].items())
    if (sensitive and "*" in grant["resources"].texts()) or "*" in grant["verbs"].texts():
        yield f"{grant.path} allows every verb or every resource. List those that are needed."


@rule(GRANTS)
def cluster_roles_allow_no_escalation(grant: Value) -> Iterator[str]:
    """Whoever may bind any role, act as anyone or approve any certificate can take rights that nobody gave them."""
    if powers := _on_every_object(grant, ESCALATIONS):
        yield f"{grant.path} allows {', '.join(powers[:3])}. Remove that, or list the objects in resourceNames."


@rule(CLUSTER_GRANTS, advisory=True)
def cluster_roles_stay_out_of_others_work(grant: Value) -> Iterator[str]:
    """Secrets, exec, kubelets, webhooks and Services' addresses reach every team's work. Only operators need them."""
    if powers := _on_every_object(grant, OPERATORS_POWERS):
        yield f"{grant.path} allows {', '.join(powers[:3])}. Use a namespace's Role, or list resourceNames."


@rule(BINDINGS)
def cluster_admin_is_not_bound(binding: Resource) -> Iterator[str]:
    """`cluster-admin` can read every Secret and run anything on any node."""
    if binding["roleRef"]["name"].text() == "cluster-admin":
        yield "This binds cluster-admin. Bind a Role that lists what is needed."


@rule(BINDINGS)
def bindings_name_their_subjects(binding: Resource) -> Iterator[str]:
    """On GKE, `system:authenticated` is anyone with a Google account."""
    for name in binding.inputs.walk("subjects.name"):
        if name.text() in ANYONE_IN_A_CLUSTER:
            yield f"{name.path} grants the role to {name}. Name the users, groups or service accounts."


@rule(BINDINGS, advisory=True)
def default_accounts_are_not_bound(binding: Resource) -> Iterator[str]:
    """Every pod that names no service account runs as its namespace's `default`."""
    for subject in binding["subjects"].each():
        if subject["name"].text() == "default" and subject["kind"].text() == "ServiceAccount":
            yield f"{subject.path} grants the role to a default service account. Give the workload one of its own."
