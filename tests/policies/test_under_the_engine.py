"""Stock `pulumi preview`, with no `yard` and no cloud."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from gpuyard.policy.host.bundle import pack_arguments
from gpuyard.policy.host.findings import Kind, classify
from gpuyard.policy.host.scaffold import pack_files
from support.policies import ROOT
from yard_sandbox import tools

pytestmark = pytest.mark.slow

PROGRAM = """
import pulumi

def declare(token, name, parent=None, **inputs):
    options = pulumi.ResourceOptions(parent=parent)
    return pulumi.CustomResource(token, name, inputs | {"tags": {"owner": "vision"}}, options)

part = pulumi.ComponentResource("gpuyard:storage:Volume", "scratch")
volume = declare("aws:ebs/volume:Volume", "scratch", part, availabilityZone="us-west-2a", type="gp3", size=1)
host = declare("aws:ec2/instance:Instance", "host", availabilityZone="us-west-2b", instanceType="g5.xlarge",
               ami="ami-0a", metadataOptions={"httpTokens": "required"}, userData=volume.id)
declare("aws:ec2/volumeAttachment:VolumeAttachment", "link", volumeId=volume.id, instanceId=host.id)
"""
UNOWNED = PROGRAM.replace('"owner"', '"project"')
ENVIRONMENT = """
budget: {maxUsdPerHour: 0.5}
exemptions:
  - {rule: volumes-are-encrypted, resource: storage/scratch, reason: Public data, until: 2999-01-01}
"""
SETTINGS = "config: {storage:volumes: {scratch: {size: 1, zones: [a], keep: true, label: }}, storage:team: vision}"
OWNER, PAYER = "resources-have-required-tags", "tags-say-who-pays"
ENCRYPTED, CEILING = "volumes-are-encrypted", "cost-stays-under-the-ceiling"


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "repo"
    shutil.copytree(ROOT / "policies", root / "policies", ignore=shutil.ignore_patterns("config*"))
    (root / ".venv").symlink_to(sys.prefix)
    (root / "shared/environments").mkdir(parents=True)
    (root / "shared/environments/dev.yaml").write_text(ENVIRONMENT)
    return root


def preview(folder, *arguments, program=PROGRAM, settings=""):
    """The exit status, and each finding as (kind, rule, level, resource)."""
    folder.mkdir(parents=True)
    runtime = {"name": "python", "options": {"virtualenv": sys.prefix}}
    (folder / "Pulumi.yaml").write_text(json.dumps({"name": "storage", "runtime": runtime}))
    (folder / "__main__.py").write_text(program)
    (folder / "Pulumi.dev.yaml").write_text(settings)
    plugin = folder / "pulumi-resource-aws"
    plugin.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{ROOT}/tests/support/echo_plugin.py"\n')
    plugin.chmod(0o755)
    variables = {
        "PATH": os.pathsep.join([str(folder), str(tools.pulumi_folder()), os.defpath]),
        "PULUMI_HOME": str(folder / "home"),
        "PULUMI_BACKEND_URL": folder.as_uri(),
        "PULUMI_CONFIG_PASSPHRASE": "test",
        "PULUMI_DEBUG_COMMANDS": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "HOME": str(folder),
    }
    for command in (["stack", "init", "dev"], ["preview", "--event-log", "events", *map(str, arguments)]):
        done = subprocess.run(
            ["pulumi", *command], cwd=folder, env=variables, capture_output=True, text=True, timeout=120
        )
    found = set()
    for line in (folder / "events").read_text().splitlines():
        if event := json.loads(line).get("policyEvent"):
            finding = classify(event["policyName"], event["message"])
            assert event["resourceUrn"].split("::")[2].rpartition("$")[2].startswith("aws:")
            found.add((finding.kind, finding.rule, event["enforcementLevel"], event["resourceUrn"].rpartition("::")[2]))
    assert found, done.stdout + done.stderr
    return done.returncode, found


def test_our_stack_is_exempted_and_told_of_unknown_values(root):
    status, found = preview(root / "projects/storage", "--policy-pack", "../../policies/security", settings=SETTINGS)
    assert status == 0
    assert (Kind.EXEMPTED, ENCRYPTED, "advisory", "scratch") in found
    assert (Kind.UNJUDGED, "boot-scripts-hold-no-secrets", "advisory", "host") in found


def configured(root, **configs):
    """The arguments that run each of these packs with its configuration."""
    for pack, config in configs.items():
        (path := root.parent / f"{pack}.json").write_text(json.dumps(config))
        yield from ("--policy-pack", root / "policies" / pack, "--policy-pack-config", path)


def test_strangers_dev_inherits_neither_exemptions_nor_budget_and_can_adopt_the_house_rule(root, tmp_path):
    (root / "projects/storage").mkdir(parents=True)
    (root / "projects/storage/Pulumi.dev.yaml").write_text(SETTINGS)
    arguments = configured(root, security={OWNER: "mandatory"}, cost={})
    theirs = SETTINGS.replace("vision", "speech")
    status, found = preview(tmp_path / "stranger", *arguments, program=UNOWNED, settings=theirs)
    assert status != 0
    assert {(Kind.VIOLATION, ENCRYPTED, "mandatory", "scratch"), (Kind.VIOLATION, OWNER, "mandatory", "host")} <= found
    assert CEILING not in {rule for _, rule, _, _ in found}


def test_under_yard_stack_rules_follow_dependencies_and_hold_our_budget(root, tmp_path):
    (root / "policies/cost/config.json").write_text('{"cost-stays-under-the-ceiling": "mandatory"}')
    bundled = pack_arguments(root, "dev", tmp_path / "scratch")
    status, found = preview(
        root / "projects/storage", "--policy-pack", *bundled.packs, "--policy-pack-config", *bundled.configs
    )
    assert status != 0
    mandatory = {(rule, resource) for _, rule, level, resource in found if level == "mandatory"}
    assert mandatory == {("volumes-attach-within-their-zone", "link"), (CEILING, "host")}


def test_stranger_sets_levels_limits_and_exemptions_in_the_configuration(root, tmp_path):
    exemption = {"rule": ENCRYPTED, "resource": "storage/scratch", "reason": "Public data", "until": "2999-01-01"}
    cost = {
        PAYER: {"payerTags": ["payer"], "enforcementLevel": "disabled"},
        CEILING: {"enforcementLevel": "advisory", "maxUsdPerHour": 0.1},
    }
    arguments = configured(root, security={"exemption-in-use": {"exemptions": [exemption]}}, cost=cost)
    status, found = preview(tmp_path / "stranger", *arguments, program=UNOWNED)
    assert status == 0
    assert {(Kind.VIOLATION, OWNER, "advisory", "host"), (Kind.EXEMPTED, ENCRYPTED, "advisory", "scratch")} <= found
    assert {each for each in found if each[1] in (CEILING, PAYER)} == {(Kind.VIOLATION, CEILING, "advisory", "host")}


@pytest.mark.installation
def test_pack_runs_from_any_folder_on_its_own_requirements(tmp_path):
    pack = tmp_path / "downloaded/pulumi-analyzer-7-v1.0.0"
    pack.mkdir(parents=True)
    for path, text in pack_files(f"gpuyard @ {ROOT.as_uri()}").items():
        if path.startswith("policies/security/"):
            (pack / path.rpartition("/")[2]).write_text(text.replace("../../.venv", "venv"))
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, "venv"], cwd=pack, check=True)
    install = ["pip", "install", "--python", "venv", "-r", "requirements.txt", "-c", ROOT / "requirements.lock"]
    subprocess.run([*uv, *install], cwd=pack, check=True)
    status, found = preview(tmp_path / "stranger", "--policy-pack", pack)
    assert status != 0
    assert (Kind.VIOLATION, ENCRYPTED, "mandatory", "scratch") in found
