"""What a repo misses until it is upgraded, as warnings for `yard check`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from packaging.version import Version

from gpuyard.errors import Problem, Refusal
from gpuyard.settings import layout, stack_file
from gpuyard.settings.environment import read_environment
from gpuyard.settings.settings_file import SettingsFile
from yard.output.console import counted
from yard.repo import Repo
from yard.repo.scaffold import copies, record

MOST_NAMED = 8
CONVERT = "`yard upgrade` replaces a copy by the installed code, unless you have edited it."


def upgrade_notices(repo: Repo) -> list[Problem]:
    notices, found = list(_of_version(repo)), copies.find(repo)
    notices += [_of_copy(repo, copy) for copy in found]
    if projects := [copy.name for copy in found if not copy.is_pack]:
        for environment in layout.environment_names(repo.root):
            # The check itself reports a file that can't be read.
            with suppress(Refusal):
                notices += list(_of_settings_in_use(repo, environment, projects))
    return notices


def _of_version(repo: Repo) -> Iterator[Problem]:
    if not (repo.root / record.RECORD).exists():
        return
    try:
        own, installed = record.read(repo.root).version, record.installed_version()
    except Refusal as damaged:
        yield Problem((), str(damaged), warning=True, file=record.RECORD)
        return
    if Version(own) != Version(installed):
        fix = "yard upgrade" if Version(own) < Version(installed) else "make install"
        message = f"This repo's own files are of gpuyard {own}, and {installed} is installed. Run `{fix}`."
        yield Problem((), message, warning=True, file=record.RECORD)


def _of_copy(repo: Repo, copy: copies.Copy) -> Problem:
    from gpuyard.policy.host.scaffold import missing_rules
    from yard.repo.scaffold import newer_settings

    lacks = ""
    # A pack that can't be loaded is reported by whatever needs it.
    with suppress(Refusal):
        if copy.is_pack:
            lacks = _some("rule", missing_rules(repo.root / copy.folder))
        else:
            lacks = _some("setting", newer_settings.of(copy.name))
    message = f"This runs a copy from gpuyard {record.of_first_release().version}, which no later fix reaches."
    return Problem((), f"{message}{lacks} {CONVERT}", warning=True, file=f"{copy.folder}/__main__.py")


def _of_settings_in_use(repo: Repo, environment: str, projects: list[str]) -> Iterator[Problem]:
    """A copy's settings build on gpuyard's, so it can accept a newer key and then do nothing with it."""
    from yard.repo.scaffold import newer_settings

    def warnings(owner: str, file: SettingsFile, readers: list[str]) -> Iterator[Problem]:
        message = f"This setting is newer than the copied code of {', '.join(readers)}, which may ignore it. {CONVERT}"
        return (file.locate(Problem(key, message, warning=True)) for key in newer_settings.used(owner, file.values))

    taking_part = [project for project in projects if project in repo.projects_in(environment)]
    if taking_part:
        yield from warnings(newer_settings.ENVIRONMENT, read_environment(repo.root, environment)[0], taking_part)
    for project in taking_part:
        cited = layout.stack_file(project, environment)
        yield from warnings(project, stack_file.read(repo.root / cited, project, cited).settings, [project])


def _some(noun: str, names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return f" It lacks {counted(len(names), noun)}: {', '.join(names[:MOST_NAMED])}{more}." if names else ""
