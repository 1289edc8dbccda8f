"""Pinned programs from conda-forge, installed once into the user's cache folder."""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from gpuyard.errors import Refusal
from gpuyard.runtime import pulumi_cli

CHANNEL = "conda-forge"
COMPLETE_MARK = ".complete"
OWN_PULUMI = "GPUYARD_SANDBOX_PULUMI"
OF_THE_SANDBOX = ("pulumi", "providers", "kubernetes")


@dataclass(frozen=True)
class Group:
    """Packages that share a prefix."""

    pins: dict[str, str]
    with_dependencies: bool = True


GROUPS = {
    # Its only dependency is a Python, which on PATH would hide the user's.
    "pulumi": Group({"pulumi-core": "3.125.0", "pulumi-sdk-python": "3.125.0"}, with_dependencies=False),
    "providers": Group({"terraform-provider-aws": "6.46.0", "terraform-provider-google": "7.33.0"}),
    "kubernetes": Group({"kubernetes-server": "1.34.3", "kubernetes-client": "1.34.3", "etcd": "3.4.16"}),
    "node": Group({"nodejs": "24.16.0"}),
    "linters": Group({"actionlint": "1.7.12", "shellcheck": "0.11.0"}),
    "pytorch": Group({"pytorch-cpu": "2.13.0", "python": "3.12.15", "numpy": "2.5.4"}),
}


def cache_folder() -> Path:
    """Where tools are kept: `$XDG_CACHE_HOME/gpuyard`, else `~/.cache/gpuyard`."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "gpuyard"


def prefix_of(name: str) -> Path:
    """Where a group is or would be installed. Other pins give another folder, so checkouts never fight."""
    if name not in GROUPS:
        raise Refusal(f'There are no tools called "{name}". Choose from: {", ".join(GROUPS)}.')
    digest = hashlib.sha256(repr((GROUPS[name], sys.platform, platform.machine())).encode()).hexdigest()
    return cache_folder() / f"{name}-{digest[:10]}"


def is_installed(name: str) -> bool:
    return (prefix_of(name) / COMPLETE_MARK).exists()


def install(name: str) -> Path:
    """Returns the prefix whose `bin` holds a group's programs, installing them first if need be."""
    prefix = prefix_of(name)
    if is_installed(name):
        return prefix
    if name in OF_THE_SANDBOX and (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise Refusal(
            f"The sandbox runs only on Linux on x86-64, and this is {sys.platform} on {platform.machine()}: {CHANNEL} "
            "lacks some of its tools here. Use such a machine or container for --sandbox. Everything else works "
            "here, once Pulumi's CLI is installed (https://www.pulumi.com/docs/install/)."
        )
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with prefix.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not is_installed(name):
                # Packages embed their prefix, so it can't be built aside and renamed. The mark is written last.
                shutil.rmtree(prefix, ignore_errors=True)
                _download(name, prefix)
                _compile_bytecode(prefix)
                (prefix / COMPLETE_MARK).touch()
    except OSError as error:
        raise Refusal(
            f"Could not install the {name} tools into {prefix}: {error.strerror or error}.\n"
            "Make room there, or set XDG_CACHE_HOME to another folder."
        ) from error
    return prefix


def pulumi_folder() -> Path:
    """Finds the sandbox's CLI: the one that the variable names, else a current one on the PATH, else the pinned."""
    if not (named := os.environ.get(OWN_PULUMI)):
        own = shutil.which("pulumi")
        return Path(own).absolute().parent if own and pulumi_cli.is_current(own) else install("pulumi") / "bin"
    if (found := shutil.which(named)) is None or Path(found).name != "pulumi":
        raise Refusal(f"{OWN_PULUMI} is {named}, which is no program called pulumi. Give its path, or unset it.")
    return Path(found).absolute().parent


def _download(name: str, prefix: Path) -> None:
    import asyncio

    try:
        import rattler
    except ImportError as error:
        raise Refusal("Installing tools needs the `sandbox` extra. Run `make install`.") from error

    group = GROUPS[name]
    specs = [f"{package}=={version}" for package, version in group.pins.items()]
    show_progress = sys.stderr.isatty()

    async def solve_and_install() -> None:
        records = await rattler.solve(
            [CHANNEL],
            specs,
            gateway=rattler.Gateway(cache_dir=cache_folder() / "index", show_progress=show_progress),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        wanted = [record for record in records if group.with_dependencies or record.name.normalized in group.pins]
        await rattler.install(
            wanted,
            prefix,
            cache_dir=cache_folder() / "packages",
            execute_link_scripts=False,
            show_progress=show_progress,
        )

    print(f"Installing {', '.join(specs)} from {CHANNEL} into {prefix}", file=sys.stderr, flush=True)
    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # rattler's errors share no base class
        raise Refusal(
            f"Could not install the {name} tools from {CHANNEL}: {str(error).strip()}\n"
            "Check the network and the free disk space, then run the command again."
        ) from error


def _compile_bytecode(prefix: Path) -> None:
    """Compiles a prefix's Python files, since conda's come without bytecode and every first import would pay."""
    python = prefix / "bin" / "python"
    if python.exists():
        # Some packages ship deliberately invalid samples, so the exit status means nothing.
        subprocess.run([python, "-m", "compileall", "-qq", "-j0", prefix / "lib"], capture_output=True, check=False)


def main() -> None:
    """`python -m yard_sandbox.tools GROUP…` prints each group's prefix."""
    try:
        for name in sys.argv[1:]:
            print(install(name))
    except Refusal as refusal:
        sys.exit(str(refusal))


if __name__ == "__main__":
    main()
