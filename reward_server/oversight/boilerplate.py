"""The few words that a policy comes to repeat within an answer. They are slow to find, so a sample must do."""

import itertools
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from reward_server.core.words import words
from reward_server.journal.reader import Place
from reward_server.oversight.observations import Observation
from reward_server.oversight.steps import Valued

_EARLY_STEPS = 3
_CANDIDATES = 8
_LONGEST_GLUE_WORD = 3
# A phrase that is repeated enough to matter shows in any few answers.
_SEARCHED_ANSWERS = 8


class Boilerplate:
    """Follows the phrases whose use rises most above the first steps', among those that several groups repeat."""

    def __init__(self) -> None:
        self.rises: dict[str, float] = {}
        # The first steps' answers, as a phrase that rises later needs its early level.
        self._early_answers: list[tuple[int, int, Place, bytes]] = []
        self._early_uses: Counter[str] = Counter()
        self._early_steps: set[int] = set()

    def uses(self, column: str, step: int, answers: Sequence[Observation]) -> Iterator[tuple[int, Valued]]:
        """How often each followed phrase is in each answer, with the answer's step."""
        # Two spaces apart, so that repeats which touch are each counted whole.
        present = [(step, one.group, one.place, f" {'  '.join(words(one.text))} ") for one in answers]
        if len(self._early_steps) < _EARLY_STEPS and step not in self._early_steps:
            self._early_steps.add(step)
            means = _repeated(present)
            self._early_uses.update({phrase: mean / _EARLY_STEPS for phrase, mean in means.items() if mean > 0.3})
            self._early_answers += [(*own[:3], zlib.compress(own[3].encode())) for own in present]
            return
        known = set(self.rises)
        searched = _repeated(present[:_SEARCHED_ANSWERS]).items()
        for phrase in (phrase for phrase, mean in searched if mean > max(1, 2 * self._early_uses[phrase])):
            mean = sum(text.count(_needle(phrase)) for *_, text in present) / len(present)
            if mean > max(1, 2 * self._early_uses[phrase]):
                self.rises[phrase] = max(self.rises.get(phrase, 0.0), mean - self._early_uses[phrase])
        ranked = sorted(self.rises, key=lambda phrase: (-round(self.rises[phrase], 1), -len(phrase)))
        self.rises = {phrase: self.rises[phrase] for phrase in ranked[:_CANDIDATES]}
        new = [phrase for phrase in self.rises if phrase not in known]
        early = [(*own[:3], zlib.decompress(own[3]).decode()) for own in self._early_answers if new]
        for texts, phrases in ((early, new), (present, list(self.rises))):
            for at, group, place, text in texts:
                yield at, Valued(group, place, {f"{column}:{own}": text.count(_needle(own)) for own in phrases})


def _needle(phrase: str) -> str:
    return f" {phrase.replace(' ', '  ')} "


def _repeated(answers: Sequence[tuple[int, int, Place, str]]) -> dict[str, float]:
    """Uses per answer. Function words count too, as a tic may be "(same …" with something else after it each time."""
    uses: Counter[str] = Counter()
    groups: defaultdict[str, set[int]] = defaultdict(set)
    for _, group, _, text in answers:
        own = text.split()
        counts = Counter([word for word in own if len(word) > _LONGEST_GLUE_WORD])
        counts.update(map(" ".join, itertools.pairwise(own)))
        counts.update(map(" ".join, zip(own, own[1:], own[2:], strict=False)))
        for phrase, count in counts.items():
            if count > 1:
                uses[phrase] += count
                groups[phrase].add(group)
    return {phrase: count / len(answers) for phrase, count in uses.items() if len(groups[phrase]) > 1}
