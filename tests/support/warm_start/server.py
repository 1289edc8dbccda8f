"""Does the imports, prints its address, and runs each command that the hook sends in a fork of itself."""

import atexit
import gc
import importlib
import json
import os
import re
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from operator import attrgetter
from pathlib import Path

from gpuyard.policy.host import packs
from gpuyard.runtime import lazy_sdks

# What isn't listed here is imported when it is needed, which only takes longer.
MODULES = """
    botocore.session grpc._channel jsonschema kubernetes.config pulumi_policy rich.table
    gpuyard.stack gpuyard.runtime.guard gpuyard.policy.host.server
    yard.cli yard.commands.job yard.deploy.destroy yard.deploy.up yard.deploy.report.display yard.jobs.submit
    yard.jobs.batch.backend yard.jobs.fargate.backend yard.jobs.kubernetes.backend
"""
SDKS = {"aws": "pulumi_aws", "gcp": "pulumi_gcp", "k8s": "pulumi_kubernetes"}
SDK_CLASS = re.compile(r"\b(aws|gcp|k8s)\.((?:[a-z0-9]+\.)+[A-Z]\w+)\(")
REPO = Path(__file__).parents[3]


def load():
    gc.disable()
    lazy_sdks.install()
    for name in MODULES.split():
        importlib.import_module(name)
    for program in REPO.glob("projects/*/gpuyard_*/program.py"):
        importlib.import_module(f"{program.parent.name}.program")
    for pack in packs.BUILT_IN:
        packs.load_pack(REPO / "policies" / pack)
    for source in (*REPO.glob("projects/*/gpuyard_*/**/*.py"), *REPO.glob("shared/gpuyard/aws/**/*.py")):
        for sdk, name in SDK_CLASS.findall(source.read_text()):
            attrgetter(name)(importlib.import_module(SDKS[sdk]))
    gc.freeze()
    gc.enable()


@cache
def pip_says(*arguments):
    """Pulumi lists the installed packages before each operation, and they don't change during the tests."""
    return subprocess.run([sys.executable, *arguments], capture_output=True, check=True).stdout


def serve(listener):
    """Returns only in a fork, with its order and its standard streams."""
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        # The hook may be killed at any point.
        with listener.accept()[0] as hook, hook.makefile("rb") as lines, suppress(OSError, ValueError):
            streams = socket.recv_fds(hook, 1, 3)[1]
            order = json.loads(lines.readline())
            if order["argv"][1:3] == ["-m", "pip"]:
                order["answer"] = pip_says(*order["argv"][1:])
            if not os.fork():
                listener.close()
                if not (pid := os.fork()):
                    return order, streams
                watch(pid, hook, streams)
            for stream in streams:
                os.close(stream)
    return None


def watch(pid, hook, streams):
    """Gives the fork the hook's signals, and the hook the fork's status. The fork doesn't outlive the hook."""
    try:
        for stream in streams:
            os.close(stream)
        ended = os.pidfd_open(pid)
        hook.send(b".")
        while ended not in select.select([ended, hook], [], [])[0]:
            os.kill(pid, (hook.recv(1) or [signal.SIGKILL])[0])
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        hook.send(bytes([status if status >= 0 else 128 - status]))
    except ConnectionError:
        os.kill(pid, signal.SIGKILL)
    finally:
        os._exit(0)


def run(order, streams):
    """As `python SCRIPT` or `python -m MODULE` would."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if "answer" in order:
        sys.stdout.buffer.write(order["answer"])
        return
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(order["folder"])
    os.environ.clear()
    os.environ.update(order["variables"])
    tempfile.tempdir = None
    if "WARM_START_ONLY_LIBRARIES" in os.environ:
        for name in [name for name in sys.modules if name.startswith(("gpuyard", "yard"))]:
            del sys.modules[name]
    sys.orig_argv, sys.argv = order["argv"], [word for word in order["argv"][1:] if word != "-u"]
    if sys.argv[0] == "-m":
        del sys.argv[0]
        sys.path[:] = [order["folder"], *order["path"]]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.path[:] = [str(Path(sys.argv[0]).parent), *order["path"]]
        runpy.run_path(sys.argv[0], run_name="__main__")


def exit_quickly_after(work):
    """Python would take every module apart at the end, and for that copy all the server's memory."""
    status = 1

    @atexit.register
    def leave():
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(status)

    try:
        work()
        status = 0
    except SystemExit as end:
        status = end.code if isinstance(end.code, int) else int(end.code is not None)
        raise


def main():
    load()
    # TMPDIR may be too long for a socket's path.
    address = Path(tempfile.mkdtemp(prefix="warm-", dir="/tmp"), "server")
    with socket.create_server(str(address), family=socket.AF_UNIX) as listener:
        print(address, flush=True)
        in_fork = serve(listener)
    if in_fork:
        exit_quickly_after(lambda: run(*in_fork))
    else:
        address.unlink()
        address.parent.rmdir()


main()
