"""One step's rollouts, summed by group while it is under way."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from reward_server import rewards
from reward_server.core.groups import Group
from reward_server.core.kind import Measure, Outcome
from reward_server.core.types import EARNED, Status
from reward_server.oversight.plans import PLANS_PER_STEP, Plan
from reward_server.oversight.signals import FAILED, NOT_JUDGED

EXAMPLES = 3
_MOST_LOCKED = 40


class Example(NamedTuple):
    """A rollout with its value for some measure. `place` is whatever finds it again."""

    value: float
    place: Any


@dataclass
class Facts:
    """What is kept of every step beside its measures. `setups` name the profiles, prompts and judges."""

    statuses: Counter[str] = field(default_factory=Counter)
    causes: Counter[str] = field(default_factory=Counter)
    setups: set[tuple[str, str]] = field(default_factory=set)

    @property
    def size(self) -> int:
        """Its rollouts."""
        return self.statuses.total()

    @property
    def lost(self) -> int:
        """Those that a fault left with no score."""
        return self.statuses[Status.ZEROED] + self.statuses[Status.FAILED]

    @property
    def has_reward(self) -> bool:
        """Where most rollouts have no score, the few that are left, often gated ones, would mislead."""
        return 2 * (self.lost + self.statuses[NOT_JUDGED]) < self.size


@dataclass(slots=True)
class _Sum:
    count: int = 0
    total: float = 0.0
    best: Example | None = None


class OpenStep:
    """Takes outcomes in any order, and gives each measure's mean by group."""

    def __init__(self) -> None:
        self.facts = Facts()
        self.measures: dict[str, Measure] = {}
        self.rewards: defaultdict[Hashable, list[tuple[float | None, Any]]] = defaultdict(list)
        self._sums: defaultdict[str, defaultdict[Hashable, _Sum]] = defaultdict(lambda: defaultdict(_Sum))
        self._plans: list[tuple[int, Plan]] = []

    def add(self, outcome: Outcome, place: Any) -> None:
        """The outcome must have its case."""
        case, result = outcome.case, outcome.result
        assert case
        group, is_earned = hash(Group.within_step(case.rollout)), result.status in EARNED
        self._note(outcome)
        self.rewards[group].append((result.reward if is_earned else None, place))
        values: dict[str, float | None] = {"n_gt": len(case.rollout.reference)}
        for measure, value in (*case.kind.observe(outcome), (FAILED, FAILED.read and FAILED.read(None, outcome))):
            self.measures[measure.name], values[measure.name] = measure, value
        if is_earned:
            values["reward"] = result.reward
            values |= {f"term:{name}": result.metrics.get(name, 0.0) for name in rewards.penalty_names()}
        if bullets := values.get("bullets"):
            values["pairs"] = bullets * (bullets - 1) / 2
            values[f"locked:{min(int(bullets), _MOST_LOCKED + 1)}"] = 1
        for name, value in values.items():
            if value is not None:
                self.put(name, group, value, place)
        if values.get("plan_tokens"):
            # Spread over the groups: the first plan of every group, then the second.
            self._plans.append(
                (
                    len(self.rewards[group]),
                    Plan(group, case.answer.text, case.rollout.context, case.rollout.goal, place),
                )
            )
            if len(self._plans) > 2 * PLANS_PER_STEP:
                self._plans = heapq.nsmallest(PLANS_PER_STEP, self._plans, key=lambda pair: pair[0])

    def put(self, name: str, group: Hashable, value: float, place: Any) -> None:
        """One rollout's value."""
        own = self._sums[name][group]
        own.count += 1
        own.total += value
        sign = -1 if (measure := self.measures.get(name)) and measure.falls else 1
        if place is not None and (own.best is None or sign * value > own.best.value):
            own.best = Example(sign * value, place)

    def plans(self) -> list[Plan]:
        """Its sample of plans."""
        return [plan for _, plan in heapq.nsmallest(PLANS_PER_STEP, self._plans, key=lambda pair: pair[0])]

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
            counted = self._sums["bullets"] if name.startswith("locked:") else groups
            means = [own.total / counted[group].count for group, own in groups.items()]
            marked = (own.best for own in groups.values() if own.best)
            yield name, means, heapq.nlargest(EXAMPLES, marked, key=lambda example: example.value)

    def _note(self, outcome: Outcome) -> None:
        assert outcome.case
        result, profile, facts = outcome.result, outcome.case.profile, self.facts
        status = NOT_JUDGED if result.reason == NOT_JUDGED else result.status
        facts.statuses[status] += 1
        if status in (Status.ZEROED, Status.FAILED):
            facts.causes[result.reason] += 1
        facts.setups |= {("profile", f"{profile.name} ({profile.digest[:6]})"), ("prompt", profile.prompt_label)}
        facts.setups.update(("judge", verdict.model) for verdict in outcome.verdicts if verdict.model)
