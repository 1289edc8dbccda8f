import os

import pytest
from hypothesis import settings

from support.programs import Yard

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Many containers set this, and every process that a test starts would compile the same source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture
def yard(tmp_path):
    return Yard(tmp_path / "repo")


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """The settings as shipped. Tests that use it leave them alone."""
    return Yard(tmp_path_factory.mktemp("example") / "repo")
