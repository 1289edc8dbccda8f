import runpy
from pathlib import Path

import pytest


@pytest.mark.slow
def test_bundled_facts_are_what_the_script_reads_from_the_installed_models():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/dev/refresh_aws_facts.py"))
    assert script["FACTS"].read_text() == script["as_text"](script["facts"]()), "run scripts/dev/refresh_aws_facts.py"
