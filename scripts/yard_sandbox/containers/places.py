"""Where running containers keep things, in a repo's `.sandbox/`."""

from pathlib import Path

from yard_sandbox.folder import Folder

ROOT_VARIABLE = "GPUYARD_SANDBOX_ROOT"
"""The variable that tells the emulator which repo it serves."""


def hosts(folder: Folder) -> Path:
    return folder.run / "hosts"


def file_systems(folder: Folder) -> Path:
    return folder.run / "file-systems"


def buckets(folder: Folder, environment: str) -> Path:
    """The folder that holds Cloud Storage's buckets, each as a folder."""
    return folder.clusters / environment / "buckets"


def consent(folder: Folder) -> Path:
    """The file that exists once the user has allowed jobs' commands to run."""
    return folder.run / "may-run-jobs"
