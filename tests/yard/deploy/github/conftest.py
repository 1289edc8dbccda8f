import json

import pytest

from support import github as stand_in


@pytest.fixture
def github(monkeypatch, tmp_path):
    """The variables of a workflow that runs on pull request 7, with the stand-in for GitHub."""
    monkeypatch.delenv("GH_TOKEN", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "event.json").write_text(json.dumps({"pull_request": {"number": 7}}))
    with stand_in.running() as server:
        for name, value in {
            "GITHUB_API_URL": server.url,
            "GITHUB_TOKEN": stand_in.TOKEN,
            "GITHUB_REPOSITORY": "acme/gpu-infra",
            "GITHUB_EVENT_PATH": tmp_path / "event.json",
            "GITHUB_OUTPUT": tmp_path / "output",
            "GITHUB_STEP_SUMMARY": tmp_path / "summary",
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{server.url}/token?api-version=2.0",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": stand_in.TOKEN,
        }.items():
            monkeypatch.setenv(name, str(value))
        yield server
