from typing import Annotated

import typer

from yard.commands import completion
from yard.commands.options import Env

app = typer.Typer()


@app.command()
def add(
    env: Env,
    projects: Annotated[
        list[str],
        typer.Argument(
            metavar="PROJECT...", help="Those that they read come too.", autocompletion=completion.new_projects
        ),
    ],
    context: Annotated[
        str | None, typer.Option(metavar="NAME", help="For k8s-jobs: the kubeconfig context of a cluster of yours.")
    ] = None,
) -> None:
    """Let more of gpuyard's projects take part in an environment, with no pools, jobs or hosts yet."""
    from gpuyard.errors import Refusal
    from yard.repo import Repo
    from yard.repo.add import add_projects
    from yard.repo.check import check
    from yard.repo.scaffold import advice

    if context and "k8s-jobs" not in projects:
        raise typer.BadParameter("only k8s-jobs takes it.", param_hint="--context")
    repo = Repo.find()
    try:
        written = add_projects(repo, env, projects, context)
    except OSError as error:
        raise Refusal(f"Could not write {error.filename}: {error.strerror}.") from None
    if not written:
        print(f"Nothing to add: {env} has {', '.join(projects)} already.")
        return
    print(*(f"Wrote {name}" for name in written), *advice.about(check(repo, env)), sep="\n")
    print(f"Each project's README lists its settings. Next:\n  yard check {env}")
    print(f"To try it with no account:\n  yard up {env} --sandbox\nOn your real account:\n  yard up {env}")
