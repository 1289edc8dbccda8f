"""Runs the rules of some packs over one stack, and applies levels and exemptions."""

import traceback
from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from gpuyard.policy.host import exemptions, findings
from gpuyard.policy.host.findings import ExemptionLike, Kind
from gpuyard.policy.host.packs import Pack
from gpuyard.policy.resources import Resource, StackView
from gpuyard.policy.resources.unknowns import Gaps, Misuse, collecting_gaps, separately
from gpuyard.policy.rules import Level, Rule, option_key

RULE_FAILED = "the rule failed with"


@dataclass(frozen=True)
class RuleConfig:
    """One entry of CrossGuard's pack configuration."""

    level: Level
    options: Mapping[str, Any] = field(default_factory=dict)
    default_level: bool = False


@dataclass(frozen=True)
class Report:
    pack: str
    policy: str
    level: Level
    urn: str
    message: str


class Evaluator:
    def __init__(
        self,
        packs: Sequence[Pack],
        stack: StackView,
        config: Mapping[str, RuleConfig] | None = None,
        today: date | None = None,
    ) -> None:
        self.stack = stack
        self._packs = packs
        self._config = config or {}
        self._today = today or datetime.now(UTC).date()
        self._applicable: dict[tuple[str, str, bool], list[Rule]] = {}
        self._exemptions: dict[str, list[ExemptionLike]] = defaultdict(list)
        for exemption in stack.environment.exemptions if stack.environment else ():
            self._exemptions[exemption.rule].append(exemption)
        if entry := self._config.get(Kind.EXEMPTED):
            names = {rule.name for pack in packs for rule in pack.rules}
            for given in exemptions.configured(entry.options.get(exemptions.OPTION, []), names):
                self._exemptions[given.rule].append(given)

    def resource(self, resource: Resource) -> list[Report]:
        """Evaluates a resource before it is created, and keeps its inputs: the stack pass is given only outputs."""
        self.stack.resources[resource.urn] = resource
        return list(self._reports(resource, whole_stack=False))

    def whole_stack(self) -> list[Report]:
        self.stack.complete = True
        self.stack.memory.clear()
        return [report for each in self.stack.resources.values() for report in self._reports(each, whole_stack=True)]

    def _reports(self, resource: Resource, whole_stack: bool) -> Iterator[Report]:
        for pack in self._packs:
            stopped: dict[tuple[str, str], list[str]] = defaultdict(list)
            for rule in self._rules(pack, resource.kind, whole_stack):
                messages, gaps = self._run(rule, resource)
                for message in messages:
                    exempted = yield from self._cite_exemptions(pack, rule, resource, message)
                    if not exempted:
                        text = findings.violation_text(message, resource.urn)
                        yield Report(pack.name, rule.name, self._level(rule), resource.urn, text)
                for path, why in gaps.items():
                    sentence = findings.gap_sentence([rule.name], path, why)
                    if not (yield from self._cite_exemptions(pack, rule, resource, sentence)):
                        stopped[path, why].append(rule.name)
            # Disabling the notice would let unknowns pass in silence, so it can only be raised.
            strict = self._config.get(Kind.UNJUDGED, RuleConfig(Level.ADVISORY)).level is Level.MANDATORY
            for (path, why), rules in stopped.items():
                text = findings.violation_text(findings.gap_sentence(rules, path, why), resource.urn)
                level = Level.MANDATORY if strict else Level.ADVISORY
                yield Report(pack.name, Kind.UNJUDGED, level, resource.urn, text)

    def _rules(self, pack: Pack, kind: str, whole_stack: bool) -> list[Rule]:
        key = (pack.name, kind, whole_stack)
        if key not in self._applicable:
            self._applicable[key] = [
                rule
                for rule in pack.rules
                if rule.whole_stack == whole_stack
                and rule.subjects.covers(kind)
                and self._level(rule) is not Level.DISABLED
            ]
        return self._applicable[key]

    def _level(self, rule: Rule) -> Level:
        entry = self._config.get(rule.name)
        configured = entry and (entry.options or not entry.default_level)
        if rule.house_rule and not configured and self.stack.environment is None:
            return Level.ADVISORY
        return entry.level if entry else rule.level

    def _run(self, rule: Rule, resource: Resource) -> tuple[list[str], Gaps]:
        given = self._config[rule.name].options if rule.name in self._config else {}
        options = {name: given[option_key(name)] for name in rule.options if option_key(name) in given}
        messages: dict[str, None] = {}
        with collecting_gaps() as gaps:
            try:
                with separately():
                    for subject in rule.subjects.find(resource):
                        with separately():
                            for message in _said(rule.evaluate(subject, **options)):
                                messages[str(message)] = None
            except Exception as error:
                # One faulty rule must not silence the others.
                gaps["this resource"] = _failure(rule, error)
        return list(messages), {_placed(path, resource): why for path, why in gaps.items()}

    def _cite_exemptions(
        self, pack: Pack, rule: Rule, resource: Resource, message: str
    ) -> Generator[Report, None, bool]:
        """Reports the exemptions that name a finding, and returns whether one of them still holds."""
        naming = [
            exemption
            for exemption in self._exemptions.get(rule.name, ())
            if findings.covers(exemption, rule.name, self.stack.project, resource.name)
        ]
        current = [exemption for exemption in naming if self._today <= exemption.until]
        for exemption in current or naming:
            text = findings.exemption_text(exemption, not current, message, resource.urn)
            yield Report(pack.name, Kind.EXEMPTED if current else Kind.EXPIRED, Level.ADVISORY, resource.urn, text)
        return bool(current)


def _placed(path: str, resource: Resource) -> str:
    """A property's path for a notice, marked if it belongs to another resource that the rule followed."""
    key = path.partition(".")[0].partition("[")[0]
    return path if " " in key or resource[key].given else f"{path} of a resource that it uses"


def _said(result: Any) -> Iterator[str]:
    """A rule's messages, whether it yields them or returns them."""
    if isinstance(result, Generator):
        result = yield from result
    if isinstance(result, bool):
        raise Misuse("it answers True or False, so have it yield a message for each mistake")
    yield from [result] if isinstance(result, str) else result or ()


def _failure(rule: Rule, error: Exception) -> str:
    """Says where a rule raised. Only a `Misuse` is quoted, since another error's text could hold a secret."""
    source = getattr(getattr(rule.evaluate, "__code__", None), "co_filename", "")
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == source]
    where = f" (line {lines[-1]} of {Path(source).name})" if lines else ""
    why = f", since {error}" if isinstance(error, Misuse) else ""
    return f"{RULE_FAILED} {type(error).__name__}{where}{why}"
