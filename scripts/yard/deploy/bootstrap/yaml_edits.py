"""Sets keys in a settings file, and leaves every other character as it is."""

import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from gpuyard.errors import Refusal
from gpuyard.settings import settings_file
from gpuyard.settings.settings_file import fold

Changes = Mapping[str, str | None]
"""None removes a key."""


def set_keys(root: Path, cited: str, top: Changes, config: Changes) -> None:
    """In one write, which is made only if the file then reads as it should."""
    path = (root / cited).resolve()
    text = settings_file.text_of(path, cited)
    expected = settings_file.read(path, cited).values
    draft = path.with_name(f".{path.name}.draft")
    try:
        for section, changes in ((None, top), ("config", config)):
            for key, value in changes.items():
                text = _with(text, section, key, value)
                holder = expected[section] if section else expected
                holder.pop(spelt := _spelling(key, holder), None)
                holder |= {} if value is None else {spelt: value}
        draft.write_bytes(text.encode())
        if settings_file.read(draft, cited).values != expected:
            raise Refusal
        shutil.copymode(path, draft)
        draft.replace(path)
    except (OSError, Refusal, yaml.YAMLError, StopIteration):
        lines = [f"  {key}: {_scalar(value)}" if value else f"  no {key}" for key, value in {**top, **config}.items()]
        raise Refusal("\n".join([f"{cited} could not be edited. Give it these, and run this again:", *lines])) from None
    finally:
        draft.unlink(missing_ok=True)


def _spelling(key: str, written: Any) -> str:
    """A project's key may be written without the project's name."""
    return next((each for each in written if fold(each.rpartition(":")[2]) == fold(key.rpartition(":")[2])), key)


def _with(text: str, section: str | None, key: str, value: str | None) -> str:
    # The marks of the parser in C count otherwise.
    mapping: Any = next(yaml.compose_all(text, Loader=yaml.SafeLoader))
    if section:
        mapping = next(item for name, item in mapping.value if name.value == section)
    entries = {name.value: (name, item) for name, item in mapping.value}
    key, newline = _spelling(key, entries), "\r\n" if "\r\n" in text else "\n"
    entry = "" if value is None else f"{key}: {_scalar(value)}"
    if key in entries:
        before, after = text[: entries[key][0].start_mark.index], text[entries[key][1].end_mark.index :]
        return before + entry + after if entry else before.rstrip(" ") + re.sub(r"^ *(,|\r?\n)", "", after)
    if not entry:
        return text
    first = mapping.value[0][0].start_mark
    if mapping.flow_style:
        return f"{text[: first.index]}{json.dumps(key)}: {json.dumps(value)}, {text[first.index :]}"
    # Comments above the next section belong to it.
    end = mapping.end_mark.index
    if end < len(text):
        end = len(re.sub(r"(?m)(^(#.*|\s*)\n)*\Z", "", text[:end]))
    before = text[:end] if text[:end].endswith("\n") else text[:end] + newline
    return f"{before}{' ' * first.column}{entry}{newline}{text[end:]}"


def _scalar(value: str) -> str:
    return value if re.fullmatch(r"[a-z0-9]+://[\w/?=&.:%-]*\w", value) else json.dumps(value)
