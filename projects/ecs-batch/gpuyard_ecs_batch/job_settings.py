"""The settings of Batch jobs and Fargate tasks."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import Field

from gpuyard.aws import iam
from gpuyard.aws.iam import ECR_IMAGE
from gpuyard.contracts import AwsArtifacts, AwsNetwork
from gpuyard.errors import Key, Problem
from gpuyard.fields import Name, Text, matching
from gpuyard.jobs import job_limits, packaged_launcher
from gpuyard.jobs.model import Container, Job, Mode, Variable
from gpuyard.jobs.mounts import CHECKPOINTS, Mount, MountPath, Storage, Use, checks, uses_of
from gpuyard.limits import batch, fargate
from gpuyard.limits.batch import Need
from gpuyard.limits.file_systems import LUSTRE_ON_FARGATE
from gpuyard.limits.registries import repository_problems
from gpuyard.project import Context
from gpuyard.settings.units import GIB, MIB, Size

PUBLIC_REGISTRIES = ("docker.io", "gcr.io", "ghcr.io", "nvcr.io", "public.ecr.aws", "quay.io")
ROOM_FOR_A_SECRET = 100
OWN_PATHS = (CHECKPOINTS, "/dev", "/gpuyard", packaged_launcher.NOTICES, "/proc", packaged_launcher.SCRATCH, "/sys")

SecretSource = Annotated[
    Text,
    matching(
        r"/[\w./-]+|arn:aws[a-z-]*:(ssm:[\w-]+:[0-9]{12}:parameter/[\w./-]+|secretsmanager:[\w-]+:[0-9]{12}:secret:[\w/+=.@:-]+)",
        "the ARN of a secret or a parameter, nor the path of a parameter. Never give the secret itself",
        may_be_secret=True,
    ),
]
RegistrySecret = Annotated[
    Text,
    matching(
        r"arn:aws[a-z-]*:secretsmanager:[\w-]+:[0-9]{12}:secret:[\w/+=.@-]+",
        "the ARN of a secret in Secrets Manager. Never give the password itself",
        may_be_secret=True,
    ),
]


class AwsContainer(Container):
    secrets: dict[Variable, SecretSource] = Field(default_factory=dict)
    """Environment variables that are filled with secrets when the container starts. Map each variable's name to the ARN
    of a Secrets Manager secret, or to the ARN or path of a Parameter Store parameter."""
    registry_credentials: RegistrySecret | None = None
    """The ARN of a Secrets Manager secret that holds the `username` and `password` for pulling the image from a private
    registry. Leave it out for ECR and for public images."""
    disk: Size | None = None
    """On Fargate only, the size of the container's temporary disk, from `21Gi` to `200Gi`. If you leave it out, the
    container gets 20Gi."""
    mounts: dict[MountPath, Mount] = Field(default_factory=dict)
    """The shared file systems to mount in the container, written as `/path: {fileSystem: NAME}`."""
    checkpoints: Storage = Field(default_factory=Storage)
    """A shared file system to keep checkpoints on, written as `{fileSystem: NAME}` and mounted at `/checkpoints`. By
    default they are kept in the team's folder of the S3 checkpoint bucket."""
    launcher: bool | None = None
    """Whether `command` runs under gpuyard's launcher, a wrapper that saves and restores checkpoints and needs `sh` and
    `python3` in the image. By default it does if the command starts with a well-known program such as `python`; sweeps,
    distributed jobs and jobs with `retries` or `idleTimeout` always use it."""

    @property
    def may_launch(self) -> bool:
        return self.launcher is not False and job_limits.leaves_room_for_the_launcher(self)

    @property
    def uses(self) -> list[Use]:
        return uses_of(self.mounts, self.checkpoints)

    def checkpoint_uri(self, artifacts: AwsArtifacts, name: str) -> str:
        if not self.checkpoints.file_system:
            return iam.checkpoint_uri(artifacts, self.team, name)
        return f"file://{PurePosixPath(CHECKPOINTS, self.checkpoints.folder, name)}"

    def mount_problems(self, context: Context, key: Key) -> Iterator[Problem]:
        yield from checks.on_aws(context, key, self.team, self.uses)
        if self.checkpoints.folder and not self.checkpoints.sources:
            yield Problem((*key, "checkpoints"), "This doesn't say whose folder it is. Name a `fileSystem`.")
        for use in uses_of(self.mounts):
            at, found = (*key, *use.key), use.file_system(context)
            if taken := next((own for own in OWN_PATHS if PurePosixPath(use.path).is_relative_to(own)), None):
                yield Problem(at, f"gpuyard uses {taken} itself. Choose another path.")
            if found and found.kind == "efs" and use.mount.folder:
                message = (
                    "ECS mounts a team's part of EFS only whole. Remove this, and find the folder under the mount."
                )
                yield Problem((*at, "folder"), message)

    def fargate_mount_problems(self, context: Context, key: Key) -> Iterator[Problem]:
        for use, _ in checks.lustres(context, self.uses):
            yield Problem((*key, *use.key, "fileSystem"), LUSTRE_ON_FARGATE)

    def fargate_need(self) -> Need:
        """Sizes the container for Fargate. Unset CPUs or memory default to the least that goes with the other."""
        memory = (self.memory or 0) // MIB
        cpus, least = fargate.smallest_size(self.cpus or (0 if memory else 1), memory) or (self.cpus or 1, memory)
        return Need(self.cpus or cpus, memory if self.cpus and memory else least)

    def disk_problems(self, key: Key) -> Iterator[Problem]:
        if self.disk and not fargate.MIN_DISK_GIB * GIB <= self.disk <= fargate.MAX_DISK_GIB * GIB:
            yield Problem((*key, "disk"), "Fargate offers 21Gi to 200Gi. Choose a size in that range.")

    def container_problems(self, context: Context, key: Key) -> Iterator[Problem]:
        yield from job_limits.on_aws(key, self, self.secrets)
        if self.launcher and not self.command:
            yield Problem((*key, "command"), "The launcher can't see an image's own command. Give the whole `command`.")
        if self.launcher is not False and not job_limits.leaves_room_for_the_launcher(self):
            message = "`command` and `env` leave no room for the launcher, which makes CHECKPOINT_DIR. Shorten them."
            yield Problem((*key, "env"), message, warning=not self.launcher)
        references = sum(
            len(name) * 2 + len(self.secrets.get(name, "")) + ROOM_FOR_A_SECRET
            for name in (*self.secrets, *self.secret_env)
        )
        if references > batch.MAX_DEFINITION_BYTES // 2:
            message = (
                "A definition holds 24 KiB, and these would take more than half. Keep several values in one secret."
            )
            yield Problem((*key, "secrets"), message)
        yield from self.mount_problems(context, key)
        if self.registry_credentials and ECR_IMAGE.match(self.image):
            message = "ECS signs in to ECR by itself, and refuses other credentials for it. Remove this."
            yield Problem((*key, "registryCredentials"), message)
        network = context.find(AwsNetwork)
        if artifacts := context.find(AwsArtifacts):
            start = f"{context.aws.account}.dkr.ecr.{context.aws.region}.amazonaws.com/{context.names.scope}/"
            for fault in repository_problems(self.image, start, artifacts.repositories):
                yield Problem((*key, "image"), fault)
        in_ecr = ECR_IMAGE.match(self.image)
        if network and not network.reaches_internet and in_ecr and in_ecr[2] != context.aws.region:
            yield Problem(
                (*key, "image"),
                f"The network has `nat: none`, so hosts reach ECR only in {context.aws.region}, and this image is in "
                f"{in_ecr[2]}. Copy or replicate it to {context.aws.region}.",
            )
        if network and not network.reaches_internet and not in_ecr:
            registry = self.image.partition("/")[0] if "/" in self.image else ""
            yield Problem(
                (*key, "image"),
                "The network has `nat: none`, so hosts reach only ECR. Push the image to a repository of `artifacts`.",
                warning="." in registry and registry not in PUBLIC_REGISTRIES,
            )


class Task(AwsContainer):
    """A container that runs on Fargate, outside Batch."""

    def problems(self, context: Context, key: Key) -> Iterator[Problem]:
        yield from context.environment.team_problems((*key, "team"), self.team)
        yield from self.container_problems(context, key)
        yield from self.image_problems(key, context.environment)
        yield from job_limits.on_fargate(key, self.fargate_need())
        yield from self.disk_problems(key)
        yield from self.fargate_mount_problems(context, key)


class QueuedJob(AwsContainer, Job):
    queue: Name = "default"
    """The name of the entry of `queues` that runs of this job are submitted to. That queue's pools decide which
    machines the job runs on."""

    @property
    def is_launched(self) -> bool:
        """Whether the launcher runs the command. One that may be arguments for an ENTRYPOINT is left alone."""
        wanted = packaged_launcher.is_whole_command(self.command) if self.launcher is None else self.launcher
        return self.needs_launcher or (wanted and job_limits.leaves_room_for_the_launcher(self))

    @property
    def needs_launcher(self) -> bool:
        return self.mode is not Mode.SINGLE or self.retries > 0 or bool(self.idle_timeout)

    def problems(self, context: Context, key: Key) -> Iterator[Problem]:
        yield from self.common_problems(key, context.environment)
        yield from self.container_problems(context, key)
        yield from job_limits.on_batch(key, self)
        if self.idle_timeout and self.launcher is False:
            yield Problem(
                (*key, "idleTimeout"), "Only the launcher watches the GPUs. Remove this, or `launcher: false`."
            )
        if self.mode is Mode.SWEEP and self.workers < batch.MIN_ARRAY_SIZE:
            yield Problem((*key, "workers"), f"A sweep on Batch has 2 to {batch.MAX_ARRAY_SIZE:,} workers. Set some.")
        if (self.mode is Mode.SWEEP or self.retries) and not self.command and self.mode is not Mode.DISTRIBUTED:
            yield Problem((*key, "command"), "Sweeps and retries start through a launcher. Give the whole `command`.")
