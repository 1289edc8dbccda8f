"""Components work in a Pulumi program that is in no gpuyard repo."""

import shutil

import pulumi
import pytest

from support.programs import ROOT, run_program

EXAMPLE = ROOT / "examples/standalone-pool"
BOUNDARY = "arn:aws:iam::123456789012:policy/boundary"


@pytest.fixture
def run(tmp_path):
    """Runs the example outside any repo, after making replacements in it."""
    folder = shutil.copytree(EXAMPLE, tmp_path / "mine")

    def run(*replacements, more=""):
        text = (EXAMPLE / "__main__.py").read_text()
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        (folder / "__main__.py").write_text(f"import pulumi_aws as aws\n{text}{more}")
        return run_program(folder, "staging")

    run.folder = folder
    return run


def test_manual_shows_the_example():
    code = (EXAMPLE / "__main__.py").read_text().split("\n\n", 1)[1]
    assert f"```python\n{code}```" in (ROOT / "docs/customising.md").read_text()


def test_pool_gets_its_settings_and_its_network(run):
    program = run()
    pool = program.one("ComputeEnvironment")
    hosts = pool["computeResources"]
    assert (hosts["type"], hosts["instanceTypes"], hosts["maxVcpus"]) == ("SPOT", ["g5.xlarge"], 16)
    assert (hosts["subnets"], pool["namePrefix"]) == (["subnet-0123456789abcdef0"], "ml-staging-a10g-")
    assert program.one("SecurityGroup")["vpcId"] == "vpc-0123456789abcdef0"
    assert program.one("aws")["allowedAccountIds"] == '["123456789012"]'
    assert program.outputs == {"computeEnvironment": "a10g-arn"}


def test_network_and_provider_may_be_the_programs_own(run):
    program = run(
        ('vpc_id="vpc-0123456789abcdef0"', 'vpc_id=aws.ec2.Vpc("own").id'),
        ("upstream=[network],", 'upstream=[network], providers=[aws.Provider("aws", profile="ml")],'),
    )
    assert program.one("SecurityGroup")["vpcId"] == "own-id"
    assert program.one("aws")["profile"] == "ml"
    assert {bool(each.provider) for each in program.resources if each.name in ("a10g", "jobs")} == {True}


def test_boundary_and_protection_reach_only_what_is_declared_with_its_options(run):
    more = """
aws.iam.Role("other", assume_role_policy="{}")
aws.s3.Bucket("other")
aws.s3.Bucket("results", opts=pool.stack.on_aws())
"""
    program = run(('"us-west-2"}', f'"us-west-2", "permissionsBoundary": "{BOUNDARY}"}}'), more=more)
    boundaries = {name: each.get("permissionsBoundary") for name, each in program.all("Role").items()}
    assert boundaries == {"batch-hosts": BOUNDARY, "other": None}
    assert [each.name for each in program.resources if each.protect] == ["results"]


def test_boot_script_is_beside_the_program(run):
    (run.folder / "boot.sh").write_text("echo hello\n")
    with_script = run(('"maxGpus": 4', '"maxGpus": 4, "bootScript": "boot.sh"')).one("LaunchTemplate")
    assert len(with_script["userData"]) > len(run().one("LaunchTemplate")["userData"])


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ('"maxGpus"', '"maxGpu"', r'settings.pools.a10g.maxGpu\n.*"maxGpus"'),
        ("g5.xlarge", "g5.xlarg", r'settings.pools.a10g.instanceTypes.*\n.*"g5.xlarge"'),
        ('"maxGpus": 4', '"maxGpus": 4, "zone": "us-west-2b"', r"settings.pools.a10g.zone\n.*us-west-2a"),
        ('"maxGpus": 4', '"maxGpus": 4, "bootScript": "absent.sh"', r"bootScript\n  absent.sh: "),
        ('"123456789012"', '"1234"', "environment.aws.account\n"),
        (', "aws": {"account": "123456789012", "region": "us-west-2"}', "", "need `aws`. Add it to the `environment`"),
        ("upstream=[network],", "", "needs gpuyard.contracts.AwsNetwork. Add one to the `upstream`"),
        ("pool = ", "from gpuyard.stack import Stack\nStack.current(Settings)\npool = ", "StandaloneStack instead"),
    ],
)
def test_mistake_is_named(run, old, new, says):
    with pytest.raises(pulumi.RunError, match=says):
        run((old, new))
