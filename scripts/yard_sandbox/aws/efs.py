"""EFS: the calls that change a backup policy or remove a file system's policy."""

import json
from typing import Any

from moto.efs.responses import EFSResponse

from yard_sandbox.aws.patches import added_to


def _file_system(response: Any) -> Any:
    _, [found] = response.efs_backend.describe_file_systems(file_system_id=response._get_param("FileSystemId"))
    return found


@added_to(EFSResponse)
def put_backup_policy(self: Any) -> str:
    _file_system(self)._backup = self._get_param("BackupPolicy")["Status"] == "ENABLED"
    return describe_backup_policy(self)  # type: ignore[no-any-return]


@added_to(EFSResponse)
def describe_backup_policy(self: Any) -> str:
    return json.dumps({"BackupPolicy": _file_system(self).backup_policy or {"Status": "DISABLED"}})


@added_to(EFSResponse)
def delete_file_system_policy(self: Any) -> str:
    _file_system(self).file_system_policy = None
    return "{}"
