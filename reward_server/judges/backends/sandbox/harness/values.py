"""Values between the tests and the program. What arrives is rebuilt from JSON, so it brings no behaviour with it.

A subclass of a plain type arrives as that type, unless it is a container whose class the tests name. That and any other
object stay where they are, and a `Remote` stands for each.
"""

import builtins
import sys
from collections import namedtuple
from collections.abc import Callable
from typing import Any

from .forms import ARRAY, FORMS, MUTABLE, RECORD, Fill, Parts, fill_record
from .remote import Remote

_SCALARS = frozenset({type(None), bool, int, float, str})
_TYPES = {one.__name__: one for one in (*_SCALARS, bytes, complex, dict, frozenset, list, set, tuple)}


class Codec:
    """One process's side. `records` name the tests' own classes, whose instances travel as their fields."""

    def __init__(self, ask: Callable[..., Any]) -> None:
        self._ask = ask
        self.records: list[str] = []
        self.under_test: list[str] = []
        self.class_of: Callable[[str], Any] = lambda name: None
        self.guard_array: Callable[[Any], Any] = lambda array: array
        self.lent: dict[int, Any] = {}
        self._remotes: dict[int, Remote] = {}
        self._errors: dict[str, type[Exception]] = {}

    def remote(self, number: int) -> Remote:
        return self._remotes.setdefault(number, Remote(self._ask, number))

    def error(self, names: list[str]) -> type[Exception]:
        """The built-in exception of the first name, or an empty class of that name under the next."""
        known = getattr(builtins, names[0], None)
        if isinstance(known, type) and issubclass(known, Exception):
            return known
        if names[0] not in self._errors:
            self._errors[names[0]] = type(names[0], (self.error(names[1:]),), {})
        return self._errors[names[0]]


class Parcel:
    """The values of one call, there and back.

    Both sides number the objects that can change alike. So two rows that are one list stay one list, and what the
    call does to its arguments, however deep, is done to the caller's own objects.
    """

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._objects: list[tuple[Any, Parts, Fill]] = []
        self._numbers: dict[int, int] = {}
        self._received: dict[int, Any] = {}
        self._new: list[Any] = []

    def pack(self, values: Any) -> list[Any]:
        """The values, the kinds of the objects that are new to the other side, and the parts of all that it lacks."""
        self._new, contents = [], []
        encoded = self._each(values)
        # The list grows meanwhile.
        for number, (one, parts, _) in enumerate(self._objects):
            now = self._each(parts(one))
            # 1 equals True and 1.0.
            if now != (before := self._received.get(number)) or [*map(type, now)] != [*map(type, before)]:
                contents.append([number, now])
        return [encoded, self._new, contents]

    def unpack(self, packed: Any) -> list[Any]:
        encoded, new, contents = packed
        for kind in new:
            self._add(*self._empty(kind))
        self._received = dict(contents)
        # An object is hashed by its fields, so it gets those before a set or a dict gets it.
        for number in sorted(self._received, key=lambda n: (self._objects[n][2] is not fill_record, -n)):
            one, _, fill = self._objects[number]
            fill(one, self._all(self._received[number]))
        return self._all(encoded)

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind is Remote:
            return ["yours", vars(value)["_Remote__number"]]
        if id(value) in self._numbers:
            return ["object", self._numbers[id(value)]]
        if isinstance(value, type) and value in _TYPES.values():
            return ["type", value.__name__]
        if isinstance(value, type) and issubclass(value, Exception):
            return ["error", [one.__name__ for one in value.__mro__ if issubclass(one, Exception)]]
        for number, (base, parts, fill) in enumerate(MUTABLE):
            if isinstance(value, base):
                if kind.__module__ == "solution" and kind.__name__ in self._codec.under_test:
                    return self._lend(value)
                return self._announce(number, value, parts, fill)
        if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
            if value.dtype.kind not in "biufcU":
                return self._each([value.tolist()])[0]
            if isinstance(value, numpy.generic):
                return ["number", self._each([value.tolist()]), value.dtype.str]
            return self._announce([value.shape, value.dtype.str], value, *ARRAY)
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return ["named", list(kind._fields), self._each(value)]
        for number, (base, parts, _) in enumerate(FORMS):
            if isinstance(value, base):
                return [number, self._each(parts(value))]
        if isinstance(value, int | float | str):
            # JSON writes the base type's value.
            return value
        if kind.__name__ in self._codec.records and hasattr(value, "__dict__"):
            return self._announce(kind.__name__, value, *RECORD)
        return self._lend(value)

    def _lend(self, value: Any) -> list[Any]:
        self._codec.lent[id(value)] = value
        return ["mine", id(value)]

    def decode(self, data: Any) -> Any:
        match data:
            case ["object", int(number)]:
                return self._objects[number][0]
            case [int(number), list(parts)]:
                return FORMS[number][2](self._all(parts))
            case ["yours", int(number)]:
                return self._codec.lent[number]
            case ["mine", int(number)]:
                return self._codec.remote(number)
            case ["type", str(name)]:
                return _TYPES[name]
            case ["error", list(names)]:
                return self._codec.error(names)
            case ["number", list(parts), str(dtype)]:
                return __import__("numpy").array(self._all(parts), dtype)[0]
            case ["named", list(fields), list(parts)]:
                return namedtuple("Named", fields, rename=True)(*self._all(parts))
        raise ValueError("it is no value")

    def _announce(self, kind: Any, value: Any, parts: Parts, fill: Fill) -> list[Any]:
        self._new.append(kind)
        return ["object", self._add(value, parts, fill)]

    def _add(self, value: Any, parts: Parts, fill: Fill) -> int:
        self._objects.append((value, parts, fill))
        return self._numbers.setdefault(id(value), len(self._objects) - 1)

    def _empty(self, kind: Any) -> tuple[Any, Parts, Fill]:
        match kind:
            case int(number):
                base, parts, fill = MUTABLE[number]
                return base(), parts, fill
            case [list(shape), str(dtype)]:
                return self._codec.guard_array(__import__("numpy").zeros(shape, dtype)), *ARRAY
            case str(name) if name in self._codec.records:
                return object.__new__(self._codec.class_of(name)), *RECORD
        raise ValueError("it is no kind of object")

    def _each(self, values: Any) -> list[Any]:
        return [one if type(one) in _SCALARS else self.encode(one) for one in values]

    def _all(self, parts: list[Any]) -> list[Any]:
        return [one if type(one) in _SCALARS else self.decode(one) for one in parts]
