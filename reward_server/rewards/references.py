"""Focuses and rubrics, in each of their accepted forms."""

import re
from collections.abc import Callable
from typing import Any

from reward_server.common.errors import quoted
from reward_server.core.fields import FieldError, is_empty, kind_of, lower_keys, unwrap_json, well_formed
from reward_server.core.rows import Row
from reward_server.core.types import Point
from reward_server.rewards import markup

CENTRAL_KEYWORDS = ("central claim", "core", "necessity", "causal", "main mechanism", "critical component")
LEVELS = {"critical": 3.0, "major": 2.0, "minor": 1.0}
MAX_WEIGHT = 1e12
_TEXT_KEYS = ("criterion", "description", "requirement", "text")
_COUNTER = re.compile(r"(?:^|_)(?:id|idx|index|num|number)$")
_MAX_TAGS = 8


def bare_markup(row: Row, is_markup: Callable[[str], bool]) -> str | None:
    """A reference that a trainer's label holds as markup, with no key around it."""
    return next((value for value in row.bare.values() if isinstance(value, str) and is_markup(value)), None)


def read_focuses(row: Row, stated: Any) -> tuple[tuple[Point, ...], bool]:
    """The focuses, and whether their weights come from the markup's keywords. Raises FieldError."""
    return row.reading.once("focuses", stated, lambda value: _focuses(value, row))


def read_rubric(row: Row, stated: Any) -> tuple[tuple[Point, ...], list[list[str]]]:
    """The criteria, and the tags of each if any has one. Raises FieldError."""
    return row.reading.once("rubric", stated, lambda value: _rubric(value, row))


def _focuses(value: Any, row: Row) -> tuple[tuple[Point, ...], bool]:
    value = unwrap_json(value)
    from_markup = isinstance(value, str) and markup.has_focuses(value)
    if from_markup:
        value = [{"focus": focus, "weight": _keyword_weight(focus, about)} for focus, about in markup.focuses(value)]
    focuses = _items(value, "focuses", "focus", "<Investigation_Focus>", row)
    if any(focus.weight < 0 for focus in focuses):
        raise FieldError("`focuses` has a negative weight; only rubric criteria may have one.")
    return focuses, from_markup


def _rubric(value: Any, row: Row) -> tuple[tuple[Point, ...], list[list[str]]]:
    value = unwrap_json(value)
    if isinstance(value, str) and markup.has_criteria(value):
        value = markup.criteria(value)
    if isinstance(value, dict):
        value = _from_columns(value)
    if isinstance(value, list) and len(value) <= row.reading.limits.items:
        value = [_in_own_names(lower_keys(entry), row) if isinstance(entry, dict) else entry for entry in value]
    criteria = _items(value, "rubric", "criterion", "<item>", row)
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
            row.reading.warnings.add(
                f"Criteria have no `weight`, so each weighs 1. If {quoted(key)} is the weight, rename it."
            )
    return fields | {"criterion": text, "weight": fields.get("score")}


def _keyword_weight(focus: str, description: str) -> float:
    text = f"{focus}\n{description}".lower()
    return 3.0 if any(keyword in text for keyword in CENTRAL_KEYWORDS) else 2.0


def _items(entries: Any, field: str, text_key: str, tag: str, row: Row) -> tuple[Point, ...]:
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


def _item(entry: Any, where: str, text_key: str) -> Point:
    text, weight = entry, 1.0
    if isinstance(entry, dict):
        fields = lower_keys(entry)
        text, weight = fields.get(text_key), _weight(fields, where)
    if not isinstance(text, str) or not text.strip():
        raise FieldError(f"{where} has no text; send a string, or an object whose `{text_key}` is one.")
    return Point(well_formed(text).replace("\r\n", "\n").strip(), weight)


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
