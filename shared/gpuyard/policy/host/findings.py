"""What the packs report, and how to read it back from the engine's policy events.

A level belongs to a rule, so whatever isn't a plain violation is reported through a notice: an advisory rule that
every pack has. This module writes their messages and parses them, so that the two can't drift apart.
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from gpuyard.settings.environment import Exemption


class Kind(StrEnum):
    """What a finding is. Each kind but the first is also the name of its notice."""

    VIOLATION = "violation"
    EXEMPTED = "exemption-in-use"
    EXPIRED = "exemption-expired"
    UNJUDGED = "unjudged"


NOTICES = {
    Kind.EXEMPTED: "An exemption covers a finding.",
    Kind.EXPIRED: "An exemption has passed its end date and no longer covers a finding.",
    Kind.UNJUDGED: "A rule needs a value that it can't read, so the resource has neither passed nor failed.",
}

_COLOUR = re.compile(r"<\{%.*?%\}>|\x1b\[[0-9;]*m")
_EXEMPTION = re.compile(
    r'The exemption from (?P<rule>\S+) for (?P<pattern>"(?:[^"\\]|\\.)*") (?:lasts until|ended on) '
    r"(?P<until>\d{4}-\d\d-\d\d): (?P<reason>[^\n]*)\n(?P<message>.*)",
    re.DOTALL,
)
_GAP = re.compile(r"(?P<rules>[\w, -]+) could not judge (?P<path>.*): [^:]*")
_REVISION = re.compile(r"@[0-9a-z]+$")
_URN_LINE = "\nResource: "


@dataclass(frozen=True)
class CitedExemption:
    rule: str
    resource: str
    reason: str
    until: date


ExemptionLike: TypeAlias = "Exemption | CitedExemption"


@dataclass(frozen=True)
class Finding:
    kind: Kind
    rules: tuple[str, ...]
    """The rule that was broken or exempted, or all those that one unknown property stopped."""
    message: str
    """One line, with neither colours nor the URN."""
    exemption: CitedExemption | None = None
    unjudged_property: str | None = None

    @property
    def rule(self) -> str:
        return ", ".join(self.rules)


def classify(policy_name: str, message: str) -> Finding:
    """Reads a policy event. Whatever another author's pack reports is a violation."""
    text = _COLOUR.sub("", message).partition(_URN_LINE)[0].strip()
    if policy_name in (Kind.EXEMPTED, Kind.EXPIRED) and (found := _EXEMPTION.fullmatch(text)):
        until = date.fromisoformat(found["until"])
        cited = CitedExemption(found["rule"], json.loads(found["pattern"]), found["reason"], until)
        return Finding(Kind(policy_name), (cited.rule,), found["message"], exemption=cited)
    if policy_name == Kind.UNJUDGED and (found := _GAP.fullmatch(text)):
        return Finding(Kind.UNJUDGED, tuple(found["rules"].split(", ")), text, unjudged_property=found["path"])
    return Finding(Kind.VIOLATION, (policy_name,), " ".join(text.split()))


def covers(exemption: ExemptionLike, rule: str, project: str, name: str) -> bool:
    """Whether an exemption names this rule and resource, whatever its date."""
    # A Kubernetes Job is named `<job>@<hash>`, and its exemption must outlive a change of the hash.
    spellings = {f"{project}/{name}", f"{project}/{_REVISION.sub('', name)}"}
    return exemption.rule == rule and any(
        resource == exemption.resource or fnmatchcase(resource, exemption.resource) for resource in spellings
    )


def unused_exemptions(
    exemptions: Iterable["Exemption"], findings: Iterable[Finding], previewed: Iterable[str], projects: Iterable[str]
) -> list["Exemption"]:
    """The exemptions that no finding cites.

    Of an environment's `projects`, only the `previewed` ones ran to the end. An exemption that may belong to
    one of the others isn't called unused.
    """
    cited = {(each.rule, each.resource, each.until) for finding in findings if (each := finding.exemption)}
    unseen = set(projects) - set(previewed)
    return [
        exemption
        for exemption in exemptions
        if (exemption.rule, exemption.resource, exemption.until) not in cited
        and not any(fnmatchcase(project, exemption.resource.partition("/")[0]) for project in unseen)
    ]


def violation_text(message: str, urn: str) -> str:
    return f"{_one_line(message)}{_URN_LINE}{_one_line(urn)}"


def exemption_text(exemption: ExemptionLike, expired: bool, message: str, urn: str) -> str:
    term = f"{'ended on' if expired else 'lasts until'} {exemption.until.isoformat()}"
    heading = f"The exemption from {exemption.rule} for {json.dumps(exemption.resource)} {term}"
    return f"{heading}: {_one_line(exemption.reason)}\n{violation_text(message, urn)}"


def gap_sentence(rules: Sequence[str], path: str, why: str) -> str:
    return f"{', '.join(rules)} could not judge {path}: {why.replace(':', ',')}."


def _one_line(text: str) -> str:
    """Flattens users' text, so that it can neither start a line of its own nor pass for Pulumi's colour codes."""
    printable = "".join(each if each.isprintable() else " " for each in text)
    return " ".join(printable.replace("<{%", "<{ %").split())
