import typer

app = typer.Typer()


@app.command()
def schemas() -> None:
    """Regenerate the JSON Schemas that editors read, and the tables of settings in the READMEs."""
    from yard.repo import Repo
    from yard.repo.reference.files import refresh

    for name in refresh(Repo.find()):
        print(f"Wrote {name}")
