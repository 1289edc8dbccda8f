"""Reads the statements of an AWS policy document, for the rules and for the report. Any part may be a list of one."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuyard.policy.resources.values import Value


class Condition(NamedTuple):
    operator: str
    key: str
    values: list[str]


def statements_of(document: Value) -> list[Value]:
    return document.document()["Statement"].each()


def element(statement: Value, name: str) -> tuple[list[str], bool]:
    """Returns the texts of `Action`, `Resource` or `Principal`, and whether they are exceptions, as in `NotAction`."""
    excepting = statement[f"Not{name}"].given
    given = statement[f"Not{name}" if excepting else name]
    return [text for part in given.entries().values() or [given] for text in part.texts()], excepting


def conditions(statement: Value, skipping: tuple[str, ...] = ()) -> Iterator[Condition]:
    """Yields each test, but those whose operator holds one of the words in `skipping`."""
    for operator, tests in statement["Condition"].entries().items():
        if not any(word in operator.lower() for word in skipping):
            for key, values in tests.entries().items():
                yield Condition(operator, key, [each.text() or str(each.raw) for each in values.items()])
