"""The tag that lists the teams that may submit to a Batch queue. `ecs-batch` writes it, and teams' roles obey it."""

from collections.abc import Iterable

from gpuyard.aws.iam import Conditions
from gpuyard.settings.names import shortened

TAG = "gpuyard:teams"
LONGEST_TAG = 256


def tag_value(teams: Iterable[str]) -> str:
    return f":{':'.join(shortened(team, 24) for team in sorted(teams))}:"


def closed_to(team: str) -> Conditions:
    key = f"aws:ResourceTag/{TAG}"
    return {"Null": {key: "false"}, "StringNotLike": {key: f"*{tag_value([team])}*"}}
