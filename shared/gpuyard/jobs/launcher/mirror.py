"""Keeps CHECKPOINT_DIR in S3, where no bucket can be mounted.

Files are copied only while every worker is between saves. A manifest is written last, and names each file's version.
Only what a manifest names is ever restored, so a copy that was cut off changes nothing. A distributed run has one
manifest, which worker 0 writes once all workers have sent their parts.
"""

from __future__ import annotations

import json
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from .checkpoints import Folder
from .common import Failure, say, setting, terminated
from .link import Link, Reception
from .s3 import Bucket

MANIFESTS = ".gpuyard"
LOOK_SECONDS, JOURNAL_SECONDS, MEETING_SECONDS, WARNING_SECONDS = 1, 60, 60, 600
# S3 keeps each replaced version for some days, so large checkpoints are copied less often.
BYTES_PER_SECOND, LONGEST_PAUSE = 1 << 20, 600


class Peer:
    """Another worker's folder."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._has_saved = False

    def ask(self, what: str) -> dict[str, Any]:
        self.link.send(do=what)
        if answer := self.link.next():
            self._has_saved = self._has_saved or bool(answer.get("changed"))
            return answer
        # Without a lost worker's shard the rest is no checkpoint. Often, though, only worker 0 saves.
        return {"settled": not self._has_saved, "whole": not self._has_saved, "ended": True}


class Mirror:
    def __init__(self, path: Path, address: str) -> None:
        self._bucket = Bucket(address)
        self.folder = Folder(path, self._bucket)
        index, self._count = setting("WORKER_INDEX"), setting("WORKER_COUNT")
        port = setting("GPUYARD_LAUNCHER_PORT")
        self._first = (os.environ["MASTER_ADDR"], port + 1) if port else None
        self._manifest = f"{MANIFESTS}/worker-{0 if port else index}.json"
        self._reception = Reception(*self._first, self._count) if self._first and index == 0 else None
        self._files: dict[str, Any] = {}
        self._peers: list[Peer] = []
        self._thread = threading.Thread()
        self._next_copy = self._next_journals = 0.0
        self.is_reachable = False
        self.saved_at: float | None = None
        self.failure = ""
        """Why S3 lacks what the last attempt left, if the command isn't to blame."""

    def restore(self) -> None:
        found, self.is_reachable = self._bucket.has(self._manifest), True
        if found:
            self._files = json.loads(self._bucket.read(self._manifest))["files"]
        self.folder.restore(self._files)
        if self._files:
            files = "files" if len(self._files) > 1 else "file"
            say(f"restored {len(self._files)} {files} from {self._bucket.address}")

    def start(self) -> None:
        self.folder.ending, self.failure = None, ""
        follows = self._first and not self._reception
        self._thread = threading.Thread(target=self._follow if follows else self._lead, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Waits for the last copy, once the command has ended."""
        self._thread.join()

    def _lead(self) -> None:
        self._next_journals = time.monotonic() + JOURNAL_SECONDS
        try:
            self._meet()
            self._copy_until_all_have_ended()
        except Exception as error:  # Nothing else would tell that checkpoints no longer last.
            self.failure = f"checkpoints are not being copied to {self._bucket.address}: {error}"
            say(self.failure)
        finally:
            for peer in self._peers:
                peer.link.close()

    def _meet(self) -> None:
        links: dict[int, Link] = {}
        deadline = time.monotonic() + MEETING_SECONDS
        while self._reception and len(links) < self._count - 1:
            links.update((hello["worker"], link) for hello, link in self._reception.arrivals())
            self._peers = list(map(Peer, links.values()))
            if time.monotonic() > deadline:
                raise Failure("a worker didn't report")

    def _copy_until_all_have_ended(self) -> None:
        settled_at = time.monotonic()
        while True:
            looks, now = self._ask_all("look"), time.monotonic()
            over, settled = (all(look[key] for look in looks) for key in ("ended", "settled"))
            changed, journals = (any(look.get(key) for look in looks) for key in ("changed", "journals"))
            due = now >= self._next_copy or terminated.is_set() if changed else now >= self._next_journals
            if settled:
                settled_at = now
                if (changed or journals) and (due or over):
                    self._copy(of_checkpoints=changed)
            elif over:
                say("a save may have been cut off, so the checkpoint before it is kept")
            elif now - settled_at > WARNING_SECONDS:
                busy = next((f"{name} stays open" for look in looks for name in look.get("writing", ())), None)
                say(f"CHECKPOINT_DIR can't be copied, since {busy or 'its files never stop changing'}")
                settled_at = now
            if over:
                return
            time.sleep(LOOK_SECONDS if self.folder.ending is None else LOOK_SECONDS / 10)

    def _copy(self, *, of_checkpoints: bool) -> None:
        if not all(answer["whole"] for answer in self._ask_all("freeze")):
            return
        frozen_at, answers = time.time(), self._ask_all("send")
        try:
            if failure := next(filter(None, (answer.get("failure") for answer in answers)), None):
                raise Failure(failure)
            if all(answer["whole"] for answer in answers):
                self._commit({name: entry for each in answers[::-1] for name, entry in each.get("entries", {}).items()})
                self.saved_at = frozen_at if of_checkpoints else self.saved_at
        except Failure as error:
            self.failure = f"a checkpoint could not be copied: {error}"
            self._next_copy = self._next_journals = time.monotonic() + JOURNAL_SECONDS
            say(self.failure)

    def _commit(self, changes: dict[str, Any]) -> None:
        files = {name: entry for name, entry in {**self._files, **changes}.items() if entry}
        self._bucket.write(self._manifest, json.dumps({"files": files}).encode())
        self._files, self.failure = files, ""
        self._ask_all("commit")
        size = sum(entry.get("size", 0) for entry in changes.values() if entry)
        self._next_copy = time.monotonic() + min(size / BYTES_PER_SECOND, LONGEST_PAUSE)
        self._next_journals = time.monotonic() + JOURNAL_SECONDS
        for name in changes.keys() - files.keys():
            with suppress(Failure):
                self._bucket.delete(name)

    def _ask_all(self, what: str) -> list[dict[str, Any]]:
        with ThreadPoolExecutor(len(self._peers) + 1) as threads:
            answers = [threads.submit(peer.ask, what) for peer in self._peers]
            return [getattr(self.folder, what)(), *(answer.result() for answer in answers)]

    def _follow(self) -> None:
        assert self._first
        link = None
        try:
            link = Link(socket.create_connection(self._first, timeout=MEETING_SECONDS))
            link.send(worker=setting("WORKER_INDEX"))
            while (what := link.next().get("do")) in ("look", "freeze", "send", "commit"):
                link.send(**getattr(self.folder, str(what))())
        except OSError as error:
            say(f"this worker's checkpoints are not being copied: {error}")
        finally:
            if link:
                link.close()
