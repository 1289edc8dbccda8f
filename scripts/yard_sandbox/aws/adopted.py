"""Empty stand-ins for the volumes and file systems that `existing` names, made to agree with their settings."""

from typing import Any
from unittest.mock import patch

from moto.ec2.models import ec2_backends, elastic_block_store
from moto.efs.models import efs_backends
from moto.fsx.models import fsx_backends

from gpuyard.settings.external_ids import ExternalId, Kind
from gpuyard.settings.units import DAY, parse_duration

_SEEN: set[tuple[str, str, str]] = set()


def stand_in(account: str, region: str, thing: ExternalId) -> None:
    """Makes a stand-in only once, so that what was changed or deleted in the sandbox stays so."""
    make = _volume if thing.kind is Kind.VOLUME else _lustre if thing.settings.get("kind") == "lustre" else _efs
    if (account, region, thing.id) not in _SEEN and make(account, region, thing):
        _SEEN.add((account, region, thing.id))


def _volume(account: str, region: str, thing: ExternalId) -> bool:
    ec2: Any = ec2_backends[account][region]
    if thing.id not in ec2.volumes:
        given, type_ = thing.settings, thing.settings.get("type", "gp3")
        with patch.object(elastic_block_store, "random_volume_id", lambda: thing.id):
            ec2.create_volume(
                thing.size_gib or 1,
                thing.zone,
                encrypted=True,
                kms_key_id=given.get("key"),
                volume_type=type_,
                iops=int(given.get("iops", 3000)),
                throughput=int(given.get("throughput", 125)) if type_ == "gp3" else None,
            )
    return True


def _efs(account: str, region: str, thing: ExternalId) -> bool:
    efs: Any = efs_backends[account][region]
    if thing.id not in efs.file_systems_by_id:
        with patch("moto.efs.models.mock_random.get_random_hex", lambda *_: thing.id.removeprefix("fs-")):
            efs.create_file_system(thing.id, None, True, _key(account, region), None, None, None, False, [])
    return True


def _lustre(account: str, region: str, thing: ExternalId) -> bool:
    """Makes a Lustre file system, or returns False if the environment's network has no subnet for it yet."""
    backend: Any = fsx_backends[account][region]
    if thing.id in backend.file_systems:
        return True
    subnets = ec2_backends[account][region].describe_subnets()
    subnet = next((each for each in subnets if each.availability_zone == thing.zone and not each.default_for_az), None)
    if subnet is None:
        return False
    given = thing.settings
    days = 0 if given.get("backups") == "false" else parse_duration(given.get("keepbackups", "35d")) // DAY
    lustre = {
        "DeploymentType": "PERSISTENT_2",
        "PerUnitStorageThroughput": int(given.get("throughput", 250)),
        "AutomaticBackupRetentionDays": days,
        "DataCompressionType": "NONE",
    }
    key = _key(account, region)
    made = backend.create_file_system(
        thing.id, "LUSTRE", thing.size_gib, "SSD", [subnet.id], [], None, key, None, lustre, None, None, None
    )
    del backend.file_systems[made.file_system_id]
    made.resource_arn, made.dns_name = (
        each.replace(made.file_system_id, thing.id) for each in (made.resource_arn, made.dns_name)
    )
    made.file_system_id, backend.file_systems[thing.id] = thing.id, made
    return True


def _key(account: str, region: str) -> str:
    return f"arn:aws:kms:{region}:{account}:key/00000000-0000-0000-0000-000000000000"
