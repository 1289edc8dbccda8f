"""Runs every check of one environment, in the order in which its findings are best mended."""

import os
from collections.abc import Iterator
from dataclasses import replace

from gpuyard.errors import InvalidSettings, Refusal
from yard.clouds.target import Target
from yard.deploy.doctor import amazon, engine, google, settings
from yard.deploy.doctor.findings import Finding, Status
from yard.repo import Repo, check


def examine(repo: Repo, env: str, *, sandbox: bool) -> Iterator[Finding]:
    try:
        checked = check.among_others(repo, check.check(repo, env))
    except InvalidSettings as invalid:
        yield Finding("settings", Status.FAILED, str(invalid))
        return
    for finding in settings.examine(repo, checked):
        harmless = sandbox and finding.check == "placeholders" and finding.status is Status.FAILED
        yield replace(finding, status=Status.WARNING) if harmless else finding
    environment = checked.environment
    # While the environment file is at fault, the clouds are still asked, as whoever runs this.
    target = Target(repo, env, env, environment, dict(os.environ))
    try:
        target = Target.of(repo, env, sandbox=sandbox)
        yield from engine.examine(target.pulumi, checked, target.variables)
    except Refusal as refusal:
        yield Finding("pulumi", Status.FAILED, str(refusal))
        if sandbox:
            return
    if environment.aws:
        yield from amazon.examine(target, checked, environment.aws)
    if environment.gcp and sandbox:
        yield Finding("gcp", Status.WARNING, "Not checked: the sandbox has no Google Cloud to ask.")
    elif environment.gcp:
        yield from google.examine(repo, checked, environment.gcp, target.variables)
