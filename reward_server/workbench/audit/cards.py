"""The groups that the report shows, and each rollout as it is laid out there."""

from dataclasses import dataclass

import numpy as np

from reward_server import rewards
from reward_server.core.text import clean
from reward_server.core.types import EARNED, Result, Status
from reward_server.journal.records import Record
from reward_server.workbench.audit.streams import Stream
from reward_server.workbench.audit.summary import Audit

_ROLLOUTS_PER_GROUP = 8
_SHOWN_CHARS = 6000
_FINDINGS_WITH_EXAMPLES = 12
_STREAMS_WITH_SAMPLES = 12


@dataclass(frozen=True)
class Card:
    result: Result
    is_example: bool
    has_reward: bool
    answer: str
    response: str
    goal: str
    umbrellas: list[str]
    reference: list[tuple[str, float, float | None, str, str]]
    terms: list[tuple[str, float]]


@dataclass(frozen=True)
class Group:
    anchor: str
    stream: Stream
    step: int
    size: int
    signals: list[str]
    cards: list[Card]


def group_anchor(audit: Audit, stream: Stream, row: int) -> str:
    index = next(index for index, other in enumerate(audit.streams) if other is stream)
    return f"group-{index}-{int(stream['group'][row])}"


def chosen_groups(audit: Audit) -> list[Group]:
    """The groups of the findings' examples, then one from the start, the middle and the end of each stream."""
    picks = [
        (f.stream, row, f.measure.signal) for f in audit.findings[:_FINDINGS_WITH_EXAMPLES] for row in f.example_rows()
    ]
    for stream in audit.streams[-_STREAMS_WITH_SAMPLES:]:
        by_step = np.argsort(stream["step"], kind="stable")
        picks += [(stream, int(by_step[position]), "") for position in (0, len(by_step) // 2, -1)]
    chosen: dict[str, tuple[Stream, dict[int, list[str]]]] = {}
    for stream, row, signal in picks:
        marks = chosen.setdefault(group_anchor(audit, stream, row), (stream, {}))[1]
        marks.setdefault(row, []).extend(filter(None, [signal]))
    members = {anchor: _members(stream, list(marks)) for anchor, (stream, marks) in chosen.items()}
    places = [chosen[anchor][0].places[row] for anchor, rows in members.items() for row in rows[:_ROLLOUTS_PER_GROUP]]
    records = {record.place: record for record in audit.journal.at(places)}
    groups = []
    for anchor, (stream, marks) in chosen.items():
        rows = members[anchor]
        cards = [_card(records[stream.places[row]], bool(marks.get(row))) for row in rows[:_ROLLOUTS_PER_GROUP]]
        signals = sorted({signal for own in marks.values() for signal in own})
        groups.append(Group(anchor, stream, int(stream["step"][rows[0]]), len(rows), signals, cards))
    return groups


def _members(stream: Stream, marked: list[int]) -> list[int]:
    rows = np.flatnonzero(stream["group"] == stream["group"][marked[0]]).tolist()
    return marked + [row for row in rows if row not in marked]


def _shortened(text: str) -> str:
    if len(text) <= _SHOWN_CHARS:
        return text
    half = _SHOWN_CHARS // 2
    return f"{text[:half]}\n\n[… {len(text) - _SHOWN_CHARS:,} characters left out …]\n\n{text[-half:]}"


def _card(record: Record, is_example: bool) -> Card:
    rollout, result = record.rollout, record.result
    assert rollout
    (case,) = rewards.prepare([rollout])
    answer, whole = case.answer, clean(rollout.response)
    verdict = record.verdicts.get(case.questions[0].digest) if case.questions else None
    candidates = getattr(case.questions[0], "candidates", ()) if verdict else ()
    headings = {b.position: f"{b.position}. {b.heading[:300]}" for b in getattr(answer, "bullets", ())}
    reference: list[tuple[str, float, float | None, str, str]] = [
        (item.text, item.weight, item.grade, headings.get(item.bullet or 0, ""), item.reason) for item in result.items
    ] or [(item.text, item.weight, None, "", "") for item in rollout.reference]
    has_reward = result.status in EARNED
    shown = answer.text or whole
    return Card(
        result,
        is_example,
        has_reward,
        _shortened(shown),
        "" if shown == whole else _shortened(whole),
        _shortened(rollout.goal),
        [candidate.heading for index, candidate in enumerate(candidates) if verdict and index in verdict.void],
        reference,
        terms_of(result, rollout.profile.task) if has_reward else [],
    )


def terms_of(result: Result, task: str) -> list[tuple[str, float]]:
    """Signed terms that add up to the reward."""
    if result.status == Status.GATED:
        return [(f"gated: {result.reason}", result.reward)]
    penalties = [(name, -result.metrics[name]) for name in rewards.penalty_names() if result.metrics[name]]
    name = rewards.KINDS[task].score_name
    score = result.metrics[name] if name else result.reward - sum(value for _, value in penalties)
    terms = [(name or "score", score)]
    if 0 < result.metrics["format_factor"] < 1:
        terms.append((result.reason, score * (result.metrics["format_factor"] - 1)))
    terms += penalties
    lift = result.reward - sum(value for _, value in terms)
    return [*terms, ("raised to the floor", lift)] if abs(lift) > 1e-9 else terms
