"""The statements of AWS policy documents, with one value or a list of them anywhere."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from gpuyard.policy.resources import Resource
from gpuyard.policy.resources.statements import conditions, element, statements_of
from gpuyard.policy.resources.unknowns import separately
from gpuyard.policy.resources.values import Value
from gpuyard.policy.rules import Subjects


@dataclass(frozen=True)
class Statement:
    resource: Resource
    spec: Value

    def __str__(self) -> str:
        return self.spec.path

    @property
    def allows(self) -> bool:
        return self.spec["Effect"].word() == "allow"

    @property
    def actions(self) -> list[str]:
        return [action.lower() for action in self.spec["Action"].texts()]

    def covered(self, actions: Iterable[str]) -> list[str]:
        """Returns those of `actions` that the statement is about."""
        texts, excepting = element(self.spec, "Action")
        patterns = [text.lower() for text in texts]
        return [each for each in actions if any(fnmatchcase(each.lower(), given) for given in patterns) != excepting]

    def principals(self, kind: str = "AWS") -> list[str]:
        principal = self.spec["Principal"]
        return principal.texts() if kind == "AWS" and principal.texts() else principal[kind].texts()

    @property
    def limits(self) -> dict[str, list[str]]:
        """The conditions that a request must match, by key in lower case.

        A negation, or a test that passes when the key is absent, lets nearly everything through and is left out.
        """
        return {
            key.lower(): texts
            for _, key, texts in conditions(self.spec, skipping=("not", "ifexists", "null", "forallvalues"))
            if texts and not any(text.strip("*") == "" or text in ("0.0.0.0/0", "::/0") for text in texts)
        }


def statements_in(resource: Resource, path: str) -> list[Statement]:
    found: list[Statement] = []
    for document in resource.inputs.walk(path):
        with separately():
            found += [Statement(resource, spec) for spec in statements_of(document)]
    return found


def grants(label: str, paths: dict[str, str]) -> Subjects[Statement]:
    """Selects the statements that allow something, in the documents at these paths."""
    return Subjects(
        label,
        tuple(paths),
        lambda resource: (each for each in statements_in(resource, paths[resource.kind]) if each.allows),
    )
