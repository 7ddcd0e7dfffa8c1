"""A run's history as sums by step, kept apart for each of its lanes, splits, tasks and sources."""

import heapq
import itertools
import statistics
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from reward_server.core.kind import Kind, ScoredRollout
from reward_server.core.signals import DriftSignal
from reward_server.core.sources import Sources
from reward_server.core.types import Origin, Text, digest
from reward_server.oversight.boilerplate import Phrases
from reward_server.oversight.drift import Series
from reward_server.oversight.opinions import Opinion, OverCredit
from reward_server.oversight.steps import Example, Facts, OpenStep, base_of
from reward_server.rewards import KINDS

# Where the trainer sends no step, each window of so many rollouts stands in for one.
WINDOW = 512
# Asynchronous trainers send two steps side by side.
_OPEN_STEPS = 2
_MAX_OPEN_GROUPS, _MAX_COLUMNS, _MAX_JUDGE_PAIRS = 4096, 200, 4
_EARLY_STEPS = 30


class HistoryKey(NamedTuple):
    """What tells one history from another."""

    run: str | None
    lane: str
    split: str
    task: str
    windowed: bool
    source: str = ""

    @classmethod
    def of(cls, origin: Origin, outcome: ScoredRollout, sources: Sources) -> "HistoryKey":
        assert outcome.case
        rollout = outcome.case.rollout
        source = sources.name(rollout.source, origin.run)
        return cls(origin.run, origin.lane, rollout.split, rollout.profile.leading.task, origin.step is None, source)

    @classmethod
    def of_opinion(cls, opinion: Opinion, sources: Sources) -> "HistoryKey":
        source = sources.name(opinion.source, opinion.run)
        return cls(opinion.run, opinion.lane, opinion.split, opinion.task, opinion.step is None, source)

    @property
    def stored_name(self) -> str:
        """What replicas know it by in the store. The text that is hashed must not change."""
        return digest(ascii(self).replace("HistoryKey", "StreamKey", 1).replace(", source='')", ")"))[:24]


class RunHistory:
    """The signals of one run, lane, split, task and source, by step. Reports call one a *stream*.

    `text_of` gives a shared text whole. Unless `in_order`, steps may come mixed, as in a data file.
    """

    def __init__(self, key: HistoryKey, text_of: Callable[[Text], str] = lambda text: text.text, in_order: bool = True):
        self.key, self._text_of, self._in_order = key, text_of, in_order
        self.kinds: dict[str, Kind] = {}
        self.facts: dict[int, Facts] = {}
        self.signals: dict[str, DriftSignal] = {}
        self.examples: defaultdict[str, defaultdict[int, list[Example]]] = defaultdict(lambda: defaultdict(list))
        self.over_credit: dict[str, OverCredit] = {}
        self.phrases = Phrases()
        # The steps that the run went back to, each with the step that it had reached.
        self.resumed: dict[int, int] = {}
        self._columns: dict[str, array[float]] = {}
        self._open: dict[int, OpenStep] = {}
        self._seen = 0

    def add(self, step: int | None, outcome: ScoredRollout, place: Any = None) -> int:
        """Returns the step or the window that it counts in."""
        step = self._seen // WINDOW if step is None else step
        self._seen += 1
        own = self._open.pop(step, None) or OpenStep()
        self._open[step] = own
        own.add(outcome, place)
        if outcome.case:
            kind = KINDS[outcome.case.profile.leading.kind]
            self.kinds[kind.name] = kind
        if self._in_order and self._has_gone_back(step, own):
            self._resume(step)
        if len(own.rewards) > _MAX_OPEN_GROUPS:
            self._close(step)
        while self._in_order and len(self._open) > _OPEN_STEPS:
            self._close(next(iter(self._open)))
        return step

    def add_opinion(self, opinion: Opinion) -> int:
        """Returns the step or the window that it counts in."""
        step = max(0, self._seen - 1) // WINDOW if opinion.step is None else opinion.step
        if opinion.judges not in self.over_credit and len(self.over_credit) >= _MAX_JUDGE_PAIRS:
            del self.over_credit[next(iter(self.over_credit))]
        table = self.over_credit.setdefault(opinion.judges, OverCredit())
        table.add(step, opinion.group, opinion.denied, opinion.credited)
        self._append("sample_reward", step, [opinion.reward])
        self._append("second_reward", step, [opinion.second_reward])
        return step

    def settle(self, all_over: bool = False) -> bool:
        """Ends the steps that have their usual size, as a step's first answers are odd. Says whether any ended."""
        ended = [step for step, own in self._open.items() if all_over or own.facts.size >= self._usual_size()]
        for step in sorted(ended):
            self._close(step)
        return bool(ended)

    def trim(self, most_steps: int) -> None:
        """Forgets the middle of a long run."""
        if len(steps := sorted(self.facts)) > most_steps * 1.1:
            self._keep(lambda step: step < steps[_EARLY_STEPS] or step >= steps[_EARLY_STEPS - most_steps])

    def names(self, prefix: str = "") -> list[str]:
        """The names of its columns that have values."""
        return [name for name, rows in self._columns.items() if name.startswith(prefix) and rows]

    def series(self, name: str) -> Series:
        """A column by step. It may be empty."""
        rows = self._columns.get(name, array("d"))
        if not (base := base_of(name, self.signals)):
            return Series.of(rows)
        # Only groups that have this count are stored, and the others are zeros.
        every = self.series(base)
        own = Series.of([*rows, *(n for step in every.steps.tolist() for n in (step, 0, 0, 0))])
        return Series(every.steps, every.counts, own.sums, own.squares)

    def identity(self) -> dict[str, Any]:
        """What reports know it by. Two kinds of reward may share its `task`."""
        return self.key._asdict() | {"source": self.key.source or None, "kind": "+".join(self.kinds) or self.key.task}

    @property
    def statuses(self) -> Counter[str]:
        return sum((facts.statuses for facts in self.facts.values()), Counter())

    def marks(self) -> Iterator[tuple[int, str]]:
        """Where its judge, prompt or profile changed, or it was resumed."""
        yield from ((step, f"Resumed here, after reaching step {at}") for step, at in self.resumed.items())
        latest: dict[str, set[str]] = {}
        for step in sorted(self.facts):
            for kind, pairs in itertools.groupby(sorted(self.facts[step].configs), lambda pair: pair[0]):
                names = {name for _, name in pairs}
                if new := names - latest.get(kind, names):
                    yield step, f"The {kind} changed to {', '.join(sorted(new))}"
                # A set that only shrinks is a step that lacks some kind of row.
                latest[kind] = names if new else latest.get(kind, names)

    def _usual_size(self) -> float:
        if self.key.windowed:
            return WINDOW
        sizes = [facts.size for facts in itertools.islice(reversed(self.facts.values()), 9)]
        return statistics.median_low(sizes) if sizes else float("inf")

    def _has_gone_back(self, step: int, own: OpenStep) -> bool:
        """Half of a whole, earlier step has come again. Fewer are stragglers."""
        before = self.facts.get(step)
        if not before or own.facts.size != (before.size + 1) // 2:
            return False
        return step < max([*self.facts, *self._open]) and before.size >= 0.9 * self._usual_size()

    def _resume(self, step: int) -> None:
        reached = max([*self.facts, *self._open])
        self.resumed = {at: to for at, to in self.resumed.items() if at < step} | {step: reached}
        self._open = {at: own for at, own in self._open.items() if at <= step}
        self._keep(lambda at: at < step)
        for table in self.over_credit.values():
            table.forget_from(step)
        self.phrases = self.phrases if len(self.facts) > _OPEN_STEPS else Phrases()

    def _keep(self, is_kept: Callable[[int], bool]) -> None:
        self.facts = {step: facts for step, facts in self.facts.items() if is_kept(step)}
        for name, rows in self._columns.items():
            kept = (rows[at : at + 4] for at in range(0, len(rows), 4) if is_kept(int(rows[at])))
            self._columns[name] = array("d", itertools.chain.from_iterable(kept))
        for by_step in self.examples.values():
            for step in [step for step in by_step if not is_kept(step)]:
                del by_step[step]

    def _close(self, step: int) -> None:
        own = self._open.pop(step)
        facts = self.facts.setdefault(step, Facts())
        facts.statuses += own.facts.statuses
        facts.causes += own.facts.causes
        facts.configs |= own.facts.configs
        parts = self._measure_sample(step, own)
        for at, part in parts.items():
            for name, means, examples in part.summed():
                self._append(name, at, means, examples)
        self.signals |= {name: one for name, one in own.signals.items() if name in self._columns or one.is_derived}

    def _measure_sample(self, step: int, own: OpenStep) -> dict[int, OpenStep]:
        """A phrase that is new to follow brings values for the first steps too."""
        parts: defaultdict[int, OpenStep] = defaultdict(OpenStep, {step: own})
        answers = own.sample()
        for signal in own.signals.values() if answers else ():
            for answer in answers:
                if signal.read_sample and (context := self._text_of(answer.context)):
                    value = signal.read_sample(answer.text, f"{context} {answer.goal}")
                    own.put(signal.name, answer.group, value, answer.place)
            if signal.of_phrases:
                for at, phrase, answer, uses in self.phrases.uses(step, answers):
                    parts[at].put(f"{signal.name}:{phrase}", answer.group, uses, answer.place)
                for name in self.names(f"{signal.name}:"):
                    if name.partition(":")[2] not in self.phrases.rises:
                        del self._columns[name]
                        self.examples.pop(name, None)
        return parts

    def _append(self, name: str, step: int, means: list[float], examples: Iterable[Example] = ()) -> None:
        if name not in self._columns and len(self._columns) >= _MAX_COLUMNS:
            return
        row = (step, len(means), sum(means), sum(mean * mean for mean in means))
        self._columns.setdefault(name, array("d")).extend(row)
        if examples:
            kept = self.examples[name]
            kept[step] = heapq.nlargest(3, [*kept[step], *examples], key=lambda example: example.value)
