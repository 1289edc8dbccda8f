"""Whom yard's child processes act as."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import company
from yard.clouds import identity
from yard.clouds.target import Target
from yard.repo import Repo

OWN = {"AWS_ACCESS_KEY_ID": "own", "AWS_SECRET_ACCESS_KEY": "own", "AWS_EC2_METADATA_DISABLED": "true"}
WHO = "import boto3; print(boto3.client('sts', region_name='us-west-2').get_caller_identity()['Arn'])"


@pytest.fixture
def repo(yard, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "CLOUDSDK_"))]:
        monkeypatch.delenv(name)
    for name, value in (OWN | {"CLOUDSDK_CONFIG": str(tmp_path), "AWS_CONFIG_FILE": os.devnull}).items():
        monkeypatch.setenv(name, value)
    yard.set("environment", company.ENVIRONMENT)
    return Repo(yard.root)


@pytest.mark.slow
def test_deploys_act_as_the_role_and_jobs_as_their_user(repo, monkeypatch):
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def who(target):
        return subprocess.run(
            [sys.executable, "-c", WHO], env=target.variables, capture_output=True, text=True, check=True
        ).stdout

    try:
        assert "assumed-role/platform-deploy/" in who(Target.of(repo, "dev"))
        assert "platform-deploy" not in who(Target.of(repo, "dev", own_identity=True))
    finally:
        server.stop()


def test_googles_libraries_impersonate_with_the_users_own_credentials(repo, tmp_path):
    own = {"type": "authorized_user", "refresh_token": "made-up"}
    (tmp_path / "application_default_credentials.json").write_text(json.dumps(own))
    variables = Target.of(repo, "dev").variables
    wrapped = json.loads(Path(variables["GOOGLE_APPLICATION_CREDENTIALS"]).read_text())
    assert wrapped["source_credentials"] == own
    assert company.GOOGLE_DEPLOYER in wrapped["service_account_impersonation_url"]
    assert variables["CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT"] == company.GOOGLE_DEPLOYER


def test_without_a_credentials_file_googles_provider_impersonates(repo):
    assert Target.of(repo, "dev").variables["GOOGLE_IMPERSONATE_SERVICE_ACCOUNT"] == company.GOOGLE_DEPLOYER


def test_ci_keeps_its_own_roles(repo):
    own = OWN | {"GPUYARD_SIGNED_IN": "1"}
    assert identity.of_deployer(repo.environment("dev"), own) == own
