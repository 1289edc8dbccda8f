"""Finds, by their form, the ids in settings of things that exist outside the repo, such as a VPC or a policy."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from gpuyard.errors import InvalidSettings, Key, Problem
from gpuyard.settings import layout, stack_file
from gpuyard.settings.environment import Environment, read_environment
from gpuyard.settings.settings_file import SettingsFile, fold
from gpuyard.settings.units import GIB, parse_size


class Kind(StrEnum):
    VPC = "VPC"
    SUBNET = "subnet"
    SECURITY_GROUP = "security group"
    IMAGE = "machine image"
    SNAPSHOT = "snapshot"
    VOLUME = "volume"
    FILE_SYSTEM = "file system"
    RESERVATION = "capacity reservation"
    BUCKET = "bucket"
    GOOGLE_BUCKET = "Google bucket"
    POLICY = "policy"
    ROLE = "role"
    USER = "user"
    PERMISSION_SET = "permission set"
    KEY = "KMS key"
    SECRET = "secret"


_IAM, _REGIONAL = r"arn:aws[a-z-]*:iam::[0-9]{12}:", r"arn:aws[a-z-]*:{}:[a-z0-9-]+:[0-9]{{12}}:"
FORMS = {
    Kind.VPC: r"(vpc-[0-9a-f]+)",
    Kind.SUBNET: r"(subnet-[0-9a-f]+)",
    Kind.SECURITY_GROUP: r"(sg-[0-9a-f]+)",
    Kind.IMAGE: r"(ami-[0-9a-f]+)",
    Kind.SNAPSHOT: r"(snap-[0-9a-f]+)",
    Kind.VOLUME: r"(vol-[0-9a-f]+)",
    Kind.FILE_SYSTEM: r"(fs-[0-9a-f]+)",
    Kind.RESERVATION: r"(cr-[0-9a-f]+)",
    Kind.BUCKET: r"(?:s3://|arn:aws[a-z-]*:s3:::)([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])(?:/.*)?",
    Kind.GOOGLE_BUCKET: r"gs://([a-z0-9][a-z0-9._-]{1,220}[a-z0-9])(?:/.*)?",
    Kind.POLICY: r"(arn:aws[a-z-]*:iam::(?:[0-9]{12}|aws):policy/[\w+=,.@/-]+)",
    Kind.ROLE: rf"({_IAM}role/[\w+=,.@/-]+)",
    Kind.USER: rf"({_IAM}user/[\w+=,.@/-]+)",
    Kind.PERMISSION_SET: r"(?i:sso): *([\w+=,.@-]+)",
    Kind.KEY: rf"({_REGIONAL.format('kms')}(?:key|alias)/[\w/-]+)",
    Kind.SECRET: rf"({_REGIONAL.format('secretsmanager')}secret:[\w/+=.@-]+)(?::.*)?",
}
EC2_KINDS = (Kind.VPC, Kind.SUBNET, Kind.SECURITY_GROUP, Kind.IMAGE, Kind.SNAPSHOT, Kind.RESERVATION)
ADOPTED = (Kind.VOLUME, Kind.FILE_SYSTEM)
# These name what ci-access makes, or are only labels.
SKIPPED_KEYS = ("backend", "secretsprovider", "tags", "exemptions")
_ZONE = re.compile(r"[a-z]+(-[a-z]+)+-[0-9]+[a-z]")


@dataclass(frozen=True)
class ExternalId:
    """One mention of an external id, with what the settings around it expect of the resource."""

    kind: Kind
    id: str
    """An id or ARN, or the name of a bucket or permission set."""
    file: str = ""
    line: int = 1
    key: Key = ()
    zone: str | None = None
    vpc: str | None = None
    instance_type: str | None = None
    architecture: str | None = None
    size_gib: int | None = None
    is_block: bool = False
    """Whether a reservation is a Capacity Block."""
    settings: dict[str, str] = field(default_factory=dict, compare=False)
    """For a resource that is adopted, the settings beside its id, by their folded names."""

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


def named_in(root: Path, stack: str, environment_name: str, environment: Environment) -> list[ExternalId]:
    """Finds the ids in a stack's files as written, so a project needs no model. Skips a file it can't read."""
    files = [read_environment(root, environment_name)[0]]
    for path in sorted(root.glob(layout.stack_file("*", stack))):
        project = path.parent.name
        with suppress(InvalidSettings):
            files.append(stack_file.read(path, project, layout.stack_file(project, stack)).settings)
    return [
        found
        for file in files
        for name, value in file.values.items()
        if fold(name) not in SKIPPED_KEYS and not name.startswith("x-")
        for found in _ids_in(file, (name,), value, [file.values], environment)
    ]


def _ids_in(
    file: SettingsFile, key: Key, value: Any, around: list[dict[str, Any]], environment: Environment
) -> Iterator[ExternalId]:
    """Finds the ids in one value. `around` holds the enclosing sections, the innermost first."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _ids_in(file, (*key, name), item, [value, *around], environment)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _ids_in(file, (*key, index), item, around, environment)
    elif isinstance(value, str):
        for kind, form in FORMS.items():
            if found := re.fullmatch(form, value.strip().lower() if kind in ADOPTED else value.strip()):
                line = file.locate(Problem(key, "")).line
                details = _surroundings(key, around, environment) if kind in (*EC2_KINDS, *ADOPTED) else {}
                if kind in ADOPTED:
                    details["settings"] = {fold(name): str(each).lower() for name, each in around[0].items()}
                yield ExternalId(kind, found[1], file.name, line, key, **details)


def _surroundings(key: Key, around: list[dict[str, Any]], environment: Environment) -> dict[str, Any]:
    beside = {fold(name): value for name, value in around[0].items()}
    texts = [text for section in around for value in section.values() for text in _texts(value)]
    machine = next(filter(None, (environment.catalogue.ec2(text.lower()) for text in texts if "." in text)), None)
    size = None
    with suppress(ValueError):
        size = parse_size(beside.get("size")) // GIB
    return {
        "zone": next(filter(_ZONE.fullmatch, (str(each).lower() for each in (key[-1], *texts))), None),
        "vpc": next((text for text in texts if re.fullmatch(FORMS[Kind.VPC], text)), None),
        "instance_type": machine and machine.name,
        "architecture": machine and machine.architecture,
        "size_gib": size,
        "is_block": fold(str(beside.get("capacity"))) == "block",
    }


def _texts(value: Any) -> list[str]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]
