"""Made-up machine images behind the public SSM parameters that name the latest ones."""

import hashlib
import re
from typing import Any

from moto.core.utils import utcnow
from moto.ec2.models import ec2_backends
from moto.ec2.models.amis import Ami
from moto.ssm.models import Parameter, SimpleSystemManagerBackend

from yard_sandbox.aws.patches import Method, around

# Only families that AWS publishes, so that a misspelt path fails here too.
PUBLISHED = re.compile(
    r"/aws/service/(deeplearning/ami/(x86_64|arm64)/base-oss-nvidia-driver-gpu-amazon-linux-2023/latest/ami-id"
    r"|ecs/optimized-ami/amazon-linux-2023/(arm64/|gpu/)?recommended/image_id"
    r"|ami-amazon-linux-latest/al2023-ami-(minimal-)?kernel-default-(x86_64|arm64))"
)

_release = 1


def publish_newer() -> None:
    global _release
    _release += 1


def add(ec2: Any, image: str, name: str, **details: Any) -> None:
    ec2.amis[image] = Ami(
        ec2,
        image,
        name=name,
        virtualization_type="hvm",
        root_device_type="ebs",
        root_device_name="/dev/xvda",
        region_name=f"{ec2.region_name}a",
        **details,
    )
    # It would look like something that a stack left behind.
    del ec2.snapshots[ec2.amis[image].ebs_snapshot.id]


@around(SimpleSystemManagerBackend)
def get_parameter(self: Any, original: Method, name: str) -> Any:
    if not PUBLISHED.fullmatch(name):
        return original(name)
    image = "ami-" + hashlib.sha256(f"{self.region_name}{name}{_release}".encode()).hexdigest()[:17]
    ec2 = ec2_backends[self.account_id][self.region_name]
    if image not in ec2.amis:
        amazons = {"owner_id": "137112412989", "owner_alias": "amazon", "public": True}
        add(ec2, image, f"{name} {_release}", architecture="arm64" if "arm64" in name else "x86_64", **amazons)
    return Parameter(self.account_id, name, image, "String", None, None, None, utcnow(), _release, "text")  # type: ignore[abstract]
