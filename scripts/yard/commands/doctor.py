from dataclasses import asdict

import typer

from gpuyard.errors import counted
from yard.commands.options import AnyEnv, AsJson, Sandbox
from yard.output.console import print_json

app = typer.Typer()


@app.command()
def doctor(
    env: AnyEnv = None,
    sandbox: Sandbox = False,
    as_json: AsJson = False,
) -> None:
    """Say what would stop a first deploy: tools, credentials, placeholders, adopted resources, quotas and zones."""
    from gpuyard.settings import layout
    from yard.deploy.doctor.examination import examine
    from yard.deploy.doctor.findings import Status
    from yard.repo import Repo

    repo = Repo.find()
    found: list[dict[str, str]] = []
    for name in [env] if env else layout.environment_names(repo.root):
        for index, finding in enumerate(examine(repo, name, sandbox=sandbox)):
            if not as_json:
                heading = "" if index else f"\n{name}\n" if found else f"{name}\n"
                text = f"{finding.message}\n{finding.fix}".strip().replace("\n", "\n" + " " * 25)
                print(f"{heading}  {finding.status:<9}{finding.check:<14}{text}", flush=True)
            found.append({"environment": name, **asdict(finding)})
    failures = sum(each["status"] is Status.FAILED for each in found)
    if as_json:
        print_json({"ok": not failures, "findings": found}, sandbox=sandbox)
    else:
        print(f"\n{counted(failures, 'check')} failed." if failures else "\nNo check failed.")
    raise typer.Exit(1 if failures else 0)
