"""Finds updates that would fail because a value in the state has gone stale."""

from collections.abc import Callable
from datetime import UTC, datetime

from gpuyard.changes.state import State
from yard.deploy.engine.results import StackResult


def needs_refresh(previewed: StackResult, read_state: Callable[[], State]) -> bool:
    """Whether the preview updates a schedule whose recorded start time is past, which AWS would refuse."""
    updated = {
        step.deployed_urn for step in previewed.steps if (step.op, step.kind) == ("update", "aws.autoscaling.Schedule")
    }
    resources = read_state().resources if updated else []
    starts = (each["outputs"].get("startTime") for each in resources if each["urn"] in updated)
    return any(start and datetime.fromisoformat(start) < datetime.now(UTC) for start in starts)
