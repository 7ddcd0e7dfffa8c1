"""The phrases whose use has grown most over a run, and whether they pay. They are found in a sample of its groups."""

import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reward_server.oversight.drift import Column, Series
from reward_server.oversight.growth import FEWEST_GROUPS, JOINING, Edges, pattern_of
from reward_server.oversight.samples import Answer

# The first fifth of the sample is its early part, and the last fifth its late part.
_EDGE_SHARE = 0.2
_MEASURED, _EXCERPT_CHARS = 10, 160


@dataclass(frozen=True)
class Phrase:
    """`early` and `late` are shares of the answers, and `curve` that share by step.

    `advantage` is the reward of answers with it, less that of the others in their group, over so many `groups`.
    `excerpt` is from the `example`: what comes before the phrase, the phrase, and what comes after.
    """

    text: str
    early: float
    late: float
    advantage: float
    error: float
    groups: int
    curve: Series
    example: Answer
    excerpt: tuple[str, str, str]

    @property
    def weight(self) -> float:
        return (self.late - self.early) * self.advantage

    @property
    def pays(self) -> bool:
        """Whether its advantage is beyond chance."""
        return self.groups >= FEWEST_GROUPS and self.advantage > max(1e-9, 3 * self.error)

    def to_json(self) -> dict[str, Any]:
        figures = {name: getattr(self, name) for name in ("early", "late", "advantage", "groups", "pays")}
        return {"phrase": self.text, **figures, "example": "".join(self.excerpt)}


def phrases_in(answers: Sequence[Answer]) -> list[Phrase]:
    """Those that have spread, by growth times advantage. The answers are in the order of their steps."""
    edge = int(_EDGE_SHARE * len(answers))
    if not edge or answers[edge - 1].step >= answers[-edge].step:
        return []
    early = [one for one in answers if one.step <= answers[edge - 1].step]
    late = [one for one in answers if one.step >= answers[-edge].step]
    grown = Edges(early, late).grown()
    # One that every late answer has shows its advantage only in the steps before.
    by_pay = sorted(grown, key=lambda one: -one.growth * _advantage(late, one.uses[len(early) :])[0])
    chosen = {one.tokens: None for one in (*by_pay[:_MEASURED], *sorted(grown, key=lambda o: -o.growth)[:_MEASURED])}
    lowered = [one.text.lower() for one in answers] if chosen else []
    found = (_measured(tokens, answers, lowered, len(early), len(late)) for tokens in chosen)
    return sorted(filter(None, found), key=lambda one: (-one.weight, one.early - one.late))


def _advantage(answers: Sequence[Answer], uses: Sequence[Any] | NDArray[np.bool_]) -> tuple[float, float, int]:
    """The mean over the groups that have answers with it and without, its standard error, and their number."""
    sides: defaultdict[tuple[int, int], tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for answer, is_used in zip(answers, uses, strict=True):
        sides[answer.step, answer.group][bool(is_used)].append(answer.reward)
    mixed = [(a, b) for a, b in sides.values() if a and b]
    if not mixed:
        return 0.0, 0.0, 0
    gaps: Column = np.array([statistics.fmean(b) - statistics.fmean(a) for a, b in mixed])
    weights: Column = np.array([len(a) * len(b) / (len(a) + len(b)) for a, b in mixed])
    mean = float(weights @ gaps / weights.sum())
    return mean, float(np.linalg.norm(weights * (gaps - mean)) / weights.sum()), len(mixed)


def _measured(
    tokens: tuple[str, ...], answers: Sequence[Answer], lowered: Sequence[str], early: int, late: int
) -> Phrase | None:
    own = list(tokens)
    for side in (0, -1):
        while own[side] in JOINING:
            own.pop(side)
    # The middle character keeps a full stop inside a phrase from being read as its end.
    pattern = re.compile(r"[^\S\n]*".join(pattern_of(token).pattern or re.escape(token) for token in own))
    found = list(map(pattern.search, lowered))
    uses = np.array([match is not None for match in found], dtype=float)
    # A letter that grows in lower case would shift the match.
    shown = [
        (one, m)
        for one, m, low in zip(answers[-late:], found[-late:], lowered[-late:], strict=True)
        if m and len(low) == len(one.text)
    ]
    if not shown:
        return None
    example, match = max(shown, key=lambda pair: pair[0].reward)
    text, (start, end) = example.text, match.span()
    excerpt = text[max(0, start - _EXCERPT_CHARS) : start], text[start:end], text[end : end + _EXCERPT_CHARS]
    curve = Series.of(np.column_stack([[one.step for one in answers], np.ones(len(uses)), uses, uses]))
    figures = float(uses[:early].mean()), float(uses[-late:].mean()), *_advantage(answers, uses > 0)
    return Phrase(excerpt[1], *figures, curve, example, excerpt)
