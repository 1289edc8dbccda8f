"""Reads the exemptions in a pack's configuration, which serve programs that have no environment file."""

from collections.abc import Collection, Iterator
from datetime import date
from typing import Any

from gpuyard.errors import Refusal, suggestion
from gpuyard.policy.host.findings import CitedExemption

OPTION = "exemptions"
FIELDS = ("rule", "resource", "reason", "until")
FORM = '{"rule": "keys-rotate", "resource": "<project>/<name>", "reason": "Why", "until": "2027-03-31"}'


def configured(entries: Any, rules: Collection[str]) -> Iterator[CitedExemption]:
    for entry in entries if isinstance(entries, list) else [entries]:
        if not isinstance(entry, dict) or set(entry) != set(FIELDS):
            raise Refusal(f"`{OPTION}` is a list, and each is written {FORM}.")
        if not all(isinstance(text, str) and text.strip() for text in entry.values()) or "/" not in entry["resource"]:
            raise Refusal(f"Each exemption is written {FORM}, with no part left empty.")
        if entry["rule"] not in rules:
            raise Refusal(f'This pack has no rule "{entry["rule"]}" to exempt from. {suggestion(entry["rule"], rules)}')
        try:
            until = date.fromisoformat(entry["until"])
        except ValueError:
            raise Refusal(f'An exemption\'s "until" is a date such as 2027-03-31, not "{entry["until"]}".') from None
        yield CitedExemption(entry["rule"], entry["resource"], entry["reason"], until)
