"""For tests of `yard` without --sandbox, which takes only a current CLI, on machines that have only the pinned one."""

import os

from gpuyard.runtime import pulumi_cli
from yard_sandbox import tools

SCRIPT = '#!/bin/sh\n[ "$1" = version ] && echo v{version} || exec "{real}" "$@"\n'


def posing_as_current(folder, variables):
    """The variables, with the sandbox's CLI first on the PATH under the tested version's number."""
    real = tools.pulumi_folder() / "pulumi"
    folder.mkdir(exist_ok=True)
    (folder / "pulumi").write_text(SCRIPT.format(version=pulumi_cli.TESTED, real=real))
    (folder / "pulumi").chmod(0o755)
    return variables | {"PATH": os.pathsep.join([str(folder), variables["PATH"]]), tools.OWN_PULUMI: str(real)}
