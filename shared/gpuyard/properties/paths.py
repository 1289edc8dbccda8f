"""Pulumi's property paths, such as `rules[0].expiration`, and what `ignore_changes` does with them."""

import json
import re
from typing import Any

Path = tuple[str | int, ...]

_PATH_STEP = re.compile(r'\[(\d+)\]|\[("(?:[^"\\]|\\.)*")\]|\[(\*)\]|([^.\[]+)')


def dig(value: Any, *path: str | int) -> Any:
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and -len(value) <= step < len(value):
            value = value[step]
        else:
            return None
    return value


def parse_path(text: str) -> Path:
    return tuple(
        int(index) if index else json.loads(quoted) if quoted else star or plain
        for index, quoted, star, plain in _PATH_STEP.findall(text)
    )


def ignoring(paths: list[str], inputs: dict[str, Any], deployed: dict[str, Any]) -> dict[str, Any]:
    """Returns the inputs, with the deployed value wherever changes are to be ignored."""

    def keep(new: Any, old: Any, path: Path) -> Any:
        if not path:
            return old
        if isinstance(new, list):
            steps = [index for index in range(len(new)) if path[0] in ("*", index)]
            return [keep(item, dig(old, at), path[1:]) if at in steps else item for at, item in enumerate(new)]
        if not isinstance(new, dict):
            return new
        keys = [*new, *(old or {})] if path[0] == "*" else [path[0]]
        return new | {key: keep(new.get(key), dig(old, key), path[1:]) for key in keys}

    for path in paths:
        inputs = keep(inputs, deployed, parse_path(path))
    return inputs


def show_path(path: Path) -> str:
    steps = (f".{step}" if str(step).isidentifier() else f"[{json.dumps(step, ensure_ascii=False)}]" for step in path)
    return "".join(steps).removeprefix(".")


def is_within(path: Path, parent: Path) -> bool:
    return len(path) >= len(parent) and all(wanted in ("*", step) for wanted, step in zip(parent, path, strict=False))
