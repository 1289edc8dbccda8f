"""Reads facts.json: AWS's API models and managed policies. scripts/dev/refresh_aws_facts.py writes that file."""

import json
from functools import cache
from pathlib import Path
from typing import Any


@cache
def facts() -> dict[str, dict[str, Any]]:
    tables: dict[str, dict[str, Any]] = json.loads(Path(__file__).with_suffix(".json").read_bytes())
    return tables
