"""The folder in the repo that holds ci-access's state until its bucket does."""

import fcntl
import json
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuyard.contracts import CiAccess
from gpuyard.errors import Refusal
from yard.repo import Repo

FOLDER = ".bootstrap"


class Workplace:
    def __init__(self, repo: Repo, stack: str) -> None:
        self.cited = f"{FOLDER}/{stack}"
        self.path = repo.root.resolve() / self.cited
        self._stack = stack

    @property
    def holds_stack(self) -> bool:
        return bool(self._stack_files)

    @property
    def holds_other_stacks(self) -> bool:
        own = (CiAccess.project, self._stack)
        return any((file.parent.name, file.name.partition(".json")[0]) != own for file in self._stack_files)

    @property
    def _stack_files(self) -> list[Path]:
        return list(self.path.glob(".pulumi/stacks/**/*.json*"))

    @contextmanager
    def held(self) -> Iterator[None]:
        """Locks the folder for one bootstrap, and removes it afterwards unless it holds a stack."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.path.parent / ".gitignore").write_text("*\n")
            folder = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise Refusal(f"The first state can't be kept in {self.path}: {error.strerror}.") from None
        try:
            try:
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Refusal(f"Another `yard bootstrap {self._stack}` is running here. Wait for it.") from None
            self._unlock()
            try:
                yield
            except Refusal as refusal:
                if not self.holds_stack:
                    raise
                again = f"Keep {self.cited}, which holds the state so far. `yard bootstrap {self._stack}` carries on."
                raise Refusal(f"{refusal}\n{again}") from None
            finally:
                if not self.holds_stack:
                    self.remove()
        finally:
            os.close(folder)

    def remove(self) -> None:
        # Renamed first, so that half of it is never taken for a state.
        spent = self.path.with_name(f".{self._stack}.moved")
        shutil.rmtree(spent, ignore_errors=True)
        with suppress(FileNotFoundError):
            self.path.rename(spent)
        shutil.rmtree(spent, ignore_errors=True)
        if [each.name for each in self.path.parent.glob("*")] == [".gitignore"]:
            shutil.rmtree(self.path.parent)

    def _unlock(self) -> None:
        """Removes the locks that a killed Pulumi left, and refuses if Pulumi has outlived its `yard` and still runs."""
        for lock in self.path.glob(".pulumi/locks/**/*.json"):
            with suppress(OSError, ValueError):
                holder = json.loads(lock.read_bytes())
                if holder["hostname"] == socket.gethostname():
                    os.kill(holder["pid"], 0)
                    raise Refusal(
                        f"Pulumi is still finishing the last bootstrap's deploy, as process {holder['pid']}. "
                        f"Wait for it to end, and run this again. If that process is no Pulumi, delete {lock}."
                    )
            lock.unlink(missing_ok=True)
