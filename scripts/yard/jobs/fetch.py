"""`yard job fetch`: copies a run's results to a local folder, and replaces nothing unasked."""

import filecmp
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from gpuyard.errors import Refusal
from yard.jobs.places import Places
from yard.jobs.stores import Store, Stored

STREAMS = 8


@dataclass
class Fetched:
    id: str
    source: str
    folder: Path
    files: list[str] = field(default_factory=list)
    bytes: int = 0
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each file that wasn't copied was skipped."""


def fetch_all(places: Places, name: str, folder: Path, *, overwrite: bool) -> list[Fetched]:
    found, fetched = places.results_of(name), []
    for backend, team, run, source in found:
        if not source or not (store := backend.store(team, source)):
            where = f"in {source}, which only a job or a host can mount" if source else "in no place that it recorded"
            raise Refusal(f"The results of {run} are {where}. Have a job copy them to a bucket.")
        is_of_a_grid = (
            run.rpartition("-")[0] == name and run.rpartition("-")[2].isdecimal() and len(run) - len(name) < 5
        )
        fetched.append(
            fetch(store, Fetched(run, source, folder / run if is_of_a_grid else folder), overwrite=overwrite)
        )
    if not any(each.files or each.skipped for each in fetched):
        raise Refusal(f"There is nothing in {fetched[0].source}. A run's results are what it writes to CHECKPOINT_DIR.")
    return fetched


def fetch(store: Store, result: Fetched, *, overwrite: bool) -> Fetched:
    source, folder = result.source, result.folder
    # An object whose name ends in a slash stands for a folder.
    stored = [each for each in store.files(source) if each.name and not each.name.endswith("/")]
    if not stored:
        return result
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # Beside the results, so that a file appears whole or not at all.
        with TemporaryDirectory(prefix=".fetching-", dir=folder) as drafts, ThreadPoolExecutor(STREAMS) as threads:
            copies = (
                threads.submit(_copy, each, Path(drafts, str(n)), folder, overwrite) for n, each in enumerate(stored)
            )
            try:
                for each, copy in list(zip(stored, copies, strict=True)):
                    if why := copy.result():
                        result.skipped[each.name] = why
                    else:
                        result.files.append(each.name)
                        result.bytes += each.size
            finally:
                threads.shutdown(cancel_futures=True)
    except OSError as error:
        raise Refusal(f"The results can't be written to {folder}: {error.strerror}. Name another folder.") from None
    return result


def _copy(stored: Stored, draft: Path, folder: Path, overwrite: bool) -> str | None:
    """Copies one file, or says why not. Names and links come from the job, so neither may lead out of the folder."""
    name, file = PurePosixPath(stored.name), folder / stored.name
    if name.is_absolute() or ".." in name.parts or not _is_within(file.parent, folder):
        return "its name leads out of the folder"
    stored.copy_to(draft)
    if draft.is_symlink() and not _is_within(file.parent / draft.readlink(), folder):
        return "it is a link that leads out of the folder"
    if os.path.lexists(file) and not overwrite and not _is_same(draft, file):
        draft.unlink()
        return "another file of that name is there. --overwrite replaces it"
    file.parent.mkdir(parents=True, exist_ok=True)
    draft.replace(file)
    return None


def _is_within(path: Path, folder: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def _is_same(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    return filecmp.cmp(one, other, shallow=False)
