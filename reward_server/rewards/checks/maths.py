"""Whether two answers are the same, as mathematics: as options, as words, or as values with their units."""

import functools
import re
from fractions import Fraction
from itertools import filterfalse, product

from reward_server.common.errors import quoted
from reward_server.core.fields import FieldError
from reward_server.rewards.checks.final_answer import Mark, final_answer
from reward_server.rewards.checks.means import LIBRARY, Means
from reward_server.rewards.checks.notation import Value, choice_in, readings, sides_of, spelling, tidy, words_in
from reward_server.rewards.checks.units import PERCENT, Unit

_LONGEST_CHARS = 4000
_MOST_WORDS = 3
# What data sets put where a problem has no final answer.
_NO_ANSWER = ("proof", "notfound", "null", "NULL", "NA", "todo", "TODO", "TBD")
_INTEGER_OR_DECIMAL = re.compile(r"-?\d{1,30}(?:\.\d{1,6})?")
_CLOCK = re.compile(r"0?(\d{1,2}):([0-5]\d(?::[0-5]\d)?)")
# A time of day, a date, a quotient with its remainder, and a range such as 10-20.
_NO_ARITHMETIC = re.compile(
    r"\d:\d\d\W{0,3}[AaPp][Mm]|\A(?:[\d.]++(?: ?- ?[\d.]++)++|\d\d?/\d\d?/\d{4}|\d++ ?[Rr] ?\d++)\Z"
)
# An integral, a limit, a sum, a product, a derivative, or a value that is yet to be put in.
_UNWORKED = re.compile(
    r"\\(?:o?i+nt|lim|sum|prod)|\\frac ?\{ ?(?:d|\\partial) ?(?:\^\S{1,3} ?)?\} ?\{ ?(?:d ?[\\a-z]|\\partial)"
    r"|[)\]](?:'|\^\{? ?\\prime)|\| ?_"
)
_SPACED_VARIABLE = re.compile(r"(?<=[\d}]) (?=(?:[a-zA-Z] ?){1,2}(?:\^\S{1,5})?\$?\Z)")
# What is left of GSM8K's "#### 18" in some copies of it.
_CUT_MARK = re.compile(r"\A#{1,3} ")
_UNFINISHED = re.compile(r"(?<!\^)[-+*/=^_\\]\Z")


def reference_of(stated: str) -> str:
    """A row's right answer, which may stand in a worked solution. Raises FieldError if it cannot be compared."""
    # A group may come one request at a time. A long text would keep too much memory.
    return (_reference_of if len(stated) <= _LONGEST_CHARS else _reference_of.__wrapped__)(stated)


@functools.lru_cache(1024)
def _reference_of(stated: str) -> str:
    marked = found if (found := final_answer(stated)) and found.mark != Mark.REMARK else None
    # A worked solution does not guess: in "x = -4 or \boxed{5}" it has chosen.
    marked = marked and marked._replace(parts=tuple(part for part in marked.parts if part not in marked.guesses))
    text = (
        (marked.as_list if marked.as_list and marked.parts[1:] else marked.text)
        if marked
        else _CUT_MARK.sub("", stated.strip())
    )
    if len(text) > _LONGEST_CHARS or _is_prose(tidied := tidy(text)):
        fix = r"Send the final answer alone or in \boxed{}, or use the `exact` check."
        raise FieldError(f"The right answer {quoted(stated)} is prose, and not mathematics. {fix}")
    is_broken = _UNFINISHED.search(tidied) or tidied.count("{") - tidied.count("\\{") > tidied.count("}")
    if is_broken or text in _NO_ANSWER or not re.search(r"\w|\\\{", tidied):
        raise FieldError(f"The right answer {quoted(stated)} cannot be read as mathematics. Send a number or LaTeX.")
    # In LaTeX a space means nothing, so "2 m" has a variable there. In a table's cell it has a unit.
    is_latex = (marked and marked.mark == Mark.BOX) or (text.startswith("$") and text.endswith("$"))
    return _SPACED_VARIABLE.sub("", text) if is_latex else text


def is_same(reference: str, given: str, means: Means = LIBRARY) -> bool:
    """Whether an answer equals the right one."""
    return len(given) <= _LONGEST_CHARS and _is_same(tidy(reference), tidy(given), means)


def is_understood(reference: str, means: Means = LIBRARY) -> bool:
    """Whether another way to write the right answer could pass. If not, it is compared as text."""
    values = next(readings(tidied := tidy(reference)))
    return _is_words(tidied) or bool(choice_in(tidied)) or all(means.can_read(one.latex) for one in values)


def _is_prose(text: str) -> bool:
    """A right answer may be a few words, or have one beside its mathematics. Units are not counted."""
    if choice_in(text):
        return False
    words = sum(len(words_in(value.latex)) for value in next(readings(text)))
    return words > (_MOST_WORDS if _is_words(text) else 1)


def _is_same(right: str, given: str, means: Means) -> bool:
    if not given or spelling(right) == spelling(given):
        return bool(given)
    right_choice, given_choice = choice_in(right), choice_in(given)
    if right_choice and (given_choice or not right_choice[1]):
        return right_choice[0] == (given_choice[0] if given_choice else given.upper())
    right, given = right_choice[1] if right_choice else right, given_choice[1] if given_choice else given
    if _is_words(right):
        return _letters(right) == _letters(given)
    return any(_are_same(*pair, means) for pair in product(readings(right, is_reference=True), readings(given)))


def _is_words(text: str) -> bool:
    """Capitals such as ACB name points or options, in an order that matters."""
    return not re.search(r"[\d\\=+^_/*(<>]", text) and bool(words_in(text) or re.fullmatch(r"[A-Z]{3,}", text))


def _letters(text: str) -> str:
    return "".join(re.findall(r"\w", spelling(text))).casefold()


def _are_same(right: list[Value], given: list[Value], means: Means) -> bool:
    right_units, given_units = ({value.unit for value in own if value.unit != Unit()} for own in (right, given))
    if len(right_units) > 1 and len(right) == len(given):
        return all(_are_same([one], [other], means) for one, other in zip(right, given, strict=True))
    if not all(one.agrees_with(other) for one, other in product(right_units, given_units)):
        return False
    if _equal(right, given, means):
        return True
    has_percent = [any(unit.measure == PERCENT for unit in units) for units in (right_units, given_units)]
    return has_percent[0] != has_percent[1] and _equal([*map(_as_share, right)], [*map(_as_share, given)], means)


def _as_share(value: Value) -> Value:
    name, equals, number = value.latex.rpartition("=")
    return value._replace(latex=rf"{name}{equals}\frac{{{number}}}{{100}}") if value.unit.measure == PERCENT else value


def _without_working(value: Value) -> Value:
    """An equation without the sides that are yet to be worked out, unless it ends on one."""
    *before, last = sides_of(value.latex)
    return value._replace(latex="=".join([*filterfalse(_UNWORKED.search, before), last]).strip())


def _joined(values: list[Value]) -> str:
    return values[0].latex + "".join(f" {value.joiner} {value.latex}" for value in values[1:])


def _equal(expected: list[Value], found: list[Value], means: Means) -> bool:
    # In a list, the left sides tell the values apart.
    expected = expected if expected[1:] else [_without_working(expected[0])]
    if not _UNWORKED.search(right := _joined(expected)):
        found = [*map(_without_working, found)]
        if _UNWORKED.search(_joined(found)):
            return False
    given = _joined(found)
    if spelling(right) == spelling(given):
        return True
    if _INTEGER_OR_DECIMAL.fullmatch(right) and _INTEGER_OR_DECIMAL.fullmatch(given):
        return Fraction(right) == Fraction(given)
    if (right_time := _CLOCK.fullmatch(right)) and (given_time := _CLOCK.fullmatch(given)):
        return right_time.groups() == given_time.groups()
    if _NO_ARITHMETIC.search(right):
        return False
    # Case tells symbols apart only where the right answer has both, as in R - r.
    letters = set(re.findall(r"[a-zA-Z]", re.sub(r"\\[a-zA-Z]++", "", right)))
    return means.are_equal(expected, found, folds_case=len(letters) == len({letter.lower() for letter in letters}))
