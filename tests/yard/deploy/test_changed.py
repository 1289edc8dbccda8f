import subprocess

import pytest

from yard.deploy import selection
from yard.repo import Repo, check

ALL = {"network", "artifacts", "ecs-batch", "ec2-asg", "ebs-storage", "gke-cluster", "k8s-jobs", "ci-access"}


def git(yard, *arguments):
    subprocess.run(
        ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments],
        cwd=yard.root,
        check=True,
        capture_output=True,
    )


@pytest.fixture
def repo(yard):
    (yard.root / "policies").unlink()
    write(yard, "tools/boot.sh")
    yard.set("ec2-asg", {"fleets.boosting.bootScript": "../../tools/boot.sh"})
    git(yard, "init", "-qb", "main")
    commit(yard)
    return yard


def write(yard, name):
    (yard.root / name).parent.mkdir(parents=True, exist_ok=True)
    with (yard.root / name).open("a") as file:
        file.write("# more\n")


def commit(yard):
    git(yard, "add", "-A")
    git(yard, "commit", "-qm", "Change")


def changed(yard, ref="main"):
    return set(selection.changed_since(Repo(yard.root), check.sound(Repo(yard.root), "dev"), ref))


@pytest.mark.parametrize(
    ("path", "projects"),
    [
        ("projects/ebs-storage/Pulumi.dev.yaml", {"ebs-storage"}),
        ("projects/gke-cluster/néw file.py", {"gke-cluster", "k8s-jobs"}),
        ("projects/network/Pulumi.dev.yaml", ALL - {"artifacts", "ci-access"}),
        ("tools/boot.sh", {"ec2-asg"}),
        ("shared/environments/dev.yaml", ALL),
        ("shared/gpuyard/new.py", ALL),
        ("policies/cost/config.json", ALL),
        ("requirements.lock", ALL),
        ("shared/environments/prod.yaml", set()),
        ("projects/network/Pulumi.prod.yaml", set()),
        ("projects/network/NOTES.md", set()),
        ("docs/new.md", set()),
    ],
)
def test_change_selects_what_it_touches_and_what_reads_that(repo, path, projects):
    write(repo, path)
    assert changed(repo) == projects


def test_what_main_gained_since_the_branch_is_not_the_branchs_change(repo):
    git(repo, "branch", "topic")
    write(repo, "projects/network/Pulumi.dev.yaml")
    commit(repo)
    git(repo, "checkout", "-q", "topic")
    write(repo, "projects/ec2-asg/Pulumi.dev.yaml")
    commit(repo)
    assert changed(repo) == {"ec2-asg"}


def test_change_to_docs_starts_no_engine(repo):
    write(repo, "docs/new.md")
    result = repo.run("preview", "dev", "--changed", "main", "--sandbox", "--json", "--markdown", "report.md")
    assert (result.status, result.json["stacks"]) == (0, [])
    assert "No project is affected" in (repo.root / "report.md").read_text()
    assert not (repo.root / ".sandbox").exists()
