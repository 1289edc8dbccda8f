"""Reads the rules by which buckets and repositories delete what they hold, into one form."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpuyard.changes.inputs import Inputs, plain
from gpuyard.properties import at, each_at, number_at
from gpuyard.settings.units import DAY


def days_of(count: float) -> str:
    return "1 day" if count == 1 else f"{count:g} days"


@dataclass(frozen=True)
class Expiry:
    """A rule that deletes `what`, within `scope`, beyond `limit`."""

    what: str
    limit: float
    scope: Any
    unit: str = "days"

    def covers(self, other: "Expiry") -> bool:
        same = (self.what, self.unit) == (other.what, other.unit)
        return same and self.limit <= other.limit and self.scope in ({}, other.scope)

    def __str__(self) -> str:
        beyond = f"older than {days_of(self.limit)}" if self.unit == "days" else f"beyond the newest {self.limit:g}"
        return f"{self.what} {beyond} would be deleted"


def on_s3(inputs: Inputs) -> Iterator[Expiry]:
    for rule in (rule for rule in each_at(inputs, "rules") if rule.get("status") == "Enabled"):
        scope = plain({key: rule.get(key) for key in ("filter", "prefix")})
        if days := number_at(rule, "expiration.days"):
            yield Expiry("objects", days, scope)
        if date := at(rule, "expiration.date"):
            yield Expiry(f"from {date}, objects", 0, scope)
        if days := number_at(rule, "noncurrentVersionExpiration.noncurrentDays"):
            spared = plain({"newer": at(rule, "noncurrentVersionExpiration.newerNoncurrentVersions")})
            yield Expiry("earlier versions", days, scope | spared)


def on_gcs(inputs: Inputs) -> Iterator[Expiry]:
    for rule in (rule for rule in each_at(inputs, "lifecycleRules") if at(rule, "action.type") == "Delete"):
        scope = {key: item for key, item in plain(rule.get("condition") or {}).items() if not key.startswith("send")}
        if scope.get("withState") == "ANY":
            del scope["withState"]
        if days := scope.pop("daysSinceNoncurrentTime", None):
            yield Expiry("earlier versions", days, scope)
        elif count := scope.pop("numNewerVersions", None):
            yield Expiry("earlier versions", count, scope, "versions")
        else:
            yield Expiry("objects", scope.pop("age", 0), scope)


def on_ecr(inputs: Inputs) -> Iterator[Expiry]:
    policy = inputs.get("policy") or {}
    for rule in each_at(json.loads(policy) if isinstance(policy, str) else policy, "rules"):
        if at(rule, "action.type") == "expire":
            scope = plain(rule["selection"])
            yield Expiry("images", scope.pop("countNumber", 0), scope, scope.get("countUnit", "images"))


def on_artifact_registry(inputs: Inputs) -> Iterator[Expiry]:
    for rule in each_at(inputs, "cleanupPolicies"):
        if rule.get("action") == "DELETE" and not inputs.get("cleanupPolicyDryRun"):
            scope = plain(rule.get("condition") or {})
            age = re.fullmatch(r"([0-9.]+)([smhd])", scope.pop("olderThan", ""))
            days = float(age[1]) / {"s": DAY, "m": 24 * 60, "h": 24, "d": 1}[age[2]] if age else 0
            yield Expiry("images", days, scope)
