"""The settings that have been added since version 0.1.0."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from gpuyard.errors import Key
from gpuyard.settings.environment import Environment
from gpuyard.settings.settings_file import fold
from yard.repo.reference.tables import setting_keys
from yard.repo.scaffold import shipped

ENVIRONMENT = "environment"
FIRST_RELEASE = Path(__file__).with_name("first_release_settings.json")


@cache
def of(owner: str) -> list[str]:
    """Of a project or the ENVIRONMENT, such as `pools.<name>.teams`. A new section stands for all that is in it."""
    model = Environment if owner == ENVIRONMENT else shipped.example().model(owner)
    old = json.loads(FIRST_RELEASE.read_bytes())[owner]
    new = [key for key in (setting_keys(model) if model else ()) if key not in old]
    return [key for key in new if not any(key.startswith((f"{outer}.", f"{outer}[")) for outer in new)]


def used(owner: str, values: object) -> list[Key]:
    return [key for setting in of(owner) for key in _matches(values, setting.replace("[]", ".<name>").split("."))]


def _matches(value: object, steps: Sequence[str], key: Key = ()) -> Iterator[Key]:
    if not steps:
        yield key
    elif isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            if steps[0] == "<name>" or fold(str(name)) == fold(steps[0]):
                yield from _matches(item, steps[1:], (*key, name))
