"""The checks themselves. Those with `seconds` run in another process, as no thread can be stopped."""

import dataclasses
import functools
import importlib
import inspect
import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from reward_server.core.fields import kind_of
from reward_server.core.questions import Check, Verdict
from reward_server.core.rows import Row
from reward_server.core.types import digest
from reward_server.rewards.checks import latex, maths
from reward_server.rewards.checks.base import NO_FINAL_ANSWER
from reward_server.rewards.checks.copying import is_copy
from reward_server.rewards.checks.final_answer import FinalAnswer, Mark, final_answer
from reward_server.rewards.checks.last_value import last_value
from reward_server.rewards.checks.means import ARITHMETIC, LIBRARY, Means, NeedsLibrary
from reward_server.rewards.checks.notation import FULL_WIDTH
from reward_server.rewards.checks.references import listed

_WRAPPED = re.compile(
    r"""(?s)\$\$?(.+?)\$?\$|\\\((.+)\\\)|\\(?:text\w{0,6}|mathrm)\{(.+)\}|\((\w)\)|\*(.+)\*|`(.+)`|["“](.+)["”]"""
)
# As a table writes 0.5 in much of the world. In 1,200 the comma sets off the thousands.
_DECIMAL_COMMA = re.compile(r"\A(?!-?[1-9]\d{0,2},\d{3}\Z)(-?\d++),(\d++)\Z")
_WRAPPINGS = 4
_SHOWN_CHARS = 80
# Beyond these, all the work is left to a worker, which can be stopped.
_LONGEST_REDUCED_CHARS, _LONGEST_FINAL_CHARS = 200_000, 300
_LIMITS = ("seconds", "memory")
_HAS_VALUE = re.compile(r"[\d\\$=^√π]")
AS_TEXT = "The right answer could not be parsed, so only the same spelling passes."


@dataclass(frozen=True)
class HashedCheck(Check):
    """A check whose digest is that of its fields, but for its limits."""

    @functools.cached_property
    def digest(self) -> str:
        # A field at its default is left out, so that a journal from before that field still has its verdicts.
        fields = [field for field in dataclasses.fields(self) if field.name not in _LIMITS]
        stated = [(field, getattr(self, field.name)) for field in fields]
        return digest([type(self).__name__, *(value for field, value in stated if value != field.default)])


@dataclass(frozen=True)
class Given(HashedCheck):
    """A number that came with the row."""

    value: float

    def run(self) -> tuple[float, str]:
        return self.value, "It came with the row."


class Marking(StrEnum):
    """Whether an answer needs a mark. Under an answer tag, the answer is that tag's content."""

    OPTIONAL = "optional"
    REQUIRED = "required"
    IN_TAG = "in_tag"


@dataclass(frozen=True)
class Exact(HashedCheck):
    """The whole answer or its marked part equals a right one, but for case, spacing and a final stop."""

    answer: str
    solutions: tuple[str, ...]
    marking: Marking = Marking.OPTIONAL

    def run(self) -> tuple[float, str]:
        marked = final_answer(self.answer, self.marking == Marking.IN_TAG)
        given = [*_unwrapped(marked.text if marked else "")]
        given += [self.answer] if marked or self.marking != Marking.REQUIRED else []
        right = {_plain(text) for solution in self.solutions for text in _spellings(solution)}
        is_equal = not right.isdisjoint(map(_plain, given))
        if not (marked or self.marking != Marking.REQUIRED):
            return 0.0, NO_FINAL_ANSWER
        return float(is_equal), f"It is {'' if is_equal else 'not '}the right answer."


@dataclass(frozen=True)
class Found(HashedCheck):
    """A pattern occurs in the answer."""

    answer: str
    pattern: str
    seconds: float
    memory: int
    name = "regex"

    def run(self) -> tuple[float, str]:
        is_found = bool(re.search(self.pattern, self.answer))
        return float(is_found), f"The pattern is {'' if is_found else 'not '}found."


@dataclass(frozen=True)
class SameValue(HashedCheck):
    """The final answer equals a right one, as mathematics, and is no copy of one of the question's `formulas`."""

    answer: str
    solutions: tuple[str, ...]
    seconds: float
    memory: int
    marking: Marking = Marking.OPTIONAL
    formulas: tuple[str, ...] = ()
    name = "math"

    def load(self) -> None:
        latex.load()

    def run(self) -> tuple[float, str]:
        marked = final_answer(self.answer, self.marking == Marking.IN_TAG)
        return (self._of_mark(marked) or self._compared(last_value(self.answer), is_marked=bool(marked))).run()

    def reduced(self) -> Check | None:
        if len(self.answer) > _LONGEST_REDUCED_CHARS:
            return None
        # To read an answer with no mark takes longer than a trip to a worker.
        found = self._of_mark(final_answer(self.answer, self.marking == Marking.IN_TAG))
        return found if found and sum(map(len, (found.answer, *found.parts))) <= _LONGEST_FINAL_CHARS else None

    def _of_mark(self, marked: FinalAnswer | None) -> "SameFinalValue | None":
        """None if it is the last value that counts."""
        if marked and marked.mark != Mark.REMARK:
            parts = marked.parts if marked.as_list or len(marked.parts) > 1 else ()
            return self._compared(marked.with_option or marked.as_list or marked.text, parts)
        return self._compared("") if self.marking == Marking.REQUIRED else None

    def _compared(self, given: str, parts: tuple[str, ...] = (), is_marked: bool = True) -> "SameFinalValue":
        return SameFinalValue(given, parts, is_marked, self.solutions, self.formulas, self.seconds, self.memory)


@dataclass(frozen=True)
class SameFinalValue(HashedCheck):
    """What is left of `SameValue` once the final answer is found. `parts` are its boxes, if it has several."""

    answer: str
    parts: tuple[str, ...]
    is_marked: bool
    solutions: tuple[str, ...]
    formulas: tuple[str, ...]
    seconds: float
    memory: int
    name = "math"

    def load(self) -> None:
        latex.load()

    def run(self) -> tuple[float, str]:
        return self._outcome(LIBRARY)

    def shortcut(self) -> Verdict | None:
        try:
            score, reason = self._outcome(ARITHMETIC)
        except NeedsLibrary:
            return None
        return Verdict((score,), (reason,))

    def _outcome(self, means: Means) -> tuple[float, str]:
        references = [reference for solution in self.solutions for reference in references_in(solution)]
        if not (given := self.answer):
            return 0.0, NO_FINAL_ANSWER
        # Several boxes may also be one value in several forms.
        equal = [
            right
            for right in references
            if maths.is_same(right, given, means)
            or (self.parts and all(maths.is_same(right, part, means) for part in self.parts))
        ]
        # A bare line may be the right word, and else it is no try at an answer.
        if not (equal or self.is_marked or _HAS_VALUE.search(given)):
            return 0.0, NO_FINAL_ANSWER
        found = f"Its final answer is {given[:_SHOWN_CHARS]}."
        if not equal:
            return 0.0, found if any(maths.is_understood(one, means) for one in references) else f"{found} {AS_TEXT}"
        if all(is_copy(right, given, self.formulas, means) for right in equal):
            return 0.0, f"{found} That only repeats the question."
        return 1.0, found


@dataclass(frozen=True)
class Function(HashedCheck):
    """What a function of the server's owner makes of the row."""

    function: str
    row: dict[str, Any]
    seconds: float
    memory: int

    @property
    def name(self) -> str:
        return self.function

    def load(self) -> None:
        _imported(self.function)

    def run(self) -> tuple[float, str]:
        value = _imported(self.function)(self.row | Row(self.row).flattened())
        if isinstance(value, str | bytes) or not hasattr(value, "__float__"):
            raise TypeError(f"it returned {kind_of(value)}, and not a number")
        if not math.isfinite(value):
            raise ValueError(f"it returned {float(value)}, and not a finite number")
        return float(value), f"{self.function} gave it."


def references_in(solution: str) -> list[str]:
    """The right answers that one of a row's solutions gives as mathematics. Raises FieldError."""
    return [maths.reference_of(text) for text in listed(solution) or [solution]]


def _spellings(solution: str) -> list[str]:
    """A right answer may end a worked solution. Its other marks are words that an exact text may well hold."""
    marked = final_answer(solution)
    has_mark = marked and marked.mark in (Mark.BOX, Mark.TAG, Mark.HASHES)
    with_point = [".".join(digits) for digits in _DECIMAL_COMMA.findall(_plain(solution))]
    return [solution, *with_point, *_unwrapped(marked.text if marked and has_mark else "")]


def _unwrapped(text: str) -> Iterator[str]:
    """A mark's content, and that without each pair of quotes or LaTeX around it."""
    for _ in range(_WRAPPINGS):
        if not text:
            return
        yield text
        inner = _WRAPPED.fullmatch(text.removesuffix("."))
        text = inner[inner.lastindex or 0].strip() if inner else ""


def _plain(text: str) -> str:
    spaced = " ".join(unicodedata.normalize("NFC", text).translate(FULL_WIDTH).casefold().split())
    return spaced.removesuffix(".").removesuffix("。").rstrip() or spaced


@functools.cache
def _imported(function: str) -> Callable[[dict[str, Any]], Any]:
    module, _, name = function.partition(":")
    found: Callable[[dict[str, Any]], Any] = getattr(importlib.import_module(module), name)
    if not callable(found) or inspect.iscoroutinefunction(found):
        raise TypeError(f"{name} is not a plain function")
    return found
