"""Errors that a user can mend. They say where, what, and what would work."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

Key = tuple[str | int, ...]

MOST_CHOICES_SHOWN = 12


class Refusal(Exception):
    """Shown as its message alone, never with a traceback."""


@dataclass(frozen=True)
class Problem:
    """Something wrong at one key of a settings file."""

    key: Key
    message: str
    warning: bool = False
    missing: str | None = None
    """The name that the key refers to and that doesn't exist, if that is the problem."""
    file: str = ""
    line: int = 1

    @property
    def dotted_key(self) -> str:
        return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.key).removeprefix(".")

    def __str__(self) -> str:
        heading = f"{self.file}:{self.line}  {self.dotted_key}".rstrip()
        return f"{heading}{'  (warning)' if self.warning else ''}\n  {self.message}"


class InvalidSettings(Refusal):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        super().__init__("\n".join(map(str, self.problems)))


def counted(count: float, noun: str) -> str:
    return f"{count:.15g} {noun}" if count == 1 else f"{count:.15g} {noun}s"


def nearest(name: str, choices: Iterable[str]) -> str | None:
    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(name.lower(), by_lower, n=1)
    return by_lower[close[0]] if close else None


def suggestion(name: str, choices: Iterable[str], otherwise: str = "") -> str:
    """Returns a sentence that offers the nearest of `choices`, or else all of them."""
    listed = sorted(choices)
    if close := nearest(name, listed):
        return f'Did you mean "{close}"?'
    if 0 < len(listed) <= MOST_CHOICES_SHOWN:
        return f"Choose from: {', '.join(listed)}."
    return otherwise


def unknown(key: Key, kind: str, name: str, choices: Iterable[str], fix: str = "Declare it first.") -> Problem:
    return Problem(key, f'There is no {kind} "{name}". {suggestion(name, choices, fix)}', missing=name)
