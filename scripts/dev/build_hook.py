"""Puts each project's and pack's package at the top of the wheel, so that a new one needs no line in pyproject.toml."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Packages(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # An editable install finds them where they are.
        if version == "editable":
            return
        for folder in ("projects", "policies"):
            for marker in Path(self.root, folder).glob("*/gpuyard_*/__init__.py"):
                build_data["force_include"][str(marker.parent)] = marker.parent.name
