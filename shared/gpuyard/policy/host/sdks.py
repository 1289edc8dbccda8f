"""The kinds and properties of the installed provider SDKs, read from their files: importing them takes seconds."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from gpuyard.errors import nearest
from gpuyard.policy.resources import kind_of

PROVIDERS = ("aws", "gcp", "kubernetes")
OTHER_NAMES = {"k8s": "kubernetes", "google": "gcp", "amazon": "aws"}
_MODULE = re.compile(r'"fqn": "([\w.]+)",\s+"classes": \{([^}]*)\}')
_CLASS = re.compile(r'"([^"]+)": "(\w+)"')
_GETTER = re.compile(r'@pulumi\.getter(?:\(name="([^"]+)"\))?\n(?: +@.*\n)* +def (\w+)\(self\) -> (.*):')
_BLOCK = re.compile(r"'_?((?:\w+\.)*)(\w+Args)'")


@dataclass(frozen=True)
class Block:
    """A class of arguments: a resource's, or one nested in it."""

    source: Path
    name: str
    sdk: Path

    @property
    def properties(self) -> "dict[str, Block | None]":
        """Each property with its nested block, or with None for a value whose own keys, if it has any, are free."""
        body = _text(self.source).partition(f"\nclass {self.name}:")[2].partition("\nclass ")[0]
        return {wire or plain: self._nested(annotation) for wire, plain, annotation in _GETTER.findall(body)}

    def _nested(self, annotation: str) -> "Block | None":
        found = _BLOCK.search(annotation)
        if not found or "Mapping[" in annotation:
            return None
        folder = self.sdk.joinpath(*found[1].split(".")) if found[1] else self.source.parent
        return Block(folder / "_inputs.py", found[2], self.sdk)


def kind_problem(kind: str) -> str | None:
    """Why no resource can be of this kind. The kinds of other providers, and custom resources, pass unchecked."""
    provider, _, rest = kind.partition(".")
    offered = _kinds(provider) if provider in PROVIDERS else {}
    if provider not in PROVIDERS:
        meant = OTHER_NAMES.get(provider.lower()) or next((each for each in PROVIDERS if _garbles(provider, each)), "")
        if meant or not rest:
            return f'"{kind}" is no kind of resource. Write it as in "{meant or "aws"}.{rest or "iam.Role"}".'
    if not offered or kind in offered or kind == f"{provider}.*":
        return None
    if kind.endswith(".*") and any(each.startswith(kind[:-1]) for each in offered):
        return None
    if provider == "kubernetes" and rest.count(".") > 1:
        return None
    same_name = (each for each in offered if each.rpartition(".")[2] == kind.rpartition(".")[2])
    if provider == "kubernetes":  # Gateway and others that are installed apart have a built-in kind's form.
        close = next(same_name, None) or next((each for each in offered if _garbles(kind, each)), None)
        if not close:
            return None
    else:
        close = nearest(kind, offered)
    return f'{provider} has no kind "{kind}".' + (f' Did you mean "{close}"?' if close else "")


def blocks_of(kind: str) -> list[Block]:
    """A kind's arguments, in each of its versions. Empty if no installed SDK has it."""
    provider = kind.partition(".")[0]
    return [
        Block(source, f"{name}{suffix}", sdk)
        for sdk, folder, name in (_kinds(provider).get(kind, ()) if provider in PROVIDERS else ())
        for source in folder.glob("*.py")
        if source.stem.replace("_", "").lower() == name.lower()
        for suffix in ("Args", "InitArgs")
        if f"\nclass {name}{suffix}:" in _text(source)
    ]


def _garbles(written: str, name: str) -> bool:
    """Whether `written` differs from `name` only by case, the order of its letters, or one letter more or less."""
    given, right = sorted(written.lower()), sorted(name.lower())
    short, long = sorted((given, right), key=len)
    one_apart = len(short) > len("awsx") and any(long[:at] + long[at + 1 :] == short for at in range(len(long)))
    return given == right or one_apart


@cache
def _kinds(provider: str) -> dict[str, list[tuple[Path, Path, str]]]:
    kinds = defaultdict(list)
    if (spec := find_spec(f"pulumi_{provider}")) and spec.origin:
        sdk = Path(spec.origin).parent
        for module, classes in _MODULE.findall(_text(Path(spec.origin))):
            for token, name in _CLASS.findall(classes):
                kinds[kind_of(token)].append((sdk, sdk.joinpath(*module.split(".")[1:]), name))
    return dict(kinds)


@cache
def _text(source: Path) -> str:
    return source.read_text(encoding="utf-8") if source.is_file() else ""
