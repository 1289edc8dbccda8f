import pytest

from support.sandbox import copy_of_repo


@pytest.fixture(scope="package")
def small(tmp_path_factory):
    """Nothing is deployed yet."""
    with copy_of_repo(tmp_path_factory.mktemp("small"), ["network", "artifacts", "ebs-storage"]) as repo:
        repo.set("environment", {"gcp": None, "teams.speech": None})
        repo.run("git", "init", "-q")
        repo.commit()
        yield repo
