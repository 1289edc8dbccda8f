"""How a rule that meets an unknown value gives up on one part and carries on with the rest."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, Protocol, TypeVar, cast

NOT_YET_KNOWN = "it isn't known until deployment"


class Unjudged(Exception):
    """Raised when a property that a rule needs can't be read. It becomes the notice `unjudged`."""

    def __init__(self, path: str, why: str = NOT_YET_KNOWN) -> None:
        super().__init__(path, why)
        self.path = path
        self.why = why


class Misuse(TypeError):
    """A rule is written in a way that can't work. Unlike another error's text, this one's quotes no value."""


Gaps = dict[str, str]
"""The paths that could not be read, each with the reason."""

_gaps: ContextVar[Gaps] = ContextVar("gaps")


@contextmanager
def collecting_gaps() -> Iterator[Gaps]:
    gaps: Gaps = {}
    token = _gaps.set(gaps)
    try:
        yield gaps
    finally:
        _gaps.reset(token)


class separately:
    """Evaluates a block by itself: an unknown value in it is reported, and ends only the block."""

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Unjudged):
            _gaps.get()[error.path] = error.why
            return True
        return False


class Remembers(Protocol):
    @property
    def memory(self) -> dict[object, Any]: ...


Owner = TypeVar("Owner", bound=Remembers)
Result = TypeVar("Result")


def remembered(derive: Callable[[Owner], Result]) -> Callable[[Owner], Result]:
    """Caches a function's result for each resource or stack. Every rule that calls it is told of the same gaps."""

    @wraps(derive)
    def recall(owner: Owner) -> Result:
        if derive not in owner.memory:
            outcome: Result | Unjudged
            with collecting_gaps() as gaps:
                try:
                    outcome = derive(owner)
                except Unjudged as gap:
                    outcome = gap
            owner.memory[derive] = outcome, gaps
        outcome, gaps = owner.memory[derive]
        _gaps.get().update(gaps)
        if isinstance(outcome, Unjudged):
            raise Unjudged(outcome.path, outcome.why)
        return cast("Result", outcome)

    return recall
