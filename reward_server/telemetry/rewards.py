"""Results summed into metrics: statuses, terms, and the cheap signals of reward hacking."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from reward_server.core.kind import Kind, Outcome
from reward_server.core.profile import Profile
from reward_server.core.types import EARNED, TOO_LONG, Origin, Status
from reward_server.rewards import KINDS
from reward_server.telemetry.metrics import Metrics


class RewardMetrics:
    """Sums the outcomes of every request."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics

    def declare(self, lane: str, profiles: Sequence[Profile]) -> None:
        """Starts a lane's series at 0, as rate() misses the first rise of one that is new."""
        for status in ("ok", "degraded", "zeroed"):
            self._metrics.batches.labels(lane, status)
        self._metrics.batch_seconds.labels(lane)
        self._metrics.mixed.labels(lane)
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
        by_format: defaultdict[tuple[Kind, str], list[Outcome]] = defaultdict(list)
        for outcome in outcomes:
            case, result = outcome.case, outcome.result
            if case and case.rollout.split == "train" and result.status in EARNED:
                by_format[case.kind, result.reason].append(outcome)
        for (kind, form), alike in by_format.items():
            metrics.answers.labels(lane, kind.task, form).inc(len(alike))
            for term, total in _totals(kind, alike).items():
                if total:
                    metrics.terms.labels(lane, kind.task, term).inc(total)

    def count_group(self, lane: str, rewards: Sequence[float]) -> None:
        """Takes the earned rewards of one group."""
        if len(rewards) > 1:
            self._metrics.groups.labels(lane, "true" if min(rewards) == max(rewards) else "false").inc()


def _totals(kind: Kind, outcomes: list[Outcome]) -> dict[str, float]:
    """Counters only rise, so a reward is kept as its two signs."""
    results = [outcome.result for outcome in outcomes]
    summed = (*kind.penalties, "length_penalty", *kind.counts, "token_count", "total_token_count")
    return {
        **{term: sum([result.metrics[term] for result in results]) for term in summed},
        "score": sum(result.reward for result in results if result.reward > 0),
        "score_below_zero": -sum(result.reward for result in results if result.reward < 0),
        **kind.tools.tally(outcomes),
    }
