"""The base class of the EFS, Lustre and Filestore components."""

from typing import Any

import pulumi

from gpuyard.aws.adoption import Existing
from gpuyard.components import Component
from gpuyard.contracts import FileSystem
from gpuyard.stack import Stack
from gpuyard_file_systems.file_system_settings import SharedFileSystem
from gpuyard_file_systems.settings import Settings


class Shared(Component):
    record: FileSystem

    def __init__(
        self, stack: Stack[Settings], name: str, spec: SharedFileSystem, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__(stack, name, opts, renamed_from=spec.renamed_from)
        self.spec = spec
        self._declare()
        self.register_outputs({})

    def _declare(self) -> None:
        raise NotImplementedError

    def _existing(self, sdk_class: type[pulumi.CustomResource]) -> Existing | None:
        spec = self.spec
        return Existing(self.stack, sdk_class, spec.existing, self.name, spec.renamed_from) if spec.existing else None

    def _name_and_options(self, part: str = "", **options: Any) -> dict[str, Any]:
        """Returns a child's name and options, with an alias after a rename. Its name in the cloud mustn't change."""
        ending, earlier = f"/{part}" if part else "", self.spec.renamed_from
        on_cloud = self.stack.on_aws if self.spec.cloud == "aws" else self.stack.on_gcp
        return {
            "resource_name": self.name + ending,
            "opts": on_cloud(renamed_from=earlier and earlier + ending, **options),
        }

    @property
    def _invoke_options(self) -> pulumi.InvokeOptions:
        return pulumi.InvokeOptions(provider=self.stack.aws_provider)

    @property
    def _tags(self) -> dict[str, str]:
        return self.stack.tags() | {"Name": self.stack.names.of(self.name, limit=200)}
