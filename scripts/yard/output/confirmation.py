"""Asks before something is changed."""

import sys

from gpuyard.errors import Refusal


def confirm(question: str) -> None:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline()):
        raise Refusal("\nNobody answered, so nothing was changed. Add --yes to go ahead without being asked.")
    if answer.strip().lower() not in ("y", "yes"):
        raise Refusal("Nothing was changed.")
