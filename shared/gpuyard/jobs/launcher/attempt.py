"""One start of the job's command: stopping it in good time, and storing what it leaves in CHECKPOINT_DIR."""

from __future__ import annotations

import time

from .checkpoints import QUIET_SECONDS, Folder
from .common import say, setting
from .processes import Command, any_catches_sigterm

DEFAULT_GRACE_SECONDS = 30
TORCHRUN_KILLS_AFTER = 29
LATELY_SECONDS = 1.5
NEVER = float("inf")


class Attempt:
    """`folder` is given where checkpoints are copied. Elsewhere, what the command writes is all that there is."""

    def __init__(self, words: list[str], folder: Folder | None) -> None:
        self._command, self._folder = Command(words), folder
        self._grace = setting("GPUYARD_GRACE_SECONDS") or DEFAULT_GRACE_SECONDS
        self._asked_at = self._signalled_at = NEVER
        self._must_write_after = 0.0
        self._killed = False
        self._code: int | None = None

    def stop(self) -> None:
        self._asked_at = min(self._asked_at, time.monotonic())

    def poll(self) -> int | None:
        if self._code is None:
            waited = time.monotonic() - self._asked_at
            if waited >= 0 and self._signalled_at == NEVER:
                self._signal_between_saves(waited)
            elif waited > self._grace and not self._killed:
                say(f"the command didn't end within {self._grace} s of being stopped, and is killed")
                if self._folder and not self._folder.look()["settled"]:
                    self._must_write_after = NEVER
                self._killed = True
                self._command.kill()
            self._code = self._command.poll()
            if self._code is not None and self._folder:
                self._folder.ending = "whole" if self._left_whole(self._folder, self._code) else "torn"
        return self._code

    def _signal_between_saves(self, waited: float) -> None:
        """Signals the command once a save under way has had time to end, since one with no handler dies at once."""
        look = self._folder.look() if self._folder else {"settled": True}
        if not look["settled"]:
            if waited < min(self._grace / 4, NEVER if look["writing"] else QUIET_SECONDS + 1):
                return
            # Only by going on to write does it show that it outlived the signal.
            self._must_write_after = time.time() + bool(look["writing"]) if any_catches_sigterm() else NEVER
        self._signalled_at = time.monotonic()
        self._command.terminate()

    def _left_whole(self, folder: Folder, code: int) -> bool:
        now, settled = time.monotonic(), folder.look()["settled"]
        was_writing = now - folder.written_at < LATELY_SECONDS
        if self._signalled_at == NEVER:
            return code == 0 or not (was_writing or (code > 128 and not settled))
        if was_writing and now - self._signalled_at > TORCHRUN_KILLS_AFTER:
            return False
        # Files are stamped by a clock that lags by a few milliseconds.
        return folder.newest() + 0.01 >= self._must_write_after
