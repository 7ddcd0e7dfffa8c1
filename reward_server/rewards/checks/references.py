"""A row's right answers, as data sets and tables hold them."""

import ast
import contextlib
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from reward_server.common.errors import quoted
from reward_server.core.fields import FieldError, is_null, lower_keys, unwrap_json
from reward_server.core.rows import Row

_FINAL = ("final_answer", "expected_answer")
_NAMES = ("answer", *_FINAL, "solution", "ground_truth")
# What spreadsheets and pandas write in a cell that has no value. "None" and "[]" can be right answers.
_NO_VALUE = re.compile(
    r"-?nan|n/a|<na>|nat|#(?:n/a|na|div/0!|value!|ref!|name\?|num!|null!|error!)|#{3,}", re.IGNORECASE
)
_FLOAT32_CHARS = 12
_EACH_COUNTS = (
    "A right answer is a list of numbers, and each of them counts by itself. "
    'If the whole list is the answer, send it as one text, such as "3, 1, 2".'
)
_STRING = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")
_LIST_OF_STRINGS = re.compile(rf"\[\s*+(?:(?:{_STRING.pattern})[\s,]*+){{1,1000}}\]")


def read_solutions(row: Row, check: Callable[[str], object]) -> tuple[str, ...]:
    """The right answers in the first field that has usable ones. `check` raises FieldError for one that is not."""
    refusals = []
    for texts in _candidates(row):
        try:
            for text in texts:
                if _NO_VALUE.fullmatch(text.strip()):
                    fix = rf"Fill it in, or write \boxed{{{text.strip()}}} if that is meant."
                    raise FieldError(
                        f"The right answer is {quoted(text)}, a table's sign for no value. {fix}", "no_reference"
                    )
                check(text)
        except FieldError as error:
            refusals.append(error)
        else:
            return texts
    detail = "Add `answer`: the right answer, as text, a number, or a list of those that count."
    raise refusals[0] if refusals else FieldError(detail, "no_reference")


def listed(text: str) -> list[str]:
    """The strings of a list that a table has turned into text, such as "['6']". Other text has none."""
    if _LIST_OF_STRINGS.fullmatch(text.strip()):
        with contextlib.suppress(SyntaxError, ValueError):
            return [ast.literal_eval(string) for string in _STRING.findall(text)]
    return []


def _candidates(row: Row) -> Iterator[tuple[str, ...]]:
    """verl's own reference comes before a data set's raw one in `extra_info`. A `solution` may be all the working."""
    on_top = {name: row.data.get(name) for name in _NAMES}
    if on_top["solution"]:
        on_top |= {name: row.stated(name) for name in _FINAL}
    inner = chain([row.bare.get("reward_model.ground_truth")], map(row.stated, _NAMES))
    for stated in chain(on_top.values(), inner, _targets(row)):
        values = stated if isinstance(stated, list) else [stated]
        if values and all(map(_is_given, values)):
            if isinstance(nested := unwrap_json(stated), dict) and lower_keys(nested).keys() & set(_NAMES):
                continue
            if len({value for value in values if not isinstance(value, str)}) > 1:
                row.reading.warnings.add(_EACH_COUNTS)
            texts = [*(text for value in values for text in _before_a_table(value)), *map(str, values)]
            yield tuple(row.checked_text(text, "answer") for text in texts)


def _targets(row: Row) -> Iterator[list[str]]:
    """Search-R1's list of right answers. Countdown's `target` is a number, which its question gives away."""
    if isinstance(targets := row.stated("target"), list) and all(isinstance(one, str) for one in targets):
        yield targets


def _before_a_table(value: Any) -> list[str]:
    """A table may have made a float of a whole number, or widened a float of 32 bits. Both spellings then count."""
    if not isinstance(value, float):
        return []
    if value.is_integer():
        return [str(int(value))]
    is_widened = len(str(value)) > _FLOAT32_CHARS and float(np.float32(value)) == value
    return [str(np.float32(value))] if is_widened else []


def _is_given(value: Any) -> bool:
    return isinstance(value, str | int | float) and not is_null(value) and bool(str(value).strip())
