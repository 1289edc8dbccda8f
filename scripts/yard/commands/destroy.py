import typer

from yard.commands.options import AsJson, Env, Projects, Sandbox, Verbose, Yes

app = typer.Typer()


@app.command()
def destroy(
    env: Env,
    projects: Projects = None,
    yes: Yes = False,
    sandbox: Sandbox = False,
    as_json: AsJson = False,
    verbose: Verbose = False,
) -> None:
    """Destroy stacks, dependents first. Lists what would be lost, and refuses if anything would stop it halfway."""
    from yard.clouds.target import Target
    from yard.deploy.destroy import choose_stacks, destroy_stacks, preview_destroy
    from yard.deploy.engine.stacks import Engine
    from yard.deploy.report import terminal
    from yard.deploy.report.display import conclude
    from yard.deploy.report.model import Report
    from yard.output import confirmation
    from yard.output.console import remark
    from yard.repo import Repo, check

    repo = Repo.find()
    with Engine.on(target := Target.of(repo, env, sandbox=sandbox)) as engine:
        with engine.working():
            dependents = choose_stacks(engine, check.check(repo, env), projects)
            planned = preview_destroy(engine, dependents)
        plan = Report("preview", env, list(planned.values()), simulated=target.simulated, destroys=True)
        if not plan.ok:
            plan.notes.append("Nothing was destroyed.")
            conclude(plan, as_json=as_json, verbose=verbose)
        if dependents and (not yes or any(stack.notes for stack in plan.stacks)):
            remark(terminal.render(plan, unfold=verbose))
        if dependents and not yes:
            confirmation.confirm(f"Destroy {', '.join(dependents)} of {target.stack}, with the data in them?")
        with engine.working():
            results = destroy_stacks(engine, dependents)
    for stack in plan.stacks:
        if results[stack.project].applied:
            results[stack.project].notes += stack.notes
    report = Report("destroy", env, list(results.values()), simulated=target.simulated, destroys=True)
    conclude(report, as_json=as_json, verbose=verbose)
