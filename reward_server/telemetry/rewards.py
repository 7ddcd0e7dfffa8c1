"""What results add up to: metrics of their statuses and terms, and alerts where many get no real reward."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Sequence

from cachetools import TTLCache

from reward_server.common.logs import SparingLog
from reward_server.core.kind import Kind, ScoredRollout
from reward_server.core.profile import Profile
from reward_server.core.types import EARNED, SHORT_GROUP, TOO_LONG, Group, Origin, Status
from reward_server.rewards import KINDS
from reward_server.telemetry.alerts import Alert, Alerts, first_hit
from reward_server.telemetry.metrics import Metrics

RECENT_ROLLOUTS = 512
FEWEST_ROLLOUTS = 10
FAILING_SHARE = 0.2
RECOVERED_SHARE = 0.1
QUIET_SECONDS = 300.0
_MAX_RUNS, _IDLE_SECONDS = 1000, 3600.0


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
            for form in (TOO_LONG, *KINDS[profile.kind].formats):
                self._metrics.answers.labels(lane, profile.task, form)
            for term in _totals(KINDS[profile.kind], []):
                self._metrics.terms.labels(lane, profile.task, term)

    def observe(self, origin: Origin, status: str, outcomes: Sequence[ScoredRollout], seconds: float) -> None:
        metrics, lane = self._metrics, origin.lane
        metrics.batches.labels(lane, status).inc()
        metrics.batch_seconds.labels(lane).observe(seconds)
        for labels, count in Counter((o.result.profile or "none", o.result.status) for o in outcomes).items():
            metrics.rollouts.labels(lane, *labels).inc(count)
        by_format: defaultdict[tuple[Kind, str], list[ScoredRollout]] = defaultdict(list)
        for outcome in outcomes:
            if outcome.case and outcome.is_for_training and outcome.result.status in EARNED:
                by_format[outcome.case.kind, outcome.result.reason].append(outcome)
        for (kind, form), alike in by_format.items():
            metrics.answers.labels(lane, kind.task, form).inc(len(alike))
            for term, total in _totals(kind, alike).items():
                if total:
                    metrics.terms.labels(lane, kind.task, term).inc(total)

    def count_group(self, group: Group, rewards: Sequence[float]) -> None:
        """Takes the earned rewards of one group."""
        if len(rewards) > 1:
            self._metrics.groups.labels(group.origin.lane, "true" if min(rewards) == max(rewards) else "false").inc()


def _totals(kind: Kind, outcomes: list[ScoredRollout]) -> dict[str, float]:
    """Counters only rise, so a reward is kept as its two signs."""
    results = [outcome.result for outcome in outcomes]
    summed = (*kind.penalties, "length_penalty", *kind.counts, "token_count", "total_token_count")
    return {
        **{term: sum([result.metrics[term] for result in results]) for term in summed},
        "score": sum(result.reward for result in results if result.reward > 0),
        "score_below_zero": -sum(result.reward for result in results if result.reward < 0),
        **kind.tools.tally(outcomes),
    }


class Health:
    """Fires `judge_failing` and `requests_invalid`."""

    def __init__(self, metrics: Metrics, alerts: Alerts, quiet_seconds: float = QUIET_SECONDS) -> None:
        self._metrics, self._alerts, self._quiet_seconds = metrics, alerts, quiet_seconds
        clock = asyncio.get_running_loop().time
        self._recent: TTLCache[Hashable, deque[bool]] = TTLCache(_MAX_RUNS, _IDLE_SECONDS, clock)
        self._failing: TTLCache[Hashable, bool] = TTLCache(_MAX_RUNS, _IDLE_SECONDS, clock)
        self._quiet_timer: asyncio.TimerHandle | None = None
        self._log = SparingLog(__name__)

    def observe(self, origin: Origin, outcomes: Sequence[ScoredRollout]) -> None:
        # A validation rollout often comes alone, and is never held for a group.
        outcomes = [one for one in outcomes if one.result.reason != SHORT_GROUP or one.is_for_training]
        results = [outcome.result for outcome in outcomes]
        if invalid := [result for result in results if result.status == Status.INVALID or result.reason == SHORT_GROUP]:
            problem = f"{len(invalid)} of {len(results)} rollouts cannot be scored: {invalid[0].detail}"
            self._report_invalid(invalid[0].reason, problem + first_hit(origin))
        judged = [r for r in results if r.status in (Status.SCORED, Status.FAILED) or r.reason == TOO_LONG]
        if failed := [result for result in judged if result.status != Status.SCORED]:
            self._log.warning(failed[0].reason, f"{len(failed)} of {len(results)} rollouts failed: {failed[0].detail}")
        # By run, so that a large healthy run hides no small one.
        run = origin.lane, origin.run
        recent = self._recent[run] = self._recent.get(run) or deque(maxlen=RECENT_ROLLOUTS)
        recent.extend(result.status != Status.SCORED for result in judged)
        # A batch larger than the window counts whole.
        share = len(failed) / len(judged) if len(judged) > RECENT_ROLLOUTS else _share(recent)
        if failed and share > FAILING_SHARE:
            text = f"{share:.0%} of a run's recent rollouts could not be graded. {failed[0].detail}"
            self._fire(run, f"{text}{first_hit(origin)} Read the log, or run `reward-server doctor`.")
        elif lost := _unranked(outcomes):
            text = f"{len(lost)} groups could not be ranked, and got equal rewards. {failed[0].detail}"
            self._fire(run, f"{text}{first_hit(origin)}")
        elif share <= RECOVERED_SHARE and len(recent) >= FEWEST_ROLLOUTS:
            self._failing.pop(run, None)
            if not self._failing:
                self._alerts.resolve(Alert.FAILING)

    def rejected(self, status: int, code: str, message: str, alert: bool = True) -> None:
        """Takes a request that got an error."""
        self._metrics.rejected.labels(status).inc()
        (self._report_invalid if alert else self._log.warning)(code, f"A request got HTTP {status}: {message}")

    def close(self) -> None:
        """Leaves no timer behind."""
        if self._quiet_timer:
            self._quiet_timer.cancel()

    def _fire(self, run: Hashable, text: str) -> None:
        self._failing[run] = True
        self._alerts.fire(Alert.FAILING, text)

    def _report_invalid(self, kind: str, problem: str) -> None:
        self._log.warning(kind, problem)
        self._alerts.fire(Alert.REQUESTS_INVALID, f"{problem} Some trainers turn this into a silent reward of 0.")
        self.close()
        loop = asyncio.get_running_loop()
        self._quiet_timer = loop.call_later(self._quiet_seconds, self._alerts.resolve, Alert.REQUESTS_INVALID)


def _share(recent: deque[bool]) -> float:
    return sum(recent) / len(recent) if len(recent) >= FEWEST_ROLLOUTS else 0.0


def _unranked(outcomes: Sequence[ScoredRollout]) -> set[str]:
    """The groups that came whole, and of which these outcomes have two or more members and none that was ranked."""
    failed = Counter(o.case.gathering for o in outcomes if o.case and o.failure and o.result.reason != SHORT_GROUP)
    ranked = {o.case.gathering for o in outcomes if o.case and o.result.status == Status.SCORED}
    return {name for name, count in failed.items() if name and count > 1} - ranked
