"""Whether two SymPy objects are equal. math-verify decides, unless exact arithmetic shows that they differ.

Alone, the library lets a sum that loses all its precision, such as 10^99 + 1.0 - 10^99, pass for any number.
Only the checks' processes import this, as it needs the `math` extra.
"""

import contextlib
import re
import zlib
from collections.abc import Iterator
from typing import Any

import mpmath
import sympy
from math_verify import verify
from sympy.core.function import AppliedUndef
from sympy.core.relational import Relational

_DIGITS, _MOST_DIGITS = 40, 600
# Decimals are compared to six places, and a small one to three digits as well.
_PLACES, _SMALL, _SMALL_TOLERANCE = 1.1e-6, 1e-3, 1e-3
_DECIMAL_TOLERANCE, _EXACT_TOLERANCE, _ZERO = 1e-12, 1e-30, 1e-300
_MOST_CANCELLED, _ROUNDING = 1e9, 0.05


def are_equal(expected: Any, found: Any) -> bool:
    """`expected` is the right answer."""
    if _name_one_function(expected, found):
        return are_equal(expected.rhs, found.rhs)
    if len(links := relations(expected)) == len(others := relations(found)) > 1 and not is_equation(expected):
        return any(all(map(are_equal, links, order)) for order in (others, others[::-1]))
    if _is_curve(expected) and not is_equation(found):
        return False
    if not is_equation(expected) and not all(map(_states_a_value, filter(is_equation, _items(found)))):
        return False
    with mpmath.workdps(_DIGITS):
        if _differ(expected, found):
            return False
    return _verified(expected, found) and not _is_vacuous(expected, found)


def _is_curve(value: Any) -> bool:
    """Whether its right side says nothing alone. The line x + y = 1 is not the number 1, though "a + b = 1" may be."""
    if not (isinstance(value, sympy.Eq) and isinstance(value.lhs, sympy.Add | sympy.Mul | sympy.Pow)):
        return False
    return not {"x", "y"}.isdisjoint(map(str, value.lhs.free_symbols)) or (value.lhs.is_Add and value.rhs == 0)


def _name_one_function(*sides: Any) -> bool:
    """Whether one is "y = 2x" and the other "f(x) = 2x", with as many primes. The parser is given "f = 2x"."""
    if not all(isinstance(side, sympy.Eq) and side.lhs.is_Symbol and side.rhs.free_symbols for side in sides):
        return False
    return bool(re.fullmatch(r"[fg](\S*) y\1", " ".join(sorted(str(side.lhs) for side in sides))))


def _verified(expected: Any, found: Any) -> bool:
    # The library's own time limit would end in a silent False. The engine's ends in `failed`.
    return bool(verify(expected, found, timeout_seconds=None))


def relations(item: Any) -> list[Any]:
    """Those of a chain such as 1 < x < 2, in their order."""
    if isinstance(item, sympy.And):
        return [own for link in getattr(item, "_unsorted_args", item.args) for own in relations(link)]
    return [item] if isinstance(item, Relational) else []


def is_equation(item: Any) -> bool:
    """Whether it is an equation or a chain of them."""
    return bool(links := relations(item)) and all(isinstance(link, sympy.Eq) for link in links)


def _items(value: Any) -> Iterator[Any]:
    """The expressions and relations in a list, a tuple, an interval or a matrix."""
    if isinstance(value, sympy.Interval):
        yield from value.args[:2]
    elif isinstance(value, sympy.FiniteSet | sympy.Tuple | sympy.Union | sympy.MatrixBase):
        for item in value.args if isinstance(value, sympy.Union) else value:
            yield from _items(item)
    else:
        yield value


def _states_a_value(equation: Any) -> bool:
    """Whether it gives a value, as "a + b = 5" does. "x^2 - 5x + 6 = 0" is only a problem, and "17 = 18" is false."""
    first, last = relations(equation)[0].lhs, relations(equation)[-1].rhs
    if not isinstance(first, sympy.Expr) or isinstance(first, sympy.Function):
        return True
    unknowns = len(first.free_symbols)
    if not unknowns:
        return not (first.is_Number and _is_another_number(first, last))
    if _is_identity(first, last):
        return True
    has_numbers = bool(first.atoms(sympy.Number) - {-1})
    return not has_numbers or (unknowns > 1 and last not in (0, 1))


def _is_another_number(number: Any, value: Any) -> bool:
    """A root may be rounded, as in 1.41 = √2, and an angle may be in degrees on one side."""
    if getattr(value, "is_Number", False):
        return bool(number - value)
    if not getattr(value, "is_number", False) or value.has(sympy.pi):
        return False
    one, other = _number(number), _number(value)
    return None not in (one, other) and bool(abs(one - other) > abs(other) * _ROUNDING)


def _is_identity(first: Any, last: Any) -> bool:
    """Whether the left side is only the working, as in (x + 1)^2 = x^2 + 2x + 1."""
    with mpmath.workdps(_DIGITS):
        values = _number(first), _number(last)
        return None not in values and _is_close(*values, is_decimal=False)


def _differ(expected: Any, found: Any) -> bool:
    """Whether a value of one is not among the other's. Where that cannot be worked out, no sum may cancel."""
    right, given = _values(expected), _values(found)
    if right is None or given is None:
        return loses_precision(found)
    is_decimal = any(side.has(sympy.Float) for side in (expected, found))
    table = [[_is_close(one, other, is_decimal) for other in given] for one in right]
    return not (all(map(any, table)) and all(map(any, zip(*table, strict=True))))


def _values(answer: Any) -> list[Any] | None:
    """Each item as a number. None if there is a relation that may be written in other ways, or only letters."""
    values = []
    for item in _items(answer):
        if isinstance(item, sympy.Eq) and item.lhs.is_Symbol and item.rhs.is_number:
            item = item.rhs
        if not (isinstance(item, sympy.Expr) and item.atoms(sympy.Number, sympy.NumberSymbol)):
            return None
        if item.is_finite is False:
            continue
        if (value := _number(item)) is None:
            return None
        values.append(value)
    return values


def _number(expression: Any) -> Any:
    """Its value with a decimal taken as the fraction that it spells, and with a fixed number for each variable."""
    # SymPy raises errors of many kinds for what it cannot evaluate.
    with contextlib.suppress(Exception):
        exact = expression.xreplace({one: sympy.Rational(str(one)) for one in expression.atoms(sympy.Float)}).doit()
        exact = exact.xreplace({call: sympy.Symbol(str(call)) for call in exact.atoms(AppliedUndef)})
        point = {name: sympy.Rational(zlib.crc32(str(name).encode()) % 997 + 1009, 1013) for name in exact.free_symbols}
        parts = exact.evalf(_DIGITS, subs=point, maxn=_MOST_DIGITS).as_real_imag()
        value = mpmath.mpc(*(mpmath.mpf(sympy.Float(part)._mpf_) for part in parts))
        return value if mpmath.isfinite(value) else None
    return None


def _is_close(right: Any, given: Any, is_decimal: bool) -> bool:
    size, error = abs(right), abs(right - given)
    if not is_decimal:
        return bool(error <= (size * _EXACT_TOLERANCE or _ZERO))
    return bool(error <= (size * _SMALL_TOLERANCE if 0 < size < _SMALL else max(_PLACES, size * _DECIMAL_TOLERANCE)))


def loses_precision(value: Any) -> bool:
    """Whether it has a sum whose terms all but cancel."""
    return hasattr(value, "atoms") and any(map(_cancels, value.atoms(sympy.Add)))


def _cancels(addition: Any) -> bool:
    terms = [value for value in map(_number, addition.args) if value is not None]
    return bool(terms) and bool(max(map(abs, terms)) > _MOST_CANCELLED * abs(mpmath.fsum(terms)))


def _is_vacuous(expected: Any, found: Any) -> bool:
    """To the library, any two equations with no solutions are equal. So 1 = 2 would pass for one that is too hard."""
    if not (isinstance(expected, sympy.Eq) and isinstance(found, sympy.Eq)):
        return False
    if any(all(map(_verified, expected.args, sides)) for sides in (found.args, found.args[::-1])):
        return False
    with contextlib.suppress(NotImplementedError, TypeError, ValueError):
        return not sympy.solve(found, found.free_symbols)
    return False
