"""Whether an output or a result is the expected one."""

import json
import math
import re
from collections import deque
from decimal import Decimal
from typing import Any

from .remote import Remote

_TOLERANCE = 1e-6
# With a zero in front, such as 0011, it is a string of digits.
_NUMBER = re.compile(r"[-+]?(?!0\d)(\d+(\.\d*)?|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)


def same_output(given: str, expected: str) -> bool:
    """The same words on the same lines, apart from blank ones."""
    if given == expected:
        return True
    ours, theirs = ([words for line in text.split("\n") if (words := line.split())] for text in (given, expected))
    return len(ours) == len(theirs) and all(
        a == b or (len(a) == len(b) and all(map(_same_word, a, b))) for a, b in zip(ours, theirs, strict=True)
    )


def _same_word(given: str, expected: str) -> bool:
    if given == expected or "." not in given + expected or not all(map(_NUMBER.fullmatch, (given, expected))):
        return given == expected
    return _is_close(float(given), float(expected)) if "." in expected else Decimal(given) == Decimal(expected)


def same_result(given: Any, expected: Any) -> bool:
    """`expected` has been JSON, which has no tuples and only text for keys."""
    if type(given).__module__ == "numpy":
        given = given.tolist()
    if isinstance(given, Remote):
        return bool(given == expected)
    if isinstance(expected, list):
        is_row = isinstance(given, list | tuple | deque) and len(given) == len(expected)
        return is_row and all(map(same_result, given, expected))
    if isinstance(expected, dict):
        if not isinstance(given, dict) or len(given) != len(expected):
            return False
        named = {json.dumps(key) if isinstance(key, int | float) else key: value for key, value in given.items()}
        return all(key in named and same_result(named[key], value) for key, value in expected.items())
    if isinstance(expected, float) and isinstance(given, int | float):
        return _is_close(given, expected)
    return bool(given == expected)


def _is_close(given: float, expected: float) -> bool:
    return math.isclose(given, expected, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE)
