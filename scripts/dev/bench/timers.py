"""Times commands, and watches their memory."""

import contextlib
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

SAMPLE_SECONDS = 0.02


@dataclass(frozen=True)
class Figure:
    samples: list[float]
    unit: str

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    def __str__(self) -> str:
        digits = 2 if self.median < 10 else 1 if self.median < 100 else 0
        return (
            f"{self.median:.{digits}f} {self.unit} ({min(self.samples):.{digits}f} to {max(self.samples):.{digits}f})"
        )

    def as_json(self) -> dict[str, object]:
        return {"median": self.median, "min": min(self.samples), "max": max(self.samples), **vars(self)}


def run(command: Sequence[str | Path], folder: Path, variables: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed in {folder}:\n{done.stdout}\n{done.stderr}")
    return done.stdout


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def peak_megabytes(work: Callable[[], object], others: Iterable[int] = ()) -> float:
    """Measures the peak memory of the processes that `work` starts and of `others`. This slows the work down."""
    ended, samples = threading.Event(), [0.0]
    earlier, included = set(psutil.Process().children()), set(map(psutil.Process, others))

    def watch() -> None:
        while not ended.wait(SAMPLE_SECONDS):
            roots = set(psutil.Process().children()) - earlier | included
            samples.append(sum(_megabytes(each) for root in roots for each in _family(root)))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        ended.set()
        watcher.join()
    return max(samples)


def _family(root: psutil.Process) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        return [root, *root.children(recursive=True)]
    return []


def _megabytes(process: psutil.Process) -> float:
    """Returns the proportional set size, which counts a shared page once, or else the resident size."""
    with contextlib.suppress(psutil.Error):
        memory = process.memory_full_info()
        return float(getattr(memory, "pss", memory.rss)) / 1e6
    return 0


def alternating(rounds: int, unit: str, **measures: Callable[[], float]) -> dict[str, Figure]:
    figures = {name: Figure([], unit) for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            figures[name].samples.append(measure())
    return figures
