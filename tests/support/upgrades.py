"""An environment that the release deployed, in a repo that now holds today's code."""

from contextlib import contextmanager

from support.release import Release
from support.sandbox import copy_of_repo

PARTS = ("projects", "policies", "shared/environments")
KEEPING = ("create", "update")


@contextmanager
def deployed_by_the_release(folder, environment):
    release = Release(folder / "release")
    (folder / "repo").mkdir()

    def swap():
        for part in PARTS:
            (repo.root / part).rename(folder / "aside")
            (release.root / part).rename(repo.root / part)
            (folder / "aside").rename(release.root / part)

    with copy_of_repo(folder / "repo") as repo:
        # The cloud stays the same while gpuyard changes, so today's sandbox serves both.
        repo.yard("sandbox", "exec", environment, "--", "true")
        swap()
        release.yard("up", environment, "--sandbox", "--yes", folder=repo.root)
        swap()
        yield repo


def losses(report):
    """The steps that delete or replace something. A new revision of a job's definition loses nothing."""
    steps = [step for stack in report["stacks"] for step in stack["steps"]]
    return [step for step in steps if step["destructive"] or not (step["op"] in KEEPING or is_revision(step))]


def is_revision(step):
    return (step["op"], step["type"]) == ("replace", "aws:batch/jobDefinition:JobDefinition")
