"""ECS and Batch containers"""

from collections.abc import Iterator

from gpuyard.policy.resources import Resource
from gpuyard.policy.rules import resources, rule
from gpuyard.policy.views.containers import ECS_CONTAINERS, TASK_DEFINITION, Container, containers_of


@rule(ECS_CONTAINERS, advisory=True, whole_stack=True)
def jobs_do_not_run_as_their_execution_role(container: Container) -> Iterator[str]:
    """The execution role fetches secrets and images for ECS, often for many jobs. A job that holds it can too."""
    own, execution = container.task.first("taskRoleArn", "jobRoleArn"), container.task["executionRoleArn"]
    if not (own.given and execution.given):
        return
    if own.unknown or execution.unknown:
        first, second = (container.resource.target(arn, "aws.iam.Role") for arn in (own, execution))
        same = first is second
    else:
        same = own.text() == execution.text()
    if same:
        yield f"{own.path} is also the execution role. Give the job a role of its own."


@rule(resources(TASK_DEFINITION), advisory=True)
def tasks_keep_their_logs(task: Resource) -> Iterator[str]:
    """Unlike Batch, ECS throws a container's output away unless it is told where to send it."""
    for container in containers_of(task):
        if not container.spec["logConfiguration"].given:
            yield f"{container.spec.path} sends its output nowhere. Give it a logConfiguration."


@rule(resources("aws.ecs.Cluster"), advisory=True)
def ecs_clusters_are_monitored(cluster: Resource) -> Iterator[str]:
    """Container Insights is the only record of what a finished task used."""
    insights = [each for each in cluster["settings"].items() if each["name"].text() == "containerInsights"]
    if not {"enabled", "enhanced"} & {each["value"].word() for each in insights}:
        yield "Container Insights is off. Add the setting containerInsights with the value enabled."


@rule(resources("aws.ecs.Cluster"), advisory=True)
def ecs_exec_is_logged(cluster: Resource) -> Iterator[str]:
    """ECS Exec is a shell in a running task, with that task's role and secrets."""
    logging = cluster["configuration"]["executeCommandConfiguration"]["logging"]
    if logging.word() == "none":
        yield f"Commands run in tasks leave no record. Set {logging.path} to DEFAULT."


@rule(ECS_CONTAINERS, advisory=True)
def fargate_jobs_have_no_public_address(container: Container) -> Iterator[str]:
    """A job needs to reach out, never to be reached."""
    switch = container.task["networkConfiguration"]["assignPublicIp"]
    if switch.word() == "enabled":
        yield f"{switch.path} gives the job a public address. Disable it, and go out through NAT or VPC endpoints."
