"""A worker's life: prepare, run the command until it is done, and exit with a code that its backend reads rightly."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from . import gang, gpus, workspace
from .attempt import Attempt
from .common import (
    BAD_HOST,
    FAILED,
    IDLE,
    NEVER_GATHERED,
    RECLAIMED,
    TERMINATED,
    TICK,
    TIMED_OUT,
    Failure,
    on_aws,
    say,
    setting,
    terminated,
)
from .leases import lease
from .marks import mark_node
from .mirror import Mirror
from .processes import adopt_orphans
from .reports import Reporter

DEFAULT_WAIT_SECONDS = 2 * 3600
NOTICE_SECONDS = 120
# A Batch host looks at its GPUs twice a minute, and must have stopped taking jobs before this one is placed again.
DRAIN_SECONDS = 75
# A failed Job deletes its running pods, logs and all, so the others get this long to end first.
LAST_TO_LEAVE_SECONDS = 3


def has_notice() -> bool:
    return "GPUYARD_NOTICE" in os.environ and Path(os.environ["GPUYARD_NOTICE"]).exists()


def watch_for_notice() -> None:
    while not has_notice():
        time.sleep(0.5)
    say("the host is being taken back, so the command is told to stop")
    terminated.set()


def prepare() -> Mirror | None:
    scratch = lru_cache(workspace.scratch)
    if code := os.environ.get("GPUYARD_CODE"):
        workspace.unpack(code, scratch())
        if requirements := os.environ.get("GPUYARD_REQUIREMENTS"):
            workspace.install(requirements, scratch())
    address = os.environ.get("CHECKPOINT_URI", "")
    if mounted := os.environ.get("CHECKPOINT_DIR"):
        with suppress(OSError):
            Path(mounted).mkdir(parents=True, exist_ok=True)
    if not on_aws() or mounted or not address.startswith(("s3://", "file://")):
        return None
    if address == os.environ.get("GPUYARD_JOB_URI") and "GPUYARD_RUN" in os.environ:
        # It was started without `yard`, and so has no folder of its own.
        address = f"{address}/{os.environ['GPUYARD_RUN']}"
    if address.startswith("file://"):
        os.environ["CHECKPOINT_DIR"] = address[len("file://") :]
        Path(os.environ["CHECKPOINT_DIR"]).mkdir(parents=True, exist_ok=True)
        return None
    mirror = Mirror(scratch() / "checkpoints", address)
    try:
        mirror.restore()
    except Failure as failure:
        # A job may name a bucket that it reaches with keys of its own, and so did without CHECKPOINT_DIR before.
        if mirror.is_reachable or address.split("/")[2] == os.environ.get("GPUYARD_JOB_URI", "//").split("/")[2]:
            raise
        say(f"there is no CHECKPOINT_DIR, since the job's role can't list CHECKPOINT_URI: {failure}")
        return None
    os.environ["CHECKPOINT_DIR"] = str(mirror.folder.path)
    return mirror


def begin(words: list[str], mirror: Mirror | None) -> Attempt:
    gpus.watch.restart()
    if mirror:
        mirror.start()
    return Attempt(words, mirror.folder if mirror else None)


def succeeded(mirror: Mirror | None) -> int:
    if mirror and mirror.failure:
        raise Failure(f"the command succeeded, but its results are lost: {mirror.failure}")
    return 0


def own_failure(code: int) -> int:
    return 1 if TIMED_OUT <= code <= IDLE else code


def run_alone(words: list[str], mirror: Mirror | None) -> int:
    left = setting("GPUYARD_RETRIES")
    while not terminated.is_set():
        attempt, overdue = begin(words, mirror), False
        deadline = time.monotonic() + (setting("GPUYARD_TIMEOUT_SECONDS") or float("inf"))
        interrupted = idle = False
        while (code := attempt.poll()) is None:
            interrupted, overdue = terminated.is_set(), time.monotonic() > deadline
            idle = idle or gpus.watch.is_idle
            if interrupted or overdue or idle:
                attempt.stop()
            time.sleep(TICK)
        if mirror:
            mirror.finish()
        # After SIGTERM even 0 doesn't mean finished, and a backend that took it so would never resume the worker.
        if not (code or overdue or idle or interrupted):
            return succeeded(mirror)
        if terminated.is_set():
            break
        why = "the attempt ran past its timeout" if overdue else f"the command exited with code {code}"
        why = gpus.IDLED if idle else why
        if not left:
            if overdue or idle or on_aws():
                say(why)
            return IDLE if idle else TIMED_OUT if overdue else own_failure(code)
        say(f"{why}. Retries left: {left}")
        left -= 1
        if mirror and mirror.folder.ending == "torn":
            mirror.restore()
    return TERMINATED


def run_together(words: list[str], mirror: Mirror | None) -> int:
    index, failures = setting("WORKER_INDEX"), 0
    if index == 0:
        gang.Coordinator().start()
    wait = setting("GPUYARD_WAIT_SECONDS")
    while link := gang.join(failures, wait or DEFAULT_WAIT_SECONDS):
        say(f"starting, with {failures} of {setting('GPUYARD_RETRIES')} retries used")
        outcome = gang.verdict_on(begin(words, mirror), link)
        if mirror:
            mirror.finish()
        failures = outcome.get("failures", failures)
        if outcome["verdict"] == "done":
            return succeeded(mirror)
        if outcome["verdict"] == "failed":
            say(f"{outcome['why']}, and no retries are left. Worker {outcome['worker']} fails the run.")
            # Batch goes by worker 0 alone, and a Job by any worker.
            if index != outcome["worker"] and not (on_aws() and index == 0):
                return 0
            time.sleep(LAST_TO_LEAVE_SECONDS if index == 0 or not on_aws() else 0)
            return own_failure(outcome["code"]) if on_aws() and "code" in outcome else int(outcome["status"])
        if terminated.is_set():
            break
        say(f"{outcome['why']}, so all workers start again")
        if outcome["verdict"] == "lost":
            if on_aws():
                # Batch replaces no single node.
                return RECLAIMED
            lease.note_loss()
        if mirror:
            mirror.restore()
    if terminated.is_set():
        return TERMINATED
    say(f"not all workers came within {wait or DEFAULT_WAIT_SECONDS} s, so the run ends and frees its hosts")
    # A Job that was made without the variable has no rule for the code either.
    return NEVER_GATHERED if wait else TIMED_OUT


def leave_bad_host(fault: str, *, together: bool) -> int:
    say(f"this host isn't used, since {fault}")
    if mark_node():
        return RECLAIMED
    if on_aws():
        terminated.wait(setting("GPUYARD_DRAIN_SECONDS") or DRAIN_SECONDS)
        # Only worker 0's exit makes Batch start again, and it leaves once it has lost a worker.
        if (
            together
            and setting("WORKER_INDEX")
            and (link := gang.join(0, setting("GPUYARD_WAIT_SECONDS") or DEFAULT_WAIT_SECONDS))
        ):
            link.close()
    return BAD_HOST


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    adopt_orphans()
    together = "GPUYARD_LAUNCHER_PORT" in os.environ
    if has_notice():
        # Leaving at once could use up every attempt on this same host.
        say("this host is about to be taken back, so the command isn't started on it")
        terminated.wait(NOTICE_SECONDS)
        sys.exit(RECLAIMED)
    if "GPUYARD_NOTICE" in os.environ:
        threading.Thread(target=watch_for_notice, daemon=True).start()
    if fault := gpus.fault():
        sys.exit(leave_bad_host(fault, together=together))
    lease.keep()
    try:
        reporter = Reporter(mirror := prepare())
        code = (run_together if together else run_alone)(sys.argv[1:], mirror)
        if gpus.watch.mean is not None:
            say(f"the GPUs were in use {gpus.watch.mean:.0%} of the time")
        reporter.send()
    except (Failure, OSError) as failure:
        say(str(failure))
        code = FAILED if together and not on_aws() and not terminated.is_set() else 1
    lease.close(finished=not (code and terminated.is_set()))
    sys.exit(RECLAIMED if code and has_notice() else code)
