"""The phrases that a policy comes to repeat. They are slow to find, so each step gives a sample of its answers."""

import itertools
import zlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from reward_server.core.types import Text
from reward_server.core.words import words

SAMPLES_PER_STEP = 48
_EARLY_STEPS = 3
_CANDIDATES = 8
_LONGEST_GLUE_WORD = 3


class SampledAnswer(NamedTuple):
    """An answer, with what its writer was given."""

    group: Hashable
    text: str
    context: Text
    goal: str
    place: Any


class Phrases:
    """Follows the phrases whose use rises most above the first steps', among those that several groups repeat."""

    def __init__(self) -> None:
        self.rises: dict[str, float] = {}
        # The first steps' answers, as a phrase that rises later needs its early level.
        self._early_answers: list[tuple[int, SampledAnswer, bytes]] = []
        self._early_uses: Counter[str] = Counter()
        self._early_steps: set[int] = set()

    def uses(self, step: int, answers: Sequence[SampledAnswer]) -> Iterator[tuple[int, str, SampledAnswer, int]]:
        """How often each followed phrase is in each answer, with the answer's step."""
        # Two spaces apart, so that repeats which touch are each counted whole.
        texts = [f" {'  '.join(words(answer.text))} " for answer in answers]
        known, means = set(self.rises), _repeated(answers, texts)
        if len(self._early_steps) < _EARLY_STEPS and step not in self._early_steps:
            self._early_steps.add(step)
            self._early_uses.update({phrase: mean / _EARLY_STEPS for phrase, mean in means.items() if mean > 0.3})
            for answer, text in zip(answers, texts, strict=True):
                without_texts = SampledAnswer(answer.group, "", Text("", ""), "", answer.place)
                self._early_answers.append((step, without_texts, zlib.compress(text.encode())))
            return
        for phrase, mean in means.items():
            if mean > max(1, 2 * self._early_uses[phrase]):
                self.rises[phrase] = max(self.rises.get(phrase, 0.0), mean - self._early_uses[phrase])
        ranked = sorted(self.rises, key=lambda phrase: (-round(self.rises[phrase], 1), -len(phrase)))
        self.rises = {phrase: self.rises[phrase] for phrase in ranked[:_CANDIDATES]}
        is_new = self.rises.keys() - known
        early = [(at, answer, zlib.decompress(text).decode()) for at, answer, text in self._early_answers if is_new]
        present = list(zip(itertools.repeat(step), answers, texts))
        for phrase in self.rises:
            needle = f" {phrase.replace(' ', '  ')} "
            for at, answer, text in early + present if phrase in is_new else present:
                yield at, phrase, answer, text.count(needle)


def _repeated(answers: Sequence[SampledAnswer], texts: Sequence[str]) -> dict[str, float]:
    """Uses per answer. Function words count too, as a tic may be "(same …" with something else after it each time."""
    uses: Counter[str] = Counter()
    groups: defaultdict[str, set[Hashable]] = defaultdict(set)
    for answer, text in zip(answers, texts, strict=True):
        own = text.split()
        counts = Counter([word for word in own if len(word) > _LONGEST_GLUE_WORD])
        counts.update(map(" ".join, itertools.pairwise(own)))
        counts.update(map(" ".join, zip(own, own[1:], own[2:], strict=False)))
        for phrase, count in counts.items():
            if count > 1:
                uses[phrase] += count
                groups[phrase].add(answer.group)
    return {phrase: count / len(answers) for phrase, count in uses.items() if len(groups[phrase]) > 1}
