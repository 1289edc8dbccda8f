"""The resources of a stack, and how they refer to each other."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gpuyard.policy.resources.unknowns import Misuse, Unjudged, remembered
from gpuyard.policy.resources.values import Value

if TYPE_CHECKING:
    from gpuyard.hardware import Catalogue
    from gpuyard.settings.environment import Environment

IDENTIFIERS = ("id", "arn", "name", "bucket", "computeEnvironmentName", "selfLink", "url", "email")
NOTHING = Value(None)


def kind_of(token: str) -> str:
    """A type token's short form.

    `aws:s3/bucketV2:BucketV2` is `aws.s3.Bucket`, and `kubernetes:batch/v1:Job` is `kubernetes.Job`.
    """
    package, _, rest = token.partition(":")
    module, _, name = rest.rpartition(":")
    if package == "kubernetes":
        # A custom resource can take a built-in kind's name, as Volcano's Job does.
        group = module.partition("/")[0]
        custom = "." in group and not group.endswith(".k8s.io")
        return f"kubernetes.{group}.{name}" if custom else f"kubernetes.{name}"
    return f"{package}.{module.partition('/')[0]}.{name.removesuffix('V2')}"


def spelt_kind(kind: str) -> str:
    """A kind as `kind_of` spells it, given that or Pulumi's type token."""
    return kind_of(kind) if ":" in kind else kind.removesuffix("V2")


@dataclass(eq=False)
class Resource:
    """A resource that a program declares. Indexing reads its inputs."""

    stack: "StackView"
    urn: str
    type: str
    name: str
    inputs: Value
    provider: Value = NOTHING
    ignore_changes: tuple[str, ...] = ()
    delete_before_replace: bool = False
    protect: bool = False
    # The engine tells these only once the whole stack is known.
    outputs: Value = NOTHING
    dependencies: dict[str, list[str]] = field(default_factory=dict)
    waits_for: tuple[str, ...] = ()
    memory: dict[object, Any] = field(default_factory=dict)

    def __getitem__(self, key: str) -> Value:
        return self.inputs[key]

    def __contains__(self, key: str) -> bool:
        return self[key].given

    @cached_property
    def kind(self) -> str:
        return kind_of(self.type)

    def ignores(self, *paths: str) -> bool:
        return any(ignored in paths or ignored == "*" for ignored in self.ignore_changes)

    def settled(self, key: str) -> Value:
        """An input, or else what the cloud chose for it, if that is known."""
        output = self.outputs[key]
        return output if not self[key].given and not output.unknown else self[key]

    def targets(self, reference: Value, kind: str) -> list["Resource"]:
        """The resources of this stack that a property names: by id, ARN or name, else through its dependencies."""
        named: dict[Resource, None] = {}
        unresolved = False
        for item in [reference] if reference.unknown else reference.items():
            found = None if item.unknown else self.stack.named(kind, item.text())
            if found is None:
                unresolved = True
            else:
                named[found] = None
        if unresolved:
            unknown = _has_unknown(reference)
            named |= {source: None for source in self.sources(reference, kind) if unknown or not source.has_id}
        return list(named)

    def sources(self, value: Value, kind: str) -> list["Resource"]:
        """The resources of a kind from whose outputs the program made the top-level property that holds a value."""
        _need_whole(self.stack)
        kind = spelt_kind(kind)
        urns = self.dependencies.get(value.path.partition(".")[0].partition("[")[0], ())
        return [source for urn in urns if (source := self.stack.resources.get(urn)) and source.kind == kind]

    def target(self, reference: Value, kind: str) -> "Resource | None":
        """The one resource that a property names, or None if that lies outside this stack."""
        found = self.targets(reference, kind)
        if len(found) == 1:
            return found[0]
        if found or reference.unknown:
            raise Unjudged(reference.path)
        return None

    def referrers(self, kind: str, key: str) -> list["Resource"]:
        """The resources of a kind whose property `key` names this one.

        One that may or may not mean it, since the reference is unknown and comes from elsewhere, isn't among them.
        """
        index = self.stack.memory.get((kind, key, self.kind))
        if index is None:
            index = self.stack.memory[kind, key, self.kind] = defaultdict(list)
            for source in self.stack.of(kind):
                for target in source.targets(source[key], self.kind):
                    index[target].append(source)
        return list(index.get(self, ()))

    @property
    def has_id(self) -> bool:
        """Whether its id is known, so that a reference with other text can't mean it."""
        return isinstance(self.outputs["id"].raw, str) and self.outputs["id"].given


class StackView:
    """The stack that the rules evaluate. `environment` is None unless it is one of this repo's."""

    def __init__(self, project: str, environment: "Environment | None" = None) -> None:
        self.project = project
        self.environment = environment
        self.resources: dict[str, Resource] = {}
        self.memory: dict[object, Any] = {}
        self.complete = False

    @cached_property
    def catalogue(self) -> "Catalogue":
        from gpuyard.hardware import Catalogue

        return self.environment.catalogue if self.environment else Catalogue()

    def of(self, *kinds: str) -> list[Resource]:
        """The resources of these kinds, in the order of registration. Don't change the list: it may be shared."""
        by_kind = _by_kind(self)
        if len(kinds) == 1:
            return by_kind.get(spelt_kind(kinds[0]), [])
        return [resource for kind in kinds for resource in by_kind.get(spelt_kind(kind), ())]

    def named(self, kind: str, identifier: str) -> Resource | None:
        names, kind = _by_identifier(self), spelt_kind(kind)
        if (kind, identifier) in names:
            return names[kind, identifier]
        # An ARN or a Google path ends in the name, which is known long before the rest.
        return names.get((kind, identifier.rpartition("/")[2].rpartition(":")[2]))


def _need_whole(stack: StackView) -> None:
    if not stack.complete:
        raise Misuse("it looks at other resources, so it needs whole_stack=True")


@remembered
def _by_kind(stack: StackView) -> dict[str, list[Resource]]:
    _need_whole(stack)
    by_kind = defaultdict(list)
    for resource in stack.resources.values():
        by_kind[resource.kind].append(resource)
    return by_kind


@remembered
def _by_identifier(stack: StackView) -> dict[tuple[str, str], Resource | None]:
    """The resources by kind and by id, ARN or name. None stands for a name that several share, as across regions."""
    names: dict[tuple[str, str], Resource | None] = {}
    for kind, resources in _by_kind(stack).items():
        for resource in resources:
            for identifier in set(_identifiers(resource)):
                names[kind, identifier] = None if (kind, identifier) in names else resource
    return names


def _identifiers(resource: Resource) -> Iterator[str]:
    for properties in (resource.inputs, resource.outputs):
        for key in IDENTIFIERS:
            raw = properties[key].raw
            if isinstance(raw, str) and raw:
                yield raw


def _has_unknown(reference: Value) -> bool:
    return reference.unknown or any(item.unknown for item in reference.items())
