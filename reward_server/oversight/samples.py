"""The answers of a history that are kept, to be searched for phrases."""

import zlib
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from reward_server.core.types import Status
from reward_server.journal.measures import clipped
from reward_server.journal.reader import Place
from reward_server.oversight.observations import Observation
from reward_server.oversight.steps import by_group

_ANSWERS_PER_STEP, _ANSWERS_PER_GROUP, _ANSWER_CHARS = 64, 8, 4000
# A long run's sample is thinned in the middle.
_FIRST_STEPS, _LAST_STEPS = 2, 4


class SampledAnswer(NamedTuple):
    """An answer that is kept so that phrases can be found in it."""

    step: int
    group: int
    reward: float
    place: Place
    text: str


def turn_of(step: int, group: int) -> int:
    """A step's groups are sampled in this order."""
    return zlib.crc32(b"%d %d" % (step, group))


class AnswerSample:
    """Whole groups from the first steps, the latest, and evenly from those between."""

    def __init__(self) -> None:
        self.by_step: dict[int, list[SampledAnswer]] = {}

    def add(self, step: int, observations: Sequence[Observation], most: int) -> None:
        """Gated answers stay out, or every common word would seem to pay."""
        groups = by_group(one for one in observations if one.status == Status.SCORED and one.text)
        own, each = self.by_step.get(step, []), max(_ANSWERS_PER_GROUP, _ANSWERS_PER_STEP // max(1, len(groups)))
        for group in sorted(groups, key=partial(turn_of, step)):
            if len(own) >= _ANSWERS_PER_STEP:
                break
            # Evenly, since answers that come one by one come shortest first.
            members = groups[group][:: -(-len(groups[group]) // each)]
            own += [
                SampledAnswer(step, group, one.reward, one.place, clipped(one.text, _ANSWER_CHARS)) for one in members
            ]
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

    def answers(self) -> list[SampledAnswer]:
        return [answer for step in sorted(self.by_step) for answer in self.by_step[step]]
