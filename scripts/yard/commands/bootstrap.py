import typer

from yard.commands.options import AsJson, Env, Sandbox, Verbose, Yes

app = typer.Typer()


@app.command()
def bootstrap(
    env: Env, yes: Yes = False, sandbox: Sandbox = False, as_json: AsJson = False, verbose: Verbose = False
) -> None:
    """Deploy ci-access, and move its state into the bucket that it makes. Run it again after any interruption."""
    from gpuyard.settings import layout
    from yard.deploy.bootstrap import state_transfer
    from yard.deploy.report import terminal
    from yard.output.console import print_json
    from yard.repo import Repo

    outcome = state_transfer.bootstrap(Repo.find(), env, sandbox=sandbox, yes=yes, verbose=verbose)
    report, access = outcome.report, outcome.access
    if as_json:
        places = {"backend": access and access.backend, "secretsProvider": access and access.secrets_provider}
        print_json(report.as_json() | places | {"changedFiles": outcome.changed_files})
        raise typer.Exit(0 if access else 1)
    print(*[terminal.render(report, unfold=verbose)] if report.stacks or not access else report.notes, sep="\n")
    if access is None:
        print(f"Nothing is lost. `yard bootstrap {env}{' --sandbox' if sandbox else ''}` carries on from here.")
        raise typer.Exit(1)
    if sandbox:
        on_aws = access.backend.startswith("s3:")
        copy = f"{access.backend}, under its KMS key," if on_aws else "a folder that stands in for its bucket,"
        print(f"The state was copied to {copy} and read back.")
        print(
            f"A real bootstrap then names the bucket and key in {layout.environment_file(env)}. This changed no file."
        )
    else:
        print(f"The state of {env} is kept in {access.backend}.")
        if outcome.changed_files:
            print(f"Commit {' and '.join(outcome.changed_files)}, so that everyone's `yard` uses it.")
    print(f"Next: `yard up {env}{' --sandbox' if sandbox else ''}`.")
