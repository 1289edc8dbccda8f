"""Adopts a volume or a file system that gpuyard didn't make, for the setting `existing`."""

from collections.abc import Iterable, Mapping
from typing import Any

import pulumi

from gpuyard.changes.steps import name_in
from gpuyard.policy.resources import kind_of
from gpuyard.runtime.deployed import deployed_state
from gpuyard.runtime.engine import can_update_what_it_imports, value_now
from gpuyard.stack import Stack


class Existing:
    """A resource to adopt, as AWS has it. Indexing gives its properties, by their names in the SDK."""

    def __init__(self, stack: Stack[Any], sdk_class: Any, id_: str, name: str, renamed_from: str | None) -> None:
        self.id, self._name = id_, name
        self._live = sdk_class.get(f"existing/{id_}", id_, pulumi.ResourceOptions(provider=stack.aws_provider))
        self._managed = list(deployed_state().managed.values())
        own = (each for each in self._managed if each.get("id") == id_ and name_in(each["urn"]) in (name, renamed_from))
        self.record: dict[str, Any] | None = next(own, None)
        """Its entry in the state, once it is adopted."""

    def __getitem__(self, name: str) -> Any:
        return value_now(getattr(self._live, name))

    def has(self, kind: str) -> bool:
        """Whether the stack has given the file system a part of this kind."""
        parts = (each for each in self._managed if kind_of(each["type"]) == kind)
        return any(each["inputs"].get("fileSystemId") == self.id for each in parts)

    def require(self, fields: Mapping[str, tuple[object, object]]) -> None:
        """Refuses the adoption unless each (live, wanted) pair agrees. Once adopted, edits are ordinary changes."""
        differing = {field: pair for field, pair in fields.items() if pair[0] != pair[1]}
        if differing and not self.record:
            lines = (
                f"  {field}: {_shown(live)} in AWS, {_shown(wanted)} here"
                for field, (live, wanted) in differing.items()
            )
            raise pulumi.RunError(
                "\n".join([f'"{self._name}" can\'t adopt {self.id}, because these differ:', *lines])
                + "\nMake the settings say what it has, and change them after the deploy. Where no setting can, change "
                "it in AWS first, or copy the data to a new one."
            )

    def tags(self, own: Mapping[str, str]) -> dict[str, str]:
        """Merges our tags into those that the resource has, keeping its `Name`."""
        theirs = {key: text for key, text in (self["tags"] or {}).items() if not key.startswith(("aws:", "gpuyard:"))}
        return theirs | dict(own) | {key: text for key, text in theirs.items() if key == "Name"}

    def options(self, *, left_alone: Iterable[str], changed: Iterable[str]) -> dict[str, Any]:
        """Returns the options that import it. `left_alone` inputs keep their values, and `changed` ones get ours."""
        ignored = list(left_alone)
        if not self.record and not can_update_what_it_imports():
            ignored += changed
            pulumi.log.warn(
                f"This version of Pulumi can't change what it imports, so {self.id} gets gpuyard's tags, and the "
                "snapshots that go by them, only in the deploy after this one."
            )
        # Pulumi deletes a resource whose import id changes, in spite of `protect`, unless it is retained.
        return {"import_": None if self.record else self.id, "retain_on_delete": True, "ignore_changes": ignored}


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)
