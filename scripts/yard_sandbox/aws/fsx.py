"""FSx for Lustre: file systems that become available and can grow, and their links to buckets."""

import json
import secrets
from typing import Any

from moto.core.exceptions import JsonRESTError
from moto.ec2.models import ec2_backends
from moto.fsx.models import FileSystem
from moto.fsx.responses import FSxResponse

from gpuyard.limits.file_systems import lustre_size_problems
from yard_sandbox.aws.patches import Method, added_to, around

_links: dict[str, dict[str, Any]] = {}


def _refuse_odd_size(request: dict[str, Any], lustre: dict[str, Any]) -> None:
    if (size := request.get("StorageCapacity")) and lustre.get("DeploymentType") == "PERSISTENT_2":
        for problem in lustre_size_problems(size):
            raise JsonRESTError("BadRequest", problem)


@around(FSxResponse)
def create_file_system(self: Any, original: Method) -> Any:
    request = json.loads(self.body)
    _refuse_odd_size(request, request.get("LustreConfiguration", {}))
    made = self.fsx_backend.file_systems[json.loads(original())["FileSystem"]["FileSystemId"]]
    made.version = request.get("FileSystemTypeVersion")
    return json.dumps({"FileSystem": made.to_dict()})


@around(FileSystem)
def to_dict(self: Any, original: Method) -> Any:
    described = original() | {"Lifecycle": "AVAILABLE", "FileSystemTypeVersion": getattr(self, "version", None)}
    if lustre := described.get("LustreConfiguration"):
        usual = {"MountName": self.file_system_id[-8:], "LogConfiguration": {"Level": "DISABLED"}}
        described["LustreConfiguration"] = usual | lustre
    return described | {"NetworkInterfaceIds": _interfaces(self)}


def _interfaces(file_system: Any) -> list[str]:
    """Lists a file system's network interfaces, made on first use. FSx shows its security groups only there."""
    if not hasattr(file_system, "interfaces"):
        ec2: Any = ec2_backends[file_system.backend.account_id][file_system.backend.region_name]
        subnets = [each for each in ec2.describe_subnets() if each.id in file_system.subnet_ids]
        groups = file_system.security_group_ids or None
        file_system.interfaces = [ec2.create_network_interface(each, None, group_ids=groups).id for each in subnets]
    return list(file_system.interfaces)


@around(FSxResponse)
def delete_file_system(self: Any, original: Method) -> Any:
    going = self.fsx_backend.file_systems.get(self._get_param("FileSystemId"))
    for interface in getattr(going, "interfaces", ()):
        ec2_backends[self.current_account][self.region].delete_network_interface(interface)
    return original()


@around(FSxResponse)
def describe_file_systems(self: Any, original: Method) -> Any:
    if set(self._get_param("FileSystemIds") or ()) - self.fsx_backend.file_systems.keys():
        raise JsonRESTError("FileSystemNotFound", "No such file system.")
    return original()


@added_to(FSxResponse)
def update_file_system(self: Any) -> str:
    request = json.loads(self.body)
    file_system = self.fsx_backend.file_systems[request["FileSystemId"]]
    _refuse_odd_size(request, file_system.lustre_configuration or {})
    file_system.storage_capacity = request.get("StorageCapacity", file_system.storage_capacity)
    file_system.lustre_configuration = (file_system.lustre_configuration or {}) | request.get("LustreConfiguration", {})
    return json.dumps({"FileSystem": file_system.to_dict()})


def _described(response: Any, link: dict[str, Any]) -> dict[str, Any]:
    return link | {"Tags": response.fsx_backend.list_tags_for_resource(link["ResourceARN"])}


@added_to(FSxResponse)
def create_data_repository_association(self: Any) -> str:
    request, link_id = json.loads(self.body), f"dra-{secrets.token_hex(9)[:17]}"
    arn = f"arn:aws:fsx:{self.region}:{self.current_account}:association/{request['FileSystemId']}/{link_id}"
    self.fsx_backend.tagger.tag_resource(arn, request.pop("Tags", []))
    made = {"AssociationId": link_id, "ResourceARN": arn, "Lifecycle": "AVAILABLE", "ImportedFileChunkSize": 1024}
    _links[link_id] = made | request
    return json.dumps({"Association": _described(self, _links[link_id])})


@added_to(FSxResponse)
def describe_data_repository_associations(self: Any) -> str:
    asked = self._get_param("AssociationIds") or _links
    own = f":{self.region}:{self.current_account}:"
    found = [_links[each] for each in asked if each in _links and own in _links[each]["ResourceARN"]]
    return json.dumps({"Associations": [_described(self, link) for link in found]})


@added_to(FSxResponse)
def update_data_repository_association(self: Any) -> str:
    request = json.loads(self.body)
    _links[request["AssociationId"]] |= request
    return json.dumps({"Association": _described(self, _links[request["AssociationId"]])})


@added_to(FSxResponse)
def delete_data_repository_association(self: Any) -> str:
    link_id = self._get_param("AssociationId")
    _links.pop(link_id, None)
    return json.dumps({"AssociationId": link_id, "Lifecycle": "DELETING"})
