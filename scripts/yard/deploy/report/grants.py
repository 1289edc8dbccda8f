"""Reads from a resource's inputs who it lets do what."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from gpuyard.changes.inputs import Inputs, plain
from gpuyard.changes.steps import Step
from gpuyard.policy.resources.statements import Condition, conditions, element, statements_of
from gpuyard.policy.resources.unknowns import Unjudged
from gpuyard.policy.resources.values import Value
from gpuyard.properties import UNKNOWN, at, each_at, is_hidden

ANYONE = "anyone"
HIDDEN_POLICY = "a policy that can't be shown before the deploy"


@dataclass(frozen=True, order=True)
class Grant:
    who: str
    what: str
    """An action, a role or a policy."""
    where: str = ""
    when: str = ""
    is_denial: bool = False


def of(step: Step, inputs: Inputs) -> set[Grant]:
    """Returns what a resource grants. `inputs` is the step's before or after."""
    read = READERS.get(step.kind) or (_google if step.kind.lower().endswith(("iammember", "iambinding")) else None)
    return set(read(step, inputs)) if read and inputs else set()


def _named(step: Step, inputs: Inputs, *keys: str) -> str:
    """Returns the cloud's name for a resource, or Pulumi's while that is unknown."""
    return next((str(inputs[key]) for key in keys if inputs.get(key) not in (None, "", UNKNOWN)), step.name)


def _policy(document: Any, *, holder: str = "", guarded: str = "") -> Iterator[Grant]:
    """Reads an IAM policy that `holder` carries, or one that `guarded` does, which names its principals."""
    try:
        statements = statements_of(Value(document))
    except Unjudged:
        yield Grant(holder or "someone", HIDDEN_POLICY, guarded)
        return
    for statement in (each for each in statements if each.entries()):
        tests, principals = list(conditions(statement)), _listed(statement, "Principal")
        if principals == ["*"] and (pin := _pin(tests)):
            principals, tests = pin.values, [test for test in tests if test is not pin]
        # Clouds give lists back in another order.
        when = " and ".join(sorted(f"{key} {operator} {' or '.join(sorted(texts))}" for operator, key, texts in tests))
        places = [place for place in _listed(statement, "Resource") if not (guarded and place == "*")] or [guarded]
        for who, action, place in product([holder] if holder else principals, _listed(statement, "Action"), places):
            yield Grant(ANYONE if who == "*" else who, action, place, when, statement["Effect"].word() == "deny")


def _pin(tests: list[Condition]) -> Condition | None:
    """Finds the test that narrows the principal `*` to exact ARNs. ArnEquals takes wildcards and variables too."""
    pins = (test for test in tests if (test.operator, test.key) == ("ArnEquals", "aws:PrincipalArn"))
    return next((pin for pin in pins if pin.values and not set("*?$") & set("".join(pin.values))), None)


def _listed(statement: Value, name: str) -> list[str]:
    texts, excepting = element(statement, name)
    return [f"all but {', '.join(texts)}"] if excepting else texts


def _role(step: Step, inputs: Inputs) -> Iterator[Grant]:
    role = f"role {_named(step, inputs, 'name')}"
    yield from _policy(inputs.get("assumeRolePolicy"), guarded=role)
    yield from (Grant(role, arn) for arn in each_at(inputs, "managedPolicyArns"))
    for inline in each_at(inputs, "inlinePolicies"):
        yield from _policy(at(inline, "policy"), holder=role)
    if boundary := inputs.get("permissionsBoundary"):
        yield Grant(role, f"all that lies outside {boundary}", is_denial=True)


def _carried(noun: str, key: str) -> "Reader":
    return lambda step, inputs: _policy(inputs.get("policy"), holder=f"{noun} {_named(step, inputs, key)}")


def _guarding(noun: str, key: str) -> "Reader":
    return lambda step, inputs: _policy(inputs.get("policy"), guarded=f"{noun} {_named(step, inputs, key)}")


def _attachment(step: Step, inputs: Inputs) -> Iterator[Grant]:
    yield Grant(f"role {_named(step, inputs, 'role')}", _named(step, inputs, "policyArn"))


def _google(step: Step, inputs: Inputs) -> Iterator[Grant]:
    place = _named(step, inputs, "bucket", "repository", "cryptoKeyId", "serviceAccountId", "secretId", "project")
    for member in (*each_at(inputs, "member"), *each_at(inputs, "members")):
        who = ANYONE if member in ("allUsers", "allAuthenticatedUsers") else member
        yield Grant(who, str(inputs.get("role")), place, at(inputs, "condition.expression") or "")


def _custom_role(step: Step, inputs: Inputs) -> Iterator[Grant]:
    return (Grant(f"role {_named(step, inputs, 'roleId')}", each) for each in each_at(inputs, "permissions"))


def _identity_provider(step: Step, inputs: Inputs) -> Iterator[Grant]:
    who, pool = f"tokens of {at(inputs, 'oidc.issuerUri')}", _named(step, inputs, "workloadIdentityPoolId")
    yield Grant(who, "signing in", pool, inputs.get("attributeCondition") or "")


def _namespace(inputs: Inputs) -> str:
    return f"namespace {name}" if (name := at(inputs, "metadata.namespace")) else "the cluster"


def _binding(_: Step, inputs: Inputs) -> Iterator[Grant]:
    for subject in each_at(inputs, "subjects"):
        who = f"{str(at(subject, 'kind')).lower()}:{at(subject, 'name')}"
        yield Grant(who, f"role {at(inputs, 'roleRef.name')}", _namespace(inputs))


def _rules(_: Step, inputs: Inputs) -> Iterator[Grant]:
    who = f"role {at(inputs, 'metadata.name')} of {_namespace(inputs)}"
    for rule in each_at(inputs, "rules"):
        yield from (Grant(who, verb, place) for verb in each_at(rule, "verbs") for place in each_at(rule, "resources"))


def _traffic(rule: Inputs, place: str) -> Iterator[Grant]:
    protocol, ports = rule.get("protocol") or rule.get("ipProtocol"), [rule.get("fromPort"), rule.get("toPort")]
    span = "-".join(f"{port:g}" for port in dict.fromkeys(ports) if isinstance(port, int | float))
    what = "all traffic" if protocol in ("-1", "all") else f"{protocol} port {span}"
    ranges = ("cidrBlocks", "ipv6CidrBlocks", "cidrIpv4", "cidrIpv6", "prefixListIds", "prefixListId")
    groups = ("securityGroups", "sourceSecurityGroupId", "referencedSecurityGroupId")
    for source in (each for key in (*ranges, *groups) for each in each_at(rule, key)):
        who = "another security group" if is_hidden(source) else ANYONE if source.endswith("/0") else source
        yield Grant(who, what, f"security group {place}")


def _group(step: Step, inputs: Inputs) -> Iterator[Grant]:
    return (
        grant
        for rule in plain(each_at(inputs, "ingress"))
        if isinstance(rule, dict)
        for grant in _traffic(rule, step.name)
    )


def _group_rule(step: Step, inputs: Inputs) -> Iterator[Grant]:
    return _traffic(inputs, _named(step, inputs, "securityGroupId")) if inputs.get("type") != "egress" else iter(())


def _control_plane(step: Step, inputs: Inputs) -> Iterator[Grant]:
    place = f"cluster {_named(step, inputs, 'name')}"
    for block in each_at(inputs, "masterAuthorizedNetworksConfig.cidrBlocks"):
        yield Grant(str(at(block, "cidrBlock")), "connecting", place)
    if at(inputs, "controlPlaneEndpointsConfig.dnsEndpointConfig.allowExternalTraffic"):
        yield Grant("any address", "connecting", place, "IAM admits the caller")


Reader = Callable[[Step, Inputs], Iterator[Grant]]
READERS: dict[str, Reader] = {
    "aws.ec2.DefaultSecurityGroup": _group,
    "aws.ec2.SecurityGroup": _group,
    "aws.ec2.SecurityGroupRule": _group_rule,
    "aws.ecr.RepositoryPolicy": _guarding("repository", "repository"),
    "aws.efs.FileSystemPolicy": _guarding("file system", "fileSystemId"),
    "aws.iam.Policy": _carried("whoever has the policy", "name"),
    "aws.iam.Role": _role,
    "aws.iam.RolePolicy": _carried("role", "role"),
    "aws.iam.RolePolicyAttachment": _attachment,
    "aws.kms.Key": _guarding("key", "keyId"),
    "aws.s3.BucketPolicy": _guarding("bucket", "bucket"),
    "aws.sns.Topic": _guarding("topic", "name"),
    "aws.sns.TopicPolicy": _guarding("topic", "arn"),
    "aws.sqs.Queue": _guarding("queue", "name"),
    "aws.sqs.QueuePolicy": _guarding("queue", "queueUrl"),
    "aws.vpc.SecurityGroupIngressRule": _group_rule,
    "gcp.container.Cluster": _control_plane,
    "gcp.iam.WorkloadIdentityPoolProvider": _identity_provider,
    "gcp.projects.IAMCustomRole": _custom_role,
    "kubernetes.ClusterRole": _rules,
    "kubernetes.ClusterRoleBinding": _binding,
    "kubernetes.Role": _rules,
    "kubernetes.RoleBinding": _binding,
}
