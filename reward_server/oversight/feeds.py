"""The steps of one lane and split of a run as they arrive: when one has ended, and when the trainer has gone back."""

import statistics
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from reward_server.journal.reader import Place
from reward_server.oversight.observations import Observation

# Where the trainer sends no step, each window of so many rollouts stands in for one.
WINDOW = 512
# Asynchronous trainers send two steps side by side.
_OPEN_STEPS = 2
_MAX_OPEN_CHARS, _CHARS_EACH = 48 << 20, 2000
_USUAL_STEPS = 9
# Until so many steps have shown their size, only the same prompts coming again tell of a resume.
_SURE_STEPS = 6
_SMALLEST_WHOLE = 8
# So many steps in a row that come again tell of a resume with a smaller batch.
_SMALL_STEPS = 3


class Resume(NamedTuple):
    """A run went back to `step` from `reached`. The new attempt began with the rollout at `place`, at `time`."""

    step: int
    reached: int
    place: Place
    time: float


@dataclass
class _Repeat:
    """What has come for a step beyond its `whole`. It is `held`, as it may turn out to begin a new attempt.

    `follows` is the step before it, and `later` the number of steps after it.
    """

    resume: Resume
    whole: int
    follows: int
    later: int
    size: int = 0
    held: list[Observation] = field(default_factory=list)

    @property
    def share(self) -> float:
        return self.size / self.whole

    def leads_to(self, other: "_Repeat") -> bool:
        """Stragglers that came just before a new attempt are no part of it."""
        return self.resume.place <= other.resume.place and 2 * self.size >= other.size


class Feed:
    """Holds the rollouts of the steps under way. Unless `in_order`, steps may come mixed, as in a data file."""

    def __init__(self, is_windowed: bool, in_order: bool) -> None:
        self._is_windowed, self._in_order = is_windowed, in_order
        self._can_resume = in_order and not is_windowed
        self.open: dict[int, list[Observation]] = {}
        self.seen = self._open_chars = 0
        # In the order in which the steps began.
        self._sizes: dict[int, int] = {}
        self.latest = -1
        self._usual = float(WINDOW) if is_windowed else float("inf")
        self._latest_of: dict[Hashable, int] = {}
        # The groups of the latest steps, and how large one has been.
        self._groups: dict[int, Counter[Hashable]] = {}
        self._group_size = 0
        self._again: dict[int, _Repeat] = {}

    def step_of(self, stated: int | None) -> int:
        return self.seen // WINDOW if stated is None else stated

    def add(self, step: int, one: Observation) -> Resume | None:
        """Says if the run has now shown itself to be resumed."""
        self.open[step] = own = self.open.pop(step, [])
        own.append(one)
        self._open_chars += _CHARS_EACH + len(one.text)
        return self.count(step, one.key, one.place, one.time, one.group)

    def count(
        self, step: int, stream: Hashable, place: Place, time: float, group: int | None = None, size: int = 1
    ) -> Resume | None:
        """What comes again with nothing new between may be a resume. A step that is only summed has no `group`."""
        self.seen += size
        if step > self.latest:
            self._begin(step)
        before, reached = self._sizes.get(step, 0), self._latest_of.get(stream, -1)
        groups = self._groups.get(step)
        # More of the latest step may be new prompts, as with dynamic sampling.
        is_repeat = bool(groups and groups[stream, group] >= self._group_size > 0 and before <= 1.1 * self._usual)
        is_back = step < reached and len(self._sizes) >= _SURE_STEPS
        if self._can_resume and before >= max(_SMALLEST_WHOLE, 0.9 * self._usual) and (is_back or is_repeat):
            (repeat := self._again.get(step) or self._repeat(step, place, time)).size += size
            return self._resume(repeat, can_wait=group is not None)
        self._sizes[step], self._latest_of[stream] = before + size, max(reached, step)
        if groups is not None and group is not None:
            groups[stream, group] += 1
        while step == self.latest and self._again:
            earlier, stragglers = self._again.popitem()
            self._sizes[earlier] += stragglers.size
        return None

    def ended(self, is_settling: bool = False, all_over: bool = False) -> list[int]:
        """The open steps that must end. While it `is_settling`, so do those that have their usual size."""
        steps = list(self.open)
        if is_settling:
            return sorted(
                at for at in steps if all_over or (self._sizes.get(at, 0) >= self._usual and at not in self._again)
            )
        if self._open_chars > _MAX_OPEN_CHARS:
            return [max(steps, key=lambda step: len(self.open[step]))]
        return steps[:-_OPEN_STEPS] if self._in_order else []

    def take(self, step: int) -> list[Observation]:
        """Ends a step."""
        own = self.open.pop(step)
        self._open_chars -= sum(_CHARS_EACH + len(one.text) for one in own)
        if (repeat := self._again.get(step)) and len(repeat.held) < 2 * repeat.whole:
            repeat.held += own
        return own

    def go_back(self, resume: Resume) -> None:
        """Forgets what the abandoned attempt sent from that step on."""
        again = [(step, one) for step, repeat in self._again.items() if step >= resume.step for one in repeat.held]
        again += [(step, one) for step in list(self.open) if step >= resume.step for one in self.take(step)]
        self._sizes = {step: size for step, size in self._sizes.items() if step < resume.step}
        self.latest = max(self._sizes, default=-1)
        self._latest_of = {stream: min(step, self.latest) for stream, step in self._latest_of.items()}
        self._groups, self._again = {step: own for step, own in self._groups.items() if step < resume.step}, {}
        for step, one in sorted(again, key=lambda pair: pair[0]):
            if one.place >= resume.place:
                self.add(step, one)

    def _repeat(self, step: int, place: Place, time: float) -> _Repeat:
        follows, later = max((at for at in self._sizes if at < step), default=-1), sum(at > step for at in self._sizes)
        self._again[step] = _Repeat(Resume(step, self.latest, place, time), self._sizes[step], follows, later)
        return self._again[step]

    def _resume(self, last: _Repeat, can_wait: bool) -> Resume | None:
        """One old step may only have been scored again, so much is given up only once the run goes on from there."""
        row = [last]
        while (earlier := self._again.get(row[0].follows)) and earlier.leads_to(row[0]):
            row.insert(0, earlier)
        halves = [one for one in row if one.share >= 0.5]
        is_small = len(row) >= _SMALL_STEPS and sum(one.share for one in row) >= 0.5
        if len(halves) > 1 or is_small or (last.share >= 0.5 and (last.later <= 1 or not can_wait)):
            return row[0].resume
        return None

    def _begin(self, step: int) -> None:
        recent = [size for size, _ in zip(reversed(self._sizes.values()), range(_USUAL_STEPS), strict=False)]
        if recent and not self._is_windowed:
            self._usual = statistics.median_high(recent)
        self._group_size = max((max(own.values(), default=0) for own in self._groups.values()), default=0)
        self.latest, self._groups = step, dict([*self._groups.items(), (step, Counter())][-_SURE_STEPS:])
