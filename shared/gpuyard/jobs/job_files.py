"""The `files` of a job on Kubernetes. `k8s-jobs` deploys them, and `yard job` compares them with the deployed ones."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpuyard.errors import Refusal
from gpuyard.limits.kubernetes import CONFIG_MAP_BYTES

# Pulumi and the API server keep more than the bare content.
MOST_BYTES = CONFIG_MAP_BYTES * 3 // 4
MOST_FILES = 200


def read(root: Path, directory: Path, listed: Iterable[str]) -> dict[str, bytes]:
    """Reads a job's files, by their paths in the pod. A file keeps its name, and a folder its name and layout."""
    files: dict[str, bytes] = {}
    for entry in listed:
        try:
            for name, path in _files_in(root, directory, entry):
                if name in files:
                    raise Refusal(f'Two of the files would both be "{name}". Rename one, or list their folders.')
                if len(files) == MOST_FILES or path.stat().st_size + sum(map(len, files.values())) > MOST_BYTES:
                    raise Refusal(
                        f"A job's files go into one ConfigMap, so {MOST_FILES} files and {MOST_BYTES >> 10} KiB "
                        f"are the most, and {entry} goes over. Put the rest in the image or a bucket."
                    )
                files[name] = path.read_bytes()
        except (OSError, ValueError, RuntimeError) as error:
            raise Refusal(f"{entry} can't be read ({error}). Mend that, or remove it from `files`.") from None
    return files


def key_of(path: str) -> str:
    """Returns a file's key in the ConfigMap: its path, or a digest if a key can't hold those characters."""
    if re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,200}", path):
        return path
    return f"-{hashlib.sha256(path.encode()).hexdigest()[:16]}"


def _files_in(root: Path, directory: Path, entry: str) -> Iterator[tuple[str, Path]]:
    top = _within_repo(root, directory / entry, entry)
    if top.is_file():
        yield Path(entry).name, top
        return
    if not top.is_dir():
        raise Refusal(f"There is no file {entry}. Paths start from {directory.relative_to(root)}.")
    for path in sorted(top.rglob("*")):
        # Caches and editors' files differ between machines, and each difference would be a new run.
        hidden = any(part.startswith(".") or part == "__pycache__" for part in path.relative_to(top).parts)
        if path.is_file() and not hidden:
            yield path.relative_to(top.parent).as_posix(), _within_repo(root, path, f"{path.name} in {entry}")


def _within_repo(root: Path, path: Path, shown: str) -> Path:
    if not path.resolve().is_relative_to(root.resolve()):
        raise Refusal(f"{shown} lies outside the repo, so others couldn't deploy it. Copy it in.")
    return path.resolve()
