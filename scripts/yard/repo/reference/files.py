"""Generates a repo's schemas, tables of settings and editor settings."""

import json
from pathlib import Path

from gpuyard.settings import layout
from gpuyard.settings.environment import Environment
from yard.repo import Repo
from yard.repo.reference import schemas, tables


def generated(repo: Repo) -> dict[Path, str]:
    files: dict[Path, str] = {}
    editor = {"./schemas/environment.json": f"{layout.ENVIRONMENTS}/*.yaml"}

    def fill(page: Path, **by_marker: str) -> None:
        if page.is_file():
            files[page] = _read(page)
            for marker, table in by_marker.items():
                files[page] = tables.with_table(files[page], marker, table)

    files[repo.root / "schemas/environment.json"] = _json(schemas.of_environment())
    fill(repo.root / "docs/settings.md", settings=tables.settings_table(Environment))
    for project in repo.projects:
        if model := repo.model(project):
            files[repo.root / f"schemas/{project}.json"] = _json(schemas.of_stack_file(project, model))
            editor[f"./schemas/{project}.json"] = layout.stack_file(project, "*")
            readme = repo.directory(project) / "README.md"
            fill(readme, settings=tables.settings_table(model), outputs=tables.outputs_table(model.exports))
    return files | _editor_settings(repo.root / ".vscode/settings.json", editor)


def refresh(repo: Repo) -> list[str]:
    """Writes the files that are out of date, and returns their names."""
    stale = {path: text for path, text in generated(repo).items() if not path.exists() or _read(path) != text}
    for path, text in stale.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="surrogateescape")
    return [path.relative_to(repo.root).as_posix() for path in stale]


def _editor_settings(path: Path, schemas: dict[str, str]) -> dict[Path, str]:
    """Adds the missing schemas to the user's editor settings, unless the file has comments that would be lost."""
    try:
        settings = json.loads(path.read_bytes()) if path.exists() else {"yaml.schemas": {}}
    except ValueError:
        return {}
    listed = settings.get("yaml.schemas") if isinstance(settings, dict) else None
    if not isinstance(listed, dict) or listed.keys() >= schemas.keys():
        return {}
    return {path: _json(settings | {"yaml.schemas": schemas | listed})}


def _read(path: Path) -> str:
    """Reads a file so that bytes which aren't UTF-8 can be written back as they were."""
    return path.read_text(encoding="utf-8", errors="surrogateescape")


def _json(document: object) -> str:
    return json.dumps(document, indent=1) + "\n"
