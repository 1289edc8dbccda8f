"""The entry point of a CrossGuard pack."""

from pathlib import Path

from gpuyard.policy.host.server import serve


def run(directory: str | Path) -> None:
    """Serves the pack in this folder, until the engine ends the process."""
    serve(directory)
