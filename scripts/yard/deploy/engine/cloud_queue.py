"""Queues the operations that Pulumi Cloud turns away, since an individual's account runs one update at a time."""

import threading
from collections.abc import Callable

from yard.deploy.engine.results import StackResult

ONE_AT_A_TIME = "do not support concurrent updates"


class CloudQueue:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running = self._ended = 0

    def run(self, operation: Callable[[], StackResult]) -> StackResult:
        """Runs an operation. If it is turned away, tries again each time that another of ours ends."""
        while True:
            with self._changed:
                self._running += 1
                ended_before = self._ended
            turned_away = False
            try:
                result = operation()
                turned_away = any(ONE_AT_A_TIME in error for error in result.errors)
            finally:
                with self._changed:
                    self._running -= 1
                    self._ended += not turned_away
                    self._changed.notify_all()
            if not (turned_away and self._another_ends(ended_before)):
                return result

    def _another_ends(self, ended_before: int) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._ended != ended_before or not self._running)
            return self._ended != ended_before
