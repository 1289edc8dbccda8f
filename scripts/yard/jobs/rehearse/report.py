"""A rehearsal's result, for people and as JSON."""

import textwrap
from dataclasses import asdict
from typing import Any

from yard.jobs.rehearse.attempts import NEVER
from yard.jobs.rehearse.scenario import Scenario
from yard.jobs.rehearse.verdict import Cause, Verdict, named

WIDTH = 110


def as_json(scenario: Scenario, verdict: Verdict) -> dict[str, Any]:
    backend, watcher = scenario.backend, scenario.watcher
    real = ["your code and Python environment", "the job's command and variables", "the signals"]
    if watcher.launched:
        real.append("the launcher")
    simulated = [backend.simulated, "the hosts and their disks", "the image and GPUs (this machine's were used)"]
    if backend.has_real_grace:
        real.append("the length of the notice")
    else:
        simulated.append("a notice of the length that you gave")
    if backend.workers < backend.request.job.workers or backend.workers > 1:
        simulated.append(f"the job's size ({backend.workers} of its {backend.request.job.workers} workers ran)")
    first, second = watcher.first, watcher.second
    first_ended = max((at for at, _ in first.exits), default=scenario.ended_at)
    spans = {"firstAttempt": (first.began, first_ended), "secondAttempt": (second.began, scenario.ended_at)}
    return {
        "ok": verdict.resumes,
        "resumes": verdict.resumes,
        "findings": list(map(asdict, verdict.findings)),
        "job": backend.request.job.name,
        "backend": backend.name,
        "capacity": backend.capacity,
        "graceSeconds": backend.grace,
        "resumedFrom": list(verdict.loaded),
        "lostSeconds": verdict.lost_seconds and round(verdict.lost_seconds, 1),
        "seconds": {name: 0 if start == NEVER else round(end - start, 2) for name, (start, end) in spans.items()},
        "real": real,
        "simulated": simulated,
        "isolated": False,
        "output": list(watcher.output),
    }


def as_text(report: dict[str, Any]) -> str:
    lines = []
    for finding in report["findings"]:
        heading = f"{finding['cause']} (a warning)" if finding["warning"] else str(finding["cause"])
        lines += [heading, _wrapped(finding["message"], "  ")]
    if report["output"] and any(finding["cause"] == Cause.FAILED for finding in report["findings"]):
        lines += ["Its last output:", *(f"  | {line}" for line in report["output"])]
    lines += [_wrapped(f"{kind.capitalize()}: {'; '.join(report[kind])}.") for kind in ("real", "simulated")]
    if report["resumes"]:
        lines.append(_wrapped(f"{report['job']} resumes: the second attempt loaded {named(report['resumedFrom'])}."))
    else:
        lines.append(f"{report['job']} has not shown that it resumes.")
    return "\n".join(lines)


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.indent(textwrap.fill(text, WIDTH, break_long_words=False, break_on_hyphens=False), indent)
