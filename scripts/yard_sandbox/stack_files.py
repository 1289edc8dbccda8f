"""The stacks that rehearse an environment, and their generated settings."""

import os
import subprocess
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpuyard.errors import Refusal
from gpuyard.settings import layout, stack_file, yaml_edits
from yard_sandbox.folder import Folder

SUFFIX = "-sandbox"

# Both are made with the sandbox's public passphrase. Deriving its key afresh would slow every command.
SALT = "v1:Z3B1eWFyZCE=:v1:cGFzc3BocmFzZS4u:HaV8P+cvDGLWJ7P9ttlb63jxzLVFQw=="
ENCRYPTED_PLACEHOLDER = "v1:cGxhY2Vob2xkZXIu:UT6dyndvkZaBmWHqJ02X1RZLtZNH+EtpScSviu0Cq9xtaEo="
PLACEHOLDER = "sandbox-placeholder"


def generate(folder: Folder, environment: str) -> list[Path]:
    """Writes each project's settings for the rehearsal, and returns the projects that take part."""
    projects = []
    for manifest in sorted(folder.root.glob("projects/*/Pulumi.yaml")):
        source = manifest.with_name(f"Pulumi.{environment}.yaml")
        target = manifest.with_name(f"Pulumi.{environment}{SUFFIX}.yaml")
        if not source.exists():
            target.unlink(missing_ok=True)
            continue
        text = yaml_edits.edited(
            source,
            layout.stack_file(manifest.parent.name, environment),
            # The real stack's key service and imported environments would need the real accounts.
            top={"encryptionsalt": SALT, "secretsprovider": None, "encryptedkey": None, "environment": None},
            config={stack_file.ENVIRONMENT_KEY: environment, stack_file.SOURCE_KEY: source.name},
        )
        text = yaml_edits.with_ciphertext(text, ENCRYPTED_PLACEHOLDER)
        text = f"# Generated from {source.name} for the sandbox. Edits are lost.\n{text}"
        if not target.exists() or target.read_bytes() != text.encode():
            # Another command may be reading it.
            draft = folder.run / f"draft-{os.getpid()}-{threading.get_ident()}"
            draft.write_bytes(text.encode())
            draft.replace(target)
        projects.append(manifest.parent)
    return projects


def select(home: Path, projects: list[Path], stack: str, variables: Mapping[str, str]) -> None:
    """Selects the stack in each project, once, and creates it where it is missing."""

    def select_in(project: Path) -> None:
        if (mark := home / f"selected-in-{project.name}").exists():
            return
        command = ["pulumi", "stack", "select", "--create", "--non-interactive", stack]
        done = subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True, check=False)
        if done.returncode:
            raise Refusal(f"Pulumi could not create the stack {stack} of {project.name}:\n{done.stderr.strip()}")
        mark.touch()

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(select_in, projects))
