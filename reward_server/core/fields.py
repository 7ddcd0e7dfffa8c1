"""Values as data sets hold them: keys in any case, NaN for null, objects inside strings."""

import json
import re
from collections.abc import Mapping
from typing import Any

_NOTHING = {"[]", "{}", "null", "NULL", "None", "nan", "NaN", "NaT", "<NA>", "N/A", "#N/A"}
_SURROGATE = re.compile("[\ud800-\udfff]")


class FieldError(Exception):
    """A rollout's own field is unusable. The message says what to fix."""

    def __init__(self, detail: str, reason: str = "bad_field") -> None:
        super().__init__(detail)
        self.reason = reason


class OverLimit(FieldError):
    """The field `name` is larger than a limit allows."""

    def __init__(self, name: str, detail: str) -> None:
        super().__init__(detail, "over_limit")
        self.name = name


def is_null(value: Any) -> bool:
    return value is None or (isinstance(value, float) and value != value)


def is_empty(value: Any) -> bool:
    """Whether a value is missing or holds nothing, also after a table has turned it into text."""
    if isinstance(value, str):
        return not value or value.isspace() or (len(value) < 5 and value in _NOTHING)
    return is_null(value) or value in ([], {})


def lower_keys(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row with lower-case keys. Of two spellings a value beats a null, and then the lower-case key wins."""
    folded: dict[str, Any] = {}
    for key, value in row.items():
        name = key.strip().lower()
        if is_null(folded.get(name)) or (key == name and not is_null(value)):
            folded[name] = value
    return folded


def unwrap_json(value: Any) -> Any:
    """The object or list inside a JSON string; any other value as it is."""
    if isinstance(value, str) and value.lstrip("\ufeff \t\r\n")[:1] in ("{", "["):
        try:
            return json.loads(value.lstrip("\ufeff"), strict=False)
        except (ValueError, RecursionError):
            pass
    return value


def well_formed(text: str) -> str:
    """Replaces lone surrogates, which a tokenizer leaves when it cuts an emoji and which providers refuse."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return _SURROGATE.sub("\ufffd", text)
    return text


def kind_of(value: Any) -> str:
    """A value's type, in words for an error."""
    names = {str: "text", bool: "a boolean", int: "a number", float: "a number", list: "a list", dict: "an object"}
    return "null" if value is None else names.get(type(value), type(value).__name__)
