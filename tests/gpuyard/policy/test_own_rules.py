"""A user's rule either fires or is refused."""

import subprocess
import sys
from textwrap import dedent, indent

import pytest

from gpuyard.errors import Refusal
from gpuyard.policy.host.packs import load_pack, rule_names
from gpuyard.policy.host.scaffold import pack_files
from gpuyard.policy.host.sdks import kind_problem
from gpuyard.policy.testing import PackTester, Ref, declare
from support.policies import ROOT, RULES

IMPORTS = "from gpuyard.policy.rules import parts, resources, rule\n"
ROLES = 'resources("aws.iam.Role")'
TRUST = '{"Statement": [{"Effect": "Allow"}]}'


@pytest.fixture
def repo(tmp_path):
    for path, text in pack_files("gpuyard @ file:///gpuyard.whl").items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    return tmp_path


def source(body, subjects=ROLES):
    return f"@rule({subjects})\ndef mine(role):\n{indent(dedent(body), '    ')}\n"


def tester(repo, text, path="company/company_rules/mine.py"):
    file = repo / "policies" / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(IMPORTS + text)
    return PackTester(repo / "policies" / path.partition("/")[0])


tester.__test__ = False


def test_new_repo_has_the_installed_rules_and_a_sample_whose_test_passes(repo):
    assert rule_names(repo) == {*RULES, "volumes-are-at-most-16-tib"}
    done = subprocess.run(
        [sys.executable, "-m", "unittest", "discover", "policies/company"], cwd=repo, capture_output=True, text=True
    )
    assert (done.returncode, "Ran 1 test" in done.stderr) == (0, True)


def test_new_repo_runs_the_entry_points_that_this_one_does(repo):
    for path in ("security/__main__.py", "training/__main__.py", "cost/__main__.py", "cost/pack.yaml"):
        assert (repo / "policies" / path).read_text() == (ROOT / "policies" / path).read_text()


@pytest.mark.parametrize(
    ("condition", "wrong", "right"),
    [
        ('not role["permissionsBoundary"]', {}, {"permissionsBoundary": "arn"}),
        ('role["maxSessionDuration"] == 43200', {"maxSessionDuration": 43200}, {"maxSessionDuration": 3600}),
        ('role["maxSessionDuration"] == 43200', {"maxSessionDuration": "43200"}, {}),
        ('role["maxSessionDuration"] > 3600', {"maxSessionDuration": 7200}, {}),
        ('int(role["maxSessionDuration"]) > 3600', {"maxSessionDuration": 7200}, {}),
        ('role["forceDetachPolicies"]', {"forceDetachPolicies": True}, {"forceDetachPolicies": "false"}),
        ('role["path"] != "/ml/"', {}, {"path": "/ml/"}),
        ('role["path"] == None', {}, {"path": "/ml/"}),
        ('role["path"] in {"/", "/x/"}', {"path": "/"}, {"path": "/ml/"}),
        ('"path" not in role', {}, {"path": "/"}),
        ('"team" not in role["tags"]', {"tags": {"a": "b"}}, {"tags": {"team": "b"}}),
        ('"admin" in role["name"]', {"name": "my-admin"}, {"name": "mine"}),
        ('"a" in role["managedPolicyArns"]', {"managedPolicyArns": [Ref("x"), "a"]}, {"managedPolicyArns": ["ab"]}),
        ('role["managedPolicyArns"] == ["a"]', {"managedPolicyArns": ["a"]}, {"managedPolicyArns": ["a", "b"]}),
        ('len(role["managedPolicyArns"]) > 1', {"managedPolicyArns": ["a", "b"]}, {}),
        ('any(each["name"] == "x" for each in role["inlinePolicies"])', {"inlinePolicies": [{"name": "x"}]}, {}),
        ('role["assumeRolePolicy"]["Statement"][0]["Effect"] == "Allow"', {"assumeRolePolicy": TRUST}, {}),
    ],
)
def test_property_stands_for_its_content(repo, condition, wrong, right):
    pack = tester(repo, source(f"if {condition}:\n    yield 'No.'"))
    assert pack.violations("mine", declare("aws.iam.Role", **wrong)) == ["No."]
    assert pack.violations("mine", declare("aws.iam.Role", **right)) == []


@pytest.mark.parametrize(
    ("text", "path"),
    [
        (source("yield 'No.'", 'resources("aws:iam/role:Role")'), "company/company_rules/mine.py"),
        (source("yield 'No.'", 'resources("aws.iam.*")'), "company/company_rules/mine.py"),
        (source("yield 'No.'", 'parts("", {"aws:iam/role:Role": "path"})'), "company/company_rules/mine.py"),
        (source("return 'No.'"), "company/company_rules/mine.py"),
        (source("return 'No.'\nyield"), "company/company_rules/mine.py"),
        (source("yield 'No.'"), "company/company_rules/__init__.py"),
        (source("yield 'No.'"), "company/company_rules/deeper/mine.py"),
        (source("yield 'No.'"), "security/security_rules/mine.py"),
    ],
)
def test_rule_fires_however_it_is_declared(repo, text, path):
    assert tester(repo, text, path).violations("mine", declare("aws.iam.Role", path="/")) == ["No."]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (source("yield ''", 'resources("aws.iam.Rol")'), 'Did you mean "aws.iam.Role"'),
        (source("yield ''", 'resources("aws.imm.*")'), "has no kind"),
        (source("yield ''", 'resources("k8s.Job")'), "kubernetes.Job"),
        (source("yield ''", 'resources("kubernetes.batch.Job")'), 'Did you mean "kubernetes.Job"'),
        (source("yield ''", 'resources("kubernetes.Jobs")'), 'Did you mean "kubernetes.Job"'),
        (source("yield ''", 'resources("Role")'), "no kind of resource"),
        (source("yield ''", "resources()"), "one kind or more"),
        (source("yield ''", '"aws.iam.Role"'), "takes what the rule checks"),
        (source("yield ''", f"{ROLES}, mandatory=True"), "mandatory is none"),
        (source("yield ''", 'parts("", {"aws.iam.Role": ["inlinePolicy"]})'), '"inlinePolicies"'),
        (source("yield role['max_session_duration']"), 'mine.py:4\n.*"maxSessionDuration"'),
        (source("block = role['inlinePolicies']\nyield block['polcy']"), 'Did you mean "policy"'),
        (source("yield role['spec']['template']['spec']['hostPid']", 'resources("kubernetes.Job")'), '"hostPID"'),
        (source("if role['path'] is None:\n    yield ''"), "never None"),
        (source("if isinstance(role['path'], str):\n    yield ''"), "always a Value"),
        (source("if not role['path'].text:\n    yield ''"), "Call it"),
        (source("if role['path'].word() == 'ML':\n    yield ''"), "lower case"),
        (source("yield from role.stack.of('aws.iam.Polcy')"), '"aws.iam.Policy"'),
        (source("print('No.')"), "reports nothing"),
        (source("yield ''") * 2, "defined twice"),
        ("@rule\ndef mine(role):\n    yield ''", "takes what the rule checks"),
        ("def mine(role):\n    yield ''", "Nothing runs mine"),
        (source("yield ''").replace("mine", "volumes_are_at_most_16_tib"), "two rules named"),
        ("def (", "SyntaxError"),
    ],
)
def test_rule_that_could_never_fire_is_refused(repo, text, said):
    with pytest.raises(Refusal, match=said):
        tester(repo, text)


@pytest.mark.parametrize("path", ["company/mine.py", "company/rules/mine.py"])
def test_module_that_no_pack_loads_is_refused(repo, path):
    with pytest.raises(Refusal, match="never be loaded"):
        tester(repo, source("yield ''"), path)


def test_pack_that_the_engine_would_not_find_is_refused(repo):
    (repo / "policies/company/PulumiPolicy.yaml").unlink()
    with pytest.raises(Refusal, match="would never run"):
        rule_names(repo)


@pytest.mark.parametrize("text", ["", "name: [", "name: a b", "{name: a, rule: [x]}", "{name: a, rules: [no_such]}"])
def test_bad_declaration_is_refused(repo, text):
    (repo / "policies/cost/pack.yaml").write_text(text)
    with pytest.raises(Refusal, match=r"pack\.yaml|No module named 'no_such'"):
        load_pack(repo / "policies/cost")


@pytest.mark.parametrize(
    ("body", "inputs", "said"),
    [
        ("yield from role.stack.of('aws.iam.Policy')", {}, r"line 4 of mine.py\), since .* whole_stack=True"),
        ("return bool(role['path'])", {}, "True or False"),
        ("yield role['inlinePolicies']['name']", {"inlinePolicies": [{}, {}]}, "it is a list"),
        ("if not role['path']:\n    yield ''", {"path": Ref("x")}, "isn't known"),
    ],
)
def test_rule_that_cannot_decide_says_why(repo, body, inputs, said):
    with pytest.raises(AssertionError, match=said):
        tester(repo, source(body)).violations("mine", declare("aws.iam.Role", **inputs))


@pytest.mark.parametrize(
    "kind", ["random.index.RandomId", "awsx.ec2.Vpc", "kubernetes.kueue.x-k8s.io.ClusterQueue", "kubernetes.Gateway"]
)
def test_kind_that_no_installed_sdk_describes_is_accepted(kind):
    assert kind_problem(kind) is None
