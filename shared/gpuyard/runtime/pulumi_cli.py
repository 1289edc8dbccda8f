"""Facts about Pulumi's CLI, and which versions of it gpuyard works with."""

import os
import re
import subprocess
from functools import cache

TESTED = "3.259.0"
"""The newest version that the tests have run on. `yard` installs it, and the workflows pin it."""
OLDEST_SAFE = (3, 256)
"""The oldest safe version. Before 3.252 an import can delete the live resource; 3.256 adds --ignore-protect."""
TEMPORARY_ACCOUNT = "PULUMI_EPHEMERAL_AGENT_ACCOUNT"
"""How a new CLI starts its notice of an account that it made because nobody was logged in."""
OWN_BACKENDS_ORGANIZATION = "organization"
"""The organization of every stack whose backend is a bucket or a folder."""


@cache
def version_of(program: str) -> tuple[int, ...]:
    """Returns a CLI's major and minor version, or an empty tuple if it doesn't give one."""
    variables = os.environ | {"PULUMI_SKIP_UPDATE_CHECK": "true"}
    try:
        said = subprocess.run([program, "version"], env=variables, capture_output=True, text=True, check=False).stdout
    except OSError:
        return ()
    return tuple(map(int, re.findall(r"[0-9]+", said)[:2]))


def is_current(program: str) -> bool:
    return version_of(program) >= OLDEST_SAFE
