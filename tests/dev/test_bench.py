import pytest

from dev.bench import subjects
from support.programs import Yard

pytestmark = pytest.mark.slow


def test_every_environment_that_is_measured_is_accepted(tmp_path):
    subjects.write_repo(tmp_path)
    repo = Yard(tmp_path, exists=True)
    for environment in ("dev", "usual", "tenfold"):
        result = repo.run("check", environment)
        assert result.status == 0, result.out + result.err
    assert (
        repo.run("cost", "tenfold", "--json").json["maxGpus"]
        == 10 * repo.run("cost", "usual", "--json").json["maxGpus"]
    )
