"""Lenient JSON, decoded a window at a time.

A large step is some 170 MB. As one text it would take that again, and twice that if it has a single "≤".
"""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from reward_server.common.files import encoding_of, pasting_hint

_WINDOW_BYTES = 1 << 20
_SHARED_TEXT_CHARS = 1000
# A number that ends this near the window's end may go on, as "1e+" does.
_MARGIN_CHARS = 3
_SPACE = re.compile(r"[ \t\n\r]*+")
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


class NotUtf8(Exception):
    """The body is not UTF-8. The argument is the place of its first bad byte."""


class NotJson(Exception):
    """The body is not JSON. The message says what was expected, and where."""


class TooManyValues(Exception):
    """Decoded, they would take many times the body's memory."""


def decoded(raw: bytearray, max_values: int) -> Any:
    """What `json.loads` gives with `strict=False`. It uses `raw` up.

    Raises the three errors above, ValueError for a number of thousands of digits, and RecursionError.
    """
    return _Decoder(raw, max_values).document()


class _Decoder:
    """Takes apart the outermost object and the lists in it, which hold the rollouts. `json` decodes each of those."""

    def __init__(self, raw: bytearray, max_values: int) -> None:
        self._raw, self._size, self._values_left = raw, len(raw), max_values
        self._characters = codecs.getincrementaldecoder(encoding_of(bytes(raw[:4])))("surrogatepass")
        self._json = json.JSONDecoder(strict=False, object_hook=_sharing_long_texts())
        # The window, the place in it, and the lines and columns that came before it.
        self._text, self._at, self._lines, self._columns = "", 0, 0, 0

    def document(self) -> Any:
        self._read_on()
        self._text = self._text.lstrip("\ufeff")
        value = dict(self._member() for _ in self._entries("}")) if self._next() == "{" else self._list_or_value()
        if self._next():
            raise self._error("Extra data", self._at)
        return value

    def _member(self) -> tuple[str, Any]:
        if self._next() != '"':
            raise self._error("Expecting property name enclosed in double quotes", self._at)
        key = self._value()
        self._skip(":")
        return key, self._list_or_value()

    def _list_or_value(self) -> Any:
        return [self._value() for _ in self._entries("]")] if self._next() == "[" else self._value()

    def _entries(self, closing: str) -> Iterator[None]:
        """Goes from an opening bracket past its closing one, and stops before each entry."""
        self._at += 1
        if self._next() != closing:
            yield
            while self._next() != closing:
                self._skip(",")
                yield
        self._at += 1

    def _value(self) -> Any:
        self._next()
        while True:
            try:
                value, end = self._json.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not self._raw:
                    raise self._error(error.msg, error.pos) from None
            else:
                if end + _MARGIN_CHARS < len(self._text) or not self._raw:
                    break
            self._read_on()
        self._at, self._values_left = end, self._values_left - _count_values(value)
        if self._values_left < 0:
            raise TooManyValues
        return value

    def _skip(self, sign: str) -> None:
        if self._next() != sign:
            raise self._error(f"Expecting '{sign}' delimiter", self._at)
        self._at += 1

    def _next(self) -> str:
        """The next character after any white space, or "" at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            assert space
            self._at = space.end()
            if self._at < len(self._text) or not self._raw:
                return self._text[self._at : self._at + 1]
            self._read_on()

    def _read_on(self) -> None:
        """Drops what has been decoded. What is left grows fourfold, so that a long value is not tried too often."""
        self._lines, self._columns = self._place(self._at)
        kept = self._text[self._at :]
        piece = self._raw[: max(_WINDOW_BYTES, 3 * len(kept))]
        del self._raw[: len(piece)]
        try:
            self._text, self._at = kept + self._characters.decode(piece, final=not self._raw), 0
        except UnicodeDecodeError as error:
            raise NotUtf8(self._size - len(self._raw) - len(error.object) + error.start) from None
        if len(self._text) > 2 * _WINDOW_BYTES and _has_more_values(self._text, self._values_left):
            raise TooManyValues

    def _place(self, at: int) -> tuple[int, int]:
        """The lines before a place in the window, and the columns before it in its own line."""
        if (line_start := self._text.rfind("\n", 0, at) + 1) == 0:
            return self._lines, self._columns + at
        return self._lines + self._text.count("\n", 0, at), at - line_start

    def _error(self, problem: str, at: int) -> NotJson:
        lines, columns = self._place(at)
        return NotJson(f"{problem} at line {lines + 1}, column {columns + 1}{pasting_hint(self._text[at : at + 3])}")


def _sharing_long_texts() -> Callable[[dict[str, Any]], dict[str, Any]]:
    texts: dict[str, str] = {}

    def share(row: dict[str, Any]) -> dict[str, Any]:
        # A group repeats its context. Being Python code, this hook also lets the event loop's thread run.
        for key, value in row.items():
            if type(value) is str and len(value) > _SHARED_TEXT_CHARS:
                row[key] = texts.setdefault(value, value)
        return row

    return share


def _has_more_values(text: str, limit: int) -> bool:
    """It decodes nothing, so it can tell before they take their memory."""

    def at_most(part: str) -> bool:
        return len(part) <= 2 * limit or part.count(",") + part.count("[") + part.count("{") <= limit

    return not at_most(text) and not (text.count('"') <= 2 * limit and at_most(_STRING.sub("0", text)))


def _count_values(value: Any) -> int:
    return 1 + sum(len(one) for level in levels_of(value) for one in level)


def levels_of(data: Any) -> Iterator[list[Any]]:
    """The objects and lists at each depth."""
    level = [data] if type(data) in (dict, list) else []
    while level:
        yield level
        level = [v for one in level for v in (one.values() if type(one) is dict else one) if type(v) in (dict, list)]
