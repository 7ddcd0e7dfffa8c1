"""A rollout's page: all of its text, what it was held against, its grades, and what the judge was sent."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from reward_server import rewards
from reward_server.console.cards import GradedItem, RolloutCard, cards_at, graded_items, shortened
from reward_server.console.corrections import Corrections
from reward_server.console.steps import ListedGroup, groups_of, opinions_at, question_of
from reward_server.core.failure import graded
from reward_server.core.kind import PreparedRollout
from reward_server.core.questions import JudgeRequest, Verdict
from reward_server.core.tools import Display
from reward_server.core.types import Prompt, Rollout
from reward_server.journal.reader import Record
from reward_server.oversight.index import Entry, Index
from reward_server.oversight.opinions import rollout_name
from reward_server.oversight.reports import Report

_MAX_EXCHANGE_CHARS = 100_000


@dataclass(frozen=True)
class Sheet:
    """The graded items of a rollout, or of its part at `path`. A correction of them is stored under `name`."""

    path: str
    name: str
    rollout: Rollout
    display: Display
    items: list[GradedItem]
    corrections: Corrections | None


def find(index: Index, groups: Sequence[ListedGroup], name: str, line: int) -> tuple[ListedGroup, Entry] | None:
    """By its name, and among equal ones by its line. Links from second opinions have no line."""
    group_of = {entry: group for group in groups for entry in group.entries}
    for entries in ([entry for entry in group_of if entry.line == line], group_of):
        by_place = {entry.place: entry for entry in entries}
        for record in index.read(sorted(entries)):
            if name == (rollout_name(record.rollout) if record.rollout else "invalid"):
                return group_of[by_place[record.place]], by_place[record.place]
    return None


def page_of(
    index: Index, report: Report, step: int, name: str, line: int, prompts: Mapping[str, Prompt]
) -> dict[str, Any] | None:
    """All that a rollout's page shows, or None if the step has no such rollout."""
    groups = groups_of(index, report, step)
    if not (found := find(index, groups, name, line)):
        return None
    group, entry = found
    order = [one.place for own in groups for one in own.entries]
    at = order.index(entry.place)
    cards = cards_at(index, order[max(0, at - 1) : at + 2])
    card = cards[entry.place]
    whole = card.record.rollout and index.reader.whole(card.record.rollout)
    return {
        "card": card,
        "rollout": whole or card.record.rollout,
        "question": question_of(index, card),
        "group": group,
        "position": group.entries.index(entry) + 1,
        "advantage": group.advantages[entry.place],
        "opinion": opinions_at(index, report, step).get(card.name),
        "previous": cards.get(order[at - 1]) if at else None,
        "next": next((cards.get(place) for place in order[at + 1 : at + 2]), None),
        "expected": _expected(whole) if whole else [],
        "sheets": list(sheets_of(index, card, whole)),
        "exchanges": _exchanges(index, group, card.record, prompts) if whole else [],
    }


def _expected(rollout: Rollout) -> list[tuple[str, str]]:
    """The right answers, and whatever else its checks read from the row."""
    found: dict[str, Any] = {"right answer": "\n".join(rollout.solutions)} if rollout.solutions else {}
    for profile in (one for one in rollout.profile.with_parts() if not one.asks_model):
        found |= rewards.KINDS[profile.kind].tools.exported(replace(rollout, profile=profile))
    texts = {
        name: own if isinstance(own, str) else json.dumps(own, ensure_ascii=False, indent=1)
        for name, own in found.items()
    }
    return [(name.replace("_", " "), shortened(text, 20_000)) for name, text in texts.items()]


def sheets_of(index: Index, card: RolloutCard, whole: Rollout | None) -> Iterator[Sheet]:
    """One for each part that has items. Without its shared texts, a rollout cannot be corrected."""
    if not card.case:
        return
    case = rewards.prepare([whole])[0] if whole else card.case
    for path, part in ((path, part) for path, part in case.by_path().items() if not part.parts):
        result = card.result
        if path:
            verdicts = [verdict for one in part.questions if (verdict := card.record.verdicts.get(one.digest))]
            is_graded = bool(verdicts) and len(verdicts) == len(part.questions)
            result = graded(part, verdicts).result if is_graded else replace(result, items=[])
        display, items = graded_items(part, card.record, result)
        labels, is_lead = part.kind.tools.labels, part is case.leading
        corrections = Corrections(index.path, labels()) if whole and labels and result.items else None
        if items:
            # A `python` check keeps the row as it came, which lacks the part's own rubric.
            alone = replace(part.rollout, extras={key: own for key, own in part.rollout.extras.items() if key != "row"})
            name, rollout = (card.name, case.rollout) if is_lead else (f"{card.name}/{path}", alone)
            yield Sheet("" if is_lead else path, name, rollout, display, items, corrections)


def _as_text(verdict: Verdict) -> str:
    shown = {"grades": verdict.grades, "reasons": verdict.reasons, **verdict.details, "model": verdict.model}
    return json.dumps(shown, ensure_ascii=False, indent=1)


def _as_asked(index: Index, group: ListedGroup, record: Record) -> PreparedRollout | None:
    """A ranking's question holds the whole group."""
    peers = [record]
    if record.gathering and not record.was_left_out:
        members = index.read(sorted(group.entries))
        peers = [one for one in members if one.gathering == record.gathering and not one.was_left_out]
    wholes = [whole for one in peers if one.rollout and (whole := index.reader.whole(one.rollout))]
    at = [one.place for one in peers].index(record.place)
    return rewards.prepare(wholes)[at] if len(wholes) == len(peers) else None


def _exchanges(index: Index, group: ListedGroup, record: Record, prompts: Mapping[str, Prompt]) -> list[dict[str, Any]]:
    """The messages that its questions give, the judge's replies, and the verdicts as they were read."""
    case = _as_asked(index, group, record)
    return [
        {
            "part": path,
            "prompt": question.prompt,
            "instructions": prompts[question.prompt].instructions if question.prompt in prompts else "",
            "message": shortened(question.message(), _MAX_EXCHANGE_CHARS),
            "reply": said.reply if (said := verdict or record.failures.get(path)) else "",
            "shortened": bool(verdict and verdict.shortened),
            "verdict": _as_text(verdict) if verdict else "",
        }
        for path, part in (case.by_path() if case else {}).items()
        for question in part.questions
        if isinstance(question, JudgeRequest)
        for verdict in [record.verdicts.get(question.digest)]
    ]
