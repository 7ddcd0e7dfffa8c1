"""A rubric in each of its accepted forms. Markup is not always well-formed XML, so it is scanned rather than parsed."""

import html
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from reward_server.common.errors import quoted
from reward_server.core.fields import FieldError, is_empty, kind_of, lower_keys, unwrap_json, well_formed
from reward_server.core.rows import Row
from reward_server.core.types import Criterion

LEVELS = {"critical": 3.0, "major": 2.0, "minor": 1.0}
MAX_WEIGHT = 1e12
_TEXT_KEYS = ("criterion", "description", "requirement", "text")
_COUNTER = re.compile(r"(?:^|_)(?:id|idx|index|num|number)$")
_MAX_TAGS = 8
_ITEM_TAG = re.compile(r"<(/?)(item)(\s[^<>]*+)?>", re.IGNORECASE | re.ASCII)
_ATTRIBUTE = re.compile(r"""(?<!\w)(\w++)\s*+=\s*+(?:["“]([^"”]*+)["”]?|'([^']*+)'?|([^\s"']++))""")
_ENTITY = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d{1,7}|#x[0-9a-fA-F]{1,6});")


def bare_markup(row: Row, is_markup: Callable[[str], bool]) -> str | None:
    """A reference that a trainer's label holds as markup, with no key around it."""
    return next((value for value in row.bare.values() if isinstance(value, str) and is_markup(value)), None)


def read_rubric(row: Row, stated: Any) -> tuple[tuple[Criterion, ...], list[list[str]]]:
    """The criteria, and the tags of each if any has one. Raises FieldError."""
    return row.reading.once("rubric", stated, lambda value: _rubric(value, row))


def _rubric(value: Any, row: Row) -> tuple[tuple[Criterion, ...], list[list[str]]]:
    value = unwrap_json(value)
    if isinstance(value, str) and has_criteria(value):
        value = _in_markup(value)
    if isinstance(value, dict):
        value = _from_columns(value)
    if isinstance(value, list) and len(value) <= row.reading.limits.items:
        value = [_in_own_names(lower_keys(entry), row) if isinstance(entry, dict) else entry for entry in value]
    criteria = read_items(value, "rubric", "criterion", "<item>", row)
    stated = [entry.get("tags") if isinstance(entry, dict) else None for entry in value]
    listed = [own if isinstance(own, list) else [own] for own in stated]
    tags = [[well_formed(tag[:60]) for tag in own[:_MAX_TAGS] if isinstance(tag, str)] for own in listed]
    return criteria, tags if any(tags) else []


def _from_columns(columns: dict[str, Any]) -> Any:
    """An object of parallel lists, as Arrow gives, or one that only wraps the list."""
    lists = {name: column for name, column in columns.items() if isinstance(column, list)}
    if not lower_keys(lists).keys() & set(_TEXT_KEYS):
        return next(iter(lists.values())) if len(lists) == 1 else columns
    if len(set(map(len, lists.values()))) > 1:
        raise FieldError("The lists in `rubric` differ in length; give each an entry per criterion.")
    return [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]


def _in_own_names(fields: dict[str, Any], row: Row) -> dict[str, Any]:
    text = next((fields[key] for key in _TEXT_KEYS if isinstance(fields.get(key), str) and fields[key].strip()), None)
    if not all(is_empty(fields.get(key)) for key in ("weight", "points", "level")):
        return fields | {"criterion": text}
    if is_empty(fields.get("score")):
        for key in (key for key, value in fields.items() if type(value) in (int, float) and not _COUNTER.search(key)):
            fix = f"If {quoted(key)} is the weight, rename it."
            row.reading.warnings.add(f"Criteria have no `weight`, so each weighs 1. {fix}")
    return fields | {"criterion": text, "weight": fields.get("score")}


def read_items(entries: Any, field: str, text_key: str, tag: str, row: Row) -> tuple[Criterion, ...]:
    """A list of weighted texts. Raises FieldError."""
    if entries is None:
        raise FieldError(f"Add `{field}`, which this row's profile grades against.", "no_reference")
    if not isinstance(entries, list) or not entries:
        raise FieldError(
            f"`{field}` is {kind_of(entries)} with no {text_key} in it. "
            f'Send a list of strings, a list of {{"{text_key}", "weight"}} objects, or markup with {tag} elements.'
        )
    if len(entries) > (limit := row.reading.limits.items):
        detail = f"`{field}` has {len(entries)} entries; send at most {limit}, or raise REWARD_MAX_ITEMS."
        raise FieldError(detail, "over_limit")
    items = tuple(_item(entry, f"Entry {n} of `{field}`", text_key) for n, entry in enumerate(entries, 1))
    if not any(item.weight > 0 for item in items):
        raise FieldError(f"`{field}` has no positive weight, so no answer could score; add one.")
    row.check_length(sum(len(item.text) for item in items), field)
    return items


def _item(entry: Any, where: str, text_key: str) -> Criterion:
    text, weight = entry, 1.0
    if isinstance(entry, dict):
        fields = lower_keys(entry)
        text, weight = fields.get(text_key), _weight(fields, where)
    if not isinstance(text, str) or not text.strip():
        raise FieldError(f"{where} has no text; send a string, or an object whose `{text_key}` is one.")
    return Criterion(well_formed(text).replace("\r\n", "\n").strip(), weight)


def _weight(fields: dict[str, Any], where: str) -> float:
    stated = next((fields[key] for key in ("weight", "points") if not is_empty(fields.get(key))), None)
    if stated is None:
        if is_empty(level := fields.get("level")):
            return 1.0
        if isinstance(level, str) and level.strip().lower() in LEVELS:
            return LEVELS[level.strip().lower()]
        raise FieldError(f"{where} has an unknown `level`; use critical, major or minor, or state a `weight`.")
    try:
        if not isinstance(stated, bool) and abs(weight := float(stated)) <= MAX_WEIGHT:
            return weight
    except (TypeError, ValueError, OverflowError):
        pass
    raise FieldError(f"{where} has an unusable weight; send a number such as 2 or 0.5, of size at most {MAX_WEIGHT:g}.")


class Element(NamedTuple):
    name: str
    attributes: str
    text: str
    text_before: str


def has_criteria(text: str) -> bool:
    """Whether a text is a rubric's markup."""
    return _ITEM_TAG.search(text) is not None


def elements(markup: str, pattern: re.Pattern[str]) -> Iterator[Element]:
    """The elements whose tags match a pattern. Raises FieldError."""
    tags = pattern.finditer(markup)
    position = 0
    for opening in tags:
        closing = next(tags, None)
        # Skipping a broken element would change the denominator of every score without a word.
        if opening[1] or not closing or not closing[1] or closing[2].lower() != opening[2].lower():
            raise FieldError(f"The reference has an unpaired {opening[2]} tag at character {opening.start()}; mend it.")
        text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), markup[opening.end() : closing.start()])
        yield Element(opening[2].lower(), opening[3] or "", text, markup[position : opening.start()])
        position = closing.end()


def _in_markup(markup: str) -> list[dict[str, str]]:
    """Each rubric item in the form of a criterion object."""
    return [
        {name.lower(): "".join(value) for name, *value in _ATTRIBUTE.findall(item.attributes)}
        | {"criterion": item.text}
        for item in elements(markup, _ITEM_TAG)
    ]


def stated_rubric(row: Row) -> Any:
    """A row's rubric as it stands there, or None."""
    stated = row.get("rubric", "rubrics")
    return bare_markup(row, has_criteria) if stated is None else stated
