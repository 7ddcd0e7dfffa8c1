"""A rubric in each of its accepted forms. Markup is not always well-formed XML, so it is scanned rather than parsed."""

import html
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from reward_server.common.errors import quoted
from reward_server.core.fields import FieldError, is_empty, kind_of, lower_keys, unwrap_json, well_formed
from reward_server.core.rows import Row
from reward_server.core.types import Criterion, Rollout
from reward_server.rewards.rubric.unread import note_on, unread_keys
from reward_server.rewards.rubric.weights import EXPECTS_NO, expects_no, must_pass, stated_weight, with_class

# The key in a rollout's `extras` for the texts of the criteria that an answer has to meet to earn anything.
MUST_PASS = "must_pass"
# And that for what its result is to say of keys that were not read.
UNREAD = "unread"
# All that a rubric puts there.
RUBRIC_EXTRAS = (MUST_PASS, UNREAD, "tags")
# What other data sets call `rubric`.
OTHER_NAMES = ("rubrics", "rubric_json")
_TEXT_KEYS = ("criterion", "description", "requirement", "text", "criteria", "question")
# Columns beside the rubric, in which a data set may keep its weights or its faults.
_WEIGHT_COLUMNS = ("weights", "points", "rubric_weights", "rubric_points", "negative_rubric", "negative_rubrics")
_FAULT_IN_TEXT = re.compile(r"\A\s*+(?:\[[-−]\d++\]|[(\[]?[-−]\d++ ?(?:points?|pts?)\b|pitfall criteri)", re.IGNORECASE)
_FAULT_AT_END = re.compile(
    r"[(\[](?:(?:weight|points?):? ?[-−]\d++|[-−]\d++ ?(?:points?|pts?|分))[)\]]\.?\s*+\Z", re.IGNORECASE
)
_MAX_TAGS = 8
_ITEM_TAG = re.compile(r"<(/?)(item)(\s[^<>]*+)?>", re.IGNORECASE | re.ASCII)
_ATTRIBUTE = re.compile(r"""(?<!\w)(\w++)\s*+=\s*+(?:["“]([^"”]*+)["”]?|'([^']*+)'?|([^\s"']++))""")
_ENTITY = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d{1,7}|#x[0-9a-fA-F]{1,6});")


class WeightedTexts(NamedTuple):
    """Weighted texts, and what else their entries said, for a rollout's `extras`."""

    items: tuple[Criterion, ...]
    extras: dict[str, Any]


def bare_markup(row: Row, is_markup: Callable[[str], bool]) -> str | None:
    """A reference that a trainer's label holds as markup, with no key around it."""
    return next((value for value in row.bare.values() if isinstance(value, str) and is_markup(value)), None)


def read_rubric(row: Row, stated: Any) -> WeightedTexts:
    """The criteria, with the tags of each if any has one. Raises FieldError."""
    columns = {name: column for name in _WEIGHT_COLUMNS if (column := row.get(name)) is not None}
    return row.reading.once("rubric", (stated, columns), lambda _: _rubric(stated, columns, row))


def _rubric(value: Any, columns: dict[str, Any], row: Row) -> WeightedTexts:
    value = unwrap_json(value)
    if isinstance(value, str) and has_criteria(value):
        value = _in_markup(value)
    value, beside = _from_columns(value) if isinstance(value, dict) else (value, {})
    if isinstance(value, list) and len(value) <= row.reading.limits.items:
        value = list(map(_in_own_names, value))
    if faults := next((name for name in columns if name.startswith("negative")), None):
        raise FieldError(f"`{faults}` is not read. Put its criteria in `rubric`, each with a negative `weight`.")
    criteria, extras = read_items(value, "rubric", "criterion", "<item>", row, beside | columns)
    entries = [entry if isinstance(entry, dict) else {} for entry in value]
    listed = [own if isinstance(own := entry.get("tags"), list) else [own] for entry in entries]
    tags = [[well_formed(tag[:60]) for tag in own[:_MAX_TAGS] if isinstance(tag, str)] for own in listed]
    needed = [text for (text, weight), entry in zip(criteria, entries, strict=True) if weight > 0 and must_pass(entry)]
    return WeightedTexts(
        criteria, extras | {name: own for name, own in (("tags", tags), (MUST_PASS, needed)) if any(own)}
    )


def _from_columns(columns: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The entries in an object of parallel lists, as Arrow gives, or in one that wraps the list; and its other keys."""
    lists = {name: column for name, column in columns.items() if isinstance(column, list)}
    beside = {name: value for name, value in columns.items() if name not in lists}
    texts = [column for name, column in lower_keys(lists).items() if name in (*_TEXT_KEYS, "title")]
    # Under `criteria` there may be texts, or the whole entries.
    if all(any(isinstance(text, dict) for text in column) for column in texts):
        # The list's own name may tell its direction, as "pitfalls" does.
        return (next(iter(lists.values())), beside | dict.fromkeys(lists, True)) if len(lists) == 1 else (columns, {})
    if len(set(map(len, lists.values()))) > 1:
        raise FieldError("The lists in `rubric` differ in length; give each an entry per criterion.")
    return [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)], beside


def _in_own_names(entry: Any) -> Any:
    """A table may have turned each entry into JSON text."""
    if not isinstance(stated := unwrap_json(entry), dict):
        return entry
    fields = lower_keys(stated)
    if isinstance(entry, str) and fields.keys().isdisjoint(_TEXT_KEYS):
        return entry
    texts = [fields.get(key) for key in _TEXT_KEYS]
    # Outside PRBench's form a title is a mere label, and grading on it would hide that the text was not found.
    if classed := with_class(fields):
        texts += [fields.get("title"), classed.get("criteria_description")]
    text = next((text for text in texts if isinstance(text, str) and text.strip()), None)
    has_weight = not all(is_empty(fields.get(key)) for key in ("weight", "points", "level"))
    return fields | {"criterion": text} | ({} if has_weight else {"weight": fields.get("score")})


def read_items(
    entries: Any, field: str, text_key: str, tag: str, row: Row, beside: dict[str, Any] | None = None
) -> WeightedTexts:
    """A list of weighted texts. `beside` is what else the object around the list holds. Raises FieldError."""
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
    read = [_item(entry, f"Entry {n} of `{field}`", text_key) for n, entry in enumerate(entries, 1)]
    items, unread = tuple(one.item for one in read), {key for one in read for key in one.unread}
    if not any(item.weight > 0 for item in items):
        raise FieldError(f"`{field}` has no positive weight, so no answer could score; add one.")
    row.check_length(sum(len(item.text) for item in items), field)
    unread.update(unread_keys(beside or {}, 1.0 if all(one.has_weight for one in read) else None, f"`{field}`"))
    if not unread:
        return WeightedTexts(items, {})
    row.reading.warnings.add(note := note_on(unread, field))
    return WeightedTexts(items, {UNREAD: note})


class _Entry(NamedTuple):
    item: Criterion
    has_weight: bool
    unread: list[str]


def _item(entry: Any, where: str, text_key: str) -> _Entry:
    fields = lower_keys(entry) if isinstance(entry, dict) else {text_key: entry}
    text, stated = fields.get(text_key), stated_weight(fields, where)
    if not isinstance(text, str) or not text.strip():
        raise FieldError(f"{where} has no text; send a string, or an object whose `{text_key}` is one.")
    others = {key: own for key, own in fields.items() if not (isinstance(own, str) and key in (text_key, *_TEXT_KEYS))}
    weight = 1.0 if stated is None else stated
    if stated is None and (sign := _FAULT_IN_TEXT.search(text[:40]) or _FAULT_AT_END.search(text[-40:])):
        fix = "Send an object with its `weight`, which is negative for a fault."
        raise FieldError(f"{where} has {quoted(sign[0])} in its text, which is not read, so harm could be paid. {fix}")
    if text_key == "criterion":
        others.pop("pass_criteria", None)
        # A negative weight has made a fault of it already.
        text = EXPECTS_NO + text.strip() if expects_no(fields, where) and weight >= 0 else text
    item = Criterion(well_formed(text).replace("\r\n", "\n").strip(), weight)
    return _Entry(item, stated is not None, list(unread_keys(others, stated, where)))


def with_unread(note: str | None, rollout: Rollout) -> str | None:
    """A result's note, with what there is to say of the reference's keys."""
    return f"{note or ''} {rollout.extras.get(UNREAD, '')}".strip() or None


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
    stated = row.get("rubric", *OTHER_NAMES)
    return bare_markup(row, has_criteria) if stated is None else stated
