"""Enables Google's APIs, which are off in a new project."""

from typing import Any

import pulumi_gcp as gcp

from gpuyard.stack import Stack


def enable(stack: Stack[Any], *services: str) -> list[gcp.projects.Service]:
    """Enables some APIs. They stay on after a destroy, since other things in the project may use them."""
    return [
        gcp.projects.Service(name, service=f"{name}.googleapis.com", disable_on_destroy=False, opts=stack.on_gcp())
        for name in services
    ]
