import shutil

import pytest

ACCOUNT = {"aws": {"account": "123456789012", "region": "us-west-2"}}


@pytest.fixture(autouse=True)
def without_devs_own_warning(yard):
    yard.set("gke-cluster", {"pools.l4-spot.zones": "us-central1-a"})


@pytest.fixture
def second(yard):
    """Adds an environment in dev's account, with copies of some of dev's stack files."""

    def add(name, *projects, **settings):
        yard.file("environment", name).write_text("")
        yard.set("environment", ACCOUNT | settings, name)
        for project in projects:
            shutil.copy(yard.file(project), yard.file(project, name))

    return add


def personal(yard, project, text=""):
    yard.file(project, "mine").write_text(f"config:\n  gpuyard:environment: dev\n{text}")


def found(yard, *arguments, kind="problems"):
    return [(each["file"], each["key"]) for each in yard.run("check", *arguments, "--json").json[kind]]


def test_two_environments_cannot_both_make_githubs_provider_in_one_account(yard, second):
    second("staging", "ci-access")
    assert "createOidcProvider: false" in yard.problems("staging")["createOidcProvider"]
    assert len(found(yard)) == 2
    assert "createOidcProvider: false" in yard.run("bootstrap", "staging").err
    yard.set("ci-access", {"createOidcProvider": False}, "staging")
    assert found(yard) == []


def test_githubs_provider_stops_no_deploy_of_the_other_projects(yard, second):
    second("staging", "ci-access")
    assert 'no project "netwrok"' in "".join(map(str, vars(yard.run("preview", "dev", "netwrok")).values()))


def test_names_that_come_out_the_same_collide_only_in_one_account(yard, second):
    second("eu-dev", "artifacts", prefix="acme")
    yard.set("environment", {"prefix": "acme-eu"})
    assert "acme-eu-dev in account 123456789012" in yard.problems("eu-dev")["prefix"]
    yard.set("environment", {"aws.account": "999999999999"}, "eu-dev")
    assert found(yard) == []


def test_name_within_reach_of_anothers_ci_is_a_warning(yard, second):
    second("dev-eu", "artifacts")
    assert found(yard, kind="warnings") == [("shared/environments/dev-eu.yaml", "prefix")]


@pytest.mark.parametrize("context", ["theirs", "gke_acme-ml-dev_us-central1_gpuyard-dev"])
def test_two_stacks_cannot_deploy_to_one_cluster(yard, second, context):
    second("staging")
    yard.file("k8s-jobs", "staging").write_text(f"config:\n  k8s-jobs:context: {context}\n")
    if context == "theirs":
        assert found(yard) == []
        yard.file("k8s-jobs").write_text(yard.file("k8s-jobs", "staging").read_text())
    assert "dev deploys to" in yard.problems("staging")["context"]
    result = yard.run("up", "staging", "--yes")
    assert (result.status, "a cluster of its own" in result.out + result.err) == (1, True)


def test_clusters_of_one_project_that_share_a_member_are_warned_of(yard):
    yard.set("environment", {"gcp.project": "acme-ml-dev"}, "prod")
    assert "group:vision@example.com" in yard.problems("prod", "warnings")[""]


@pytest.mark.parametrize("arguments", [[], ["dev"], ["mine"]])
def test_personal_stack_is_checked_with_its_environment(yard, arguments):
    personal(yard, "artifacts", "  artifacts:repositorys: [a]\n")
    assert found(yard, *arguments) == [("projects/artifacts/Pulumi.mine.yaml", "repositorys")]
    assert found(yard, "prod") == []


def test_personal_stack_takes_the_blame_for_its_collision(yard):
    personal(yard, "ci-access", "  ci-access:repository: a/b\n")
    assert found(yard) == [("projects/ci-access/Pulumi.mine.yaml", "createOidcProvider")]


def test_environments_problem_is_told_once_however_many_stacks_borrow_it(yard):
    personal(yard, "artifacts")
    yard.set("environment", {"tags.team": "x"})
    assert found(yard) == [("shared/environments/dev.yaml", "tags.team")]


@pytest.mark.parametrize(
    ("text", "kind", "says"),
    [
        ("config:\n  gpuyard:environment: dve\n", "problems", 'Did you mean "dev"?'),
        ("config: [\n", "problems", "isn't valid YAML"),
        ("config: {}\n", "warnings", "belongs to no environment"),
    ],
)
def test_stack_file_of_no_environment_is_named(yard, text, kind, says):
    yard.file("artifacts", "mine").write_text(text)
    [problem] = yard.run("check", "--json").json[kind]
    assert (problem["file"], says in problem["message"]) == ("projects/artifacts/Pulumi.mine.yaml", True)
    assert yard.run("check", "dev").status == 0


def test_generated_stack_file_is_nobodys_stack(yard):
    text = "config:\n  gpuyard:environment: dev\n  gpuyard:source: Pulumi.dev.yaml\n"
    yard.file("ci-access", "dev-sandbox").write_text(text)
    assert yard.run("check", "--json").json == {"ok": True, "problems": [], "warnings": []}
