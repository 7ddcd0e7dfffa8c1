"""The search for runs of words that more of the late answers have than of the early ones."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

from reward_server.oversight.samples import SampledAnswer

Numbers = NDArray[np.int64]
_LONGEST_SEED, _SEEDS, _LONGEST_PHRASE = 4, 240, 80
LEAST_GROWTH, FEWEST_GROUPS = 0.05, 4
# A deviance is about the square of a number of standard errors, and thousands of phrases are tried.
_LEAST_DEVIANCE, _FITTED_CHANCES = 20, 200
# A phrase takes in the next word if this share of its uses go on with it.
_AGREEING = 0.8

# Scripts that put no space between words: Thai to Myanmar, Khmer, kana and Han. Each of their characters is a token.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
_LETTER = rf"[^\W{_UNSPACED}]"
# A full stop ends no sentence after one of these words. The first stands for e.g., U.S. and their like.
_ABBREVIATED = r"[a-z]\.[a-z] ph\.d dr mr mrs ms prof st vs cf al etc approx fig eq"
_END = r"[.!?]+(?!\S)" + "".join(rf"(?<!(?<![a-z]){word}\.)" for word in _ABBREVIATED.split())
# No phrase runs over the end of a sentence or a line, which is the empty token.
_TOKEN = re.compile(rf"{_END}|[。！？\n]|({_LETTER}+|\S)")
_ASCII_TOKEN = re.compile(rf"{_END}|\n|(\w+|\S)", re.ASCII)
JOINING = set(",;:、，；：-–—")


class Grown(NamedTuple):
    tokens: tuple[str, ...]
    uses: NDArray[np.bool_]
    growth: float


class Edges:
    """The early answers and then the late ones, as one row of numbered tokens. 0 ends a sentence."""

    def __init__(self, early: Sequence[SampledAnswer], late: Sequence[SampledAnswer]) -> None:
        self._early, self._late = len(early), len(late)
        texts = [f"\n{one.text.lower()}\n" for one in (*early, *late)]
        split = [(_ASCII_TOKEN if text.isascii() else _TOKEN).findall(text) for text in texts]
        numbers: defaultdict[str, int] = defaultdict(lambda: len(numbers), {"": 0})
        self._row: Numbers = np.concatenate([np.fromiter(map(numbers.__getitem__, own), np.int64) for own in split])
        self._tokens, sizes = list(numbers), np.array([len(own) for own in split])
        self._answer_at = np.repeat(np.arange(len(split)), sizes)
        self._late_groups = np.unique([hash((one.step, one.group)) for one in late], return_inverse=True)[1]
        # Longer answers have more of every phrase, and that is no growth.
        self._stretch = max(1.0, float(sizes[len(early) :].mean() / sizes[: len(early)].mean()))

    def grown(self) -> list[Grown]:
        """Each phrase at its longest. A part of it is kept only if that has also spread without the rest."""
        found: dict[tuple[str, ...], Grown] = {}
        for starts, length in self._seeds():
            # Extending a seed only loses uses, and in a small source most seeds are in too few groups already.
            late = self._answer_at[starts] - self._early
            if np.count_nonzero(np.bincount(self._late_groups[late[late >= 0]])) < FEWEST_GROUPS:
                continue
            starts, length = self._extended(starts, length)
            tokens = tuple(self._tokens[number] for number in self._row[starts[-1] : starts[-1] + length])
            uses = np.bincount(self._answer_at[starts], minlength=self._early + self._late) > 0
            if tokens not in found and _has_words(tokens) and (growth := self._growth(uses)):
                found[tokens] = Grown(tokens, uses, growth)
        kept: list[Grown] = []
        for one in sorted(found.values(), key=lambda one: (-len(one.tokens), -one.growth)):
            around = [other.uses for other in kept if overlap(one.tokens, other.tokens)]
            rest = self._growth(one.uses & ~np.any(around, axis=0)) if around else one.growth
            kept += [one] if rest >= one.growth / 3 else []
        return kept

    def _expected(self, early: Any) -> Any:
        return 1 - (1 - early) ** self._stretch

    def _growth(self, uses: NDArray[np.bool_]) -> float:
        """0 unless it is beyond chance, over groups: the answers of one group share their topic's words."""
        before, own = float(uses[: self._early].mean()), uses[self._early :]
        shares = np.bincount(self._late_groups, own) / np.bincount(self._late_groups)
        growth = float(own.mean() - self._expected(before))
        if growth < LEAST_GROWTH or np.count_nonzero(shares) < FEWEST_GROUPS:
            return 0.0
        clustering = max(1.0, shares.var(ddof=1) / len(shares) / max(1e-9, own.var() / self._late))
        return growth if self._deviance(before, float(own.mean())) >= _LEAST_DEVIANCE * clustering else 0.0

    def _deviance(self, early: float, late: float) -> float:
        """How badly length alone explains both shares. A standard error would fail at an early share of 0."""
        chances = np.linspace(early, 1 - (1 - late) ** (1 / self._stretch), _FITTED_CHANCES)
        sides = (self._early, early, chances), (self._late, late, self._expected(chances))
        return 2 * float(np.min(sum(n * (rel_entr(seen, p) + rel_entr(1 - seen, 1 - p)) for n, seen, p in sides)))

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
                if growth[at] >= LEAST_GROWTH:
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
    return any(token.isalnum() or not (token.isascii() or token in JOINING) for token in tokens)


def overlap(short: tuple[str, ...], long: tuple[str, ...]) -> bool:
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
