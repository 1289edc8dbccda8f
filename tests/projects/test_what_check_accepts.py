"""Whatever `yard check` accepts, the program runs on, the packs pass, and EC2 and cloud-init can take."""

import base64

import pytest
import yaml
from hypothesis import HealthCheck, Phase, assume, example, given, settings
from hypothesis import strategies as some

from gpuyard.limits.ec2 import MAX_USER_DATA_BYTES
from gpuyard.policy.host.findings import Kind, classify
from gpuyard.policy.resources import kind_of
from gpuyard.policy.resources.values import UNKNOWN
from support.policies import declare, reports
from support.programs import Yard

pytestmark = pytest.mark.slow

one_of = some.sampled_from
NAMES = one_of(["a", "sg", "sg-trainers", "default", "alerts", "google-research", "n" * 100])
HOSTS = {
    "team": one_of(["vision", "default"]),
    "disk": one_of(["120Gi", "120.5Gi", "16Ti"]),
    "bootScript": one_of(["boot.sh", "./boot.sh", "../ec2-asg/worker.sh", ""]),
    "machineImage": some.just("ami-0abc"),
    "reservation": one_of(["cr-0abc", "CR-0ABC"]),
    "capacity": one_of(["on-demand", "block"]),
}
TYPES = one_of(["c7i.large", "g5.xlarge", "p4d.24xlarge"])
ZONE = some.just("us-west-2a")
SHIFT = some.fixed_dictionaries({"cron": one_of(["0 8 * * 1-5", "*/5 * * JAN sun"]), "hosts": some.integers(1, 2)})
FLEET = some.fixed_dictionaries(
    {"instanceTypes": TYPES, "zone": ZONE, "maxHosts": some.just(2)},
    optional=HOSTS | {"scaleOn": one_of(["cpu", "backlog"]), "schedule": some.dictionaries(NAMES, SHIFT, max_size=1)},
)
HOST = some.fixed_dictionaries({"instanceType": TYPES, "zone": ZONE}, optional=HOSTS)
POOL = some.fixed_dictionaries(
    {"instanceTypes": one_of(["g5.xlarge", "p4d.24xlarge"]), "zone": ZONE, "maxGpus": some.just(8)},
    optional={key: values for key, values in HOSTS.items() if key != "team"},
)
ENTRIES = some.one_of(
    some.tuples(some.just("ec2-asg"), some.just("fleets"), FLEET),
    some.tuples(some.just("ebs-storage"), some.just("hosts"), HOST),
    some.tuples(some.just("ecs-batch"), some.just("pools"), POOL),
)
SCRIPTS = some.builds(
    lambda text, padding: f"#!/bin/bash\n#{text}{'x' * padding}",
    some.text(one_of("a'\"$\\\n\x1b\x7f\x85é\u2028\ufeff🚀"), max_size=8),
    one_of([0, 8000]),
)
PLAIN = {"instanceTypes": "c7i.large", "bootScript": "boot.sh"}


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    yard = Yard(tmp_path_factory.mktemp("accepted") / "repo")
    yard.set("environment", {"gcp": None, "budget": None})
    return yard


# Shrinking would run a program hundreds of times.
@settings(max_examples=20, phases=[Phase.explicit, Phase.generate], suppress_health_check=[HealthCheck.filter_too_much])
@given(ENTRIES, NAMES, SCRIPTS, one_of(["ml", "ml", "Mu\u0308ller", ""]))
@example(("ec2-asg", "fleets", PLAIN), "sg-trainers", "#!/bin/bash\n#\x7f\u2028", "ml")
def test_what_check_accepts_the_programs_and_the_packs_accept(scratch, entry, name, script, owner):
    project, section, values = entry
    scratch.set("environment", {"tags.owner": owner})
    for each in ("ec2-asg", "ebs-storage", "ecs-batch"):
        scratch.file(each).write_text("config: {}")
    scratch.set(project, {f"{section}.{name}": values})
    (scratch.root / "projects" / project / "boot.sh").write_bytes(script.encode())
    assume(not scratch.problems())

    program = scratch.program(project)
    for group in program.all("SecurityGroup").values():
        assert not (group.get("namePrefix") or f"{group.name}-").startswith("sg-")
    [launcher] = [*program.all("LaunchTemplate").values(), *program.all("Instance").values()]
    data = launcher["userData"].encode() if project == "ebs-storage" else base64.b64decode(launcher["userData"])
    assert len(data) <= MAX_USER_DATA_BYTES
    if project != "ecs-batch" and values.get("bootScript", "").endswith("boot.sh"):
        assert yaml.safe_load(data)["write_files"][-1]["content"] == script
    assert refusals(program) == []


def unmade(value):
    """The mocks' ids and ARNs aren't of the clouds' forms, so they are unknown, as in a first preview."""
    if isinstance(value, dict):
        return {key: unmade(each) for key, each in value.items()}
    if isinstance(value, list):
        return [unmade(each) for each in value]
    return UNKNOWN if isinstance(value, str) and value.endswith(("-id", "-arn")) else value


def refusals(program):
    declared = [declare(kind_of(each.type), each.urn, **unmade(each.inputs)) for each in program.resources]
    found = (classify(each.policy, each.message) for each in reports(declared) if each.level == "mandatory")
    return [each.message for each in found if each.kind is Kind.VIOLATION]
