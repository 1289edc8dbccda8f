"""The S3 bucket of Pulumi's state, and the KMS key of the bucket and of stacks' secrets."""

import pulumi
import pulumi_aws as aws

from gpuyard.aws import storage
from gpuyard.components import Component
from gpuyard.contracts import CiAccess
from gpuyard.stack import Stack
from gpuyard_ci_access.settings import STATE_HISTORY_DAYS, Settings, key_alias


class AwsState(Component):
    kind = "gpuyard:ci-access:AwsState"

    def __init__(
        self, stack: Stack[Settings], name: str, access: CiAccess, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__(stack, name, opts)
        stack = self.stack
        self.key = key = storage.key(stack, "secrets", f"Pulumi's state and secrets of {stack.names.scope}")
        alias = aws.kms.Alias("secrets", name=key_alias(stack), target_key_id=key.key_id, opts=stack.on_aws())
        history = storage.old_versions_expire(STATE_HISTORY_DAYS)
        history["abort_incomplete_multipart_upload"] = {"days_after_initiation": 7}
        self.bucket = storage.bucket(stack, "state", access.state_bucket, key, [history], needs=alias)
        self.register_outputs({})
