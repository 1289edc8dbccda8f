"""Which CLI `yard` runs. The SDK's installer is real, and only its download is a stand-in."""

import io
import urllib.request
from dataclasses import replace
from urllib.error import URLError

import pytest

from gpuyard.errors import Refusal
from gpuyard.runtime import pulumi_cli
from yard.clouds.target import Target
from yard.repo import Repo
from yard_sandbox import tools

INSTALLER = b"""#!/bin/sh
mkdir -p "$3/bin" && printf '#!/bin/sh\\necho v%s\\n' "$5" > "$3/bin/pulumi" && chmod +x "$3/bin/pulumi"
"""


@pytest.fixture
def target(example, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(urllib.request, "urlopen", lambda _: pytest.fail("Nothing should be downloaded."))
    repo = Repo(example.root)
    return Target(repo, "dev", "dev", repo.environment("dev"), {"PATH": str(tmp_path)})


def put_cli(folder, version):
    (folder / "pulumi").write_text(f"#!/bin/sh\necho v{version}\n")
    (folder / "pulumi").chmod(0o755)


def test_without_a_cli_the_tested_one_is_installed_once(target, tmp_path, monkeypatch):
    downloads = [io.BytesIO(INSTALLER)]
    monkeypatch.setattr(urllib.request, "urlopen", lambda _: downloads.pop())
    later = replace(target, variables=dict(target.variables))
    installed = tmp_path / f".pulumi/versions/{pulumi_cli.TESTED}/bin"
    assert target.pulumi == later.pulumi == str(installed / "pulumi")
    assert target.variables["PATH"].startswith(str(installed))


@pytest.mark.parametrize("script", [None, b"#!/bin/sh\necho no route\nexit 1\n"])
def test_failed_installation_says_why_and_what_to_do(target, monkeypatch, script):
    def download(_):
        if script is None:
            raise URLError("no route")
        return io.BytesIO(script)

    monkeypatch.setattr(urllib.request, "urlopen", download)
    with pytest.raises(Refusal, match=r"(?s)could not be installed.*no route.*Install it yourself"):
        _ = target.pulumi


def test_old_cli_is_refused_for_a_real_cloud_alone(target, tmp_path):
    put_cli(tmp_path, "3.255.1")
    with pytest.raises(Refusal, match=r"is version 3\.255, and a real cloud needs 3\.256 or newer"):
        _ = target.pulumi
    assert replace(target, simulated="All of it.").pulumi == str(tmp_path / "pulumi")


@pytest.mark.parametrize(("version", "is_used"), [("3.256.0", True), ("3.255.1", False)])
def test_sandbox_uses_the_users_cli_if_it_is_current(tmp_path, monkeypatch, version, is_used):
    put_cli(tmp_path, version)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv(tools.OWN_PULUMI, raising=False)
    monkeypatch.setattr(tools, "install", lambda name: tmp_path / "pinned")
    assert tools.pulumi_folder() == (tmp_path if is_used else tmp_path / "pinned/bin")
