"""What one attempt's processes did, from the tracers' events. Times are by the wall clock, as files' are."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from signal import SIGKILL
from typing import Any

from yard.jobs.rehearse import file_names

Event = dict[str, Any]
NEVER = float("inf")
A_WHILE = 0.2


@dataclass
class Written:
    name: str
    """Its path, relative to CHECKPOINT_DIR or the working directory if it is in either."""
    lasts: bool
    first_at: float
    begun_at: float
    """When it was last opened, or given its name."""
    busy_at: float
    """When it was last seen open."""
    pid: int = 0
    descriptor: int | None = None
    """Its file descriptor, while it is open."""
    times: int = 1
    appended: bool = False
    in_place: bool = False
    open_at_the_end: bool = False
    """Whether its process ended while it had been open for a while."""


@dataclass(frozen=True)
class Read:
    at: float
    size: int
    modified: float


@dataclass
class Attempt:
    root: Path
    """The rehearsal's own folder."""
    lasting: Sequence[str]
    """What the paths of buckets and file systems start with."""
    folder_lasts: bool
    began: float = NEVER
    folders: set[str] = field(default_factory=set)
    """Each worker's CHECKPOINT_DIR."""
    given: dict[str, int] = field(default_factory=dict)
    """The size of each file that CHECKPOINT_DIR held at the start."""
    written: dict[str, Written] = field(default_factory=dict)
    """The files that it wrote, by path."""
    read: dict[str, Read] = field(default_factory=dict)
    """The lasting files that it opened and that were there before it began, by name."""
    commands: set[int] = field(default_factory=set)
    exits: list[tuple[float, int]] = field(default_factory=list)
    """When each worker's command ended, and its code. A signal's number is negative."""
    killed_at: dict[int, float] = field(default_factory=dict)
    """When each process was killed, by its id."""
    sigterm_at: float = NEVER
    saved_at: list[float] = field(default_factory=list)
    """When it began each lasting file."""
    _living: set[int] = field(default_factory=set)
    _removed: set[str] = field(default_factory=set)

    def note(self, event: Event) -> None:
        at, pid, path = event["at"], event.get("pid", 0), event.get("path", "")
        match event["what"]:
            case "command":
                self._begin(at, pid, event["folder"])
            case "sigterm":
                self.sigterm_at = min(self.sigterm_at, at)
            case "end" if pid in self._living:
                self._living.remove(pid)
                if pid in self.commands:
                    self.exits.append((at, event["code"]))
                if event["code"] == -SIGKILL:
                    self.killed_at[pid] = at
            case "read":
                name, lasts = self._placed(path)
                if lasts and event["modified"] < self._earliest and not file_names.is_incidental(name):
                    self.read.setdefault(name, Read(at, event["size"], event["modified"]))
            case "write":
                if pid:
                    self._living.add(pid)
                new = Written("", False, at, at, at, pid, event.get("descriptor"), appended=event.get("appends", False))
                self._put(path, replace(new, in_place=event.get("replaces", False) or path in self._removed))
            case "rename" | "link" if event["source"] != path:
                self._move(event["source"], path, event)
            case "unlink" if event["replaces"]:
                self._removed.add(path)
                if path in self.written and not file_names.looks_saved(self.written[path].name):
                    del self.written[path]

    def look(self, now: float) -> None:
        """Finds out which files are still open."""
        for path, file in self.written.items():
            if file.descriptor is not None:
                if _target(file.pid, file.descriptor) == path:
                    file.busy_at = now
                else:
                    # A process that is gone has no standard error either.
                    file.open_at_the_end = not _target(file.pid, 2) and file.busy_at - file.begun_at > A_WHILE
                    file.descriptor = None

    def saves(self) -> list[Written]:
        """The files that are taken for checkpoints: by their names, or since they are written again and again."""
        others = self.others()
        series = Counter(file_names.series_of(file.name) for file in others if file.lasts)
        return [
            file
            for file in others
            if file_names.looks_saved(file.name)
            or (not file.appended and (file.times > 1 or series[file_names.series_of(file.name)] > 1))
        ]

    def others(self) -> list[Written]:
        """Every file that might be a checkpoint."""
        return [file for file in self.written.values() if not file_names.is_incidental(file.name)]

    @property
    def _earliest(self) -> float:
        # Files are stamped by a clock that lags by a few milliseconds.
        return self.began - 0.02

    def _begin(self, at: float, pid: int, folder: str | None) -> None:
        self.began = min(self.began, at)
        self.commands.add(pid)
        self._living.add(pid)
        if folder:
            self.folders.add(folder := os.path.realpath(folder))
            for path in Path(folder).rglob("*"):
                with suppress(OSError):
                    name = str(path.relative_to(folder))
                    if path.is_file() and (status := path.stat()).st_mtime < self._earliest:
                        self.given |= {} if file_names.is_incidental(name) else {name: status.st_size}

    def _placed(self, path: str) -> tuple[str, bool]:
        """Returns a path's short name, and whether the file outlasts the host."""
        for folder in self.folders:
            if path.startswith(f"{folder}/"):
                return path.removeprefix(f"{folder}/"), self.folder_lasts
        for start in self.lasting:
            if path.startswith(start):
                return path.removeprefix(start), True
        if not Path(path).is_relative_to(self.root):
            return path, False
        parts = Path(path).relative_to(self.root).parts
        # After the last of the folders that stand for a container's own.
        own = [index for index, part in enumerate(parts[:-1]) if part in ("home", "code", "scratch", "files")]
        return "/".join(parts[own[-1] + 1 if own else 0 :]), False

    def _put(self, path: str, file: Written) -> None:
        file.name, file.lasts = self._placed(path)
        if earlier := self.written.get(path):
            file.first_at, file.times = earlier.first_at, earlier.times + 1
            file.in_place |= earlier.in_place
        if file.lasts and not file_names.is_incidental(file.name):
            self.saved_at.append(file.begun_at)
        self._removed.discard(path)
        self.written[path] = file

    def _move(self, source: str, target: str, event: Event) -> None:
        for path in [each for each in self.written if each == source or each.startswith(f"{source}/")]:
            file, at = self.written[path] if event["what"] == "link" else self.written.pop(path), event["at"]
            moved = target + path.removeprefix(source)
            # On a real host that is another disk, so the file is copied over the old one.
            copied = event["replaces"] and self._placed(moved)[1] and not file.lasts
            self._put(moved, replace(file, first_at=at, begun_at=at, busy_at=at, times=1, in_place=copied))


def _target(pid: int, descriptor: int) -> str | None:
    with suppress(OSError):
        return str(Path(f"/proc/{pid}/fd/{descriptor}").readlink())
    return None
