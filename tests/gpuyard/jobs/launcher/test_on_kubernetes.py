"""What the launcher tells a cluster, here a stand-in. The tests of `yard job` have it meet a real one."""

import json
import os
import threading

import pytest

from gpuyard.jobs.launcher import cluster, leases, main, marks
from gpuyard.jobs.launcher.common import BAD_HOST, RECLAIMED


class Cluster:
    def __init__(self):
        self.leases, self.marks, self.refused, self.pods = {}, [], None, 0
        self.place("node")

    def place(self, node, worker=0, **spec):
        self.pods += 1
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "run", "uid": "run"}
        metadata = {"name": f"pod-{self.pods}", "uid": str(self.pods), "ownerReferences": [owner]}
        self.pod = {
            "metadata": metadata | {"labels": {marks.RUN: "run", marks.WORKER: str(worker)}},
            "spec": {"nodeName": node, "containers": [{"name": "worker", "image": "trainer:1"}], **spec},
            "status": {"startTime": "2020-01-01T00:00:00Z"},
        }

    def call(self, method, path, body=None, **query):
        if method == self.refused:
            raise OSError("forbidden")
        if method == "PATCH":
            self.leases[path] = body
        elif method == "POST":
            self.marks.append(body["spec"]["nodeName"])
        return {"items": list(self.leases.values())} if path == "leases" else self.pod


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setenv("GPUYARD_POD", "own")
    monkeypatch.setattr(cluster, "is_there", lambda: True)
    monkeypatch.setattr(cluster, "call", (api := Cluster()).call)
    return api


def leave(monkeypatch):
    monkeypatch.setattr(marks, "lease", leases.Lease())
    return main.leave_bad_host("a GPU is bad", together=False)


@pytest.mark.parametrize(
    ("place_of", "free"),
    [(lambda n: ("node", 0), 6), (lambda n: (f"node-{n}", n), 6), (lambda n: ("node", n), 8)],
    ids=["same-node-again", "every-node", "workers-of-one-node"],
)
def test_free_replacements_come_to_an_end(api, monkeypatch, place_of, free):
    codes = [api.place(*place_of(n)) or leave(monkeypatch) for n in range(8)]
    assert (codes, len(api.marks)) == ([RECLAIMED] * free + [BAD_HOST] * (8 - free), free)


@pytest.mark.parametrize("refused", ["GET", "PATCH", "POST"])
def test_node_that_is_not_both_counted_and_marked_is_not_left_for_free(api, monkeypatch, refused):
    api.refused = refused
    assert (leave(monkeypatch), api.marks) == (BAD_HOST, [])


@pytest.mark.parametrize(("timeout", "finished"), [(60, True), (2**31, False)])
def test_stopped_worker_reports_its_last_whole_save_and_tells_a_timeout(api, monkeypatch, tmp_path, timeout, finished):
    for name, written in {"step-9/model": 100, "step-10/model": 200, "step-11.tmp/model": 300, "run.log": 400}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (written, written))
    monkeypatch.setenv("CHECKPOINT_DIR", str(tmp_path))
    monkeypatch.setattr(leases, "terminated", threading.Event())
    api.place("node", activeDeadlineSeconds=timeout)
    (lease := leases.Lease()).note_loss()
    leases.terminated.set()
    lease.close(finished=False)
    (report,) = (json.loads(each["metadata"]["annotations"][leases.REPORT]) for each in api.leases.values())
    assert (report["savedAt"], report["losses"][0][0], report["finished"]) == (200, 200, finished)
