"""The stack files that Pulumi is run with, and the keys for secrets that it writes into them."""

import json
from pathlib import Path

from gpuyard.errors import Refusal
from gpuyard.settings import layout, settings_file, yaml_edits
from gpuyard.settings.stack_file import SECRETS_KEYS
from yard.deploy.engine.runner import Runner


class StackFiles:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._target = runner, runner.target

    def keep_key(self, project: str, before: bytes) -> list[str]:
        if self._target.simulated:
            return []
        cited = layout.stack_file(project, self._target.stack)
        return keep(before, self.path(project), self._target.repo.root / cited, cited)

    @property
    def secrets_provider(self) -> str | None:
        return None if self._target.simulated else self._target.environment.secrets_provider

    def path(self, project: str) -> Path:
        return self._runner.files.repo.root / layout.stack_file(project, self._target.stack)

    def has_key(self, project: str) -> bool:
        path = self.path(project)
        return path.exists() and any(key in settings_file.read(path).values for key in SECRETS_KEYS)

    def provider_flag(self, project: str) -> list[str]:
        """Returns the secrets provider's flag for `stack init`, which without it would drop the stack file's key."""
        provider = self.secrets_provider
        if self.has_key(project):
            provider = settings_file.read(self.path(project)).values.get("secretsprovider") or "passphrase"
        return [f"--secrets-provider={provider}"] if provider else []

    def config_flag(self, project: str, *, copy: bool) -> list[str]:
        """Points Pulumi at a copy of a stack file that has no key for secrets, since it would write one into it.

        A stack that CI created has none in the next checkout, and gets the environment's provider again.
        """
        if self.has_key(project) or not (copy or self.secrets_provider):
            return []
        source, copied = self.path(project), self._runner.new_folder() / "settings.yaml"
        if not source.exists():
            source = copied
            source.touch()
        cited = layout.stack_file(project, self._target.stack)
        copied.write_bytes(yaml_edits.edited(source, cited, {"secretsprovider": self.secrets_provider}).encode())
        return [f"--config-file={copied}"]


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
