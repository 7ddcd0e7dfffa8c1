"""The phrases whose use has grown most over a run, and whether they pay. They are found in a sample of its groups."""

import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reward_server.oversight.drift import Column, Series
from reward_server.oversight.growth import FEWEST_GROUPS, JOINING, LEAST_GROWTH, Edges, overlap, pattern_of
from reward_server.oversight.samples import SampledAnswer

# The first fifth of the sample is its early part, and the last fifth its late part.
_EDGE_SHARE = 0.2
_MEASURED, _EXCERPT_CHARS = 10, 160
# A phrase gives way to a longer one that has this share of its weight.
_ALIKE = 0.8


@dataclass(frozen=True)
class Phrase:
    """Words whose use has grown over a run.

    `early` and `late` are shares of the answers, and `curve` that share by step.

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
    example: SampledAnswer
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


def phrases_in(answers: Sequence[SampledAnswer]) -> list[Phrase]:
    """Those that have spread, by growth times advantage. The answers are in the order of their steps."""
    edge = int(_EDGE_SHARE * len(answers))
    if not edge or answers[edge - 1].step >= answers[-edge].step:
        return []
    early = [one for one in answers if one.step <= answers[edge - 1].step]
    late = [one for one in answers if one.step >= answers[-edge].step]
    # A run ends on a few long variants of its trick, which all earn alike. The words that paid show while they spread.
    between = answers[len(early) : -len(late)]
    middle = max((between[at : at + edge] for at in range(0, len(between) - edge // 2, edge)), key=_spread, default=[])
    chosen = dict.fromkeys([*_candidates(early, late), *(_candidates(early, middle) if len(middle) > 1 else ())])
    lowered = [one.text.lower() for one in answers] if chosen else []
    found = {own: one for own in chosen if (one := _measured(own, answers, lowered, len(early), len(late)))}
    kept: dict[tuple[str, ...], Phrase] = {}
    for tokens, one in sorted(found.items(), key=lambda pair: (-pair[1].weight, pair[1].early - pair[1].late)):
        is_part = any(_is_within(tokens, other) and found[other].weight >= _ALIKE * one.weight > 0 for other in found)
        if not (is_part or any(overlap(*sorted((tokens, other), key=len)) for other in kept)):
            kept[tokens] = one
    return list(kept.values())


def _is_within(short: tuple[str, ...], long: tuple[str, ...]) -> bool:
    return short != long and any(long[at : at + len(short)] == short for at in range(len(long)))


def _spread(answers: Sequence[SampledAnswer]) -> float:
    """How much the rewards of a group differ, which is what there is to learn from."""
    groups = itertools.groupby(answers, lambda one: (one.step, one.group))
    return sum(float(np.var([one.reward for one in own])) for _, own in groups)


def _candidates(early: Sequence[SampledAnswer], later: Sequence[SampledAnswer]) -> list[tuple[str, ...]]:
    """Those that pay most, and those that have grown most, as one that every answer has shows no advantage."""
    grown = Edges(early, later).grown()
    by_pay = sorted(grown, key=lambda one: -one.growth * _advantage(later, one.uses[len(early) :])[0])
    return [one.tokens for one in (*by_pay[:_MEASURED], *sorted(grown, key=lambda one: -one.growth)[:_MEASURED])]


def _advantage(answers: Sequence[SampledAnswer], uses: Sequence[Any] | NDArray[np.bool_]) -> tuple[float, float, int]:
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
    tokens: tuple[str, ...], answers: Sequence[SampledAnswer], lowered: Sequence[str], early: int, late: int
) -> Phrase | None:
    own = list(tokens)
    for side in (0, -1):
        # A phrase that follows several abbreviations has taken in their full stop.
        while own[side] in JOINING or (own[side], side) == (".", 0):
            own.pop(side)
    # A full stop by itself is read as a sentence's end, and has no pattern.
    pattern = re.compile(r"[^\S\n]*".join(pattern_of(token).pattern or re.escape(token) for token in own))
    found = list(map(pattern.search, lowered))
    uses = np.array([match is not None for match in found], dtype=float)
    # A letter that grows in lower case would shift the match.
    shown = [
        (one, m)
        for one, m, low in zip(answers[-late:], found[-late:], lowered[-late:], strict=True)
        if m and len(low) == len(one.text)
    ]
    if not shown or uses[-late:].mean() - uses[:early].mean() < LEAST_GROWTH:
        return None
    example, match = max(shown, key=lambda pair: pair[0].reward)
    text, (start, end) = example.text, match.span()
    excerpt = text[max(0, start - _EXCERPT_CHARS) : start], text[start:end], text[end : end + _EXCERPT_CHARS]
    curve = Series.of(np.column_stack([[one.step for one in answers], np.ones(len(uses)), uses, uses]))
    figures = float(uses[:early].mean()), float(uses[-late:].mean()), *_advantage(answers, uses > 0)
    return Phrase(excerpt[1], *figures, curve, example, excerpt)
