"""The engine against a stand-in for the CLI, which answers as it does on Pulumi Cloud."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuyard.errors import Refusal
from yard.clouds.target import Target
from yard.deploy.engine.results import Status
from yard.deploy.engine.stacks import Engine
from yard.repo import Repo

CLI = """#!{python} -S
import json, os, pathlib, sys, time
here, asked = pathlib.Path(sys.argv[0]).parent, " ".join(sys.argv[1:])
if asked == "version":
    print("v3.259.0")
elif asked.startswith("preview"):
    try:
        (here / "updating").mkdir()
    except FileExistsError:
        (here / "turned-away").touch()
        sys.exit("error: [409] Conflict: Individual user accounts do not support concurrent updates.")
    while not (here / "turned-away").exists():
        time.sleep(0.01)
    (here / "updating").rmdir()
else:
    print(os.environ.get("SAYS", ""), file=sys.stderr)
    print(next(answer for start, answer in json.loads(os.environ["ANSWERS"]).items() if asked.startswith(start)))
"""
STACKS = [{"name": "acme/network/dev", "resourceCount": 9}, {"name": "ada/artifacts/dev", "resourceCount": 4}]


@pytest.fixture
def engine(yard, tmp_path):
    (tmp_path / "pulumi").write_text(CLI.format(python=sys.executable))
    (tmp_path / "pulumi").chmod(0o755)

    def make(default="acme", says="", login="https://app.pulumi.com/ada"):
        whoami = json.dumps({"user": "ada", "url": login})
        answers = {"stack ls": json.dumps(STACKS), "org get-default": default, "whoami": whoami}
        answers["stack output --json --stack ada/dev"] = '{"of": "ada"}'
        variables = {"PATH": str(tmp_path), "ANSWERS": json.dumps(answers), "SAYS": says}
        repo = Repo(yard.root)
        return Engine(Target(repo, "dev", "dev", repo.environment("dev"), variables), tmp_path)

    return make


@pytest.mark.parametrize(
    ("default", "sizes"), [("acme", {"network": 9}), ("No Default Org Specified", {"artifacts": 4})]
)
def test_stacks_of_other_organisations_are_not_ours(engine, default, sizes):
    assert engine(default).sizes == sizes


def test_organization_of_the_environment_wins_over_the_default(yard, engine):
    yard.set("environment", {"organization": "ada"})
    assert (engine().sizes, engine().outputs("artifacts")) == ({"artifacts": 4}, {"of": "ada"})
    assert engine().target.pulumi_command("network", "cancel").endswith("-s ada/dev")
    with pytest.raises(Refusal, match="logged in to s3://state, which has none"):
        engine(login="s3://state").is_deployed("network")


def test_organization_goes_with_no_bucket(yard):
    yard.set("environment", {"organization": "ada"})
    assert "nothing to bootstrap" in yard.run("bootstrap", "dev").err
    yard.set("environment", {"backend": "s3://state"})
    assert "Only Pulumi Cloud has organizations" in yard.problems()["organization"]


def test_temporary_account_is_refused_with_the_way_to_claim_it(engine):
    with pytest.raises(Refusal, match=r"(?s)temporary account.*CLAIM_URL=https://claim\.example/1"):
        engine(says="PULUMI_EPHEMERAL_AGENT_ACCOUNT\nCLAIM_URL=https://claim.example/1").is_deployed("network")


def test_stacks_take_turns_where_one_update_runs_at_a_time(engine, tmp_path):
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(engine().refresh_in_memory, ["ecs-batch", "ec2-asg", "ebs-storage"]))
    assert [result.status for result in results] == [Status.OK] * 3
    assert (tmp_path / "turned-away").exists()


def test_update_that_is_not_ours_is_not_waited_for(engine, tmp_path):
    (tmp_path / "updating").mkdir()
    result = engine().refresh_in_memory("network")
    assert result.status is Status.FAILED
    assert "one update at a time" in result.errors[0]
