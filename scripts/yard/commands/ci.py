import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuyard.errors import Refusal
from yard.commands import completion
from yard.commands.options import Env

if TYPE_CHECKING:
    from yard.deploy.github.workflows import Workflow

app = typer.Typer(help="Run the steps of the GitHub workflows.")

Approvals = Annotated[str, typer.Option("--approve", metavar="'PROJECT/NAME ...'", help="Destructive steps to allow.")]


def _workflow() -> "Workflow":
    from yard.deploy.github.workflows import Workflow
    from yard.repo import Repo

    return Workflow(Repo.find(), dict(os.environ))


@app.command()
def environments(
    only: Annotated[
        str,
        typer.Option(metavar="ENV", help="Default: all.", show_default=False, autocompletion=completion.environments),
    ] = "",
    approvals: Approvals = "",
) -> None:
    """Print, as JSON, the environments that this repository deploys, in order."""
    workflow = _workflow()
    listed = json.dumps(workflow.environments(only.strip(), approvals))
    workflow.append("GITHUB_OUTPUT", f"environments={listed}")
    print(listed)


@app.command()
def preview(
    changed: Annotated[str, typer.Option(metavar="REF", help="The pull request's base.")],
    reports: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="Gets ENV.md for each environment.")],
    untrusted: Annotated[bool, typer.Option(envvar="GPUYARD_UNTRUSTED", help="Ask for no credentials.")] = False,
) -> None:
    """Preview every environment: with its preview role where it has one, else in the sandbox."""
    try:
        raise typer.Exit(_workflow().preview(changed, reports, untrusted=untrusted))
    except OSError as error:
        raise Refusal(f"{error.filename} can't be written: {error.strerror}. Name another folder.") from None


@app.command()
def deploy(env: Env, approvals: Approvals = "") -> None:
    """Deploy an environment with its deploy role."""
    raise typer.Exit(_workflow().deploy(env, approvals))


@app.command()
def drift(env: Env) -> None:
    """Check an environment for drift with its preview role."""
    raise typer.Exit(_workflow().drift(env))
