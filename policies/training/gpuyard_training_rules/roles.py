"""Roles that a service must assume and work with"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import Subjects, resources, rule
from gpuyard.policy.views.containers import ECS_CONTAINERS, JOB_DEFINITION, TASK_DEFINITION, Container
from gpuyard.policy.views.hosts import ALL_HOSTS, BATCH_POOL, BATCH_POOLS, EKS_GROUP, Hosts
from gpuyard.policy.views.networks import SERVICE, Site
from gpuyard.policy.views.references import one_of
from gpuyard.policy.views.roles import PROFILE, ROLE, lacks, trusts
from gpuyard_training_rules.aws_facts import facts
from gpuyard_training_rules.reach import joins_ecs

PULL = ("ecr:GetAuthorizationToken", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer")
JOIN_ECS = ("ecs:RegisterContainerInstance", "ecs:DiscoverPollEndpoint", "ecs:Poll", "ecs:SubmitTaskStateChange")
RUN_A_POOL = (
    *("ecs:CreateCluster", "ecs:DeleteCluster", "ecs:DescribeClusters", "ecs:ListClusters"),
    *("ecs:RegisterTaskDefinition", "ecs:RunTask"),
)
IN_ECR = re.compile(r"\d{12}\.dkr\.ecr\.")


@dataclass(frozen=True)
class Use:
    """A property that hands a role to a service."""

    path: str
    service: str
    actions: tuple[str, ...] = ()
    policy: str = ""
    """AWS's own policy that allows them."""


USES = {
    BATCH_POOL: (
        Use("serviceRole", "batch", RUN_A_POOL, "AWSBatchServiceRole"),
        Use(
            "computeResources.spotIamFleetRole",
            "spotfleet",
            ("ec2:CreateTags", "ec2:TerminateInstances"),
            "AmazonEC2SpotFleetTaggingRole",
        ),
    ),
    EKS_GROUP: (
        Use("nodeRoleArn", "ec2", ("ec2:DescribeInstances",), "AmazonEKSWorkerNodePolicy"),
        Use("nodeRoleArn", "ec2", PULL, "AmazonEC2ContainerRegistryPullOnly"),
    ),
    PROFILE: (Use("role", "ec2"),),
    TASK_DEFINITION: (Use("executionRoleArn", "ecs-tasks"), Use("taskRoleArn", "ecs-tasks")),
    "aws.eks.Cluster": (
        Use("roleArn", "eks", ("ec2:DescribeInstances", "ec2:DescribeSubnets"), "AmazonEKSClusterPolicy"),
    ),
    "aws.eks.FargateProfile": (Use("podExecutionRoleArn", "eks-fargate-pods"),),
    "aws.eks.PodIdentityAssociation": (Use("roleArn", "pods.eks"),),
    "aws.ec2.SpotFleetRequest": (Use("iamFleetRole", "spotfleet"),),
    "aws.autoscaling.LifecycleHook": (Use("roleArn", "autoscaling"),),
    "aws.dlm.LifecyclePolicy": (Use("executionRoleArn", "dlm"),),
    "aws.backup.Selection": (Use("iamRoleArn", "backup"),),
    "aws.cloudwatch.EventTarget": (Use("roleArn", "events"),),
    "aws.scheduler.Schedule": (Use("target.roleArn", "scheduler"),),
}
USERS = Subjects("what hands a role to a service", tuple(USES), lambda resource: [resource])


def _role_at(holder: Resource, path: str) -> Resource | None:
    value = holder.inputs
    for key in path.split("."):
        value = value[key]
    return one_of(holder, value, ROLE)


def _distrust(role: Resource | None, service: str) -> Iterator[str]:
    if role and not trusts(role, service):
        yield f'Role "{role.name}" doesn\'t trust {service}.amazonaws.com. Allow it sts:AssumeRole in assumeRolePolicy.'


def _lack(role: Resource | None, actions: tuple[str, ...] | list[str], policy: str = "") -> Iterator[str]:
    if role and (missing := lacks(role, actions, facts()["policyActions"])):
        yield f'Role "{role.name}" may not call {", ".join(missing)}. {f"Attach {policy}" if policy else "Allow that"}.'


@rule(USERS, whole_stack=True)
def roles_trust_the_service_that_assumes_them(holder: Resource) -> Iterator[str]:
    """Most services accept any role, and fail only when they first try to assume it."""
    for use in USES[holder.kind]:
        yield from _distrust(_role_at(holder, use.path), use.service)
    role = _role_at(holder, "roleArn") if holder.kind == "aws.eks.PodIdentityAssociation" else None
    if role and not holder["disableSessionTags"].flag() and not trusts(role, "pods.eks", "sts:TagSession"):
        yield f'Role "{role.name}" doesn\'t let Pod Identity tag its sessions. Allow it sts:TagSession too.'


@rule(resources(JOB_DEFINITION), whole_stack=True)
def job_roles_trust_ecs(definition: Resource) -> Iterator[str]:
    """It is `ecs-tasks`, and neither `batch` nor `ecs`, that assumes a job's roles."""
    for key in ("containerProperties", "nodeProperties", "ecsProperties"):
        if definition[key].unknown:  # The roles' ARNs hide the document, and its dependencies still name them.
            roles = definition.sources(definition[key], ROLE)
            if not any(trusts(role, "ecs-tasks") for role in roles):
                yield from _distrust(next(iter(roles), None), "ecs-tasks")
    for container in ECS_CONTAINERS.find(definition):
        for key in ("jobRoleArn", "taskRoleArn", "executionRoleArn"):
            yield from _distrust(one_of(definition, container.task[key], ROLE), "ecs-tasks")


@rule(resources(BATCH_POOL, EKS_GROUP, "aws.eks.Cluster"), whole_stack=True)
def service_roles_allow_what_the_service_does(holder: Resource) -> Iterator[str]:
    """Without these actions a pool turns INVALID, or its nodes never join their cluster."""
    for use in USES[holder.kind]:
        yield from _lack(_role_at(holder, use.path), use.actions, use.policy)


@rule(BATCH_POOLS)
def pools_of_hosts_have_a_profile(pool: Hosts) -> Iterator[str]:
    """Batch doesn't take the instance profile from a launch template."""
    if pool.spec["type"].word() in ("ec2", "spot") and not pool.spec["instanceRole"].given:
        yield f"The hosts have no role. Set {pool.spec.at('instanceRole')} to an instance profile's ARN."


@rule(resources(PROFILE), advisory=True)
def instance_profiles_hold_a_role(profile: Resource) -> Iterator[str]:
    """A host with an empty profile starts, and has no credentials."""
    if not profile["role"].given:
        yield "The profile is empty. Set role."


@rule(ALL_HOSTS, whole_stack=True)
def ecs_hosts_may_join_their_cluster(hosts: Hosts) -> Iterator[str]:
    """The ECS agent registers its host with the host's own role. If it may not, jobs stay RUNNABLE."""
    resource, site = hosts.resource, Site(hosts.resource)
    if resource.kind == BATCH_POOL and not resource["eksConfiguration"].given:
        holder, named = resource, hosts.spec["instanceRole"]
    elif resource.kind not in (BATCH_POOL, EKS_GROUP) and joins_ecs(site):
        holder = resource if resource["iamInstanceProfile"].given else site.template or resource
        named = holder["iamInstanceProfile"]
        if not named.given:
            yield "The hosts join ECS and have no role. Set iamInstanceProfile."
    else:
        return
    named = named.first("arn", "name") if isinstance(named.raw, dict | list) else named
    if profile := one_of(holder, named, PROFILE):
        yield from _lack(_role_at(profile, "role"), JOIN_ECS, "AmazonEC2ContainerServiceforEC2Role")


def _at_start(container: Container) -> list[str]:
    """What ECS calls with the execution role before the container runs."""
    spec, logs = container.spec, container.spec["logConfiguration"]
    actions = list(PULL) if container.on_fargate and IN_ECR.match(spec["image"].text()) else []
    in_batch = container.resource.kind == JOB_DEFINITION
    if container.on_fargate and logs["logDriver"].text("awslogs" if in_batch else "") == "awslogs":
        actions += ["logs:CreateLogStream", "logs:PutLogEvents"]
        actions += ["logs:CreateLogGroup"] * logs["options"]["awslogs-create-group"].flag()
    sources: list[Value] = spec.walk("secrets.valueFrom") + spec.walk("repositoryCredentials.credentialsParameter")
    actions += ["s3:GetObject"] * spec["environmentFiles"].given
    for source in sources:
        actions.append("secretsmanager:GetSecretValue" if ":secretsmanager:" in source.text() else "ssm:GetParameters")
    return list(dict.fromkeys(actions))


@rule(ECS_CONTAINERS, whole_stack=True)
def execution_roles_can_start_the_container(container: Container) -> Iterator[str]:
    """ECS pulls the image, opens the log and fetches secrets with the execution role, not the job's."""
    named, actions = container.task["executionRoleArn"], _at_start(container)
    if actions and not named.given:
        yield f"ECS must call {actions[0]} to start the container. Set {named.path}."
    actions = [action for action in actions if not action.startswith("s3:")]  # A bucket's own policy may grant it.
    if container.resource.stack.of("aws.secretsmanager.SecretPolicy"):  # It may be what grants the secret.
        actions = [action for action in actions if not action.startswith("secretsmanager:")]
    yield from _lack(one_of(container.resource, named, ROLE), actions)


@rule(resources(SERVICE), whole_stack=True)
def ecs_exec_has_a_role(service: Resource) -> Iterator[str]:
    """ECS Exec opens its channel from inside the task, with the task's role."""
    definition = one_of(service, service["taskDefinition"], TASK_DEFINITION)
    if definition and service["enableExecuteCommand"].flag():
        if not definition["taskRoleArn"].given:
            yield f'ECS Exec needs a task role. Set taskRoleArn of "{definition.name}".'
        yield from _lack(_role_at(definition, "taskRoleArn"), ["ssmmessages:OpenControlChannel"])


@rule(resources(EKS_GROUP), advisory=True, whole_stack=True)
def nodes_may_give_pods_addresses(group: Resource) -> Iterator[str]:
    """The VPC's CNI plugin uses the node's role unless it has its own, and a node without it never gets Ready."""
    has_own = group.stack.of("aws.iam.OpenIdConnectProvider", "aws.eks.PodIdentityAssociation", "aws.eks.Addon")
    if not has_own:
        yield from _lack(_role_at(group, "nodeRoleArn"), ["ec2:AssignPrivateIpAddresses"], "AmazonEKS_CNI_Policy")


@rule(resources("aws.cloudwatch.EventTarget"), whole_stack=True)
def events_may_start_their_job(target: Resource) -> Iterator[str]:
    """A rule whose role may not start its target fails each time, and only a metric says so."""
    for key, actions in (("batchTarget", ["batch:SubmitJob"]), ("ecsTarget", ["ecs:RunTask"])):
        if target[key].given:
            if not target["roleArn"].given:
                yield "EventBridge needs a role to start a job. Set roleArn."
            yield from _lack(_role_at(target, "roleArn"), actions)
