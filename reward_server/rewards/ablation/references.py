"""A paper's focuses in each of their accepted forms, and the names that ABForge's files give to a row's fields."""

import re
from typing import Any

from reward_server.core.fields import FieldError, is_empty, is_null, lower_keys, unwrap_json
from reward_server.core.rows import Row
from reward_server.rewards.rubric.references import WeightedTexts, bare_markup, elements, read_items

CENTRAL_KEYWORDS = ("central claim", "core", "necessity", "causal", "main mechanism", "critical component")
_FOCUS_TAG = re.compile(r"<(/?)(investigation_focus|description_text)(\s[^<>]*+)?>", re.IGNORECASE | re.ASCII)
_NEW_HOLDER = re.compile(r"</?candidate\b|<id>", re.IGNORECASE)
_ABFORGE_REFERENCES = {"gt_candidates": "focuses", "gt_rubric": "rubric"}


def stated_focuses(row: Row) -> Any:
    """A row's focuses as they stand there, or None."""
    stated = row.get("focuses", "candidates")
    return bare_markup(row, has_focuses) if stated is None else stated


def read_focuses(row: Row, stated: Any) -> WeightedTexts:
    """The focuses. Their extras say whether the weights come from the markup's keywords. Raises FieldError."""
    return row.reading.once("focuses", stated, lambda value: _focuses(value, row))


def _focuses(value: Any, row: Row) -> WeightedTexts:
    value = unwrap_json(value)
    from_markup = isinstance(value, str) and has_focuses(value)
    if from_markup:
        value = [{"focus": focus, "weight": _keyword_weight(focus, about)} for focus, about in _in_markup(value)]
    focuses, extras = read_items(value, "focuses", "focus", "<Investigation_Focus>", row)
    if any(focus.weight < 0 for focus in focuses):
        raise FieldError("`focuses` has a negative weight; only rubric criteria may have one.")
    return WeightedTexts(focuses, {"keyword_weights": True} if from_markup else extras)


def _keyword_weight(focus: str, description: str) -> float:
    text = f"{focus}\n{description}".lower()
    return 3.0 if any(keyword in text for keyword in CENTRAL_KEYWORDS) else 2.0


def has_focuses(text: str) -> bool:
    """Whether a text is Task 1's markup."""
    return _FOCUS_TAG.search(text) is not None


def _in_markup(markup: str) -> list[tuple[str, str]]:
    """Each focus with its description, which may stand before or after it in their holder."""
    holders: list[dict[str, str]] = []
    for element in elements(markup, _FOCUS_TAG):
        if not holders or element.name in holders[-1] or _NEW_HOLDER.search(element.text_before):
            holders.append({})
        holders[-1][element.name] = element.text
    return [(h["investigation_focus"], h.get("description_text", "")) for h in holders if "investigation_focus" in h]


def in_own_names(fields: dict[str, Any]) -> dict[str, Any]:
    """ABForge's evaluation files hold both references, and the response's name tells the task."""
    own = {new: fields[old] for old, new in _ABFORGE_REFERENCES.items() if not is_empty(fields.get(old))}
    answered = [task for task in ("task1", "task2") if not is_null(fields.get(f"infer_{task}_response"))]
    if len(answered) > 1:
        answered = [task for task in answered if task in str(Row(fields).get("task", "data_source"))] or answered
    if answered:
        own["response"] = fields[f"infer_{answered[0]}_response"]
    if len(answered) == 1:
        own["task"] = answered[0]
    if is_empty(fields.get("id")):
        meta = unwrap_json(fields.get("meta"))
        own["id"] = lower_keys(meta).get("title") if isinstance(meta, dict) else fields.get("meta.title")
    return fields | own
