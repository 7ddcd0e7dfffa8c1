"""The two means of comparing values that are spelled differently: the library, and arithmetic on plain numbers.

Arithmetic is quick enough for the server's own process. It gives the library's answer, or says that it cannot tell.
"""

import re
from fractions import Fraction
from typing import Protocol

from reward_server.rewards.checks import latex
from reward_server.rewards.checks.notation import Value

_WHOLE = r"(?:0|[1-9][0-9]{0,14})"
_DECIMAL = rf"{_WHOLE}(?:\.[0-9]{{1,15}})?"
_DIVISOR = r"[1-9][0-9]{0,14}"
_QUOTIENT = re.compile(rf"({_DECIMAL})(?:/({_DIVISOR}))?")
_FRACTION = re.compile(rf"\\frac\{{({_DECIMAL})\}}\{{({_DIVISOR})\}}")
_MIXED_NUMBER = re.compile(rf"({_WHOLE}) ?\\frac\{{({_WHOLE})\}}\{{({_DIVISOR})\}}")
# Well beyond what `equality.py` lets pass as rounding.
_CLEAR_GAP, _CLEAR_SHARE = Fraction(1, 10**5), Fraction(1, 10**9)


class NeedsLibrary(Exception):
    """Arithmetic cannot tell."""


class Means(Protocol):
    """A way to compare values. Both methods may raise NeedsLibrary."""

    def can_read(self, text: str) -> bool:
        """Whether a value is mathematics that it knows."""

    def are_equal(self, expected: list[Value], found: list[Value], folds_case: bool) -> bool:
        """`expected` is the right answer."""


class _Library:
    def can_read(self, text: str) -> bool:
        return latex.parsed(text) is not None

    def are_equal(self, expected: list[Value], found: list[Value], folds_case: bool) -> bool:
        if all(latex.parsed(value.latex, folds_case) is None for value in expected):
            return False
        from reward_server.rewards.checks.lists import are_same_lists

        return are_same_lists(expected, found, folds_case)


class _Arithmetic:
    def can_read(self, text: str) -> bool:
        _number(text)
        return True

    def are_equal(self, expected: list[Value], found: list[Value], folds_case: bool) -> bool:
        """It only tells numbers apart. Which near ones pass is the library's to say."""
        if len(expected) == len(found) == 1:
            right, given = _number(expected[0].latex), _number(found[0].latex)
            if abs(right - given) > max(_CLEAR_GAP, abs(right) * _CLEAR_SHARE):
                return False
        raise NeedsLibrary


def _number(text: str) -> Fraction:
    sign, text = -1 if text.startswith("-") else 1, text.removeprefix("-")
    if plain := _QUOTIENT.fullmatch(text) or _FRACTION.fullmatch(text):
        return sign * Fraction(plain[1]) / int(plain[2] or 1)
    if mixed := _MIXED_NUMBER.fullmatch(text):
        return sign * (int(mixed[1]) + Fraction(int(mixed[2]), int(mixed[3])))
    raise NeedsLibrary


LIBRARY: Means = _Library()
ARITHMETIC: Means = _Arithmetic()
