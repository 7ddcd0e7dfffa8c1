"""One history of a run, as sums by step. Each lane, split, task and source has its own."""

import itertools
from array import array
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reward_server.core.signals import DriftSignal
from reward_server.journal.measures import REWARD, UNPENALISED
from reward_server.journal.reader import Place
from reward_server.oversight.boilerplate import Boilerplate
from reward_server.oversight.drift import Column, Series
from reward_server.oversight.observations import HistoryKey, Observation, TextOf
from reward_server.oversight.opinions import Opinion, OverCredit
from reward_server.oversight.samples import AnswerSample
from reward_server.oversight.steps import (
    CONFIG,
    COUNT,
    MAX_COLUMNS,
    NO_PLACE,
    SIZE,
    STATUS,
    Sums,
    Valued,
    by_group,
    summary_of,
    summed,
)

SAMPLE_REWARD, SECOND_REWARD = "sample_reward", "second_reward"
_MAX_JUDGE_PAIRS = 4
_CONFIGS = ("profile", "prompt", "judge")
_EARLY_STEPS = 30
# How many answers of a step are read for the signals that are slow to measure.
_SLOW_ANSWERS = 48
_WIDTH = 1 + len(Sums._fields)


class History:
    """The columns of one run, lane, split, task and source. Reports call one a *stream*."""

    def __init__(self, key: HistoryKey) -> None:
        self.key = key
        self.kinds: dict[str, None] = {}
        self.is_judged = False
        self.signals: dict[str, DriftSignal] = {}
        self.over_credit: dict[str, OverCredit] = {}
        self.sample = AnswerSample()
        self._boilerplate = Boilerplate()
        # Rows of a step and its `Sums`, laid end to end. A step that came in parts has several.
        self._columns: dict[str, array[float]] = {}

    def add(self, step: int, observations: Sequence[Observation], text_of: TextOf) -> None:
        """Takes the rollouts of a step that has ended, or a late part of them."""
        layouts = dict.fromkeys(one.layout for one in observations)
        signals = {signal.name: signal for layout in layouts for signal in layout.signals}
        self.kinds |= dict.fromkeys(layout.kind for layout in layouts if layout.kind)
        self.is_judged |= any(layout.is_judged for layout in layouts)
        self.absorb(step, summary_of(observations, signals), signals)
        if slow := [signal for signal in signals.values() if signal.read_sample or signal.of_phrases]:
            self._measure_slowly(step, observations, slow, text_of)

    def absorb(self, step: int, columns: Mapping[str, Sums], signals: Mapping[str, DriftSignal] = {}) -> None:
        """Takes a step as it has been summed."""
        for name, sums in columns.items():
            if name in self._columns or name.startswith(COUNT) or len(self._columns) < MAX_COLUMNS:
                self._columns.setdefault(name, array("d")).extend((step, *sums))
        self.signals |= {name: one for name, one in signals.items() if name in self._columns or one.is_derived}

    def add_opinion(self, step: int, opinion: Opinion) -> None:
        if opinion.judges not in self.over_credit and len(self.over_credit) >= _MAX_JUDGE_PAIRS:
            del self.over_credit[next(iter(self.over_credit))]
        table = self.over_credit.setdefault(opinion.judges, OverCredit())
        table.add(step, opinion.group, opinion.denied, opinion.credited)
        self.absorb(step, {SAMPLE_REWARD: Sums(1, opinion.reward), SECOND_REWARD: Sums(1, opinion.second_reward)})

    def forget_from(self, step: int) -> None:
        """Drops the steps from this one on, as the run has gone back to a checkpoint."""
        self._keep(lambda steps: steps < step)
        self.sample.forget_from(step)
        for table in self.over_credit.values():
            table.forget_from(step)
        if len(self.counts(SIZE)) < 3:
            self._boilerplate = Boilerplate()
            self._drop_unfollowed()

    def trim(self, most_steps: int) -> None:
        """Forgets the middle of a long run."""
        if len(known := list(self.counts(SIZE))) > most_steps * 1.1:
            self._keep(lambda steps: (steps < known[_EARLY_STEPS]) | (steps >= known[_EARLY_STEPS - most_steps]))

    def names(self, prefix: str = "") -> list[str]:
        """The names of its columns that have values."""
        return [name for name, rows in self._columns.items() if name.startswith(prefix) and rows]

    def series(self, name: str) -> Series:
        """A column by step. It may be empty."""
        own, (signal, colon, _) = Series.of(self._table(name)[:, :4]), name.partition(":")
        if not (base := colon and signal in self.signals and self.signals[signal].shares_of):
            return own
        # At a step where no answer had this value, its share was 0.
        zeros = np.zeros(len((every := self.series(base)).steps))
        filled = Series.pooled([own, Series(every.steps, zeros, zeros, zeros)])
        return replace(filled, counts=np.interp(filled.steps, every.steps, every.counts))

    def rewards(self) -> Series:
        """Before any penalties that are ramped up, as those lower the reward by themselves."""
        paid, unpenalised = self.series(REWARD.name), self.series(UNPENALISED)
        return unpenalised if len(unpenalised.steps) == len(paid.steps) else paid

    def counts(self, name: str) -> dict[int, int]:
        """A column that counts rollouts, in the order of its steps."""
        series = self.series(name)
        return dict(zip(series.steps.tolist(), series.counts.astype(int).tolist(), strict=True))

    def totals(self, prefix: str) -> Counter[str]:
        """The sum of each count whose name starts so, by the rest of the name."""
        return Counter({name[len(prefix) :]: int(self._table(name)[:, 1].sum()) for name in self.names(prefix)})

    def examples(self, name: str, first: int, last: int) -> list[Place]:
        """For each of these steps, the rollout that shows a column best. The most marked come first."""
        table = self._table(name)
        own = table[(table[:, 0] >= first) & (table[:, 0] <= last) & (table[:, -1] != NO_PLACE)]
        return [int(place) for place in own[np.argsort(-own[:, -2], kind="stable"), -1]]

    def steps(self) -> Iterator[tuple[int, list[tuple[str, Sums]]]]:
        """All that `absorb` needs to make its columns again, but for those of the second opinions."""
        found = defaultdict(list)
        for name in (name for name in self.names() if name not in (SAMPLE_REWARD, SECOND_REWARD)):
            for step, *sums in self._table(name).tolist():
                found[int(step)].append((name, Sums(*sums)))
        return iter(found.items())

    def identity(self) -> dict[str, Any]:
        """What reports know it by. Two kinds of reward may share its `task`."""
        return self.key._asdict() | {"source": self.key.source or None, "kind": "+".join(self.kinds) or self.key.task}

    @property
    def statuses(self) -> Counter[str]:
        return self.totals(STATUS)

    def changes(self) -> Iterator[tuple[int, str]]:
        """Where its judge, prompt or profile changed."""
        for kind in _CONFIGS:
            latest = None
            for step, names in self._configs(kind).items():
                if new := sorted(name.removeprefix(f"{CONFIG}{kind}:") for name in names - (latest or names)):
                    yield step, f"The {kind} changed to {', '.join(new)}"
                # A set that only shrinks is a step that lacks some kind of row.
                latest = names if new or not latest else latest

    def gradings(self, steps: Sequence[int]) -> list[frozenset[str]]:
        """The profiles, prompts and judges of each of these steps. One that had none of a kind keeps the last."""
        found = [frozenset[str]()] * len(steps)
        for by_step in filter(None, map(self._configs, _CONFIGS)):
            known = list(by_step)
            found = [own | by_step[known[max(0, bisect(known, at) - 1)]] for own, at in zip(found, steps, strict=True)]
        return found

    def _configs(self, kind: str) -> dict[int, set[str]]:
        """In the order of the steps. It is empty if they all have the same."""
        columns, by_step = self.names(f"{CONFIG}{kind}:"), defaultdict(set)
        for column in columns if len(columns) > 1 else ():
            for step in self.counts(column):
                by_step[step].add(column)
        return dict(sorted(by_step.items()))

    def _table(self, name: str) -> Column:
        return np.array(self._columns.get(name, ())).reshape(-1, _WIDTH)

    def _keep(self, is_kept: Callable[[Column], NDArray[np.bool_]]) -> None:
        tables = {name: self._table(name) for name in self._columns}
        self._columns = {name: array("d", own[is_kept(own[:, 0])].tobytes()) for name, own in tables.items()}

    def _measure_slowly(
        self, step: int, observations: Sequence[Observation], signals: Sequence[DriftSignal], text_of: TextOf
    ) -> None:
        # Spread over the groups: the first answer of every group, then the second.
        spread = itertools.zip_longest(*by_group(one for one in observations if one.text).values())
        answers = list(itertools.islice(filter(None, itertools.chain.from_iterable(spread)), _SLOW_ANSWERS))
        by_step = defaultdict(list)
        for signal in signals if answers else ():
            for one in answers:
                if signal.read_sample and (context := text_of(one.context)):
                    value = signal.read_sample(one.text, f"{context} {one.goal}")
                    by_step[step].append(Valued(one.group, one.place, {signal.name: value}))
            # A phrase that is new to follow brings values for the first steps too.
            for at, valued in self._boilerplate.uses(signal.name, step, answers) if signal.of_phrases else ():
                by_step[at].append(valued)
        self._drop_unfollowed()
        for at, own in by_step.items():
            self.absorb(at, summed(own))

    def _drop_unfollowed(self) -> None:
        for signal in (signal for signal in self.signals.values() if signal.of_phrases):
            for name in self.names(f"{signal.name}:"):
                if name.partition(":")[2] not in self._boilerplate.rises:
                    del self._columns[name]
