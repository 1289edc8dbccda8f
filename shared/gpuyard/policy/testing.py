"""Runs a pack's rules over resources written as plain values, with no engine and no cloud."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuyard.errors import Refusal, suggestion
from gpuyard.policy.host.evaluation import Evaluator, Report, RuleConfig
from gpuyard.policy.host.findings import Kind, classify
from gpuyard.policy.host.packs import Pack, load_pack
from gpuyard.policy.host.sdks import kind_problem
from gpuyard.policy.resources import Resource, StackView, spelt_kind
from gpuyard.policy.resources.values import UNKNOWN, Value

if TYPE_CHECKING:
    from gpuyard.settings.environment import Environment


@dataclass(frozen=True)
class Ref:
    """An output of the resource of this name: unknown, and recorded as a dependency."""

    name: str


@dataclass
class Declared:
    kind: str
    name: str
    inputs: dict[str, Any]
    options: dict[str, Any] = field(default_factory=dict)

    def having(self, **options: Any) -> "Declared":
        """A copy with fields of `Resource` set, such as protect or provider."""
        return Declared(self.kind, self.name, self.inputs, self.options | options)


def declare(kind: str, name: str | None = None, /, **inputs: Any) -> Declared:
    """A resource, with its inputs spelt as rules read them."""
    kind = spelt_kind(kind)
    return Declared(kind, name or kind.rpartition(".")[2].lower(), inputs)


class PackTester:
    """The pack in a folder, loaded as the engine would load it."""

    def __init__(self, directory: str | Path) -> None:
        self._pack = load_pack(Path(directory))

    def violations(self, rule: str, *resources: Declared, **options: Any) -> list[str]:
        """One rule's messages for a stack of these resources. The test fails if the rule raises or meets an unknown."""
        rules = {each.name: each for each in self._pack.rules}
        if rule not in rules:
            raise Refusal(f'The {self._pack.name} pack has no rule "{rule}". {suggestion(rule, rules)}')
        for resource in resources:
            if problem := kind_problem(resource.kind):
                raise Refusal(problem)
        if not any(rules[rule].subjects.covers(resource.kind) for resource in resources):
            raise AssertionError(f"{rule} checks {rules[rule].subjects.label}, and none was given.")
        config = {rule: RuleConfig(rules[rule].level, options)}
        found = [classify(each.policy, each.message) for each in evaluate([self._pack], resources, config=config)]
        if gaps := [each.message for each in found if rule in each.rules and each.kind is Kind.UNJUDGED]:
            raise AssertionError(" ".join(gaps))
        return [each.message for each in found if rule in each.rules]


def evaluate(
    packs: Sequence[Pack],
    declared: Iterable[Declared],
    *,
    config: Mapping[str, RuleConfig] | None = None,
    environment: "Environment | None" = None,
    today: date | None = None,
    project: str = "project",
) -> list[Report]:
    """Evaluates the packs on these resources, and returns what the engine would be told. A URN is just the name."""
    stack = StackView(project, environment)
    evaluator, found = Evaluator(packs, stack, config, today), []
    for each in declared:
        if each.name in stack.resources:
            raise Refusal(f'Two resources are named "{each.name}". Give each a name of its own, after its kind.')
        dependencies: dict[str, list[str]] = {key: [] for key in each.inputs}
        inputs = {key: _on_the_wire(value, dependencies[key]) for key, value in each.inputs.items()}
        options: dict[str, Any] = {
            key: Value(value) if isinstance(value, dict) else value for key, value in each.options.items()
        }
        resource = Resource(stack, each.name, type_token(each.kind), each.name, Value(inputs), **options)
        found += evaluator.resource(resource)
        resource.dependencies = dependencies
    return found + evaluator.whole_stack()


def type_token(kind: str) -> str:
    """A Pulumi type token that `kind_of` turns back into this kind."""
    package, _, rest = kind.partition(".")
    module, _, name = rest.rpartition(".")
    return f"{package}:{module or 'core'}/v1:{name}"


def _on_the_wire(value: Any, references: list[str]) -> Any:
    if isinstance(value, Ref):
        references.append(value.name)
        return UNKNOWN
    if isinstance(value, dict):
        return {key: _on_the_wire(item, references) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_on_the_wire(item, references) for item in value]
    return float(value) if type(value) is int else value
