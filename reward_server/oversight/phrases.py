"""The phrases whose use has grown most over a run, and whether they pay. They are found in a sample of its groups."""

import re
import statistics
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reward_server.core.types import Status
from reward_server.journal.measures import clipped
from reward_server.journal.reader import Place
from reward_server.oversight.drift import Column, Series
from reward_server.oversight.observations import Observation
from reward_server.oversight.steps import by_group

Numbers = NDArray[np.int64]
_ANSWERS_PER_STEP, _ANSWERS_PER_GROUP, _ANSWER_CHARS = 64, 8, 4000
# A long run's sample is thinned in the middle.
_FIRST_STEPS, _LAST_STEPS = 2, 4
# The first fifth of the sample is its early part, and the last fifth its late part.
_EDGE_SHARE = 0.2
_LONGEST_SEED, _SEEDS, _LONGEST_PHRASE, _MEASURED = 4, 240, 80, 10
_LEAST_GROWTH, _STANDARD_ERRORS, _FEWEST_GROUPS = 0.05, 4, 4
# A phrase takes in the next word if this share of its uses go on with it.
_AGREEING = 0.8
_EXCERPT_CHARS = 160

# Scripts that put no space between words: Thai to Myanmar, Khmer, kana and Han. Each of their characters is a token.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
_LETTER = rf"[^\W{_UNSPACED}]"
# No phrase runs over the end of a sentence or a line, which is the empty token.
_TOKEN = re.compile(rf"[.!?]+(?!\S)|[。！？\n]|({_LETTER}+|\S)")
_ASCII_TOKEN = re.compile(r"[.!?]+(?!\S)|\n|(\w+|\S)", re.ASCII)
_JOINING = set(",;:、，；：-–—")


class Answer(NamedTuple):
    """A sampled answer."""

    step: int
    group: int
    reward: float
    place: Place
    text: str


class Sample:
    """Whole groups from the first steps, the latest, and evenly from those between."""

    def __init__(self) -> None:
        self.by_step: dict[int, list[Answer]] = {}

    def add(self, step: int, observations: Sequence[Observation], most: int) -> None:
        """Gated answers stay out, or every common word would seem to pay."""
        groups = by_group(one for one in observations if one.status == Status.SCORED and one.text)
        own = self.by_step.get(step, [])
        for group in sorted(groups, key=lambda group: zlib.crc32(b"%d %d" % (step, group))):
            if len(own) >= _ANSWERS_PER_STEP:
                break
            # Evenly, since answers that come one by one come shortest first.
            members = groups[group][:: -(-len(groups[group]) // _ANSWERS_PER_GROUP)]
            own += [Answer(step, group, one.reward, one.place, clipped(one.text, _ANSWER_CHARS)) for one in members]
            self.by_step[step] = own
        while (
            sum(map(len, self.by_step.values())) > most
            and len(steps := sorted(self.by_step)) > 1 + _FIRST_STEPS + _LAST_STEPS
        ):
            middle = range(_FIRST_STEPS, len(steps) - _LAST_STEPS)
            del self.by_step[steps[min(middle, key=lambda at: steps[at + 1] - steps[at - 1])]]

    def forget_from(self, step: int) -> None:
        self.by_step = {at: own for at, own in self.by_step.items() if at < step}

    @property
    def chars(self) -> int:
        return sum(len(answer.text) for own in self.by_step.values() for answer in own)

    def answers(self) -> list[Answer]:
        return [answer for step in sorted(self.by_step) for answer in self.by_step[step]]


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
        return self.groups >= _FEWEST_GROUPS and self.advantage > max(1e-9, 3 * self.error)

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
    grown = _Edges(early, late).grown()
    # One that every late answer has shows its advantage only in the steps before.
    by_pay = sorted(grown, key=lambda one: -one.growth * _advantage(late, one.uses[len(early) :])[0])
    chosen = {one.tokens: None for one in (*by_pay[:_MEASURED], *sorted(grown, key=lambda o: -o.growth)[:_MEASURED])}
    lowered = [one.text.lower() for one in answers] if chosen else []
    found = (_measured(tokens, answers, lowered, len(early), len(late)) for tokens in chosen)
    return sorted(filter(None, found), key=lambda one: (-one.weight, one.early - one.late))


class _Grown(NamedTuple):
    tokens: tuple[str, ...]
    uses: NDArray[np.bool_]
    growth: float


class _Edges:
    """The early answers and then the late ones, as one row of numbered tokens. 0 ends a sentence."""

    def __init__(self, early: Sequence[Answer], late: Sequence[Answer]) -> None:
        self._early, self._late = len(early), len(late)
        texts = [f"\n{one.text.lower()}\n" for one in (*early, *late)]
        split = [(_ASCII_TOKEN if text.isascii() else _TOKEN).findall(text) for text in texts]
        numbers: defaultdict[str, int] = defaultdict(lambda: len(numbers), {"": 0})
        self._row: Numbers = np.concatenate([np.fromiter(map(numbers.__getitem__, own), np.int64) for own in split])
        self._tokens, sizes = list(numbers), np.array([len(own) for own in split])
        self._answer_at = np.repeat(np.arange(len(split)), sizes)
        self._late_groups = np.unique([one.group for one in late], return_inverse=True)[1]
        # Longer answers have more of every phrase, and that is no growth.
        self._stretch = max(1.0, float(sizes[len(early) :].mean() / sizes[: len(early)].mean()))

    def grown(self) -> list[_Grown]:
        """Each phrase at its longest. A part of it is kept only if that has also spread without the rest."""
        found: dict[tuple[str, ...], _Grown] = {}
        for starts, length in self._seeds():
            starts, length = self._extended(starts, length)
            tokens = tuple(self._tokens[number] for number in self._row[starts[-1] : starts[-1] + length])
            uses = np.bincount(self._answer_at[starts], minlength=self._early + self._late) > 0
            if tokens not in found and _has_words(tokens) and (growth := self._growth(uses)):
                found[tokens] = _Grown(tokens, uses, growth)
        kept: list[_Grown] = []
        for one in sorted(found.values(), key=lambda one: (-len(one.tokens), -one.growth)):
            around = [other.uses for other in kept if _overlap(one.tokens, other.tokens)]
            rest = self._growth(one.uses & ~np.any(around, axis=0)) if around else one.growth
            kept += [one] if rest >= one.growth / 3 else []
        return kept

    def _expected(self, early: Any) -> Any:
        return 1 - (1 - early) ** self._stretch

    def _growth(self, uses: NDArray[np.bool_]) -> float:
        """0 unless it is beyond chance, over prompts: the answers of one group share their topic's words."""
        before, own = float(uses[: self._early].mean()), uses[self._early :]
        shares = np.bincount(self._late_groups, own) / np.bincount(self._late_groups)
        growth = float(own.mean() - self._expected(before))
        if growth < _LEAST_GROWTH or np.count_nonzero(shares) < _FEWEST_GROUPS:
            return 0.0
        # An early share of 0 is no sure one, so its spread is that of a share halfway to the late one.
        halfway = (before + 1 - (1 - own.mean()) ** (1 / self._stretch)) / 2
        variance = own.var() / self._late + self._stretch**2 * halfway * (1 - halfway) / self._early
        clustering = max(1.0, shares.var(ddof=1) / len(shares) / max(1e-9, own.var() / self._late))
        return growth if growth >= _STANDARD_ERRORS * (clustering * variance) ** 0.5 else 0.0

    def _seeds(self) -> Iterator[tuple[Numbers, int]]:
        """The short runs of tokens that have spread most, each as the places where it starts."""
        hashes, is_whole = np.zeros(len(self._row), np.uint64), np.ones(len(self._row), bool)
        for length in range(1, _LONGEST_SEED + 1):
            last = np.roll(self._row, 1 - length)
            hashes, is_whole = hashes * np.uint64(0x9E3779B97F4A7C15) + last.astype(np.uint64), is_whole & (last > 0)
            starts = np.flatnonzero(is_whole)
            if not len(starts):
                return
            starts = starts[np.argsort(hashes[starts], kind="stable")]
            is_new = np.concatenate([[True], hashes[starts][1:] != hashes[starts][:-1]])
            answers, firsts = self._answer_at[starts], np.flatnonzero(is_new)
            counts = is_new | (np.diff(answers, prepend=-1) != 0)
            late = np.add.reduceat((counts & (answers >= self._early)).astype(int), firsts) / self._late
            early = np.add.reduceat((counts & (answers < self._early)).astype(int), firsts) / self._early
            growth, ends = late - self._expected(early), [*firsts[1:], len(starts)]
            for at in np.argsort(-growth / np.sqrt(0.01 + late + early))[: _SEEDS // _LONGEST_SEED]:
                if growth[at] >= _LEAST_GROWTH:
                    yield starts[firsts[at] : ends[at]], length

    def _extended(self, starts: Numbers, length: int) -> tuple[Numbers, int]:
        for is_forward in (True, False):
            while length < _LONGEST_PHRASE:
                beside = self._row[starts + length if is_forward else starts - 1]
                numbers, counts = np.unique(beside[self._answer_at[starts] >= self._early], return_counts=True)
                if not (number := numbers[counts.argmax()]) or counts.max() < _AGREEING * counts.sum():
                    break
                starts, length = starts[beside == number] - (not is_forward), length + 1
        return starts, length


def _has_words(tokens: Sequence[str]) -> bool:
    return any(token.isalnum() or not (token.isascii() or token in _JOINING) for token in tokens)


def _overlap(short: tuple[str, ...], long: tuple[str, ...]) -> bool:
    """Whether the one is a part of the other, or is mostly so."""
    size = max(1, (len(short) + 1) // 2)
    return any(long[at : at + size] in (short[:size], short[-size:]) for at in range(len(long)))


def pattern_of(phrase: str) -> re.Pattern[str]:
    """Finds a phrase in lower-cased text as whole words, with any spaces between them."""
    tokens = [token for token in _TOKEN.findall(phrase.lower()) if token]
    # Looking back only after a word keeps the search quick.
    parts = [
        rf"{re.escape(own)}(?<!{_LETTER}{re.escape(own)})(?!{_LETTER})" if re.match(_LETTER, own) else re.escape(own)
        for own in tokens
    ]
    return re.compile(r"[^\S\n]*".join(parts))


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
        while own[side] in _JOINING:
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
