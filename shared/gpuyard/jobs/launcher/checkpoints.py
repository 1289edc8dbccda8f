"""One worker's CHECKPOINT_DIR on a disk that goes with its host: whether it is between saves, and copying it."""

from __future__ import annotations

import os
import re
import shutil
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from .common import Failure
from .processes import open_for_writing
from .s3 import STREAMS, Bucket

QUIET_SECONDS = 5
"""A save may be several files. It is taken for finished once none has changed for this long."""
REWRITES = 3
"""A file that has been rewritten this often while no other changed is the whole checkpoint."""
# These stay open and grow all through a run, so they are copied as far as they go and hold nothing up.
JOURNAL = re.compile(r"\.(log|out|err|jsonl|csv|tsv|wandb|lock)$|tfevents[^/]*$|(^|[/_-])(logs?|std...)[^/]*\.txt$")


class Version(NamedTuple):
    size: int
    modified: int
    inode: int


class Folder:
    def __init__(self, path: Path, bucket: Bucket) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self.path, self._bucket = path.resolve(), bucket
        self._stage = self.path.with_name(f"{self.path.name}-being-copied")
        self._lock = threading.Lock()
        self._saved: dict[str, Version] = {}
        self._frozen: dict[str, Version] = {}
        self._seen: dict[str, Version] = {}
        self._changes: dict[str, float] = {}
        self._closed: list[tuple[str, Version]] = []
        self.changed_at = self.written_at = float("-inf")
        """When a checkpoint's file was last seen to have changed, and to be open for writing."""
        self.ending: str | None = None
        """Once the command is over: "whole", or "torn" if it may have been cut off in the middle of a save."""

    def look(self) -> dict[str, Any]:
        with self._lock:
            ending, now, listing = self.ending, time.monotonic(), self._listing()
            for name in _checkpoints(_differences(listing, self._seen)):
                self.changed_at = self._changes[name] = now
            self._changes = {name: at for name, at in self._changes.items() if now - at < QUIET_SECONDS}
            self._seen = listing
            different = _differences(listing, self._saved)
            changed = _checkpoints(different)
            lately = [name for name in changed if name in self._changes]
            writing = _checkpoints(open_for_writing(self.path)) if changed else []
            if writing:
                self.written_at = now
            settled = not writing and (
                not changed or now - self.changed_at >= QUIET_SECONDS or self._is_rewritten(lately)
            )
        return {
            "changed": len(changed),
            "journals": len(different) - len(changed),
            "writing": writing[:1],
            "settled": settled if ending is None else ending == "whole" or not changed,
            "ended": ending is not None,
        }

    def newest(self) -> float:
        """Returns when a checkpoint's file was last written, by the wall clock."""
        return max((self._seen[name].modified for name in _checkpoints(list(self._seen))), default=0) / 1e9

    def freeze(self) -> dict[str, Any]:
        """Makes hard links to the files, which last though the command renames and deletes them meanwhile."""
        shutil.rmtree(self._stage, ignore_errors=True)
        self._frozen = self._seen
        try:
            for name in _differences(self._frozen, self._saved):
                if name in self._frozen:
                    (self._stage / name).parent.mkdir(parents=True, exist_ok=True)
                    os.link(self.path / name, self._stage / name, follow_symlinks=False)
        except FileNotFoundError:
            return {"whole": False}
        return {"whole": self._is_as_frozen()}

    def send(self) -> dict[str, Any]:
        """Stores what has changed, and returns its entries for the manifest, with None for what is gone."""

        def entry(name: str) -> dict[str, Any] | None:
            if (version := self._frozen.get(name)) is None:
                return None
            if (file := self._stage / name).is_symlink():
                return {"link": os.readlink(file)}  # noqa: PTH115 (Path.readlink needs Python 3.9)
            return {**self._bucket.upload(name, file, version.size), "size": version.size, "modified": version.modified}

        names = _differences(self._frozen, self._saved)
        try:
            with ThreadPoolExecutor(STREAMS) as threads:
                entries = dict(threads.map(lambda name: (name, entry(name)), names))
            return {"entries": entries, "whole": self._is_as_frozen()}
        except Failure as failure:
            return {"whole": False, "failure": str(failure) if self._is_as_frozen() else ""}
        finally:
            shutil.rmtree(self._stage, ignore_errors=True)

    def commit(self) -> dict[str, Any]:
        with self._lock:
            self._saved = self._frozen
        return {"whole": True}

    def restore(self, files: dict[str, Any]) -> None:
        """Makes the folder hold a manifest's files, and no others."""
        for name in files:
            if is_outside(name, files):
                raise Failure(f"the manifest of {self._bucket.address} names {name}, which is outside the folder")
        listing = self._listing()
        kept = {name for name, now in listing.items() if now[:2] == _stamp(files.get(name, {}))}
        for name in listing.keys() - kept:
            (self.path / name).unlink()
        # A trainer would take the empty folder of a save that was cut off for its newest checkpoint.
        for folder in sorted(self.path.rglob("*"), reverse=True):
            with suppress(OSError):
                folder.rmdir()

        def fetch(name: str) -> None:
            file, entry = self.path / name, files[name]
            file.parent.mkdir(parents=True, exist_ok=True)
            if "link" in entry:
                file.symlink_to(entry["link"])
            else:
                self._bucket.download(name, file, entry)
                os.utime(file, ns=(entry["modified"], entry["modified"]))

        with ThreadPoolExecutor(STREAMS) as threads:
            list(threads.map(fetch, files.keys() - kept))
        self._saved = self._seen = self._listing()

    def _listing(self) -> dict[str, Version]:
        found = {}
        for parent, folders, files in os.walk(self.path):
            for path in (Path(parent, name) for name in (*folders, *files)):
                with suppress(FileNotFoundError):
                    status = path.lstat()
                    if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                        found[str(path.relative_to(self.path))] = _version(status)
        return found

    def _is_rewritten(self, changed: list[str]) -> bool:
        """Whether a new save has begun. A trainer that saves more often than QUIET_SECONDS is never quiet."""
        if len(changed) != 1 or changed[0] not in self._seen:
            return False
        name, now = changed[0], self._seen[changed[0]]
        if not self._closed or self._closed[-1][0] != name:
            self._closed = [(name, now)]
        elif (before := self._closed[-1][1]) != now:
            appended = before.inode == now.inode and before.size < now.size
            self._closed = [*([] if appended else self._closed[1 - REWRITES :]), (name, now)]
        return len(self._closed) == REWRITES

    def _is_as_frozen(self) -> bool:
        """Whether the frozen files are unchanged. One that is overwritten in place changes under its link too."""
        names = [name for name in _checkpoints(_differences(self._frozen, self._saved)) if name in self._frozen]
        return all(_version((self._stage / name).lstat()) == self._frozen[name] for name in names)


def is_outside(name: str, files: dict[str, Any]) -> bool:
    """Whether a manifest's entry would be written elsewhere: directly, or through a link among the others."""
    path = PurePosixPath(name)
    return path.is_absolute() or ".." in path.parts or any(str(parent) in files for parent in path.parents)


def _stamp(entry: dict[str, Any]) -> tuple[Any, Any]:
    return entry.get("size"), entry.get("modified")


def _version(status: os.stat_result) -> Version:
    return Version(status.st_size, status.st_mtime_ns, status.st_ino)


def _differences(one: dict[str, Version], other: dict[str, Version]) -> list[str]:
    return [name for name in {*one, *other} if one.get(name) != other.get(name)]


def _checkpoints(names: list[str]) -> list[str]:
    return [name for name in names if not JOURNAL.search(name)]
