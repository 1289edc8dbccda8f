"""Remembers child processes on disk, so that those of a killed sandbox are found and ended later."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def remember(self, pid: int) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with suppress(psutil.NoSuchProcess):
            (self._folder / str(pid)).write_text(str(psutil.Process(pid).create_time()))

    def forget(self, pid: int) -> None:
        (self._folder / str(pid)).unlink(missing_ok=True)

    def kill_all(self) -> None:
        killed = []
        for entry in self._folder.glob("*"):
            with suppress(psutil.Error, ValueError, FileNotFoundError):
                process = psutil.Process(int(entry.name))
                # Ids are reused, above all after a reboot. Start times shift a little when the clock is corrected.
                if abs(process.create_time() - float(entry.read_text())) < 2:
                    family = family_of(process.pid)
                    kill_each(family)
                    killed += family
            entry.unlink(missing_ok=True)
        # etcd's lock must be free before the next start. An orphan that nobody reaps has released it too.
        for _ in range(100):
            killed = [process for process in psutil.wait_procs(killed, timeout=0.05)[1] if _is_working(process)]
            if not killed:
                break


def family_of(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    return []


def kill_each(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def _is_working(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False
