"""Checks for settings that are wrong, or are still the example's placeholders."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from gpuyard.contracts import CiAccess
from gpuyard.errors import InvalidSettings, counted
from gpuyard.settings import layout, settings_file
from yard.deploy.bootstrap.workplace import Workplace
from yard.deploy.doctor.findings import Finding, Status
from yard.repo import Repo
from yard.repo.check import Checked

PLACEHOLDERS = {
    r"1234-?5678-?9012|2109-?8765-?4321": "your AWS account's id",
    r"acme-ml-[a-z]+": "your Google project's id",
    r"acme/gpu-infra": "your repository on GitHub, or remove the line if you don't use GitHub",
    r"[\w.+-]+@example\.com": "a member of the team",
    r"example-cluster": "a context of your kubeconfig",
    r"registry\.example\.com": "a registry of yours, such as one that `artifacts` makes",
}


def examine(repo: Repo, checked: Checked) -> Iterator[Finding]:
    if checked.errors:
        message = f"{counted(len(checked.errors), 'problem')}. Projects at fault are left out of the checks below."
        yield Finding("settings", Status.FAILED, message, f"`yard check {checked.stack}` shows them.")
    else:
        yield Finding("settings", Status.OK, f"{counted(len(checked.projects), 'stack')} checked, no problems.")
    yield from list(placeholders(repo, checked, checked.projects)) or [
        Finding("placeholders", Status.OK, "None is left.")
    ]
    if Workplace(repo, checked.stack).holds_stack:
        message = "A bootstrap is unfinished, and this checkout may hold the only copy of ci-access's state."
        yield Finding("bootstrap", Status.FAILED, message, f"yard bootstrap {checked.stack}")
    access = checked.ci_access
    if (
        access
        and access.repository
        and checked.environment.backend
        and checked.environment.gcp
        and not access.workload_identity_provider
    ):
        fix = f"Set ci-access:googleProjectNumber in {layout.stack_file(CiAccess.project, checked.stack)}."
        yield Finding("ci", Status.WARNING, "The workflows can't sign in to Google.", fix)


def placeholders(repo: Repo, checked: Checked, projects: Iterable[str]) -> Iterator[Finding]:
    files = [layout.stack_file(project, checked.stack) for project in projects]
    for file in (layout.environment_file(checked.environment_name), *files):
        text = ""
        # The check of the settings reports a file that can't be read.
        with suppress(InvalidSettings):
            text = settings_file.text_of(repo.root / file, file)
        lines = [re.sub(r"(^|\s)#.*", "", line) for line in text.splitlines()]
        for pattern, meaning in PLACEHOLDERS.items():
            whole = re.compile(rf"(?<![\w.-])({pattern})(?![\w.-])")
            found = {number: match[0] for number, line in enumerate(lines, start=1) if (match := whole.search(line))}
            if found:
                message = f"{file}:{','.join(map(str, found))} still has {found[min(found)]}."
                yield Finding("placeholders", Status.FAILED, message, f"Write {meaning}.")
