import shutil
import subprocess
import sys

import pytest

from gpuyard.policy.host.ownership import RunningStack, environment_of

NETWORK_KEYS = {"network:aws": "{}", "network:gcp": "{}"}


def found(yard, directory, stack="dev", config=None):
    return environment_of(yard.root, RunningStack("network", stack, config or {}, directory))


@pytest.mark.parametrize("folder", ["projects/network", "projects/network/docs"])
def test_our_stack_gets_its_environment(yard, folder):
    assert found(yard, yard.root / folder).gcp.project == "acme-ml-dev"


def test_stack_can_name_its_environment(yard):
    assert found(yard, yard.root / "projects/network", "mine") is None
    assert found(yard, yard.root / "projects/network", "mine", {"gpuyard:environment": "dev"}) is not None


def test_strangers_stack_of_the_same_names_gets_none(yard, tmp_path):
    (tmp_path / "Pulumi.yaml").write_text("name: network")
    assert found(yard, tmp_path, config=NETWORK_KEYS | {"gpuyard:environment": "dev"}) is None


def test_settings_decide_where_the_engines_folder_is_unknown(yard):
    assert found(yard, None, config=NETWORK_KEYS) is not None
    assert found(yard, None, config={"network:cidr": "10.0.0.0/8"}) is None


@pytest.mark.parametrize("text", ["config: {}", "config:", ""])
def test_stack_without_settings_is_ours_where_the_engines_folder_is_unknown(yard, text):
    yard.file("network").write_text(text)
    assert found(yard, None, config={"pulumi:tags": "{}"}) is not None
    assert found(yard, None, config={"network:cidr": "10.0.0.0/8"}) is None


def test_engines_folder_is_that_of_the_nearest_pulumi_above(tmp_path):
    (tmp_path / "pulumi").symlink_to(shutil.which("bash"))
    asking = "from gpuyard.policy.host.ownership import engine_directory; print(engine_directory())"
    command = [tmp_path / "pulumi", "-c", '(cd / && "$0" -c "$1"); true', sys.executable, asking]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.strip() == str(tmp_path)


def test_broken_environment_file_exempts_nothing(yard):
    yard.file("environment").write_text("exemptions: [")
    assert found(yard, yard.root / "projects/network") is None
