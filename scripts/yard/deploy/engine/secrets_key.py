"""Carries the key that Pulumi writes into a frozen stack file over to the real one."""

import json
from pathlib import Path

from gpuyard.errors import Refusal
from gpuyard.settings import settings_file
from gpuyard.settings.stack_file import SECRETS_KEYS


def keep(before: bytes, frozen: Path, real: Path, cited: str) -> list[str]:
    """`before` is what the frozen file held until Pulumi ran. Returns what to tell the user."""
    if (written := frozen.read_bytes()) == before:
        return []
    key = {name: value for name, value in settings_file.read(frozen, cited).values.items() if name in SECRETS_KEYS}
    lines = "".join(f"{name}: {json.dumps(value)}\n" for name, value in key.items())
    try:
        if frozen != real:
            real.write_bytes(written if real.read_bytes() == before else _edited_with(lines, real, frozen, cited))
    except (OSError, Refusal):
        return [
            f"{cited} could not take the new stack's key for secrets. Add these lines to it, and commit it:\n{lines}"
        ]
    return [f"Pulumi wrote the new stack's key for secrets into {cited}. Commit it."]


def _edited_with(lines: str, real: Path, frozen: Path, cited: str) -> bytes:
    """The file was edited meanwhile. That edit stays, comments and all, unless the lines wouldn't be read after it."""
    draft = frozen.with_suffix(".draft")
    draft.write_text(f"{settings_file.text_of(real, cited).rstrip()}\n{lines}", encoding="utf-8")
    settings_file.read(draft, cited)
    return draft.read_bytes()
