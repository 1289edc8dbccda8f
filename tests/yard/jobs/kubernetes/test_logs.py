from yard.jobs.kubernetes import logs

POD = {
    "metadata": {"uid": "pod", "name": "run-0-abcde", "namespace": "team"},
    "status": {"phase": "Running", "containerStatuses": [{"name": "worker", "state": {"running": {}}}]},
}


class RotatingKubelet:
    """Each stream ends early, and the next one finds a file that no longer starts with the first line."""

    def __init__(self, *files):
        self.files = list(files)

    def lines(self, path, container, follow, timestamps, sinceTime="Z"):
        lines = [f"2026-01-01T10:00:{line}" for line in (self.files.pop(0) if self.files else ())]
        return [line for line in lines if line >= sinceTime.removesuffix("Z")]

    def pods(self):
        return [POD | {"status": POD["status"] | {"phase": "Running" if self.files else "Succeeded"}}]


def test_following_loses_and_repeats_no_line_when_the_log_is_rotated(monkeypatch):
    monkeypatch.setattr(logs, "POLL_SECONDS", 0.01)
    kubelet = RotatingKubelet(
        ["01.1Z one", "01.2Z ", "02.1Z same", "02.1Z same"],
        ["01.2Z ", "02.1Z same", "02.1Z same", "02.1Z same", "02.5Z two"],
        ["02.7Z three"],
        ["03.0Z four"],
    )
    lines = logs.followed(kubelet, kubelet.pods, lambda: not kubelet.files)
    assert [line.text for line in lines] == ["one", "", "same", "same", "same", "two", "three", "four"]
