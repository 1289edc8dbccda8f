"""Works out when a Job's workers ran, from its pods and from their launchers' Leases, which outlive the pods."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from gpuyard.jobs.launcher.leases import RENEW_SECONDS, REPORT
from gpuyard.jobs.workloads import Manifest, index_of
from yard.jobs.kubernetes.runs import keeps_checkpoints
from yard.jobs.kubernetes.why import condition, state_of


class Report(BaseModel):
    """What a launcher records in its Lease. Jobs can write it, so it may hold anything."""

    worker: int
    start: FiniteFloat
    end: FiniteFloat
    finished: bool
    """Whether it came to an end of its own, as opposed to being stopped or falling silent."""
    saved_at: FiniteFloat = Field(0, alias="savedAt")
    gpu_use: Annotated[float, Field(ge=0, le=1)] | None = Field(None, alias="gpuUse")
    losses: Sequence[tuple[FiniteFloat, FiniteFloat]] = ()
    """Each setback by a peer's loss, as the time of the last save and the time of the loss."""


class Stretch(NamedTuple):
    start: float
    end: float
    gpu_use: float | None = None
    lost_from: float | None = None


def stretches_of(job: Manifest, pods: Sequence[Manifest], leases: Sequence[Manifest]) -> Iterator[Stretch]:
    reports = dict(_reports(leases))
    seen = {index_of(pod) for pod in pods} | {report.worker for report in reports.values()}
    # A Job that fails or is cancelled stops its workers as a preemption would. A Lease may be a renewal behind.
    failure = condition(job, "FailureTarget") or condition(job, "Failed")
    losses_end = _seconds(failure["lastTransitionTime"]) - 2 * RENEW_SECONDS if failure else float("inf")

    def split(report: Report, lost: bool) -> Iterator[Stretch]:
        start = report.start
        for saved, at in report.losses:
            if start < at < min(report.end, losses_end):
                yield Stretch(start, at, report.gpu_use, saved)
                start = at
        saved_at = report.saved_at if keeps_checkpoints(job) else 0
        yield Stretch(start, report.end, report.gpu_use, saved_at if lost else None)

    for pod in pods:
        report = reports.pop(pod["metadata"]["uid"], None)
        if times := _times(pod, report):
            report = report.model_copy(update=times) if report else Report(worker=0, finished=True, **times)
        if report:
            yield from split(report, bool(condition(pod, "DisruptionTarget")))
    for report in reports.values():
        yield from split(report, not report.finished and report.end < losses_end)
    status = job.get("status", {})
    if (end := end_of(job)) and "startTime" in status:
        ran = min(status.get("succeeded", 0) + status.get("failed", 0), job["spec"].get("completions", 1))
        yield from [Stretch(_seconds(status["startTime"]), end)] * (ran - len(seen))


def end_of(job: Manifest) -> float | None:
    end = condition(job, "Complete") or condition(job, "Failed")
    return _seconds(end["lastTransitionTime"]) if end else None


def _reports(leases: Sequence[Manifest]) -> Iterator[tuple[str, Report]]:
    """Yields each valid report with its pod's uid."""
    for metadata in (lease["metadata"] for lease in leases):
        with suppress(ValidationError):
            yield metadata["name"], Report.model_validate_json(metadata.get("annotations", {}).get(REPORT, ""))


def _times(pod: Manifest, report: Report | None) -> dict[str, float]:
    state = state_of(pod, "terminated") or state_of(pod, "running")
    if not state.get("startedAt"):
        return {}
    start = _seconds(state["startedAt"])
    if state.get("finishedAt"):
        return {"start": start, "end": _seconds(state["finishedAt"])}
    if pod["status"]["phase"] != "Failed":
        return {"start": start, "end": time.time()}
    # Its node vanished, so no kubelet saw it end.
    noticed = condition(pod, "DisruptionTarget").get("lastTransitionTime")
    return {"start": start, "end": report.end if report else _seconds(noticed) if noticed else start}


def _seconds(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
