"""Runs a Pulumi program in this process, on mocks in place of the engine."""

import asyncio
import contextlib
import contextvars
import logging
import runpy
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pulumi
from pulumi.runtime import rpc, settings
from pulumi.runtime.mocks import MockMonitor
from pulumi.runtime.stack import wait_for_rpcs
from pulumi.runtime.sync_await import _sync_await

from gpuyard.runtime.pulumi_cli import OWN_BACKENDS_ORGANIZATION


@dataclass(frozen=True)
class MockRun:
    variables: dict[str, Any]
    """The globals of the program's `__main__.py`."""
    outputs: dict[str, Any]


def run_on_mocks(
    directory: Path,
    stack: str,
    config: Mapping[str, str],
    monitor: MockMonitor,
    *,
    preview: bool = False,
    logger: logging.Logger | None = None,
) -> MockRun:
    """Runs the project in `directory` until all its resources are declared. What the program raises is passed on."""

    def run() -> MockRun:
        loop, project = asyncio.new_event_loop(), directory.name
        asyncio.set_event_loop(loop)
        settings.reset_options(project, stack)
        settings.ROOT.set(None)
        pulumi.runtime.set_mocks(monitor.mocks, project, stack, preview, logger, monitor, OWN_BACKENDS_ORGANIZATION)
        pulumi.runtime.set_all_config(dict(config))
        try:
            with contextlib.chdir(directory):
                variables = runpy.run_path("__main__.py")
            outputs = getattr(settings.get_root_resource(), "outputs", {})
            finished = MockRun(variables, _sync_await(rpc.serialize_property(outputs, [], None)))
            _sync_await(wait_for_rpcs())
            return finished
        finally:
            loop.run_until_complete(asyncio.gather(*asyncio.all_tasks(loop), return_exceptions=True))
            loop.close()

    # The SDK keeps its settings in context variables, so a fresh context keeps one run from the next.
    return contextvars.Context().run(run)
