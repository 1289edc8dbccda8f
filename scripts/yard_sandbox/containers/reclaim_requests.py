"""Requests to take a host away. Each is a file in the host's folder, so any process can make one."""

from contextlib import suppress
from pathlib import Path

REQUEST = "reclaim"


def host_folder(hosts: Path, run: str, worker: int, unique: str) -> Path:
    return hosts / run.replace("/", "-") / f"{worker}-{unique}"


def reclaim(hosts: Path, run: str, worker: int, notice_seconds: float) -> bool:
    """Asks for a worker's host to be taken away, and says whether it has one."""
    wanted = host_folder(hosts, run, worker, "*")
    for host in wanted.parent.glob(wanted.name):
        with suppress(FileNotFoundError):
            (host / REQUEST).write_text(str(notice_seconds))
            return True
    return False


def notice_for(host: Path) -> float | None:
    """How many seconds the host has left, if it is being reclaimed."""
    with suppress(OSError, ValueError):
        return float((host / REQUEST).read_text())
    return None
