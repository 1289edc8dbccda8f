"""An EFS file system, with an access point for each team."""

import pulumi
import pulumi_aws as aws

from gpuyard.aws import iam
from gpuyard.aws.adoption import Existing
from gpuyard.contracts import AwsArtifacts, AwsNetwork, Id, Subnet
from gpuyard.limits.file_systems import NFS_PORT
from gpuyard.settings.names import group_prefix, shortened
from gpuyard_file_systems.base import Shared

# Whoever a container runs as, EFS takes it for this user, so a team's jobs and hosts can all change each other's files.
OWNER = 1000
KEPT_WHEN_ADOPTED = ("lifecyclePolicies", "performanceMode", "provisionedThroughputInMibps", "throughputMode")


class SharedEfs(Shared):
    kind = "gpuyard:file-systems:SharedEfs"

    def _declare(self) -> None:
        stack, existing = self.stack, self._existing(aws.efs.FileSystem)
        self.file_system = self._adopted(existing) if existing else self._new()
        # An adopted one keeps the backups that it came with, unless they are gpuyard's to turn off.
        if self.spec.backups or not existing or existing.has("aws.efs.BackupPolicy"):
            aws.efs.BackupPolicy(
                file_system_id=self.file_system.id,
                backup_policy={"status": "ENABLED" if self.spec.backups else "DISABLED"},
                **self._name_and_options(retain_on_delete=True if existing else None),
            )
        if not existing or existing.has("aws.efs.MountTarget") or not existing["number_of_mount_targets"]:
            self._connect()
        elif not existing.record:
            pulumi.log.warn(
                f"{existing.id} has mount targets, so it keeps those and its policy, and its clients aren't disturbed. "
                f"They must let TCP {NFS_PORT} in from the network's private subnets, in every zone."
            )
        self.access_points = {team: self._access_point(team) for team in self.spec.teams_in(stack)}
        points = {team: point.id for team, point in self.access_points.items()}
        self.record = self.spec.record(self.name, id=self.file_system.id, access_points=points)

    def _new(self) -> aws.efs.FileSystem:
        return aws.efs.FileSystem(
            encrypted=True,
            kms_key_id=self.stack.upstream(AwsArtifacts).key_arn,
            throughput_mode="elastic",
            lifecycle_policies=[
                {"transition_to_ia": "AFTER_30_DAYS"},
                {"transition_to_primary_storage_class": "AFTER_1_ACCESS"},
            ],
            tags=self._tags,
            **self._name_and_options(holds_data=True),
        )

    def _adopted(self, existing: Existing) -> aws.efs.FileSystem:
        existing.require(
            {
                "encrypted": (bool(existing["encrypted"]), True),
                "zone": (existing["availability_zone_name"] or "every zone", "every zone"),
            }
        )
        return aws.efs.FileSystem(
            encrypted=True,
            kms_key_id=existing["kms_key_id"],
            tags=existing.tags(self._tags),
            **self._name_and_options(
                holds_data=True, **existing.options(left_alone=KEPT_WHEN_ADOPTED, changed=["tags"])
            ),
        )

    def _connect(self) -> None:
        """Declares the policy, security group and mount targets through which the network's subnets reach it."""
        network = self.stack.upstream(AwsNetwork)
        # With no policy, every client has full access. With this one, only roles that are granted an access point.
        in_the_clear = iam.deny(
            ["elasticfilesystem:Client*"], ["*"], {"Bool": {"aws:SecureTransport": "false"}}, to={"AWS": "*"}
        )
        policy = aws.efs.FileSystemPolicy(
            file_system_id=self.file_system.id, policy=iam.document([in_the_clear]), **self._name_and_options()
        )
        ranges = [self._range_of(subnet) for subnet in network.private_subnets]
        self.group = aws.ec2.SecurityGroup(
            name_prefix=group_prefix(self.name),
            vpc_id=network.vpc_id,
            description="NFS from the subnets of jobs and hosts",
            ingress=[
                {
                    "protocol": "tcp",
                    "from_port": NFS_PORT,
                    "to_port": NFS_PORT,
                    "cidr_blocks": ranges,
                    "description": "NFS",
                }
            ],
            tags=self._tags,
            **self._name_and_options(),
        )
        self.mount_targets = {
            subnet.zone: aws.efs.MountTarget(
                file_system_id=self.file_system.id,
                subnet_id=subnet.id,
                security_groups=[self.group.id],
                # A zone has room for one, and none may be there before the policy is.
                **self._name_and_options(subnet.zone, depends_on=[policy], delete_before_replace=True),
            )
            for subnet in network.private_subnets
        }

    def _range_of(self, subnet: Subnet) -> Id:
        if subnet.cidr:
            return subnet.cidr
        return aws.ec2.get_subnet_output(id=subnet.id, opts=self._invoke_options).cidr_block

    def _access_point(self, team: str) -> aws.efs.AccessPoint:
        return aws.efs.AccessPoint(
            file_system_id=self.file_system.id,
            posix_user={"uid": OWNER, "gid": OWNER},
            root_directory={
                # EFS takes 100 characters.
                "path": f"/teams/{shortened(team, 90)}",
                "creation_info": {"owner_uid": OWNER, "owner_gid": OWNER, "permissions": "0775"},
            },
            tags=self.stack.tags(team),
            **self._name_and_options(team),
        )
