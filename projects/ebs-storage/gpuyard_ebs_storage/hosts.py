"""Training hosts. A host can be replaced at any time, and its volumes stay as they are."""

from collections.abc import Mapping

import pulumi
import pulumi_aws as aws

from gpuyard.aws import iam, mounts
from gpuyard.aws.hosts import choices, launch, startup
from gpuyard.aws.roles import ServiceRole
from gpuyard.components import Component
from gpuyard.contracts import AwsArtifacts, AwsNetwork, Id
from gpuyard.settings.units import GIB
from gpuyard.stack import Stack
from gpuyard_ebs_storage.settings import SCRIPTS, Host, Settings


class TrainingHost(Component):
    kind = "gpuyard:ebs-storage:TrainingHost"

    def __init__(
        self,
        stack: Stack[Settings],
        name: str,
        host: Host,
        volumes: Mapping[str, Id],
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(stack, name, opts)
        stack = self.stack
        artifacts, [machine] = stack.upstream(AwsArtifacts), choices.machines(stack, [host.instance_type])
        orders = _declare_orders(stack, name, host, volumes)
        reading = iam.allow(["ssm:GetParameter"], [stack.aws.arn("ssm", f"parameter{orders}")])
        self.role = ServiceRole(
            stack,
            "host",
            name,
            "ec2",
            [*startup.host_access(stack, artifacts, host.team), reading, *mounts.access(stack, host.team, host.uses)],
            team=host.team,
            acts_for_team=True,
        )
        # The provider doesn't read a block's market type back, and would replace the host at every deploy for it.
        # So that is ignored, and the block is part of the name.
        block = host.reserved.block
        self.instance = aws.ec2.Instance(
            f"{name}-{block}" if block else name,
            ami=launch.image_of(stack, name, host, machine, startup.image_source(machine)).id,
            instance_type=machine.name,
            availability_zone=stack.settings.zone_of(host),
            subnet_id=stack.upstream(AwsNetwork).subnet_ids(stack.settings.zone_of(host))[0],
            vpc_security_group_ids=[
                launch.security_group(stack, name, host.team).id,
                *mounts.security_groups(stack, host.uses),
            ],
            iam_instance_profile=self.role.instance_profile().name,
            metadata_options=launch.METADATA,
            root_block_device={
                "volume_type": "gp3",
                "volume_size": host.disk // GIB,
                "encrypted": True,
                "kms_key_id": artifacts.key_arn,
                "tags": stack.tags(host.team),
            },
            instance_initiated_shutdown_behavior="stop",
            user_data=host.user_data(stack, name, SCRIPTS, {"GPUYARD_ORDERS": orders}),
            tags=stack.tags(host.team) | {"Name": stack.names.of(name, limit=200)},
            # User data runs only at a first boot, so changing it would restart the host for nothing.
            opts=stack.on_aws(ignore_changes=["userData", "instanceMarketOptions"] if block else ["userData"]),
            **host.reserved.launch_arguments,
        )
        self.attachments = {each: self._attach(each, volumes[each]) for each in host.volumes}
        self.register_outputs({})

    def _attach(self, name: str, volume_id: Id) -> aws.ec2.VolumeAttachment:
        volume = self.stack.settings.volumes[name]
        return aws.ec2.VolumeAttachment(
            name,
            volume_id=volume_id,
            instance_id=self.instance.id,
            device_name=volume.device_name(name),
            # A clean shutdown unmounts the volume. It attaches to one host at a time, so the old link goes first.
            stop_instance_before_detaching=True,
            opts=self.stack.on_aws(
                delete_before_replace=True,
                renamed_from=volume.renamed_from,
                # The usual device follows from the volume's name, and a new name mustn't stop the host.
                ignore_changes=None if volume.device else ["deviceName"],
            ),
        )


def _declare_orders(stack: Stack[Settings], name: str, host: Host, volumes: Mapping[str, Id]) -> str:
    """Declares the parameter that the host's agent polls, so that a new mount or idle time needs no restart."""
    lines: list[Id] = []
    for volume, folder in sorted(host.volumes.items()):
        spec = stack.settings.volumes[volume]
        # Only a new one may be formatted.
        state = "restored" if spec.restore_from or spec.existing else "new"
        lines.append(pulumi.Output.concat("mount ", volumes[volume], f" {folder} {state}\n"))
    path = stack.names.path("hosts", name)
    aws.ssm.Parameter(
        f"orders-{name}",
        name=path,
        type="String",
        insecure_value=pulumi.Output.concat(
            *lines, mounts.orders(stack, host.team, host.uses), f"idle {host.idle_limit or 0}"
        ),
        tags=stack.tags(host.team),
        opts=stack.on_aws(),
    )
    return path
