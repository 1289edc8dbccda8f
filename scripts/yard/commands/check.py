import typer

from gpuyard.errors import InvalidSettings, Problem
from yard.commands.options import AnyEnv, AsJson
from yard.output.console import counted, print_json, problem_as_json

app = typer.Typer()


@app.command()
def check(
    env: AnyEnv = None,
    as_json: AsJson = False,
) -> None:
    """Validate settings, across projects, environments and personal stacks. Starts no engine and calls no cloud."""
    from yard.repo import Repo, edits
    from yard.repo import check as checking
    from yard.repo import stacks as stacks_found
    from yard.repo.scaffold.notices import upgrade_notices

    repo = Repo.find()
    stacks = stacks_found.of(repo)
    names = [env, *(name for name, lender in stacks.personal.items() if lender == env)] if env else stacks.names
    errors: list[Problem] = [] if env else [each for each in stacks.problems if not each.warning]
    warnings = [*upgrade_notices(repo), *(each for each in stacks.problems if each.warning and not env)]
    projects = 0
    for name in names:
        try:
            checked = checking.among_others(repo, checking.check(repo, name))
        except InvalidSettings as invalid:
            errors += invalid.problems
        else:
            errors += [*checked.errors, *edits.problems(repo, checked)]
            warnings += checked.warnings
            projects += len(checked.projects)
    # Stacks of one environment each meet its problems.
    errors, warnings = list(dict.fromkeys(errors)), list(dict.fromkeys(warnings))
    if as_json:
        found = {"problems": list(map(problem_as_json, errors)), "warnings": list(map(problem_as_json, warnings))}
        print_json({"ok": not errors, **found})
    else:
        for problem in (*warnings, *errors):
            print(problem, end="\n\n")
        fine = f"{', '.join(names)}: {counted(projects, 'stack')} checked, no problems."
        print(f"{counted(len(errors), 'problem')} found." if errors else fine)
    raise typer.Exit(1 if errors else 0)
