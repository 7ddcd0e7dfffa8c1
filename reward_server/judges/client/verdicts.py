"""The judge's reply, read strictly: what is incomplete is never repaired."""

import json
import re
from typing import Any

from reward_server.core.fields import well_formed
from reward_server.core.types import Match, Question, Task, Verdict

_OBJECT_START = re.compile(r'\{\s*+"')
_DECODER = json.JSONDecoder(strict=False)
# Each false start may read to the end of the text, so their number bounds the time.
_MAX_FALSE_STARTS = 200
_MAX_REASON_CHARS = 600


class UnusableVerdict(Exception):
    """Says what is wrong, in words for the judge. It never quotes the reply."""


def read_verdict(content: str, question: Question, model: str = "", paper_shortened: bool = False) -> Verdict:
    matching = question.task is Task.FOCUSES
    key = "focuses" if matching else "criteria"
    reply = _last_verdict(content, key)
    rows = _rows(reply[key], key, len(question.items))
    bullets = len(question.candidates)
    matches = []
    for item, row in enumerate(rows):
        grades = _matches(row, bullets) if matching else {0: _grade(row.get("score"))}
        matches += [Match(item, candidate, grade) for candidate, grade in sorted(grades.items()) if grade]
    listed = _list(reply.get("umbrella"), "umbrella") if matching else []
    umbrellas = sorted({_index(bullet, bullets, "an id in umbrella") for bullet in listed})
    reasons = [row.get("reason") for row in rows]
    kept = tuple(well_formed(reason[:_MAX_REASON_CHARS]) if isinstance(reason, str) else "" for reason in reasons)
    return Verdict(tuple(matches), kept, tuple(umbrellas), model, paper_shortened)


def _last_verdict(content: str, key: str) -> dict[str, Any]:
    verdict, verdict_end, position, false_starts = None, 0, 0, 0
    while false_starts < _MAX_FALSE_STARTS and (start := _OBJECT_START.search(content, position)):
        try:
            found, position = _DECODER.raw_decode(content, start.start())
        except (ValueError, RecursionError):
            position = start.end()
            false_starts += 1
            continue
        if key in found:
            verdict, verdict_end = found, position
    # A whole draft must not stand in for a final verdict that is broken.
    if verdict is None or re.search(rf'"{key}"\s*+:', content[verdict_end:]):
        raise UnusableVerdict(f'it does not end with a complete JSON object that has "{key}"')
    return dict(verdict)


def _rows(listed: Any, key: str, count: int) -> list[dict[str, Any]]:
    rows = _objects(listed, key)
    by_index = {_index(row.get("id"), count, f"an id in {key}"): row for row in rows}
    if not len(rows) == len(by_index) == count:
        raise UnusableVerdict(f"{key} must have each id from 1 to {count} exactly once")
    return [by_index[index] for index in range(count)]


def _matches(row: dict[str, Any], bullets: int) -> dict[int, float]:
    if "matches" not in row:
        raise UnusableVerdict("each focus must have matches, even if the list is empty")
    grades: dict[int, float] = {}
    for match in _objects(row["matches"], "matches"):
        grade = _grade(match.get("score"))
        if grades.setdefault(_index(match.get("bullet"), bullets, "a bullet id"), grade) != grade:
            raise UnusableVerdict("a bullet has two different scores for one focus")
    return grades


def _list(value: Any, name: str) -> list[Any]:
    if value is not None and not isinstance(value, list):
        raise UnusableVerdict(f"{name} must be a list")
    return value or []


def _objects(value: Any, name: str) -> list[dict[str, Any]]:
    entries = _list(value, name)
    if not all(isinstance(entry, dict) for entry in entries):
        raise UnusableVerdict(f"{name} must be a list of objects")
    return entries


def _number(value: Any) -> float | None:
    try:
        return None if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _index(value: Any, count: int, name: str) -> int:
    number = _number(value)
    if number is None or not number.is_integer() or not 1 <= number <= count:
        raise UnusableVerdict(f"{name} is not a whole number from 1 to {count}")
    return int(number) - 1


def _grade(value: Any) -> float:
    number = _number(value)
    if number is None or number not in (0, 0.5, 1):
        raise UnusableVerdict("a score is not 0, 0.5 or 1")
    return number
