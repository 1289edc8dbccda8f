"""Reads what GKE's pods printed from the team's log bucket, since a pod's own log goes with its node."""

import json
from collections.abc import Collection, Iterator

from gpuyard.jobs.workloads import CONTAINER
from yard.clouds.google import Google
from yard.jobs.backend import LogLine, Run

PAGE = 1000
MOST_PODS_NAMED = 100
"""The most pods that a filter leaves out by name, since it holds 20,000 characters."""


def lines(
    google: Google, view: str, run: Run, *, worker: int | None, without: Collection[str] = (), last_first: bool = False
) -> Iterator[LogLine]:
    """Yields a run's kept lines, but for those of the pods in `without`, which are read elsewhere."""
    conditions = [
        'resource.type="k8s_container"',
        f'resource.labels.container_name="{CONTAINER}"',
        f'resource.labels.pod_name=~"^{run.id}-{"[0-9]+" if worker is None else worker}-[a-z0-9]{{5}}$"',
        *([f'timestamp>="{run.created.isoformat()}"'] if run.created else ()),
        *(f'resource.labels.pod_name!="{name}"' for name in sorted(without)[:MOST_PODS_NAMED]),
    ]
    request = {
        "resourceNames": [view],
        "filter": " AND ".join(conditions),
        "orderBy": "timestamp desc" if last_first else "timestamp asc",
        "pageSize": PAGE,
    }
    while True:
        page = google.call("logging", "POST", "v2/entries:list", request)
        for entry in page.get("entries", ()):
            if (pod := entry["resource"]["labels"]["pod_name"]) not in without:
                # GKE parses a line that is JSON.
                text = json.dumps(entry["jsonPayload"]) if "jsonPayload" in entry else entry.get("textPayload", "")
                yield LogLine(int(pod.split("-")[-2]), text.removesuffix("\n"))
        if not page.get("nextPageToken"):
            return
        request["pageToken"] = page["nextPageToken"]
