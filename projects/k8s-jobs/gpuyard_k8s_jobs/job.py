"""A job's settings."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, Field

from gpuyard import jobs
from gpuyard.fields import Distinct, Many, Name, Section, Text, Word, matching, shown
from gpuyard.limits import kubernetes
from gpuyard.mounts import Mount, MountPath, Storage, Use, uses_of
from gpuyard.mounts.settings import ObjectName
from gpuyard.units import Duration

DIGEST_LENGTH = 8


def _label_key(value: str) -> str:
    if not kubernetes.is_label_key(value):
        raise ValueError(f"{shown(value)} is not a label's key. Write it like example.com/pool.")
    return value


def _label_value(value: str) -> str:
    if not kubernetes.is_label_value(value):
        raise ValueError(f"{shown(value)} is not a label's value. Use up to 63 letters, digits and -_.")
    return value


LabelKey = Annotated[Text, AfterValidator(_label_key)]
LabelValue = Annotated[Text, AfterValidator(_label_value)]
SecretKey = Annotated[
    Text, matching(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?/[A-Za-z0-9._-]{1,253}", "<secret>/<key>, such as hub/token")
]


class Effect(Word):
    NO_SCHEDULE = "NoSchedule"
    PREFER_NO_SCHEDULE = "PreferNoSchedule"
    NO_EXECUTE = "NoExecute"


class Toleration(Section):
    key: LabelKey
    """The taint's key."""
    value: LabelValue | None = None
    """Its value. Defaults to any."""
    effect: Effect | None = None
    """Its effect. Defaults to any."""


class Job(jobs.Job):
    start: bool = True
    """`false` declares the job for `yard job submit` without running it."""
    pool: Name | None = None
    """A pool of `gke-cluster`. Defaults to the one named `default`, or the only one."""
    queue: Annotated[ObjectName, AfterValidator(_label_value)] | None = None
    """A Kueue LocalQueue of your own in the team's namespace. With `kueue`, it defaults to the team's."""
    files: Distinct[Text] = Field(default_factory=list)
    """Files or folders of the repo, relative to this project. They appear in `/files`, the working directory."""
    secrets: dict[jobs.Variable, SecretKey] = Field(default_factory=dict)
    """Variables filled from Secrets in the team's namespace, each as `<secret>/<key>`."""
    image_pull_secrets: Distinct[ObjectName] = Field(default_factory=list)
    """Secrets in the team's namespace that hold a registry's credentials."""
    mounts: dict[MountPath, Mount] = Field(default_factory=dict)
    """By path. One that names no file system, bucket or claim is the environment's data bucket."""
    checkpoints: Storage = Field(default_factory=Storage)
    """What is mounted at `/checkpoints`. Defaults to the team's bucket."""
    node_selector: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    """Labels that its nodes must have, besides the pool's."""
    tolerations: Many[Toleration] = Field(default_factory=list)
    """Taints that it accepts, besides the pool's."""
    grace_period: Duration | None = None
    """The time between SIGTERM and SIGKILL. Defaults to 30s."""
    exits_zero_on_sigterm: bool = False
    """Set it if the program does. The launcher then runs the command, so that a preempted worker resumes."""
    launcher: bool = False
    """Starts `command` through the launcher, which checks the GPUs and reports their use, even if nothing needs it."""

    @property
    def uses(self) -> list[Use]:
        return uses_of(self.mounts, self.checkpoints)

    @property
    def is_launched(self) -> bool:
        needs_it = self.mode is jobs.Mode.DISTRIBUTED or self.exits_zero_on_sigterm or bool(self.idle_timeout)
        return self.launcher or needs_it

    def digest(self, files: Mapping[str, bytes]) -> str:
        """Of what the user wrote alone, so that no upgrade, new default or rotated secret starts the job again."""
        written = self.model_dump(mode="json", exclude_defaults=True, exclude={"start", "env", "files"})
        contents = {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}
        whole = json.dumps([written, self.plain_env, list(self.secret_env), contents], sort_keys=True)
        return hashlib.sha256(whole.encode()).hexdigest()[:DIGEST_LENGTH]
