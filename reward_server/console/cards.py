"""A rollout as pages lay it out."""

import contextlib
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlencode

from reward_server import rewards
from reward_server.client._types import Item, Result
from reward_server.core.kind import Kind, PreparedRollout
from reward_server.core.samples import without_samples
from reward_server.core.tokens import clean
from reward_server.core.tools import Display
from reward_server.core.types import EARNED, Status
from reward_server.journal.reader import Place, Record
from reward_server.oversight.growth import pattern_of
from reward_server.oversight.index import Entry, Index
from reward_server.oversight.opinions import rollout_name
from reward_server.oversight.runs import run_id
from reward_server.rewards.transcript import EMPTY

_LEAD_CHARS = 200


class GradedItem(NamedTuple):
    """An item of a reference. `entry` is the part of the answer that earned its grade."""

    text: str
    weight: float
    grade: float | None
    entry: str
    reason: str


@dataclass(frozen=True)
class RolloutCard:
    """One rollout as a page shows it.

    `answer` is what was graded, and `terms` add up to the reward. An invalid row has only its result.
    """

    record: Record
    entry: Entry
    case: PreparedRollout | None
    answer: str
    display: Display
    reference: list[GradedItem]
    terms: list[tuple[str, float]]

    @property
    def result(self) -> Result:
        return self.record.result

    @property
    def has_reward(self) -> bool:
        """Whether its reward says something about the answer."""
        return self.result.status in EARNED

    @property
    def reason(self) -> str:
        return _in_words(self.result).replace("_", " ")

    @property
    def name(self) -> str:
        """It is the same for two equal answers of one group."""
        return rollout_name(self.record.rollout) if self.record.rollout else "invalid"

    @property
    def url(self) -> str:
        """It holds when the index is built again, as the line tells equal answers apart."""
        where = {"run": run_id(self.record.origin.run), "step": self.entry.step}
        return f"/console/rollout?{urlencode(where | {'rollout': self.name, 'line': self.entry.line})}"


def cards_at(index: Index, places: Iterable[Place]) -> dict[Place, RolloutCard]:
    """Those that can still be read."""
    entries = {entry.place: entry for entry in index.entries_at(places)}
    return {record.place: card_of(entries[record.place], record) for record in index.read(entries.values())}


def card_of(entry: Entry, record: Record) -> RolloutCard:
    if not (rollout := record.rollout):
        return RolloutCard(record, entry, None, "", Display(), [], [])
    result, case = record.result, rewards.prepare([rollout])[0]
    display, reference = graded_items(case.leading, record, result)
    terms = terms_of(result, case.kind) if result.status in EARNED else []
    return RolloutCard(
        record, entry, case, case.leading.answer.text or clean(rollout.response), display, reference, terms
    )


def graded_items(case: PreparedRollout, record: Record, result: Result) -> tuple[Display, list[GradedItem]]:
    """A case's items with their grades in this result, or without any if it has none."""
    verdict = record.verdicts.get(case.questions[0].digest) if case.questions else None
    display = case.kind.tools.display(without_samples(case), result, verdict)
    listed = display.entries
    entries = {n: f"{at}. {listed[at][:300]}" for n, at in display.matched.items() if at and at in listed}
    items: Sequence[Item] = result.items
    graded = [
        GradedItem(one.text, one.weight, one.grade, entries.get(n, ""), one.reason) for n, one in enumerate(items, 1)
    ]
    return display, graded or [GradedItem(text, weight, None, "", "") for text, weight in case.rollout.reference]


def shortened(text: str, most: int = 6000) -> str:
    """A text's start and end, where a page shows many."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n\n[… {len(text) - most:,} characters left out …]\n\n{text[-(most // 2) :]}"


def readable(arguments: str) -> str:
    """A tool call's arguments, with any letters that JSON has escaped written out."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.dumps(json.loads(arguments), ensure_ascii=False) if "\\u" in arguments else arguments
    return arguments


def pieces(text: str, phrases: Sequence[str] = (), found: str = "") -> list[str]:
    """A text, cut so that every second piece is one of the phrases, or what was searched for."""
    patterns = filter(None, [*(pattern_of(phrase).pattern for phrase in phrases), re.escape(found)])
    return re.split(f"({joined})", text, flags=re.IGNORECASE) if (joined := "|".join(patterns)) else [text]


def excerpt(text: str, phrases: Sequence[str] = (), found: str = "", most: int = 6000) -> list[str]:
    """So much of a text as `pieces`, from shortly before its first mark, as a reader may not scroll to that."""
    before, *marked = pieces(text, [] if found else phrases, found)
    start = max(0, len(before) - min(_LEAD_CHARS, most // 4)) if marked else 0
    own = text[start : start + most]
    return pieces("…" * (start > 0) + own + "…" * (start + most < len(text)), phrases, found)


def _in_words(result: Result) -> str:
    """Every kind has the released code for an empty answer, which is named after one task."""
    return "empty_answer" if result.reason == EMPTY else result.reason


def terms_of(result: Result, kind: Kind) -> list[tuple[str, float]]:
    """Signed terms that add up to the reward."""
    if result.status == Status.GATED:
        return [(f"gated: {_in_words(result)}", result.reward)]
    penalties = [(name, -result.metrics[name]) for name in rewards.penalty_names() if result.metrics[name]]
    name = kind.score_name
    score = result.metrics[name] if name else result.reward - sum(value for _, value in penalties)
    terms = [(name or "score", score)]
    if name and 0 < result.metrics["format_factor"] < 1:
        terms.append((result.reason, score * (result.metrics["format_factor"] - 1)))
    terms += penalties
    lift = result.reward - sum(value for _, value in terms)
    return [*terms, ("raised to the floor", lift)] if abs(lift) > 1e-9 else terms
