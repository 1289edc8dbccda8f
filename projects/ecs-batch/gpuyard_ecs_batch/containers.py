"""Builds the container JSON of Batch and ECS. It holds only names known in advance, and only what AWS echoes back."""

from typing import Any

from gpuyard.contracts import AwsArtifacts
from gpuyard.jobs import packaged_launcher
from gpuyard.jobs.model import Mode
from gpuyard.jobs.workloads import GATHERING_SECONDS
from gpuyard.limits import batch, fargate
from gpuyard.settings.units import GIB, MIB
from gpuyard.stack import Stack
from gpuyard_ecs_batch import volumes
from gpuyard_ecs_batch.job_fit import Fit
from gpuyard_ecs_batch.job_settings import AwsContainer, Task
from gpuyard_ecs_batch.settings import Settings
from gpuyard_ecs_batch.teams import BatchTeam

Document = dict[str, Any]


def job_container(stack: Stack[Settings], name: str, fit: Fit, team: BatchTeam) -> Document:
    job, need = fit.job, fit.need
    amounts = {"VCPU": need.vcpus, "MEMORY": need.memory_mib, "GPU": need.gpus}
    variables = _job_variables(fit) | _launcher_variables(stack, name, fit)
    container: Document = _common(stack, name, job, team, variables) | {
        "command": [*packaged_launcher.words_on_aws(), *job.command] if job.is_launched else job.command,
        "enableExecuteCommand": True,
        "jobRoleArn": team.job.arn,
        "executionRoleArn": team.execution.arn,
        "resourceRequirements": [
            {"type": kind, "value": f"{amount:.10g}"} for kind, amount in amounts.items() if amount
        ],
    }
    container |= _on_fargate(fit) if fit.on_fargate else _on_hosts(fit)
    container["volumes"] = [*container.get("volumes", ()), *volumes.volumes(stack, job)]
    container["mountPoints"] = [*container.get("mountPoints", ()), *volumes.mount_points(job)]
    return _without_empty(container)


def task_container(stack: Stack[Settings], name: str, task: Task, team: BatchTeam) -> Document:
    container = _common(stack, name, task, team, {"WORKER_INDEX": "0", "WORKER_COUNT": "1"})
    own = {"name": "main", "essential": True, "command": task.command, "stopTimeout": fargate.MAX_STOP_SECONDS}
    return _without_empty(container | own | {"mountPoints": volumes.mount_points(task)})


def _common(stack: Stack[Settings], name: str, spec: AwsContainer, team: BatchTeam, own: dict[str, str]) -> Document:
    artifacts = stack.upstream(AwsArtifacts)
    places = {
        "CHECKPOINT_URI": spec.checkpoint_uri(artifacts, name),
        "DATA_URI": f"s3://{artifacts.data_bucket}",
    }
    secrets = team.secrets(stack, name, spec)
    taken = {secret["name"] for secret in secrets}
    variables = sorted((places | own | spec.plain_env).items())
    return {
        "image": spec.image,
        "repositoryCredentials": spec.registry_credentials and {"credentialsParameter": spec.registry_credentials},
        # Batch drops a variable that is empty, which would show as a change in every preview.
        "environment": [{"name": key, "value": value} for key, value in variables if value and key not in taken],
        "secrets": secrets,
        "logConfiguration": team.logging(name),
    }


def _job_variables(fit: Fit) -> dict[str, str]:
    job = fit.job
    variables = {"WORKER_COUNT": str(job.workers)} | ({} if job.needs_launcher else {"WORKER_INDEX": "0"})
    if not fit.on_fargate:
        # The AWS CLI would ask the host's metadata service, which jobs can't reach. Fargate sets these itself.
        variables |= dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), fit.context.aws.region)
    if job.retries:
        variables |= {"GPUYARD_RETRIES": str(job.retries), "GPUYARD_TIMEOUT": str(job.timeout)}
    if job.mode is Mode.DISTRIBUTED:
        variables |= {
            "GPUYARD_WAIT_SECONDS": str(job.wait_for_workers or GATHERING_SECONDS),
            "PET_NPROC_PER_NODE": "gpu" if job.gpus else "1",
            # Otherwise NCCL picks the ECS agent's bridge.
            "NCCL_SOCKET_IFNAME": "^lo,docker,ecs",
        }
    return variables | ({"FI_PROVIDER": "efa"} if fit.efa_cards else {})


def _launcher_variables(stack: Stack[Settings], name: str, fit: Fit) -> dict[str, str]:
    """Builds the launcher's variables. Every job gets them, as a command given at submission may need them."""
    artifacts = stack.upstream(AwsArtifacts)
    if not fit.job.may_launch:
        return {}
    places = stack.aws.region, artifacts.code_bucket, fit.job.checkpoint_uri(artifacts, name)
    seconds = batch.FARGATE_STOP_SECONDS if fit.on_fargate else batch.SPOT_NOTICE_SECONDS
    usage = packaged_launcher.endpoint("logs", stack.aws.region) + stack.names.path("usage", fit.job.team)
    own = {"GPUYARD_GPUS": str(fit.need.gpus), "GPUYARD_USAGE": usage}
    return packaged_launcher.variables_on_aws(*places, on_hosts=not fit.on_fargate, stop_seconds=seconds) | own


def _on_fargate(fit: Fit) -> Document:
    return {
        "fargatePlatformConfiguration": {"platformVersion": "LATEST"},
        "networkConfiguration": {"assignPublicIp": "DISABLED"},
        "ephemeralStorage": {"sizeInGiB": fit.job.disk // GIB} if fit.job.disk else None,
    }


def _on_hosts(fit: Fit) -> Document:
    paths = [f"/dev/infiniband/uverbs{index}" for index in range(fit.efa_cards)]
    devices = [{"hostPath": path, "containerPath": path, "permissions": ["READ", "WRITE", "MKNOD"]} for path in paths]
    shared_mib = fit.job.shared_memory // MIB if fit.job.shared_memory else max(1, fit.need.memory_mib // 2)
    return {
        "linuxParameters": _without_empty({"sharedMemorySize": shared_mib, "devices": devices}),
        # With no path on the host, the volume is the job's alone and goes when the job does.
        "volumes": [{"name": "scratch"}, {"name": "notices", "host": {"sourcePath": packaged_launcher.HOST_NOTICES}}],
        "mountPoints": [
            {"sourceVolume": "scratch", "containerPath": packaged_launcher.SCRATCH, "readOnly": False},
            {"sourceVolume": "notices", "containerPath": packaged_launcher.NOTICES, "readOnly": True},
        ],
        "ulimits": [{"name": "memlock", "softLimit": -1, "hardLimit": -1}] if fit.job.gpus or devices else None,
    }


def _without_empty(document: Document) -> Document:
    return {key: value for key, value in document.items() if value}
