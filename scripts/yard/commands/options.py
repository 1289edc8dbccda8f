"""Arguments and options that mean the same in every command."""

from typing import Annotated

import typer

from yard.commands import completion

Env = Annotated[
    str, typer.Argument(metavar="ENV", help="An environment, such as dev.", autocompletion=completion.environments)
]
AnyEnv = Annotated[
    str | None,
    typer.Argument(metavar="[ENV]", help="An environment. Default: all.", autocompletion=completion.environments),
]
Projects = Annotated[
    list[str] | None,
    typer.Argument(metavar="[PROJECT]...", help="Such as network. Default: all.", autocompletion=completion.projects),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout, and nothing else there.")]
Sandbox = Annotated[bool, typer.Option("--sandbox", help="Use the local stand-in cloud, starting it if need be.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Don't ask for confirmation.")]
Refresh = Annotated[bool, typer.Option("--refresh", help="Start from the live resources, so that drift is undone.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="List every step.")]
