"""Carries the key that Pulumi writes into a frozen stack file over to the real one."""

import json
from pathlib import Path

from gpuyard.errors import Refusal
from gpuyard.settings import settings_file, yaml_edits
from gpuyard.settings.stack_file import SECRETS_KEYS


def keep(before: bytes, frozen: Path, real: Path, cited: str) -> list[str]:
    """Copies a new key over, and returns what to tell the user. `before` is the frozen file before Pulumi ran."""
    if (written := frozen.read_bytes()) == before:
        return []
    key = {name: value for name, value in settings_file.read(frozen, cited).values.items() if name in SECRETS_KEYS}
    lines = "".join(f"{name}: {json.dumps(value)}\n" for name, value in key.items())
    try:
        if frozen != real and real.read_bytes() == before:
            real.write_bytes(written)
        elif frozen != real:
            if settings_file.read(real, cited).values.keys() & set(SECRETS_KEYS):
                raise Refusal  # It was edited meanwhile, and has been given another key.
            yaml_edits.set_keys(real, cited, key)
    except (OSError, Refusal):
        return [
            f"{cited} could not take the new stack's key for secrets. Add these lines to it, and commit it:\n{lines}"
        ]
    return [f"Pulumi wrote the new stack's key for secrets into {cited}. Commit it."]
