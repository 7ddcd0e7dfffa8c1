"""Calls between the tests and the program, as lines of JSON on a socket."""

import json
import operator
from collections import OrderedDict, UserList, deque
from collections.abc import Callable, Mapping, Set
from typing import Any

from .values import Codec, Parcel

MAX_OUTPUT_BYTES = 32 << 20
Operations = Mapping[str, Callable[..., Any]]


def _contents(value: Any) -> Any:
    """A plain copy of a container that equals one, or else None."""
    for kind, plain in (
        (OrderedDict, OrderedDict),
        (Mapping, dict),
        (list | UserList, list),
        (Set, set),
        (deque, deque),
    ):
        if isinstance(value, kind):
            return plain(value)
    return None


def _fields(value: Any) -> tuple[int, dict[str, Any]]:
    """Its class, and what it holds. An object whose class has no equality of its own holds nothing to compare."""
    kind: Any = type(value)
    if (contents := _contents(value)) is not None:
        return id(kind), {"": contents}
    names = () if kind.__eq__ is object.__eq__ else getattr(value, "__dict__", None) or getattr(kind, "__slots__", ())
    return id(kind), {name: getattr(value, name) for name in names}


def _name_of(target: Any, name: str) -> Any:
    """What `functools.wraps` copies."""
    if name not in ("__name__", "__doc__"):
        raise AttributeError(name)
    return getattr(target, name)


def _catches_failures(value: Any) -> bool:
    """Whether `except` with it would swallow the `assert False` that says that nothing was raised."""
    try:
        return issubclass(AssertionError, value)
    except TypeError:
        return False


# What the program may do with an object of the tests, such as a key function. None of it looks inside.
CALLBACKS: Operations = {
    "call": lambda target, /, *a, **k: target(*a, **k),
    **{"iter": iter, "next": next, "bool": bool, "getattr": _name_of},
    "contents": lambda *_: None,
}
EVERYTHING: Operations = {
    **CALLBACKS,
    **{one.__name__: one for one in (getattr, setattr, len, str, repr, operator.getitem, operator.setitem)},
    **{one.__name__: one for one in (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, abs)},
    **{one.__name__: one for one in (int, float, round, format, reversed, operator.delitem, operator.contains)},
    "rmul": lambda target, factor: factor * target,
    "enter": lambda target: target.__enter__(),
    "exit": lambda target, kind: target.__exit__(kind, kind and kind.__new__(kind), None),
    "fields": _fields,
    "contents": _contents,
    "has_instance": lambda kind, instance: isinstance(instance, kind),
}


class Broken(BaseException):
    """The other side gave no usable reply."""


class Link:
    """One end. `trouble` says what went wrong even if a test has caught the exception."""

    def __init__(self, fd: int, operations: Operations) -> None:
        # The socket stays open until the process ends, which is how the other side learns of that.
        self._in, self._out = open(fd, "rb", closefd=False), open(fd, "wb", closefd=False)  # noqa: SIM115
        self._operations, self.codec = operations, Codec(self.ask)
        self.trouble = ""
        self.has_ended = False

    def send(self, *message: Any) -> None:
        line = json.dumps(message).encode() + b"\n"
        try:
            self._out.write(line)
            self._out.flush()
        except OSError:
            raise self._ended() from None

    def receive(self) -> Any:
        try:
            line = self._in.readline(MAX_OUTPUT_BYTES)
        except OSError:
            line = b""
        if len(line) >= MAX_OUTPUT_BYTES:
            raise self._broken("output")
        if not line.endswith(b"\n"):
            raise self._ended()
        try:
            return json.loads(line)
        except (ValueError, RecursionError):
            raise self._broken("garbled") from None

    def ask(self, operation: str, target: int, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Has the other side do something with an object that it has lent, and returns or raises as it did."""
        given, parcel = [*arguments, *keywords.values()], Parcel(self.codec)
        self.send("ask", operation, target, parcel.pack(given), list(keywords))
        reply = self.serve()
        try:
            is_raised, value = self._outcome(reply, given, parcel)
        except Exception:
            raise self._broken("garbled") from None
        if not is_raised:
            if operation == "getattr" and arguments[0][:1].isupper() and _catches_failures(value):
                raise self._broken("catches")
            return value
        if isinstance(value, MemoryError | SystemExit):
            raise self._broken("memory" if isinstance(value, MemoryError) else "exited")
        # It would end a loop over the test's cases, as if all had passed.
        raise RuntimeError("StopIteration") if isinstance(value, StopIteration) and operation != "next" else value

    def serve(self) -> Any:
        """Answers the other side until it sends something that is no question."""
        while True:
            match self.receive():
                case ["ask", str(operation), int(target), list(encoded), list(keywords)]:
                    self._answer(operation, target, encoded, keywords)
                case other:
                    return other

    def send_error(self, error: BaseException, *changes: Any) -> None:
        if isinstance(error, Exception):
            self.send("raised", Parcel(self.codec).encode(type(error)), str(error)[:1000], *changes)
        else:
            self.send("exited")

    def _answer(self, operation: str, target: int, encoded: list[Any], keywords: list[str]) -> None:
        try:
            given = (parcel := Parcel(self.codec)).unpack(encoded)
            split = len(given) - len(keywords)
            named = dict(zip(keywords, given[split:], strict=True))
            try:
                result = self._operations[operation](self.codec.lent[target], *given[:split], **named)
            except Exception as error:
                self.send_error(error, parcel.pack([]))
            else:
                same = next((n for n, one in enumerate(given) if one is result), None)
                self.send("returned", parcel.pack([result if same is None else None]), same)
        except (Exception, SystemExit) as error:
            self.send_error(error)

    def _outcome(self, reply: Any, given: list[Any], parcel: Parcel) -> tuple[bool, Any]:
        match reply:
            case ["returned", packed, same]:
                (value,) = parcel.unpack(packed)
                return False, value if same is None else given[same]
            case ["raised", ["error", _] as kind, str(text), *changes]:
                for packed in changes:
                    parcel.unpack(packed)
                error = parcel.decode(kind)
                # Some built-in exceptions cannot be made from a text alone.
                return True, error.__new__(error, text) if issubclass(error, UnicodeError) else error(text)
            case ["exited"]:
                return True, SystemExit()
        raise ValueError("it is no reply")

    def _broken(self, trouble: str) -> Broken:
        self.trouble = self.trouble or trouble
        return Broken()

    def _ended(self) -> Broken:
        self.has_ended = True
        return self._broken("exited")
