"""Copies of the release's packs, as an old repo has them, on today's `gpuyard`."""

import os
import subprocess
import sys

import pytest

from gpuyard.policy.host.bundle import pack_arguments
from gpuyard.policy.host.scaffold import missing_rules
from support.release import Release

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return Release(tmp_path_factory.mktemp("release"))


def test_they_give_the_verdicts_that_the_release_tested(release):
    tests = ["tests/policies/test_rules.py", "-k", "resources_are or names_read"]
    variables = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST")}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *tests], cwd=release.root, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_they_run_as_they_are_and_are_told_what_they_lack(release, tmp_path):
    packs = release.root / "policies"
    assert pack_arguments(release.root, "dev", tmp_path).packs == [str(each) for each in sorted(packs.iterdir())]
    (packs / "cost/cost_rules/tags.py").unlink()
    assert "tags-say-who-pays" in missing_rules(packs / "cost")
    assert "jobs-have-a-time-limit" not in missing_rules(packs / "cost")
