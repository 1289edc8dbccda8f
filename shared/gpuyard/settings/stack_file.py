"""A `Pulumi.<stack>.yaml`: which of its keys are a project's settings, and copies of it with keys added."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from gpuyard.errors import Key, Problem, suggestion
from gpuyard.fields import SecretText
from gpuyard.settings import settings_file
from gpuyard.settings.settings_file import Place, SettingsFile

ENVIRONMENT_KEY = "gpuyard:environment"
SOURCE_KEY = "gpuyard:source"
"""In a generated stack file, the file that it was made from."""
SECRETS_KEYS = ("secretsprovider", "encryptedkey", "encryptionsalt")
TOP_KEYS = ("config", "environment", *SECRETS_KEYS)
PROVIDERS = ("aws", "gcp", "kubernetes")
TEXT_TAG = "tag:yaml.org,2002:str"


@dataclass
class StackFile:
    settings: SettingsFile
    """The project's own keys, without their namespace. A `secure:` value is a SecretText of its ciphertext."""
    environment: str | None = None
    problems: list[Problem] = field(default_factory=list)


def read(path: Path, project: str, name: str) -> StackFile:
    whole = settings_file.read(path, name)
    config, at = whole.values.get("config") or {}, whole.place.children.get("config", whole.place)
    stack = StackFile(SettingsFile(name, {}, Place(at.line)))

    def refuse(key: Key, message: str) -> None:
        stack.problems.append(Problem(key[-1:], message, file=name, line=whole.locate(Problem(key, "")).line))

    for key in whole.values:
        if key not in TOP_KEYS and not key.startswith("x-"):
            fix = "Indent it under `config:`." if ":" in key else suggestion(key, TOP_KEYS)
            refuse((key,), f"Pulumi would ignore this section. {fix}")
    if not isinstance(config, dict):
        refuse(("config",), f"`config` holds lines such as `{project}:key: value`.")
        return stack
    for key, value in config.items():
        namespace, _, own = key.rpartition(":")
        if namespace in (project, ""):
            if own in stack.settings.values:
                refuse(("config", key), f"This key is already on line {stack.settings.place.children[own].line}.")
            stack.settings.values[own], stack.settings.place.children[own] = _with_secrets(value), at.children[key]
        elif key == ENVIRONMENT_KEY:
            stack.environment = str(value) if value else None
        elif namespace in PROVIDERS:
            refuse(("config", key), "This has no effect: providers are set up from shared/environments. Remove it.")
        elif namespace != "pulumi" and key != SOURCE_KEY:
            refuse(("config", key), f"Nothing reads this key. {suggestion(key, [f'{project}:{own}', ENVIRONMENT_KEY])}")
    return stack


def _with_secrets(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_secrets(item) for item in value]
    if not isinstance(value, dict):
        return value
    if list(value) == ["secure"] and isinstance(value["secure"], str):
        return SecretText(value["secure"])
    return {key: _with_secrets(item) for key, item in value.items()}


def rewritten(
    path: Path,
    *,
    config: Mapping[str, str] | None = None,
    top: Mapping[str, str | None] | None = None,
    secure: Callable[[str], str] | None = None,
) -> str:
    """A stack file with keys set (None removes one) and ciphertexts replaced. Other values keep their spelling."""
    cited = "/".join(path.parts[-3:])
    settings_file.read(path, cited)  # For its limits and its errors.
    first = next(yaml.compose_all(settings_file.text_of(path, cited), Loader=settings_file.LOADER), None)
    root = first if isinstance(first, yaml.MappingNode) else _empty_mapping()
    given = next((value for key, value in root.value if key.value == "config"), None)
    section = given if isinstance(given, yaml.MappingNode) else _empty_mapping()
    for key, text in (config or {}).items():
        _set(section, key, _text(text))
    _set(root, "config", section)
    for key, value in (top or {}).items():
        _set(root, key, None if value is None else _text(value))
    for node in set(_collections(root)):
        # Within brackets, an empty value or a time can't be written without a tag.
        node.flow_style = False
        if secure and isinstance(node, yaml.MappingNode) and [key.value for key, _ in node.value] == ["secure"]:
            _set(node, "secure", _text(secure(str(node.value[0][1].value))))
    return str(yaml.serialize(root, allow_unicode=True))


def _empty_mapping() -> yaml.MappingNode:
    return yaml.MappingNode("tag:yaml.org,2002:map", [])


def _text(text: str) -> yaml.ScalarNode:
    return yaml.ScalarNode(TEXT_TAG, text, style='"')


def _set(mapping: yaml.MappingNode, key: str, value: yaml.Node | None) -> None:
    mapping.value = [entry for entry in mapping.value if entry[0].value != key]
    if value is not None:
        mapping.value.append((yaml.ScalarNode(TEXT_TAG, key), value))


def _collections(node: yaml.Node) -> Iterable[yaml.CollectionNode]:
    if isinstance(node, yaml.CollectionNode):
        yield node
        for child in node.value:
            yield from _collections(child[1] if isinstance(node, yaml.MappingNode) else child)
