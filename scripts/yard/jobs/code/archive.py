"""A folder's files, read once, so that every run and every retry gets them as they were at submission."""

import hashlib
import io
import os
import stat
import tarfile
from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from gpuyard.errors import Refusal
from gpuyard.settings.units import MIB, show_size
from yard.jobs.code import credentials, selection

MOST_BYTES, MOST_FILES = 256 * MIB, 50_000
MOST_NAMED = 5
OUTSIDE_REQUIREMENTS = ".gpuyard-requirements.txt"
FIX = "Add what the job doesn't need to .gitignore, and keep data in a bucket or a file system."
MODIFIED = 1_000_000_000
"""Every file's modification time, so that only content matters. Wheels can't hold a time before 1980."""


@dataclass(frozen=True)
class Member:
    content: bytes = b""
    mode: int = 0o644
    link: str = ""


class Archive:
    def __init__(self, folder: Path, requirements: Path | None = None) -> None:
        self.left_out: dict[str, str] = {}
        """Why each path was left out."""
        self.members: dict[str, Member] = {}
        try:
            if not folder.is_dir():
                raise Refusal(f"--code: {folder} is not a folder. Name the one that holds your code, such as `.`.")
            self.folder = folder.resolve()
            self._read(self._within_limits(self._candidates()))
            if not self.members:
                raise Refusal(f"--code: {folder} holds no file to send. Check the path, and its .gitignore.")
            self.requirements = self._add_requirements(requirements) if requirements else None
            """The requirements file's path in the archive."""
        except OSError as error:
            raise Refusal(f"{error.filename} can't be read: {error.strerror}. Mend that, or leave it out.") from None
        self.origin = selection.origin_of(self.folder)

    @cached_property
    def digest(self) -> str:
        whole = hashlib.sha256()
        for name, member in sorted(self.members.items()):
            whole.update(ascii((name, member.mode, member.link, len(member.content))).encode())
            whole.update(member.content)
        return whole.hexdigest()[:32]

    @property
    def size(self) -> int:
        return sum(len(member.content) for member in self.members.values())

    @cached_property
    def packed(self) -> bytes:
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz", compresslevel=1) as archive:
            for name, member in sorted(self.members.items()):
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode, entry.mtime, entry.linkname = (
                    len(member.content),
                    member.mode,
                    MODIFIED,
                    member.link,
                )
                entry.type = tarfile.SYMTYPE if member.link else tarfile.REGTYPE
                archive.addfile(entry, io.BytesIO(member.content))
        return buffer.getvalue()

    def holds(self, name: str) -> bool:
        path = Path(os.path.realpath(self.folder / name))
        return path.is_relative_to(self.folder) and str(path.relative_to(self.folder)) in self.members

    def largest(self) -> str:
        return _largest({name: len(member.content) for name, member in self.members.items()})

    def _candidates(self) -> dict[str, os.stat_result]:
        @cache
        def is_sent(parent: str) -> bool:
            if parent and not is_sent(parent.rpartition("/")[0]):
                return False
            # git lists a tracked file even if a link has taken the place of its folder.
            if parent and (self.folder / parent).is_symlink():
                return False
            if parent and any((self.folder / parent / mark).exists() for mark in ("pyvenv.cfg", "conda-meta")):
                self.left_out[f"{parent}/"] = "is a Python environment"
                return False
            return True

        found = {}
        for name in selection.listed(self.folder):
            if is_sent(name.rpartition("/")[0]) and os.path.lexists(path := f"{self.folder}/{name}"):
                found[name] = os.lstat(path)
        return {name: each for name, each in found.items() if stat.S_ISREG(each.st_mode) or stat.S_ISLNK(each.st_mode)}

    def _within_limits(self, files: dict[str, os.stat_result]) -> dict[str, os.stat_result]:
        sizes = {name: each.st_size for name, each in files.items()}
        if (total := sum(sizes.values())) > MOST_BYTES:
            limit = f"The folder holds {show_size(total)}, and the limit is {show_size(MOST_BYTES)}."
            raise Refusal(f"--code: {limit} The largest files are:\n{_largest(sizes)}\n{FIX}")
        if len(files) > MOST_FILES:
            fullest = Counter(name.partition("/")[0] for name in files).most_common(MOST_NAMED)
            listing = "\n".join(f"  {count:>9,}  {name}" for name, count in fullest)
            limit = f"The folder holds {len(files):,} files, and the limit is {MOST_FILES:,}."
            raise Refusal(f"--code: {limit} Most are in:\n{listing}\n{FIX}")
        return files

    def _read(self, files: dict[str, os.stat_result]) -> None:
        for name, status in files.items():
            path = self.folder / name
            if stat.S_ISLNK(status.st_mode):
                if (target := Path(os.path.realpath(path))).is_relative_to(self.folder):
                    self.members[name] = Member(link=os.path.relpath(target, path.parent))
                else:
                    self.left_out[name] = "is a link that leaves the folder"
            elif why := credentials.suspicion(name, content := path.read_bytes()):
                self.left_out[name] = why
            else:
                self.members[name] = Member(content, 0o755 if status.st_mode & 0o100 else 0o644)

    def _add_requirements(self, file: Path) -> str:
        """Adds the requirements file and returns its name. One in the folder stays there, beside what it names."""
        if not file.is_file() or file.stat().st_size > MIB:
            raise Refusal(f"--requirements: {file} is not a file of up to 1Mi. Name one such as requirements.txt.")
        path, content = file.resolve(), file.read_bytes()
        if why := credentials.suspicion("", content):
            raise Refusal(f"--requirements: {file} {why}. Name a variable instead, as ${{TOKEN}}, and set a secret.")
        name = str(path.relative_to(self.folder)) if path.is_relative_to(self.folder) else OUTSIDE_REQUIREMENTS
        self.members[name] = Member(content)
        return name


def _largest(sizes: dict[str, int]) -> str:
    return "\n".join(f"  {size / MIB:>7.1f}Mi  {name}" for name, size in Counter(sizes).most_common(MOST_NAMED))
