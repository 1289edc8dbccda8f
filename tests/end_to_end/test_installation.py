"""gpuyard as a team gets it: from a wheel or a git URL, in a clean environment, far from this checkout."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.programs import ROOT
from support.repos import Existing, commit, git, own_files

pytestmark = [pytest.mark.slow, pytest.mark.installation]

UV = Path(sys.executable).with_name("uv")


def run(*command, folder, status=0):
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout if status == 0 else done.stdout + done.stderr


def install(folder, requirement):
    """Into `folder`/tools, linked from uv's cache. Returns its `yard`."""
    if not (folder / "tools").exists():
        run(UV, "venv", "--python", sys.executable, "tools", folder=folder)
    pinned = ("--python", folder / "tools/bin/python", "--constraint", ROOT / "requirements.lock")
    run(UV, "pip", "install", *pinned, requirement, folder=folder)
    return folder / "tools/bin/yard"


def installed(environment):
    listed = run(UV, "pip", "list", "--python", environment / "bin/python", "--format=json", folder=environment)
    return {each["name"]: each["version"] for each in json.loads(listed)}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, folder=ROOT)
    [built] = folder.glob("*.whl")
    return built


def test_wheel_has_every_project_and_pack_once_under_a_name_of_ours(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    packages = {path.parent.name for path in ROOT.glob("p*/*/gpuyard_*/__init__.py")}
    tops = {name.partition("/")[0] for name in names if ".dist-info/" not in name}
    assert tops == {"gpuyard", "yard", "yard_sandbox", "yard_template", *packages}
    assert [name for name in names if "/gpuyard_" in name or "__pycache__" in name] == []


def test_wheel_writes_a_repo_that_checks_and_with_the_extra_deploys(wheel, tmp_path):
    yard, repo = install(tmp_path, wheel), Existing(tmp_path / "my infra")
    assert installed(tmp_path / "tools").keys().isdisjoint({"moto", "py-rattler", "tf", "msgpack"})
    assert "sandbox" in run(yard, "--help", folder=tmp_path)
    run(yard, "init", "example", folder=tmp_path)
    assert json.loads(run(yard, "check", "--json", folder=tmp_path / "example"))["ok"]
    own = ("--aws-account", "012345678901", "--aws-region", "eu-west-1")
    run(yard, "init", repo.root, *own, "--empty", folder=tmp_path)
    without_extra = run(yard, "preview", "dev", "--sandbox", folder=repo.root, status=1)
    assert "gpuyard[sandbox]" in without_extra
    assert "Traceback" not in without_extra

    install(tmp_path, f"gpuyard[sandbox] @ {wheel.as_uri()}")
    try:
        report = repo.yard_json("up", "dev", "--sandbox", "--yes")
        stock = (
            "pulumi",
            "up",
            "--yes",
            "--skip-preview",
            "--expect-no-changes",
            "--policy-pack",
            "../../policies/cost",
        )
        repo.yard("sandbox", "exec", "dev", "--", *stock, project="artifacts")
    finally:
        repo.stop()
    assert [(stack["project"], stack["applied"]) for stack in report["stacks"]] == [("artifacts", True)]
    assert "checkpoints-012345678901" in json.dumps(report)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    commit(source)
    return source


def test_guides_first_commands_install_a_checkout_with_pythons_own_pip(source, tmp_path):
    block = (ROOT / "docs/platform-guide.md").read_text().split("```sh\n")[1].partition("```")[0]
    # The other tests here install the dependencies, with uv, which is quicker.
    script = block.replace("python3", sys.executable).replace("GPUYARD_URL'", f"{source.as_uri()}' --no-deps")
    found = run("bash", "-ec", f"{script}command -v yard", folder=tmp_path)
    assert found.endswith(f"{tmp_path}/tools/bin/yard\n")


def test_git_url_writes_a_repo_that_installs_its_lock_and_deploys(source, tmp_path):
    repo = Existing(tmp_path / "infra")
    yard = install(tmp_path, f"gpuyard @ git+{source.as_uri()}")
    run(yard, "init", repo.root, "--cloud", "aws", "--project", "k8s-jobs", "--context", "ours", folder=tmp_path)
    written, tools = own_files(repo.root), installed(tmp_path / "tools")
    assert f"git+{source.as_uri()}@{git(source, 'rev-parse', 'HEAD')}" in written["requirements.lock"].decode()

    make = ("make", "install", f"PYTHON={sys.executable}")
    repo.run(*make)
    assert (own_files(repo.root), installed(tmp_path / "tools")) == (written, tools)
    shutil.rmtree(tmp_path / "tools")
    repo.run(*make, "--question")
    assert "iniconfig" not in installed(repo.root / ".venv")
    repo.edit("requirements.txt", "uv\n", "uv\niniconfig\n")
    repo.run(*make)
    added = set((repo.root / "requirements.lock").read_bytes().splitlines()) ^ set(
        written["requirements.lock"].splitlines()
    )
    assert added == {f"iniconfig=={installed(repo.root / '.venv')['iniconfig']}".encode()}

    try:
        [stack] = repo.yard_json("up", "dev", "--sandbox", "--yes")["stacks"]
    finally:
        repo.stop()
    assert stack["applied"]
    assert "kubernetes:batch/v1:Job" in {step["type"] for step in stack["steps"]}
