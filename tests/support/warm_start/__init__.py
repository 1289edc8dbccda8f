"""Starts `yard` and Pulumi's Python processes as forks of one that has done their imports, which is most of their cost.

The libraries and most of the installed gpuyard are loaded ahead. A repo's own files are run and imported as always.
All forks have one hash seed, none is a child of the process that asked for it, and none imports `gpuyard` from yard's
frozen copy. A test that depends on any of that runs its command cold.
"""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).parent


@cache
def _server():
    """It ends when this process does."""
    server = subprocess.Popen(
        [sys.executable, "-P", FOLDER / "server.py"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    address = server.stdout.readline().decode().strip()
    assert address, "the server of warm starts has failed"
    return server, address


def variables(others):
    """With these, a command's Python processes load `hook/sitecustomize.py`."""
    if "WARM_START_SERVER" in others:
        return others
    path = os.pathsep.join(filter(None, [given := others.get("PYTHONPATH"), str(FOLDER / "hook")]))
    ours = {"WARM_START_SERVER": _server()[1], "WARM_START_PREFIX": os.path.realpath(sys.prefix)}
    if given:
        # It may lead to another gpuyard, such as a release.
        ours["WARM_START_ONLY_LIBRARIES"] = "true"
    # Pulumi's CLI is short-lived, and spends a tenth of its time on collecting garbage.
    return {**others, **ours, "PYTHONPATH": path, "GOGC": "400"}
