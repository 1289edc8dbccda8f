"""Runs Pulumi's processes, and passes Ctrl-C on to them.

The Automation API starts the same CLI with the same event log, but adds several runs of it to each operation and
can't ask a running one to stop gently.
"""

import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

from gpuyard.errors import Refusal
from yard.output.console import remark

POLL_SECONDS = 0.2


class Processes:
    def __init__(self) -> None:
        self.interrupted = threading.Event()
        self._running: set[subprocess.Popen[bytes]] = set()

    def run(
        self,
        command: Sequence[str],
        folder: Path,
        variables: Mapping[str, str],
        tick: Callable[[], None] = lambda: None,
    ) -> subprocess.CompletedProcess[str]:
        # Its own session and files in place of pipes: it hears of Ctrl-C once, from us, and outlives us unharmed.
        with TemporaryFile() as out, TemporaryFile() as err:
            try:
                process = subprocess.Popen(
                    command,
                    cwd=folder,
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    start_new_session=True,
                )
            except OSError as error:
                raise Refusal(f"Could not run {command[0]}: {error.strerror}. `yard doctor` checks the CLI.") from None
            self._running.add(process)
            if self.interrupted.is_set():
                process.send_signal(signal.SIGINT)
            waiter = threading.Thread(target=process.wait, daemon=True)
            waiter.start()
            while waiter.is_alive():
                waiter.join(POLL_SECONDS)
                tick()
            self._running.discard(process)
            out.seek(0)
            err.seek(0)
            stdout, stderr = out.read().decode(errors="replace"), err.read().decode(errors="replace")
            return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    @contextmanager
    def stopping_gently(self) -> Iterator[None]:
        """Passes each Ctrl-C on. After the first, running steps end and are recorded. After a second, they aren't."""

        def stop(*_: object) -> None:
            if not self.interrupted.is_set():
                remark("Stopping once the running steps end. A second Ctrl-C would leave them unrecorded.")
            self.interrupted.set()
            for process in list(self._running):
                process.send_signal(signal.SIGINT)

        before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
