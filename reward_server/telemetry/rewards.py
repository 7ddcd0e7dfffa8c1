"""Results summed into metrics: statuses, terms, and the cheap signals of reward hacking."""

import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from reward_server.core.kind import Outcome, Reward
from reward_server.core.profile import Profile
from reward_server.core.types import EARNED, TOO_LONG, Origin, Status
from reward_server.rewards import KINDS
from reward_server.telemetry.metrics import Metrics

_GROUP_SECONDS = 120.0
_MAX_OPEN_GROUPS = 50_000


class _OpenGroup(NamedTuple):
    lane: str
    closes_at: float
    rewards: list[float]


class RewardMetrics:
    """Sums the outcomes of every request."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._open_groups: OrderedDict[Hashable, _OpenGroup] = OrderedDict()

    def declare(self, lane: str, profiles: Sequence[Profile]) -> None:
        """Starts a lane's series at 0, as rate() misses the first rise of one that is new."""
        for status in ("ok", "degraded", "zeroed"):
            self._metrics.batches.labels(lane, status)
        self._metrics.batch_seconds.labels(lane)
        for flat in ("true", "false"):
            self._metrics.groups.labels(lane, flat)
        for profile in profiles:
            for status in Status:
                self._metrics.rollouts.labels(lane, profile.name, status)
            for form in {TOO_LONG, *(form for kind in KINDS.values() for form in kind.formats)}:
                self._metrics.answers.labels(lane, profile.task, form)
            for term in {term for kind in KINDS.values() for term in _totals(kind, [])}:
                self._metrics.terms.labels(lane, profile.task, term)

    def observe(self, origin: Origin, status: str, outcomes: Sequence[Outcome], seconds: float) -> None:
        """Takes a request's outcomes."""
        metrics, lane = self._metrics, origin.lane
        metrics.batches.labels(lane, status).inc()
        metrics.batch_seconds.labels(lane).observe(seconds)
        for labels, count in Counter((o.result.profile or "none", o.result.status) for o in outcomes).items():
            metrics.rollouts.labels(lane, *labels).inc(count)
        by_format: defaultdict[tuple[Reward, str], list[Outcome]] = defaultdict(list)
        groups: defaultdict[Hashable, list[float]] = defaultdict(list)
        for outcome in outcomes:
            case, result = outcome.case, outcome.result
            if case and case.rollout.split == "train" and result.status in EARNED:
                by_format[case.kind, result.reason].append(outcome)
                groups[case.rollout.group_key].append(result.reward)
        for (kind, form), alike in by_format.items():
            metrics.answers.labels(lane, kind.task, form).inc(len(alike))
            for term, total in _totals(kind, alike).items():
                if total:
                    metrics.terms.labels(lane, kind.task, term).inc(total)
        self._observe_groups(origin, groups)

    def close_groups(self) -> None:
        """Counts the groups that arrived a rollout at a time and have had time to complete."""
        now = time.monotonic()
        while self._open_groups:
            oldest = next(iter(self._open_groups.values()))
            if oldest.closes_at > now and len(self._open_groups) <= _MAX_OPEN_GROUPS:
                return
            self._open_groups.popitem(last=False)
            self._count_group(oldest.lane, oldest.rewards)

    def _observe_groups(self, origin: Origin, groups: dict[Hashable, list[float]]) -> None:
        closes_at = time.monotonic() + _GROUP_SECONDS
        for key, rewards in groups.items():
            if len(rewards) > 1:
                self._count_group(origin.lane, rewards)
            else:
                group = self._open_groups.setdefault((origin, hash(key)), _OpenGroup(origin.lane, closes_at, []))
                group.rewards.extend(rewards)
        self.close_groups()

    def _count_group(self, lane: str, rewards: list[float]) -> None:
        if len(rewards) > 1:
            self._metrics.groups.labels(lane, "true" if min(rewards) == max(rewards) else "false").inc()


def _totals(kind: Reward, outcomes: list[Outcome]) -> dict[str, float]:
    """Counters only rise, so a reward is kept as its two signs."""
    results = [outcome.result for outcome in outcomes]
    summed = (*kind.penalties, "length_penalty", *kind.counts, "token_count", "total_token_count")
    return {
        **{term: sum([result.metrics[term] for result in results]) for term in summed},
        "score": sum(result.reward for result in results if result.reward > 0),
        "score_below_zero": -sum(result.reward for result in results if result.reward < 0),
        **kind.tally(outcomes),
    }
