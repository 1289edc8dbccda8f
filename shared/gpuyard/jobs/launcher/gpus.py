"""Whether the GPUs are sound, and how much they are used. What nvidia-smi can't tell counts for nothing."""

from __future__ import annotations

import os
import shutil
import subprocess
import threading
import time
from contextlib import suppress

from .common import setting

GKE_PROGRAMS = "/usr/local/nvidia/bin"
ANSWER_SECONDS, SAMPLE_SECONDS = 60, 5
# nvidia-smi's own exit codes. Its others are about the question or the library, and say nothing of the hardware.
FAULTS = {
    6: "no GPU was found",
    8: "a GPU's power cables are loose",
    9: "the driver isn't loaded",
    10: "a GPU has an interrupt fault",
    15: "a GPU has fallen off the bus",
}
IDLED = "the GPUs did nothing for the job's idleTimeout"
SPINNING_POWER = 0.35
"""Of a GPU's limit. A collective that waits for a peer shows as 100% busy, but moves no memory and draws little."""


def _ask(question: str) -> tuple[int, list[list[float | None]]]:
    """Runs nvidia-smi, and returns its exit code and a row for each GPU."""
    program = shutil.which("nvidia-smi", path=os.pathsep.join([os.environ.get("PATH", ""), GKE_PROGRAMS]))
    with suppress(OSError, subprocess.TimeoutExpired):
        if program:
            command = [program, question, "--format=csv,noheader,nounits"]
            done = subprocess.run(command, capture_output=True, timeout=ANSWER_SECONDS, check=False)
            lines = [] if done.returncode else done.stdout.decode(errors="replace").splitlines()
            rows = [list(map(_number, line.split(","))) for line in lines]
            return done.returncode, [row for row in rows if len(row) == question.count(",") + 1]
    return -1, []


def _number(field: str) -> float | None:
    with suppress(ValueError):
        return float({"Yes": "1", "No": "0"}.get(field.strip(), field))
    return None


def fault() -> str | None:
    if not (expected := setting("GPUYARD_GPUS")):
        return None
    code, rows = _ask("--query-gpu=index,ecc.errors.uncorrected.volatile.total")
    if code in FAULTS:
        return FAULTS[code]
    if 0 < len(rows) < expected:
        return f"only {len(rows)} of {expected} GPUs are there"
    if any(errors for _, errors in rows):
        return "a GPU has uncorrected memory errors"
    if any(failed for _, failed in _ask("--query-remapped-rows=gpu_uuid,remapped_rows.failure")[1]):
        return "a GPU has failed to remap bad memory"
    return None


class Watch:
    """Samples in the background, from `restart` on."""

    def __init__(self) -> None:
        self._limit = setting("GPUYARD_IDLE_SECONDS")
        self._total, self._samples = 0.0, 0
        self._busy_at = self._seen_at = 0.0
        self._thread = threading.Thread(target=self._sample, daemon=True)

    def restart(self) -> None:
        self._busy_at = self._seen_at = time.monotonic()
        if setting("GPUYARD_GPUS") and self._thread.ident is None:
            self._thread.start()

    @property
    def mean(self) -> float | None:
        """From 0 to 1."""
        return round(self._total / self._samples, 3) if self._samples else None

    @property
    def is_idle(self) -> bool:
        return bool(self._limit) and self._seen_at - self._busy_at >= self._limit

    def _sample(self) -> None:
        while True:
            rows = _ask("--query-gpu=utilization.gpu,utilization.memory,power.draw,power.limit")[1]
            uses = [_use(*row) for row in rows]
            if known := [use for use in uses if use is not None]:
                self._total, self._samples = self._total + sum(known) / len(known), self._samples + 1
            now = time.monotonic()
            if not uses or any(use != 0 for use in uses):
                self._busy_at = now
            self._seen_at = now
            time.sleep(min(SAMPLE_SECONDS, (self._limit or float("inf")) / 10))


def _use(busy: float | None, memory: float | None, watts: float | None, most_watts: float | None) -> float | None:
    if busy is None:
        return None
    spins = busy >= 99 and memory == 0 and watts is not None and most_watts and watts < SPINNING_POWER * most_watts
    return 0 if spins else busy / 100


watch = Watch()
