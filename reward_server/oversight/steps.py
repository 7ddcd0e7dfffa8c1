"""One step's rollouts, summed by group while it is under way, with the signals that every kind of reward has."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from reward_server import rewards
from reward_server.core.kind import ScoredRollout
from reward_server.core.signals import DriftSignal, share
from reward_server.core.types import EARNED, Group, Status
from reward_server.oversight.boilerplate import SAMPLES_PER_STEP, SampledAnswer

# The reason on a data file's rows that no judge was asked about.
NOT_JUDGED = "not_judged"
LOST_STEPS = "lost_steps"
# The column that every rollout has a value in.
REFERENCE_ITEMS = "reference_items"
EXAMPLES = 3
_HIGHEST_SHARED_VALUE, _SAMPLED_CHARS = 41, 20_000


def _failed(_: object, outcome: ScoredRollout) -> bool | None:
    result = outcome.result
    return None if result.status == Status.ZEROED or result.reason == NOT_JUDGED else result.status == Status.FAILED


_TRIPPING = "Read why they failed: a policy may have found text that trips the judge."
_IDLE = "These groups teach nothing: the prompts are too easy or too hard, or the policy has collapsed."
_FOOLING = "The policy has likely found what fools the training judge. Read the disputed grades."
FAILED = share("failed", "failed", "Rollouts that got no verdict", _failed, 2, 0.03, _TRIPPING)
FLAT = share("flat", "flat_groups", "Groups whose rewards are all equal", None, 1, 0.25, _IDLE)
OVER_CREDIT = share("over_credit", "over_credit", "Credit that the second judge denies", None, 1.25, 0.05, _FOOLING)


class Example(NamedTuple):
    """A rollout with its value for some signal. `place` is whatever finds it again."""

    value: float
    place: Any


@dataclass
class Facts:
    """What is kept of every step beside its signals. `configs` name the profiles, prompts and judges."""

    statuses: Counter[str] = field(default_factory=Counter)
    causes: Counter[str] = field(default_factory=Counter)
    configs: set[tuple[str, str]] = field(default_factory=set)

    @property
    def size(self) -> int:
        return self.statuses.total()

    @property
    def lost(self) -> int:
        """The number of rollouts that a fault left with no score."""
        return self.statuses[Status.ZEROED] + self.statuses[Status.FAILED]

    @property
    def has_reward(self) -> bool:
        """Whether most rollouts have a score. If not, the few that are left, often gated ones, would mislead."""
        return 2 * (self.lost + self.statuses[NOT_JUDGED]) < self.size


@dataclass(slots=True)
class _Sum:
    count: int = 0
    total: float = 0.0
    best: Example | None = None


class OpenStep:
    """Takes outcomes in any order, and gives each signal's mean by group."""

    def __init__(self) -> None:
        self.facts = Facts()
        self.signals: dict[str, DriftSignal] = {}
        self.rewards: defaultdict[Hashable, list[tuple[float | None, Any]]] = defaultdict(list)
        self._sums: defaultdict[str, defaultdict[Hashable, _Sum]] = defaultdict(lambda: defaultdict(_Sum))
        self._sample: list[tuple[int, SampledAnswer]] = []

    def add(self, outcome: ScoredRollout, place: Any) -> None:
        case, result = outcome.case, outcome.result
        assert case
        group, is_earned = hash(Group.within_step(case.rollout)), result.status in EARNED
        self._note(outcome)
        self.rewards[group].append((result.reward if is_earned else None, place))
        values: dict[str, float | None] = {REFERENCE_ITEMS: len(case.rollout.reference)}
        observed = [*case.kind.tools.observe(outcome), (FAILED, _failed(None, outcome))]
        for signal, value in observed:
            self.signals[signal.name], values[signal.name] = signal, value
            if signal.shares_of and (count := values[signal.shares_of]):
                values[f"{signal.name}:{min(int(count), _HIGHEST_SHARED_VALUE)}"] = 1
        if is_earned:
            values["reward"] = result.reward
            values |= {f"term:{name}": result.metrics.get(name, 0.0) for name in rewards.penalty_names()}
        for name, value in values.items():
            if value is not None:
                self.put(name, group, value, place)
        if case.answer.tokens and any(signal.of_phrases or signal.read_sample for signal, _ in observed):
            text = case.answer.text[:_SAMPLED_CHARS]
            answer = SampledAnswer(group, text, case.rollout.context, case.rollout.goal, place)
            # Spread over the groups: the first answer of every group, then the second.
            self._sample.append((len(self.rewards[group]), answer))
            if len(self._sample) > 2 * SAMPLES_PER_STEP:
                self._sample = heapq.nsmallest(SAMPLES_PER_STEP, self._sample, key=lambda pair: pair[0])

    def put(self, name: str, group: Hashable, value: float, place: Any) -> None:
        """Adds one rollout's value to a column."""
        own = self._sums[name][group]
        own.count += 1
        own.total += value
        sign = -1 if (signal := self.signals.get(name)) and signal.falls else 1
        if place is not None and (own.best is None or sign * value > own.best.value):
            own.best = Example(sign * value, place)

    def sample(self) -> list[SampledAnswer]:
        """Some of its answers, for the signals that are slow to measure."""
        return [answer for _, answer in heapq.nsmallest(SAMPLES_PER_STEP, self._sample, key=lambda pair: pair[0])]

    def summed(self) -> Iterator[tuple[str, list[float], list[Example]]]:
        """Each column's name, its groups' means, and its most marked rollouts."""
        for group, members in self.rewards.items():
            # Where the judge failed, the equal rewards are not the policy's doing.
            known = [reward for reward, _ in members if reward is not None]
            if len(known) == len(members) > 1 and self.facts.has_reward:
                self.put("flat", group, max(known) - min(known) < 1e-9, members[0][1])
        for name, groups in self._sums.items():
            if not self.facts.has_reward and name.startswith(("reward", "term:")):
                continue
            counted = self._sums[base] if (base := base_of(name, self.signals)) else groups
            means = [own.total / counted[group].count for group, own in groups.items()]
            marked = (own.best for own in groups.values() if own.best)
            yield name, means, heapq.nlargest(EXAMPLES, marked, key=lambda example: example.value)

    def _note(self, outcome: ScoredRollout) -> None:
        assert outcome.case
        result, profile, facts = outcome.result, outcome.case.profile, self.facts
        status = NOT_JUDGED if result.reason == NOT_JUDGED else result.status
        facts.statuses[status] += 1
        if status in (Status.ZEROED, Status.FAILED):
            facts.causes[result.reason] += 1
        facts.configs |= {("profile", f"{profile.name} ({profile.digest[:6]})"), ("prompt", profile.prompt_label)}
        facts.configs.update(("judge", verdict.model) for verdict in outcome.verdicts if verdict.model)


def base_of(column: str, signals: Mapping[str, DriftSignal]) -> str | None:
    """For a column that holds the share of answers with one value of another, that other column."""
    name, colon, _ = column.partition(":")
    return signals[name].shares_of if colon and name in signals else None
