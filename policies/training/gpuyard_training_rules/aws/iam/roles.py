"""IAM roles that a service assumes"""

from collections.abc import Iterator
from dataclasses import dataclass

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import kinds_in, resources, rule
from gpuyard.policy.views.containers import TASK_DEFINITION
from gpuyard.policy.views.hosts import ALL_HOSTS, BATCH_POOL, EKS_GROUP, Hosts
from gpuyard.policy.views.networks import Site
from gpuyard.policy.views.references import one_of
from gpuyard.policy.views.roles import PROFILE, ROLE, lacks, trusts
from gpuyard_training_rules.aws.facts import facts
from gpuyard_training_rules.aws.vpc.routes import joins_ecs

PULL = ("ecr:GetAuthorizationToken", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer")
JOIN_ECS = ("ecs:RegisterContainerInstance", "ecs:DiscoverPollEndpoint", "ecs:Poll", "ecs:SubmitTaskStateChange")
RUN_A_POOL = (
    *("ecs:CreateCluster", "ecs:DeleteCluster", "ecs:DescribeClusters", "ecs:ListClusters"),
    *("ecs:RegisterTaskDefinition", "ecs:RunTask"),
)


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
USERS = kinds_in("what hands a role to a service", USES)


def role_at(holder: Resource, path: str) -> Resource | None:
    value = holder.inputs
    for key in path.split("."):
        value = value[key]
    return one_of(holder, value, ROLE)


def trust_problems(role: Resource | None, service: str) -> Iterator[str]:
    if role and not trusts(role, service):
        yield f'Role "{role.name}" doesn\'t trust {service}.amazonaws.com. Allow it sts:AssumeRole in assumeRolePolicy.'


def permission_problems(role: Resource | None, actions: tuple[str, ...] | list[str], policy: str = "") -> Iterator[str]:
    if role and (missing := lacks(role, actions, facts()["policyActions"])):
        yield f'Role "{role.name}" may not call {", ".join(missing)}. {f"Attach {policy}" if policy else "Allow that"}.'


@rule(USERS, whole_stack=True)
def roles_trust_the_service_that_assumes_them(holder: Resource) -> Iterator[str]:
    """Most services accept any role, and fail only when they first try to assume it."""
    for use in USES[holder.kind]:
        yield from trust_problems(role_at(holder, use.path), use.service)
    role = role_at(holder, "roleArn") if holder.kind == "aws.eks.PodIdentityAssociation" else None
    if role and not holder["disableSessionTags"].flag() and not trusts(role, "pods.eks", "sts:TagSession"):
        yield f'Role "{role.name}" doesn\'t let Pod Identity tag its sessions. Allow it sts:TagSession too.'


@rule(resources(BATCH_POOL, EKS_GROUP, "aws.eks.Cluster"), whole_stack=True)
def service_roles_allow_what_the_service_does(holder: Resource) -> Iterator[str]:
    """Without these actions a pool turns INVALID, or its nodes never join their cluster."""
    for use in USES[holder.kind]:
        yield from permission_problems(role_at(holder, use.path), use.actions, use.policy)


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
        yield from permission_problems(role_at(profile, "role"), JOIN_ECS, "AmazonEC2ContainerServiceforEC2Role")


@rule(resources("aws.cloudwatch.EventTarget"), whole_stack=True)
def events_may_start_their_job(target: Resource) -> Iterator[str]:
    """A rule whose role may not start its target fails each time, and only a metric says so."""
    for key, actions in (("batchTarget", ["batch:SubmitJob"]), ("ecsTarget", ["ecs:RunTask"])):
        if target[key].given:
            if not target["roleArn"].given:
                yield "EventBridge needs a role to start a job. Set roleArn."
            yield from permission_problems(role_at(target, "roleArn"), actions)
