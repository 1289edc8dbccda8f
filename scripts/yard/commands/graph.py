import typer

from yard.commands.options import AsJson
from yard.output.console import print_json, print_table

app = typer.Typer()


@app.command()
def graph(as_json: AsJson = False) -> None:
    """Show which projects read which, in the order that they deploy in."""
    from yard.repo import Repo
    from yard.repo.check import CheckedProject, in_order

    repo = Repo.find()
    found = {}
    for name in repo.projects:
        model = repo.model(name)
        found[name] = CheckedProject(name)
        if model:
            found[name].needs, found[name].only_when_named = list(model.reads), model.only_when_named
    ordered = [found[name] for name in in_order(found)]
    if as_json:
        listed = [
            {"name": each.name, "reads": each.upstream, "onlyWhenNamed": each.only_when_named} for each in ordered
        ]
        print_json({"projects": listed})
    else:
        rows = [
            (each.name, ", ".join(each.upstream) or "-", "only when named" if each.only_when_named else "")
            for each in ordered
        ]
        print_table(("PROJECT", "READS", ""), rows)
