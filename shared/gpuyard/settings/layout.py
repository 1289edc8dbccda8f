"""Where things are in a gpuyard repo."""

from pathlib import Path

from gpuyard.errors import Refusal

ENVIRONMENTS = "shared/environments"


def is_root(folder: Path) -> bool:
    return (folder / ENVIRONMENTS).is_dir() and (folder / "projects").is_dir()


def find_root(start: Path, otherwise: str = "Change to one, or write a new one with `yard init DIR`.") -> Path:
    for folder in (start.resolve(), *start.resolve().parents):
        if is_root(folder):
            return folder
    raise Refusal(
        f"{start} is in no gpuyard repo: no folder above it holds projects/ and {ENVIRONMENTS}/.\n{otherwise}"
    )


def environment_file(name: str) -> str:
    return f"{ENVIRONMENTS}/{name}.yaml"


def stack_file(project: str, stack: str) -> str:
    return f"projects/{project}/Pulumi.{stack}.yaml"


def environment_names(root: Path) -> list[str]:
    return sorted(path.stem for path in (root / ENVIRONMENTS).glob("*.yaml"))
