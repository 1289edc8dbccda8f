from typing import Annotated

import typer

from yard.commands.options import AsJson, Env, Projects, Refresh, Sandbox, Verbose, Yes

app = typer.Typer()


def _addresses(given: list[str] | None) -> list[str]:
    for address in given or ():
        if not all(address.partition("/")):
            raise typer.BadParameter(f'"{address}" is not PROJECT/NAME, such as ebs-storage/datasets.')
    return given or []


@app.command()
def up(
    env: Env,
    projects: Projects = None,
    yes: Yes = False,
    allow_destroy: Annotated[
        list[str] | None,
        typer.Option(metavar="PROJECT/NAME", callback=_addresses, help="Allow one destructive step. Repeat for more."),
    ] = None,
    refresh: Refresh = False,
    sandbox: Sandbox = False,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Preview, confirm and deploy, in order. Steps that lose data or running work are refused unless named."""
    from gpuyard.errors import InvalidSettings
    from yard.clouds.target import Target
    from yard.deploy import selection
    from yard.deploy.report.display import conclude
    from yard.deploy.report.model import Report
    from yard.deploy.up import deploy
    from yard.repo import Repo, check

    repo = Repo.find()
    try:
        # Before anyone is signed in or a sandbox is started. What is deployed is checked again, once it is frozen.
        selection.named(repo, check.sound(repo, env), projects)
        target = Target.of(repo, env, sandbox=sandbox)
        report = deploy(target, projects, yes=yes, allowed=allow_destroy or (), refresh=refresh, verbose=verbose)
    except InvalidSettings as invalid:
        conclude(Report("up", env, problems=invalid.problems), as_json=as_json)
    then = f"Next: `{target.yard_command('outputs')}`, or `{target.yard_command('job submit', 'NAME')}`."
    conclude(report, as_json=as_json, verbose=verbose, then=then)
