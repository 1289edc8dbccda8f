"""The copies of projects and packs that version 0.1.0 wrote into a repo, in place of entry points."""

import ast
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from yard.repo.scaffold import record


@dataclass(frozen=True)
class Copy:
    root: Path
    folder: str
    """Such as `projects/ecs-batch`."""
    package: str

    @property
    def is_pack(self) -> bool:
        return self.folder.startswith("policies/")

    @property
    def code(self) -> dict[str, str]:
        """As it was written, in digests by path."""
        files = record.of_first_release().files
        return {name: files[name] for name in files if self._in_package(name) or name == f"{self.folder}/__main__.py"}

    def edits(self, tracked: Collection[str]) -> list[str]:
        """Lists the files that were changed, deleted or added, but for added rules that can do without the copy."""
        changed = [name for name, digest in self.code.items() if record.digest_of_file(self.root / name) != digest]
        return sorted({*changed, *self._added(tracked)}.difference(self.own_rules(tracked)))

    def own_rules(self, tracked: Collection[str]) -> list[str]:
        """Lists the files added to a pack that import none of its copied modules, and so can run without it."""
        copied = {f"{self.package}.{Path(name).stem}" for name in self.code}
        return [name for name in self._added(tracked) if self.is_pack and copied.isdisjoint(self._imports(name))]

    def _added(self, tracked: Collection[str]) -> list[str]:
        return sorted(set(filter(self._in_package, tracked)) - self.code.keys())

    def _in_package(self, name: str) -> bool:
        return name.startswith(f"{self.folder}/{self.package}/")

    def _imports(self, name: str) -> set[str]:
        try:
            tree = ast.parse((self.root / name).read_bytes())
        except (SyntaxError, ValueError):
            return set()
        found: set[str] = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                module = ".".join(filter(None, [self.package if node.level else None, node.module]))
                found |= {module, *(f"{module}.{alias.name}" for alias in node.names)}
        return found
