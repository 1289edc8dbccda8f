"""Copies folders to their own paths under another, so that relative paths still work. What is bulky is only linked."""

import math
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

ROOM = 32 << 20
"""The most bytes copied from one folder besides the wanted files, and the size of the largest file copied."""
BYTES_A_FILE = 16 << 10
"""The fixed cost of copying a file, as the number of bytes that take as long."""
TOOLS = (".git", ".bootstrap", ".sandbox", ".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache", "node_modules")


def is_tool_folder(folder: Path) -> bool:
    return folder.name in TOOLS or os.path.lexists(folder / "pyvenv.cfg")


class Mirror:
    def __init__(self, base: Path, wanted: Iterable[Path]) -> None:
        # `wanted` files are copied however much lies beside them. All paths are absolute.
        self.base = base
        self._wanted: set[Path] = set()
        self._waiting: list[Path] = []
        for path in wanted:
            while path not in self._wanted:
                self._wanted.add(path)
                path = path.parent

    def of(self, path: Path) -> Path:
        return self.base / path.relative_to(path.anchor)

    def bring(self, root: Path, *others: Path) -> None:
        """Copies `root`, `others` and what their symbolic links lead to. Whatever is bulky is only linked."""
        self._copy(root)
        self._waiting += others
        while self._waiting:
            path = self._waiting.pop(0)
            # Under a linked folder, everything is there already.
            if path.exists() and not os.path.lexists(self.of(path)):
                self.of(path).parent.mkdir(parents=True, exist_ok=True)
                self._place([path])

    def _place(self, paths: Iterable[Path]) -> None:
        room = float(ROOM)
        for weight, path in sorted((self._weight(path), path) for path in paths):
            if weight <= room:
                room -= weight
                self._copy(path)
            else:
                self.of(path).symlink_to(path)

    def _copy(self, path: Path) -> None:
        try:
            if path.is_symlink():
                self._waiting.append(real := Path(os.path.realpath(path)))
                self.of(path).symlink_to(self.of(real))
            elif path.is_dir():
                inside = list(path.iterdir())
                self.of(path).mkdir(parents=True)
                self._place(inside)
            else:
                shutil.copy2(path, self.of(path))
        except (FileNotFoundError, PermissionError):
            pass  # An editor's passing file, or one that no program could read either.

    def _weight(self, path: Path) -> float:
        if path.is_symlink():
            return 0
        if path.is_file():
            size = _size(path)
            return math.inf if size > ROOM else 0 if path in self._wanted else size + BYTES_A_FILE
        if not path.is_dir() or is_tool_folder(path) or path == self.base.parent:
            return math.inf
        if path in self._wanted:
            return 0
        total = 0
        for folder, inner, names in os.walk(path):
            inner[:] = [name for name in inner if not is_tool_folder(Path(folder, name))]
            for name in names:
                size = _size(Path(folder, name))
                if (total := total + BYTES_A_FILE + (size if size <= ROOM else 0)) > ROOM:
                    return math.inf
        return total


def _size(path: Path) -> int:
    try:
        return path.lstat().st_size
    except OSError:
        return 0
