"""Finds a job as its project would deploy it, by running the project's own program on Pulumi's mocks."""

import asyncio
import contextlib
import contextvars
import json
import logging
import runpy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pulumi
from pulumi.runtime import rpc, settings
from pulumi.runtime.stack import wait_for_rpcs
from pulumi.runtime.sync_await import _sync_await

from gpuyard.errors import InvalidSettings, Refusal, suggestion
from gpuyard.settings import stack_file
from yard.repo import Repo, check
from yard.repo.check import Checked

Document = dict[str, Any]
PROJECTS = {"batch": "ecs-batch", "kubernetes": "k8s-jobs"}
SECRET = "(a secret)"


@dataclass
class Declaration(pulumi.runtime.Mocks):
    """What a project declares."""

    checked: Checked
    resources: list[pulumi.runtime.MockResourceArgs] = field(default_factory=list)

    def all(self, kind: str) -> Iterator[Document]:
        """The inputs of each resource whose type ends so, with its name in the program as `declared`."""
        return ({**each.inputs, "declared": each.name} for each in self.resources if each.typ.endswith(f":{kind}"))

    def new_resource(self, args: pulumi.runtime.MockResourceArgs) -> tuple[str, Document]:
        if args.typ == "pulumi:pulumi:StackReference":
            contracts = (each for each in self.checked.contracts.values() if each.project == args.name)
            outputs = {key: value for each in contracts for key, value in each.model_dump(mode="json").items()}
            return args.name, {"name": args.name, "outputs": outputs, "secretOutputNames": []}
        self.resources.append(args)
        return args.name, {"arn": args.name, "name": args.name, "latestVersion": 1, **args.inputs}

    def call(self, args: pulumi.runtime.MockCallArgs) -> tuple[Document, list[tuple[str, str]]]:
        """Only hosts' images are looked up, and no job depends on them."""
        return {"value": "ami", "insecureValue": "ami", "rootDeviceName": "/dev/xvda", "blockDeviceMappings": []}, []


def find(repo: Repo, env: str, name: str, on: str | None) -> tuple[str, Declaration]:
    """The job's backend, and all that its project declares."""
    checked = check.check(repo, env)
    if checked.errors:
        raise InvalidSettings(checked.errors)
    models = {at: checked.projects[each].settings for at, each in PROJECTS.items() if each in checked.projects}
    jobs = {at: getattr(model, "jobs", {}) for at, model in models.items() if on in (None, at)}
    match [at for at in jobs if name in jobs[at]]:
        case [backend]:
            declaration = Declaration(checked)
            contextvars.Context().run(_run, repo, PROJECTS[backend], declaration)
            return backend, declaration
        case [_, _]:
            raise Refusal(f'More than one job is called "{name}". Choose with --on batch or --on kubernetes.')
    if name in getattr(models.get("batch"), "tasks", ()):
        raise Refusal(f'"{name}" is a task, which nothing starts again. Declare it under `jobs` to have it resumed.')
    known = {each for names in jobs.values() for each in names}
    otherwise = f"Its jobs are {', '.join(sorted(known))}." if known else "Declare one in ecs-batch or k8s-jobs."
    raise Refusal(f'{env} has no job "{name}"{f" on {on}" if on else ""}. {suggestion(name, known, otherwise)}')


def _run(repo: Repo, project: str, declaration: Declaration) -> None:
    checked, loop = declaration.checked, asyncio.new_event_loop()
    file = checked.projects[project].file
    assert file
    asyncio.set_event_loop(loop)
    settings.reset_options(project, checked.stack)
    settings.ROOT.set(None)
    quiet = logging.Logger(__name__, logging.ERROR)
    pulumi.runtime.set_mocks(declaration, project, checked.stack, preview=False, logger=quiet)
    config = {
        f"{project}:{key}": value if isinstance(value, str) else json.dumps(value, default=lambda _: SECRET)
        for key, value in file.values.items()
        if value is not None
    }
    pulumi.runtime.set_all_config(config | {stack_file.ENVIRONMENT_KEY: checked.environment_name})
    try:
        with contextlib.chdir(repo.directory(project)):
            runpy.run_path("__main__.py")
        root = settings.get_root_resource()
        _sync_await(rpc.serialize_property(getattr(root, "outputs", {}), [], None))
        _sync_await(wait_for_rpcs())
    except Exception as error:
        raise Refusal(f"The program of {project} fails, so its jobs can't be rehearsed: {error}") from None
    finally:
        loop.run_until_complete(asyncio.gather(*asyncio.all_tasks(loop), return_exceptions=True))
        loop.close()
