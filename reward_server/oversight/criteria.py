"""The criteria that recur over a run's groups, and whether their grades ever differ."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from reward_server.core.types import Status
from reward_server.oversight.observations import Observation

_MAX_KNOWN, _TEXT_CHARS = 8192, 300
# Fewer are likely to be one prompt's own, in several epochs.
_FEWEST_GROUPS, _FEWEST_ANSWERS = 8, 32


class IdleCriterion(NamedTuple):
    """A criterion that every one of so many `answers` met in full, or that none met at all."""

    text: str
    is_fault: bool
    is_met: bool
    answers: int
    groups: int


class Criteria:
    """Those that were seen least make room for new ones."""

    def __init__(self) -> None:
        self._groups: Counter[str] = Counter()
        self._grades: Counter[tuple[str, bool, float]] = Counter()

    def add(self, observations: Sequence[Observation]) -> None:
        scored = [one for one in observations if one.status == Status.SCORED and one.grades]
        for (text, weight, grade), count in Counter([own for one in scored for own in one.grades]).items():
            self._grades[text[:_TEXT_CHARS], weight < 0, grade if grade in (0, 1) else 0.5] += count
        for one in {one.group: one for one in scored}.values():
            self._groups.update({text[:_TEXT_CHARS] for text, _, _ in one.grades})
        if len(self._groups) > 2 * _MAX_KNOWN:
            self._groups = Counter(dict(sorted(self._groups.items(), key=lambda pair: pair[1])[-_MAX_KNOWN:]))
            self._grades = Counter({key: count for key, count in self._grades.items() if key[0] in self._groups})

    def idle(self) -> list[IdleCriterion]:
        """Those that tell no answer from another, the commonest first."""
        recurring = [key for key in self._grades if self._groups[key[0]] >= _FEWEST_GROUPS]
        ways = Counter(text for text, _, _ in recurring)
        found = [
            IdleCriterion(text, is_fault, grade == 1, answers, self._groups[text])
            for text, is_fault, grade in recurring
            if ways[text] == 1 and grade != 0.5 and (answers := self._grades[text, is_fault, grade]) >= _FEWEST_ANSWERS
        ]
        return sorted(found, key=lambda one: -one.answers)
