import json
import shutil
from pathlib import Path

import pytest

from gpuyard.errors import Refusal
from gpuyard.policy.host.bundle import pack_arguments
from support.policies import ROOT

OUR_STACK = {"exemption-in-use": {"exemptions": [], "environment": "dev"}}


@pytest.fixture
def root(tmp_path):
    shutil.copytree(ROOT / "policies", tmp_path / "policies", ignore=shutil.ignore_patterns("__pycache__", "config*"))
    return tmp_path


def configs(root, environment="dev"):
    return [json.loads(Path(each).read_text()) for each in pack_arguments(root, environment, root / "scratch").configs]


def test_our_packs_share_one_process(root):
    assert configs(root) == [OUR_STACK]


def test_another_authors_pack_runs_as_it_is(root):
    (theirs := root / "policies/theirs").mkdir()
    (theirs / "PulumiPolicy.yaml").write_text("runtime: nodejs")
    assert pack_arguments(root, "dev", root / "scratch").packs[1:] == [str(theirs)]


def test_pack_without_its_declaration_is_refused_rather_than_skipped(root):
    (root / "policies/cost/pack.yaml").unlink()
    (root / "policies/cost/__main__.py").write_text("from gpuyard.policy.server import serve")  # As 0.1.0 wrote it.
    with pytest.raises(Refusal, match=r"has no pack\.yaml.*yard upgrade"):
        configs(root)


def test_all_reaches_only_its_own_pack(root):
    (root / "policies/cost/config.json").write_text('{"all": "disabled"}')
    [config] = configs(root)
    assert config["tags-say-who-pays"] == {"enforcementLevel": "disabled"}
    assert "volumes-are-encrypted" not in config


def test_environments_own_configuration_wins(root):
    for name, gpus in (("config.json", 8), ("config.prod.json", 64)):
        (root / "policies/cost" / name).write_text(json.dumps({"gpus-stay-under-the-ceiling": {"maxGpus": gpus}}))
    assert [configs(root, each)[0]["gpus-stay-under-the-ceiling"]["maxGpus"] for each in ("dev", "prod")] == [8, 64]


def test_pack_that_refuses_unknowns_keeps_that_to_itself(root):
    (root / "policies/security/config.json").write_text('{"unjudged": "mandatory"}')
    assert configs(root) == [OUR_STACK, OUR_STACK | {"unjudged": {"enforcementLevel": "mandatory"}}]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{", "isn't valid JSON"),
        ("[]", "must map rules"),
        ('{"tags-say-who-pays": {"payerTag": []}}', 'Did you mean "payerTags"'),
        ('{"exemption-in-use": {"exemptions": [{"rule": "tags-say-who-pays"}]}}', "each is written"),
        ('{"tags-say-who-pay": "advisory"}', 'Did you mean "tags-say-who-pays"'),
    ],
)
def test_bad_configuration_is_refused(root, text, said):
    (root / "policies/cost/config.json").write_text(text)
    with pytest.raises(Refusal, match=said):
        configs(root)


def test_edited_entry_point_is_run_and_one_with_other_line_ends_is_not(root):
    for pack, change in (("cost", b"\nprint\n"), ("security", b"\r\n")):
        entry = root / "policies" / pack / "__main__.py"
        entry.write_bytes(entry.read_bytes().replace(b"\n", change))
    assert pack_arguments(root, "dev", root / "scratch").packs[1:] == [str(root / "policies/cost")]


def test_exemptions_of_every_packs_configuration_reach_the_shared_process(root):
    rules = {"cost": "tags-say-who-pays", "security": "keys-rotate"}
    for pack, rule in rules.items():
        exemption = {"rule": rule, "resource": "*/*", "reason": "Why", "until": "2027-03-31"}
        (root / "policies" / pack / "config.json").write_text(
            json.dumps({"exemption-in-use": {"exemptions": [exemption]}})
        )
    [config] = configs(root)
    assert [each["rule"] for each in config["exemption-in-use"]["exemptions"]] == list(rules.values())
