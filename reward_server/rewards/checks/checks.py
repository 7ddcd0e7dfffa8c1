"""The checks themselves. Those with `seconds` run in another process, as no thread can be stopped."""

import dataclasses
import functools
import importlib
import inspect
import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from reward_server.core.fields import FieldError, kind_of
from reward_server.core.questions import Check
from reward_server.core.types import digest

_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_BRACE = re.compile(r"\\.|[{}]")
# The library reads a small e as Euler's number.
_EXPONENT = re.compile(r"(?<=\d)e(?=[+-]?\d+$)")
_SMALL, _SMALL_TOLERANCE = 1e-3, 1e-3
_SHOWN_CHARS = 80
_LIMITS = ("seconds", "memory")


@dataclass(frozen=True)
class _HashedCheck(Check):
    @functools.cached_property
    def digest(self) -> str:
        stated = [getattr(self, field.name) for field in dataclasses.fields(self) if field.name not in _LIMITS]
        return digest([type(self).__name__, *stated])


@dataclass(frozen=True)
class Given(_HashedCheck):
    """A number that came with the row."""

    value: float

    def run(self) -> tuple[float, str]:
        return self.value, "It came with the row."


@dataclass(frozen=True)
class Exact(_HashedCheck):
    """Equal to a right answer, but for case, spacing and a final stop."""

    answer: str
    solutions: tuple[str, ...]

    def run(self) -> tuple[float, str]:
        is_equal = _plain(self.answer) in map(_plain, self.solutions)
        return float(is_equal), f"It is {'' if is_equal else 'not '}the right answer."


@dataclass(frozen=True)
class Found(_HashedCheck):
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
class SameValue(_HashedCheck):
    """The final answer equals a right one, as mathematics."""

    answer: str
    solutions: tuple[str, ...]
    seconds: float
    memory: int
    name = "math"

    def load(self) -> None:
        # The first parse builds the grammar, which takes longer than any later one.
        _parse_math(r"\frac{1}{2}", is_marked=True)

    def run(self) -> tuple[float, str]:
        from math_verify import verify

        references = [_parse_math(final_answer(text) or text.strip(), is_marked=True) for text in self.solutions]
        if not all(references):
            fix = "Send a number or LaTeX, or use the `exact` check."
            raise FieldError(f"`answer` cannot be read as mathematics. {fix}")
        marked = final_answer(self.answer)
        if not (given := _parse_math(self.answer if marked is None else marked, marked is not None)):
            return 0.0, "It has no final answer."
        # The library's own time limit would end in a silent False. The engine's ends in `failed`.
        is_equal = any(
            verify(reference, given, timeout_seconds=None) and not _differ_in_size(reference[0], given[0])
            for reference in references
        )
        return float(is_equal), f"Its final answer is {str(given[-1])[:_SHOWN_CHARS]}."


@dataclass(frozen=True)
class Function(_HashedCheck):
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
        value = _imported(self.function)(self.row)
        if isinstance(value, str | bytes) or not hasattr(value, "__float__"):
            raise TypeError(f"it returned {kind_of(value)}, and not a number")
        if not math.isfinite(value):
            raise ValueError(f"it returned {float(value)}, and not a finite number")
        return float(value), f"{self.function} gave it."


def final_answer(text: str) -> str | None:
    """What the last \\boxed{} or #### holds. Only the last, or listing many would pay."""
    *_, box = None, *_BOX.finditer(text)
    hashes = text.rfind("####")
    after_hashes = text[hashes + 4 :].strip().partition("\n")[0] if hashes >= 0 else ""
    # Four hashes also start a Markdown heading, which holds words.
    is_heading = re.search(r"(?<![\\a-z])[a-z]{3}", after_hashes, re.IGNORECASE)
    if after_hashes and not is_heading and (not box or box.start() < hashes):
        return after_hashes
    if not box:
        return None
    depth = 1
    for brace in _BRACE.finditer(text, box.end()):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if not depth:
            return text[box.end() : brace.start()]
    return ""


def _parse_math(text: str, is_marked: bool) -> list[Any]:
    try:
        from math_verify import parse
    except ImportError:
        detail = "The `math` check needs its extra on the server: pip install math-verify"
        raise FieldError(detail, "no_check") from None
    stated = rf"\boxed{{{_EXPONENT.sub('E', text.strip('$ '))}}}" if is_marked else text
    return list(parse(stated, parsing_timeout=None)) if text.strip() else []


def _differ_in_size(reference: Any, given: Any) -> bool:
    """The library compares six decimals, so 0.0 would pass for every small answer."""
    try:
        right = float(reference)
        is_small = 0 < abs(right) < _SMALL
        return is_small and not math.isclose(right, float(getattr(given, "rhs", given)), rel_tol=_SMALL_TOLERANCE)
    except (TypeError, ValueError):
        return False


def _plain(text: str) -> str:
    spaced = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    return spaced.removesuffix(".").removesuffix("。").rstrip() or spaced


@functools.cache
def _imported(function: str) -> Callable[[dict[str, Any]], Any]:
    module, _, name = function.partition(":")
    found: Callable[[dict[str, Any]], Any] = getattr(importlib.import_module(module), name)
    if not callable(found) or inspect.iscoroutinefunction(found):
        raise TypeError(f"{name} is not a plain function")
    return found
