from typing import Annotated

import typer

from gpuyard.errors import Refusal
from gpuyard.settings.units import parse_duration
from yard.commands.options import AsJson, Env, Sandbox
from yard.output.console import print_json

app = typer.Typer()


@app.command()
def usage(
    env: Env,
    since: Annotated[str, typer.Option(metavar="DURATION", help="How far back to count, such as 24h or 30d.")] = "7d",
    sandbox: Sandbox = False,
    as_json: AsJson = False,
) -> None:
    """Show which GPUs are free and who holds the rest, and what each team, person and job has taken."""
    from yard.jobs.places import Places
    from yard.jobs.usage import report
    from yard.repo import Repo

    try:
        seconds = parse_duration(since)
    except ValueError as error:
        raise Refusal(f"--since: {error}") from None
    found = report.gathered(Places.of(Repo.find(), env, only=None, sandbox=sandbox), seconds)
    if as_json:
        print_json(found, sandbox=sandbox)
    else:
        report.show(found)
