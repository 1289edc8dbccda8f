import re
import runpy

from gpuyard.policy.host.findings import NOTICES
from support.policies import ROOT, RULES


def test_rule_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/dev/write_rule_reference.py"))
    assert script["PAGE"].read_text() == script["reference"](ROOT), "run scripts/dev/write_rule_reference.py"


def test_manual_names_only_rules_that_exist():
    named = re.findall(r'[`" ]([a-z]+(?:-[a-z0-9]+){2,})[`"\n]', (ROOT / "docs/policies.md").read_text())
    assert named
    assert set(named) <= {*RULES, *NOTICES, "roles-are-bounded"}
