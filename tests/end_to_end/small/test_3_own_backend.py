"""`yard` without --sandbox, on a backend of the user's own. Only the providers and the cloud are the sandbox's."""

import json

import pytest

from support.cli import posing_as_current
from support.sandbox import YARD
from yard_sandbox import rehearse

pytestmark = pytest.mark.slow


@pytest.fixture
def repo(small):
    yield small
    small.undo()


def test_preview_writes_nothing_and_the_first_deploy_says_what_to_commit(repo, tmp_path):
    (backend := tmp_path / "state").mkdir()
    repo.set("environment", {"backend": backend.as_uri()})
    settings, variables = repo.root / "projects/network/Pulumi.dev.yaml", rehearse(repo.root, "dev").variables
    variables = posing_as_current(tmp_path / "bin", variables)
    before = settings.read_text()

    def yard(*arguments):
        return json.loads(repo.run(YARD, *arguments, "network", "--json", variables=variables).stdout)["stacks"][0]

    assert yard("preview", "dev")["steps"]
    assert (settings.read_text(), list(backend.rglob("*.json"))) == (before, [])
    assert "Commit it" in yard("up", "dev", "--yes")["notes"][0]
    assert "encryptionsalt" in settings.read_text()
    assert list(backend.rglob("network/dev.json"))

    # As in CI, whose next checkout lacks what Pulumi wrote.
    settings.write_text(before)
    assert yard("preview", "dev")["steps"] == []
    assert settings.read_text() == before
