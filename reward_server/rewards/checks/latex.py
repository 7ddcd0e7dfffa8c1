"""LaTeX as SymPy objects, with guards where math-verify's parser would read it wrongly."""

import contextlib
import functools
import re
from fractions import Fraction
from typing import Any

from reward_server.core.fields import FieldError
from reward_server.rewards.checks.notation import as_latex, words_in

_DIGITS = r"(?<![\w^.])(?<![_^] )\d++"
_FRACTION = r"\\frac ?\{ ?\d++ ?\} ?\{ ?\d++ ?\}"
# The library takes any two numbers side by side for a mixed number. So "12 13" would be 25, and 2(3) would be 5.
_SIDE_BY_SIDE = re.compile(rf"(?<!frac )(?<!sqrt ){_DIGITS} \d")
_MIXED_NUMBER = re.compile(rf"({_DIGITS}) ?({_FRACTION})")
_PRODUCT = re.compile(
    rf"({_DIGITS}|\(\d++\)|\\binom\{{\d++\}}\{{\d++\}}) ?(?=\((?:\\frac|[\d {{}}/])++\)|\\binom|{_FRACTION})"
)
_REPEATING = re.compile(r"(?<!\d)(\d{0,20})\.(\d{0,20})\\(?:overline|bar|dot) ?\{(\d{1,20})\}")
_NAME = r"[a-zA-Z](?:_\w|_\{\w++\})?"
_INDEX = r"(?:_(\w|\{\w++\}))?"
_DIFFERENTIAL = r"(?:d|\\partial) ?(?:\^\{?(\d)\}?)? ?"
# The parser evaluates a derivative of a bare name to 0 and the gcd of two variables to 1, drops primes, and lets a
# function's argument run on over a product.
_GUARDS: tuple[tuple[re.Pattern[str], Any], ...] = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (
            rf"\\frac ?\{{ ?{_DIFFERENTIAL}([a-zA-Z]) ?\}} ?\{{ ?{_DIFFERENTIAL}[a-zA-Z] ?(?:\^\{{?\d\}}?)? ?\}}",
            lambda derivative: derivative[2] + "'" * int(derivative[1] or 1),
        ),
        (r"\^\{(?: ?\\prime)++ ?\}|\^\\prime", lambda primes: "'" * primes[0].count("prime")),
        (r"(?<=[fgy])\^\{\(([1-9])\)\}", lambda order: "'" * int(order[1])),
        (
            rf"(?<=[a-zA-Z]){_INDEX}('++){_INDEX}",
            lambda primed: "_{" + "d" * len(primed[2]) + (primed[1] or primed[3] or "").strip("{}") + "}",
        ),
        (r"\\(?:(g)cd|(l)cm) ?(?=\([^()]{0,80}[a-zA-Z])", r"\1\2_{0}"),
        (r"\\equiv(?!.{0,200}mod)", "="),
        (rf"(\A|, )({_NAME}) ?\([a-z]\) ?=", r"\1\2="),
        (r"\\frac ?(\\[a-z]++) ?(\d)", r"\\frac{\1}{\2}"),
        (r"(\\sqrt ?\[\d\]) ?(\d)", r"\1{\2}"),
        (
            r"(\\(?:sin|cos|tan|cot|sec|csc|ln) ?(?:\^\{?\d\}?)?) ?"
            r"(\d*+ ?(?:[a-z]|\\theta|\\alpha)) ?(?=\\cdot|\\times)",
            r"\1(\2)",
        ),
    )
)
# The parser learns each form when it first meets it, which takes up to a hundred times as long as any later time.
_COMMON_FORMS = (r"-\frac{1}{2}", r"2\frac{1}{3}", r"3\sqrt{2} + \pi", "(1, 2.5)", "y = 3x^2 - 1")


def load() -> None:
    """Imports the library, and builds its grammar. Raises FieldError if it is missing."""
    for text in _COMMON_FORMS:
        parsed(text)


@functools.lru_cache(256)
def parsed(text: str, folds_case: bool = True) -> Any:
    """A SymPy object, or None. Raises FieldError if the library is missing."""
    try:
        from latex2sympy2_extended import NormalizationConfig, latex2sympy, normalize_latex
        from latex2sympy2_extended.latex2sympy2 import ConversionConfig
        from math_verify.grader import should_treat_as_complex
    except ImportError:
        detail = "The `math` check needs its extra on the server: pip install math-verify"
        raise FieldError(detail, "no_check") from None
    if words_in(text) or _SIDE_BY_SIDE.search(text):
        return None
    for pattern, replacement in _GUARDS:
        text = pattern.sub(replacement, text)
    normal = NormalizationConfig(malformed_operators=True, nits=True, boxed="none")
    text = normalize_latex(as_latex(text), normal)
    text = _MIXED_NUMBER.sub(r"(\1+\2)", _REPEATING.sub(_as_fraction, text))
    text = _PRODUCT.sub(r"\1\\cdot ", text)
    options = {"normalization_config": None, "conversion_config": ConversionConfig(lowercase_symbols=folds_case)}
    # Of a chain of equations that cannot be parsed, the end is the value.
    is_chain = text.count("=") > 1 and "," not in text
    for attempt in (text, text.rpartition("=")[2]) if is_chain else (text,):
        # The library raises nothing narrower.
        with contextlib.suppress(Exception):
            return latex2sympy(attempt, is_real=not should_treat_as_complex(text), **options)
    return None


def _as_fraction(decimal: re.Match[str]) -> str:
    whole, fixed, period = decimal.groups()
    value = Fraction(f"0{whole}.{fixed}0") + Fraction(int(period), 10 ** len(fixed) * (10 ** len(period) - 1))
    return rf"(\frac{{{value.numerator}}}{{{value.denominator}}})"
