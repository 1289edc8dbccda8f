"""Filestore, and its daily backups."""

import pulumi
import pulumi_gcp as gcp

from gpuyard.contracts import GcpNetwork
from gpuyard.gcp import apis
from gpuyard.settings.units import DAY
from gpuyard.stack import Stack
from gpuyard_file_systems.base import Shared
from gpuyard_file_systems.file_system_settings import FILESTORE_SHARE, FILESTORE_TIER
from gpuyard_file_systems.settings import Settings

RESOURCE_TYPE = "file.googleapis.com/Instance"


def enable_apis(stack: Stack[Settings]) -> pulumi.ResourceOptions:
    """Enables Filestore's APIs, and returns the options that make a resource wait for them."""
    return pulumi.ResourceOptions(depends_on=apis.enable(stack, "file", "backupdr"))


class SharedFilestore(Shared):
    kind = "gpuyard:file-systems:SharedFilestore"

    def _declare(self) -> None:
        stack, spec = self.stack, self.spec
        # Taking `renamedFrom` out again would change these names, and so replace what has them.
        self._cloud_name = stack.names.of(spec.renamed_from or self.name)
        network = pulumi.Output.concat(stack.upstream(GcpNetwork).gcp_network).apply(
            lambda path: path.rpartition("/")[2]
        )
        self.instance = gcp.filestore.Instance(
            name=self._cloud_name,
            location=spec.zone,
            tier=FILESTORE_TIER,
            file_shares={"name": FILESTORE_SHARE, "capacity_gb": spec.gib},
            networks=[{"network": network, "modes": ["MODE_IPV4"]}],
            deletion_protection_enabled=stack.environment.protect,
            labels=stack.labels(),
            **self._name_and_options(holds_data=True, ignore_changes=["name"]),
        )
        if spec.backups:
            self._backups()
        address = self.instance.networks.apply(lambda networks: (networks[0].ip_addresses or [""])[0])
        self.record = spec.record(self.name, id=self.instance.id, address=address, share=FILESTORE_SHARE)

    def _backups(self) -> None:
        region = self.stack.gcp.region
        self.vault = gcp.backupdisasterrecovery.BackupVault(
            backup_vault_id=self._cloud_name,
            location=region,
            backup_minimum_enforced_retention_duration=f"{DAY}s",
            labels=self.stack.labels(),
            **self._name_and_options(holds_data=True, ignore_changes=["backupVaultId"]),
        )
        plan = gcp.backupdisasterrecovery.BackupPlan(
            backup_plan_id=self._cloud_name,
            location=region,
            resource_type=RESOURCE_TYPE,
            backup_vault=self.vault.id,
            backup_rules=[
                {
                    "rule_id": "daily",
                    "backup_retention_days": self.spec.backup_days,
                    "standard_schedule": {
                        "recurrence_type": "DAILY",
                        "time_zone": "UTC",
                        "backup_window": {"start_hour_of_day": 0, "end_hour_of_day": 24},
                    },
                }
            ],
            **self._name_and_options(ignore_changes=["backupPlanId"]),
        )
        gcp.backupdisasterrecovery.BackupPlanAssociation(
            backup_plan_association_id=self._cloud_name,
            location=region,
            resource_type=RESOURCE_TYPE,
            resource=self.instance.id,
            backup_plan=plan.name,
            **self._name_and_options(ignore_changes=["backupPlanAssociationId"]),
        )
