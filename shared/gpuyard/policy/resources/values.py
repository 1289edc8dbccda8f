"""A resource's properties as rules read them: tolerant of any shape, and strict about unknowns."""

import base64
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any

from gpuyard.policy.resources.unknowns import Misuse, Unjudged, separately
from gpuyard.properties import MASK, UNKNOWN_MARKERS, Object, is_secret

LARGEST_NUMBER = 1e18
LARGEST_USER_DATA = 1 << 20
LONGEST_SHOWN = 160


class Marker(Enum):
    UNKNOWN = "unknown"


UNKNOWN = Marker.UNKNOWN


@dataclass(frozen=True)
class Secret:
    """A value that the program marked as a Pulumi secret."""

    content: Any


class Value:
    """A property and its path.

    Looking inside never fails: what is missing, or of another shape, reads as absent. Asking an unknown for its
    content raises `Unjudged`. In a message a value shows as its text, unless it is secret.

    In a test, a comparison or a loop it stands for its content.
    """

    __slots__ = ("path", "raw", "secret")

    def __init__(self, raw: Any, path: str = "", secret: bool = False) -> None:
        while isinstance(raw, Secret):
            raw, secret = raw.content, True
        self.raw = raw
        self.path = path
        self.secret = secret

    def __getitem__(self, key: str | int) -> "Value":
        if isinstance(key, int):
            items = self.items()
            return items[key] if -len(items) <= key < len(items) else Value(None, f"{self.path}[{key}]")
        if isinstance(self.raw, dict):
            return Value(self.raw.get(key), self.at(key), self.secret)
        if isinstance(self.raw, list) and len(self.raw) > 1:
            raise Unjudged(self.path, "it is a list, and the rule reads it as one block")
        if isinstance(self.raw, str) and self.raw.lstrip().startswith("{"):
            return self.document()[key]
        # Providers spell a block that occurs once as an object or as a list of one, depending on their version.
        block = self.items()[0] if isinstance(self.raw, list) and len(self.raw) == 1 else self
        if block.raw is UNKNOWN:
            return _Hidden(UNKNOWN, block.path)
        raw = block.raw.get(key) if isinstance(block.raw, dict) else None
        return Value(raw, self.at(key), block.secret)

    def __bool__(self) -> bool:
        return self.flag(bool(self.known()))

    def __eq__(self, other: object) -> bool:
        """Compares the content. Providers hold some numbers and booleans as text, so "8" equals 8."""
        other = other.known() if isinstance(other, Value) else other
        raw = self.known()
        if isinstance(other, dict):
            return isinstance(raw, dict) and self.entries() == other
        if isinstance(other, list | tuple):
            return (raw is None or isinstance(raw, list)) and self.items() == list(other)
        if isinstance(raw, str) == isinstance(other, str):
            return bool(raw == other)
        return bool(_untyped(raw) == _untyped(other))

    def __hash__(self) -> int:
        raw = self.known()
        if isinstance(raw, dict | list) or _untyped(raw) is not raw:
            raise Misuse("it looks a property up in a set or a dict, so ask for its .text() or .number() first")
        return hash(raw)

    def __lt__(self, other: "float | Value") -> bool:
        return float(self) < float(other)

    def __le__(self, other: "float | Value") -> bool:
        return float(self) <= float(other)

    def __gt__(self, other: "float | Value") -> bool:
        return float(self) > float(other)

    def __ge__(self, other: "float | Value") -> bool:
        return float(self) >= float(other)

    def __float__(self) -> float:
        """The content as a number. What is absent counts as 0, as it does for `whole`."""
        number = self.number()
        if number is None and self.given:
            raise Unjudged(self.path, "it isn't a number")
        return number or 0.0

    def __int__(self) -> int:
        return int(float(self))

    def __iter__(self) -> Iterator["Value"]:
        """A list's items, or a block's keys."""
        if isinstance(self.raw, dict):
            return (Value(key, self.at(key)) for key in self.raw)
        return iter(self.each())

    def __len__(self) -> int:
        raw = self.known()
        return len(raw) if isinstance(raw, str | list | dict) else len(self.items())

    def __contains__(self, wanted: object) -> bool:
        raw = self.known()
        if isinstance(raw, str) and isinstance(wanted, str):
            return wanted in raw
        if isinstance(raw, dict):
            return wanted in raw
        # An item that is known may settle the matter before an unknown one is met.
        return any(item == wanted for item in sorted(self.items(), key=lambda item: item.unknown))

    def __str__(self) -> str:
        if self.secret:
            return MASK
        if self.unknown:
            return "[unknown]"
        if isinstance(self.raw, float):
            return f"{self.raw:.15g}"
        return str(self.raw)[:LONGEST_SHOWN] if isinstance(self.raw, str | int) else "unset"

    def at(self, key: str) -> str:
        """A property's path, for a message that asks to set it."""
        return f"{self.path}.{key}" if self.path else key

    def first(self, *keys: str) -> "Value":
        """The first of several spellings of a property that is given."""
        return next((value for key in keys if (value := self[key]).given), self[keys[0]])

    @property
    def unknown(self) -> bool:
        return self.raw is UNKNOWN

    @property
    def given(self) -> bool:
        """Whether the program sets it, to a known value or not."""
        return self.raw is not None and self.raw != "" and self.raw != []

    def known(self) -> Any:
        if self.raw is UNKNOWN:
            raise Unjudged(self.path)
        return self.raw

    def text(self, default: str = "") -> str:
        raw = self.known()
        return raw if isinstance(raw, str) and raw else default

    def word(self, default: str = "") -> str:
        """Text in lower case, for fixed words that a cloud takes in any case."""
        return self.text(default).lower()

    def flag(self, default: bool = False) -> bool:
        raw = self.known()
        if isinstance(raw, str):  # Launch templates hold their booleans as text.
            return {"true": True, "false": False}.get(raw.lower(), default)
        return raw if isinstance(raw, bool) else default

    def number(self) -> float | None:
        raw = self.known()
        if isinstance(raw, bool) or not isinstance(raw, str | int | float):
            return None
        try:
            number = float(raw)
        except (ValueError, OverflowError):
            return None
        return number if abs(number) < LARGEST_NUMBER else None

    def whole(self, default: int = 0) -> int:
        number = self.number()
        return default if number is None else int(number)

    def items(self) -> list["Value"]:
        """A list's items. A lone value counts as a list of one."""
        raw = self.known()
        if isinstance(raw, list):
            return [Value(item, f"{self.path}[{index}]", self.secret) for index, item in enumerate(raw)]
        return [self] if self.given else []

    def each(self) -> list["Value"]:
        """The items that are known, for a rule that checks them one by one. The others are reported."""
        found = []
        with separately():
            for item in self.items():
                with separately():
                    item.known()
                    found.append(item)
        return found

    def walk(self, path: str) -> list["Value"]:
        """The known values at a dotted path, through any lists on the way."""
        found = [self]
        for key in filter(None, path.split(".")):
            found = [item for value in found for item in value[key].each()]
        return found

    def texts(self) -> list[str]:
        return [text for item in self.items() if (text := item.text())]

    def entries(self) -> dict[str, "Value"]:
        raw = self.known()
        return {key: self[key] for key in raw} if isinstance(raw, dict) else {}

    def document(self, *, any_case: bool = False) -> "Value":
        """The JSON that a property holds as text. With `any_case`, `Image` reads as `image`, as it does for ECS."""
        raw = self.known()
        if not isinstance(raw, str) or not raw:
            return self
        try:
            parsed = json.loads(raw, object_hook=_with_small_initials if any_case else None)
        except (ValueError, RecursionError):
            raise Unjudged(self.path, "it isn't valid JSON") from None
        return Value(parsed, self.path, self.secret)

    def decoded(self) -> str:
        """The text of user data, which may be plain, in base64, or compressed as well."""
        text = self.text()
        try:
            content = base64.b64decode("".join(text.split()), validate=True)
            if content.startswith(b"\x1f\x8b"):
                content = zlib.decompressobj(wbits=31).decompress(content, LARGEST_USER_DATA)
            return content.decode()
        except (ValueError, zlib.error):
            return text


class _Hidden(Value):
    """A property of a block that is unknown as a whole."""

    @property
    def given(self) -> bool:
        raise Unjudged(self.path)


def decode(properties: Object) -> Value:
    """Wraps properties that are in Pulumi's encoding, with its marks turned into `UNKNOWN` and `Secret`."""

    def marked(part: Any) -> Any:
        if isinstance(part, dict):
            return Secret(marked(part.get("value"))) if is_secret(part) else {key: marked(part[key]) for key in part}
        if isinstance(part, list):
            return [marked(item) for item in part]
        return UNKNOWN if part in UNKNOWN_MARKERS else part

    return Value(marked(properties))


def _untyped(raw: Any) -> Any:
    """The number or boolean that a text spells, or else what was given."""
    if not isinstance(raw, str):
        return raw
    number = Value(raw).number()
    return {"true": True, "false": False}.get(raw.lower(), raw if number is None else number)


def _with_small_initials(entries: dict[str, Any]) -> dict[str, Any]:
    return {key[:1].lower() + key[1:]: value for key, value in entries.items()}
