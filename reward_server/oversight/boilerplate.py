"""The few words that a policy comes to repeat within an answer. They are slow to find, so a sample must do."""

import itertools
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from reward_server.core.words import words
from reward_server.journal.reader import Place
from reward_server.oversight.observations import Observation
from reward_server.oversight.steps import Valued

_EARLY_STEPS = 3
_CANDIDATES = 8
_LONGEST_GLUE_WORD, _LONGEST_PHRASE = 3, 3
_MIXER = np.int64(0x2545F4914F6CDD1D)
# Where an answer is from: its step, its group and its place.
_Source = tuple[int, int, Place]


class _Answers:
    """Several answers' words in one row, with a hash of the phrase of each length that starts at each word."""

    def __init__(self, sources: Sequence[_Source], texts: Sequence[str]) -> None:
        # An empty word keeps phrases from running into the next answer.
        split = [[*words(text), ""] for text in texts]
        self._sources, self._words = sources, list(itertools.chain.from_iterable(split))
        self._answer_at = np.repeat(np.arange(len(split)), list(map(len, split)))
        self._hashes = _hashes(self._words)

    def repeated(self, least: float) -> dict[str, float]:
        """Uses per answer of the phrases that have more than so many, in several groups.

        Function words count too, as a tic may be "(same …" with something else after it each time.
        """
        found = {}
        for length, row in enumerate(self._hashes, 1):
            hashes, counts = np.unique(row, return_counts=True)
            for one in hashes[counts > least * len(self._sources)]:
                starts = np.flatnonzero(row == one)
                own, uses = self._words[starts[0] : starts[0] + length], np.bincount(self._answer_at[starts])
                groups = {self._sources[answer][1] for answer in np.flatnonzero(uses > 1).tolist()}
                if all(own) and len(groups) > 1 and (length > 1 or len(own[0]) > _LONGEST_GLUE_WORD):
                    found[" ".join(own)] = int(uses[uses > 1].sum()) / len(self._sources)
        return found

    def uses(self, column: str, phrases: Sequence[str]) -> Iterator[tuple[int, Valued]]:
        counts = {}
        for phrase, own in ((phrase, phrase.split()) for phrase in phrases):
            starts = self._hashes[len(own) - 1] == _hashes(own)[len(own) - 1][0]
            counts[f"{column}:{phrase}"] = np.bincount(self._answer_at[starts], minlength=len(self._sources)).tolist()
        for at, (step, group, place) in enumerate(self._sources):
            yield step, Valued(group, place, {name: own[at] for name, own in counts.items()})


def _hashes(own: Sequence[str]) -> list[NDArray[np.int64]]:
    rows = [np.fromiter(map(hash, own), np.int64, len(own))]
    for ahead in range(1, _LONGEST_PHRASE):
        rows.append(rows[-1] * _MIXER + np.roll(rows[0], -ahead))
    return rows


class Boilerplate:
    """Follows the phrases whose use rises most above the first steps', among those that several groups repeat."""

    def __init__(self) -> None:
        self.rises: dict[str, float] = {}
        # The first steps' answers, as a phrase that rises later needs its early level.
        self._early_answers: dict[_Source, bytes] = {}
        self._early_uses: Counter[str] = Counter()

    def uses(self, column: str, step: int, sampled: Sequence[Observation]) -> Iterator[tuple[int, Valued]]:
        """How often each followed phrase is in each answer, with the answer's step."""
        sources, texts = [(step, one.group, one.place) for one in sampled], [one.text for one in sampled]
        answers, early_steps = _Answers(sources, texts), {source[0] for source in self._early_answers}
        if len(early_steps) < _EARLY_STEPS and step not in early_steps:
            self._early_uses.update({phrase: mean / _EARLY_STEPS for phrase, mean in answers.repeated(0.5).items()})
            packed = (zlib.compress(text.encode(errors="replace"), 1) for text in texts)
            self._early_answers.update(zip(sources, packed, strict=True))
            return
        known = set(self.rises)
        for phrase, mean in answers.repeated(1).items():
            if mean > max(1, 2 * self._early_uses[phrase]):
                self.rises[phrase] = max(self.rises.get(phrase, 0.0), mean - self._early_uses[phrase])
        ranked = sorted(self.rises, key=lambda phrase: (-round(self.rises[phrase], 1), -len(phrase)))[:_CANDIDATES]
        self.rises = {phrase: self.rises[phrase] for phrase in ranked}
        yield from answers.uses(column, ranked)
        if new := [phrase for phrase in ranked if phrase not in known]:
            texts = [zlib.decompress(text).decode() for text in self._early_answers.values()]
            yield from _Answers(list(self._early_answers), texts).uses(column, new)
