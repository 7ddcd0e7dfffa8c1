"""What results add up to: metrics of their statuses and terms, and alerts where many get no real reward."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Sequence

from cachetools import TTLCache

from reward_server.common.errors import quoted
from reward_server.common.logs import SparingLog
from reward_server.core.kind import Kind, ScoredRollout
from reward_server.core.profile import Profile
from reward_server.core.sources import Sources
from reward_server.core.types import EARNED, SHORT_GROUP, TOO_LONG, Group, Origin, Result, Status
from reward_server.rewards import KINDS, as_lead
from reward_server.telemetry.alerts import Alert, Alerts, first_hit
from reward_server.telemetry.metrics import Metrics

RECENT_ROLLOUTS = 512
FEWEST_ROLLOUTS = 10
FAILING_SHARE = 0.2
RECOVERED_SHARE = 0.1
QUIET_SECONDS = 300.0
_MAX_RUNS, _IDLE_SECONDS = 4000, 3600.0


class RewardMetrics:
    """Sums the outcomes of every request."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics, self._sources = metrics, Sources()

    def declare(self, lane: str, profiles: Sequence[Profile]) -> None:
        """Starts a lane's series at 0, as rate() misses the first rise of one that is new."""
        for status in ("ok", "degraded", "zeroed"):
            self._metrics.batches.labels(lane, status)
        self._metrics.batch_seconds.labels(lane)
        self._metrics.mixed.labels(lane)
        for flat in ("true", "false"):
            self._metrics.groups.labels(lane, flat)
        for profile in (one for stated in profiles for one in stated.variants()):
            kind = KINDS[profile.leading.kind]
            for status in Status:
                self._metrics.rollouts.labels(lane, profile.name, status)
            for form in (TOO_LONG, *kind.formats):
                self._metrics.answers.labels(lane, kind.task, form)
            for term in _totals(kind, []):
                self._metrics.terms.labels(lane, kind.task, term)

    def count_request(self, origin: Origin, status: str, seconds: float) -> None:
        self._metrics.batches.labels(origin.lane, status).inc()
        self._metrics.batch_seconds.labels(origin.lane).observe(seconds)

    def observe(self, origin: Origin, outcomes: Sequence[ScoredRollout]) -> None:
        metrics, lane = self._metrics, origin.lane
        for labels, count in Counter((o.result.profile or "none", o.result.status) for o in outcomes).items():
            metrics.rollouts.labels(lane, *labels).inc(count)
        by_format: defaultdict[tuple[Kind, str], list[ScoredRollout]] = defaultdict(list)
        for outcome in map(as_lead, outcomes):
            if outcome.case and outcome.is_for_training and outcome.result.status in EARNED:
                by_format[outcome.case.kind, outcome.result.reason].append(outcome)
        for (kind, form), alike in by_format.items():
            metrics.answers.labels(lane, kind.task, form).inc(len(alike))
            for term, total in _totals(kind, alike).items():
                if total:
                    metrics.terms.labels(lane, kind.task, term).inc(total)
        training = [outcome for outcome in outcomes if outcome.is_for_training or not outcome.case]
        for source, own in _by_source(training, self._sources, None).items():
            for ending, count in Counter(outcome.result.status for outcome in own).items():
                metrics.source_rollouts.labels(lane, source, ending).inc(count)
            earned = [outcome.result.reward for outcome in own if outcome.result.status in EARNED]
            metrics.source_reward.labels(lane, source, "positive").inc(sum(max(0.0, reward) for reward in earned))
            metrics.source_reward.labels(lane, source, "negative").inc(sum(max(0.0, -reward) for reward in earned))

    def count_group(self, group: Group, rewards: Sequence[float]) -> None:
        """Takes the earned rewards of one group."""
        if len(rewards) > 1:
            self._metrics.groups.labels(group.origin.lane, "true" if min(rewards) == max(rewards) else "false").inc()


def _by_source(outcomes: Sequence[ScoredRollout], names: Sources, run: str | None) -> dict[str, list[ScoredRollout]]:
    """Those that have a source."""
    found: defaultdict[str, list[ScoredRollout]] = defaultdict(list)
    for outcome in outcomes:
        if outcome.result.source:
            found[names.name(outcome.result.source, run)].append(outcome)
    return found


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

    def __init__(self, metrics: Metrics, alerts: Alerts) -> None:
        self._metrics, self._alerts = metrics, alerts
        clock = asyncio.get_running_loop().time
        self._recent: TTLCache[Hashable, deque[bool]] = TTLCache(_MAX_RUNS, _IDLE_SECONDS, clock)
        self._failing: TTLCache[Hashable, bool] = TTLCache(_MAX_RUNS, _IDLE_SECONDS, clock)
        self._by_judge: TTLCache[str, deque[bool]] = TTLCache(_MAX_RUNS, _IDLE_SECONDS, clock)
        self._quiet_timer: asyncio.TimerHandle | None = None
        self._log, self._sources = SparingLog(__name__), Sources()

    def observe(self, origin: Origin, outcomes: Sequence[ScoredRollout]) -> None:
        # A validation rollout often comes alone, and is never held for a group.
        outcomes = [one for one in outcomes if one.result.reason != SHORT_GROUP or one.is_for_training]
        results = [outcome.result for outcome in outcomes]
        if invalid := [result for result in results if result.status == Status.INVALID or result.reason == SHORT_GROUP]:
            problem = f"{len(invalid)} of {len(results)} rollouts cannot be scored: {invalid[0].detail}"
            where = f" Its source is {quoted(invalid[0].source)}." if invalid[0].source else ""
            self._report_invalid(invalid[0].reason, problem + where + first_hit(origin))
        if failed := [result for result in _judged(outcomes) if result.status != Status.SCORED]:
            problem = f"{len(failed)} of {len(results)} rollouts failed or were too long. The first: {failed[0].detail}"
            self._log.warning(failed[0].reason, problem)
        for name in {result.judge for result in results if result.judge}:
            recent = self._by_judge[name] = self._by_judge.get(name) or deque(maxlen=RECENT_ROLLOUTS)
            asked = (one for one in results if one.judge == name and one.status in (Status.SCORED, Status.FAILED))
            recent.extend(one.reason.startswith("judge_") for one in asked)
        # By run and by source, so that a large healthy one hides no small one.
        for source, own in (*_by_source(outcomes, self._sources, origin.run).items(), ("", outcomes)):
            self._follow(origin, source, own)

    def failing_share(self, judge: str) -> float:
        """The share of a judge's latest rollouts that got no verdict from it, though it may have answered."""
        return sum(recent) / len(recent) if (recent := self._by_judge.get(judge)) else 0.0

    def _follow(self, origin: Origin, source: str, outcomes: Sequence[ScoredRollout]) -> None:
        judged, key = _judged(outcomes), (origin.lane, origin.run, source)
        failed = [result for result in judged if result.status != Status.SCORED]
        recent = self._recent[key] = self._recent.get(key) or deque(maxlen=RECENT_ROLLOUTS)
        recent.extend(result.status != Status.SCORED for result in judged)
        # A batch larger than the window counts whole.
        share = len(failed) / len(judged) if len(judged) > RECENT_ROLLOUTS else _share(recent)
        where = f" from {quoted(source)}" if source else ""
        if failed and share > FAILING_SHARE:
            text = f"{share:.0%} of a run's recent rollouts{where} could not be graded. {failed[0].detail}"
            self._fire(key, f"{text}{first_hit(origin)} Read the log, or run `reward-server doctor`.")
        elif lost := _unranked(outcomes):
            text = f"{len(lost)} groups{where} could not be ranked, and got equal rewards. {failed[0].detail}"
            self._fire(key, f"{text}{first_hit(origin)}")
        elif share <= RECOVERED_SHARE and len(recent) >= FEWEST_ROLLOUTS:
            self._failing.pop(key, None)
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
        self._quiet_timer = loop.call_later(QUIET_SECONDS, self._alerts.resolve, Alert.REQUESTS_INVALID)


def _judged(outcomes: Sequence[ScoredRollout]) -> list[Result]:
    results = (outcome.result for outcome in outcomes)
    return [one for one in results if one.status in (Status.SCORED, Status.FAILED) or one.reason == TOO_LONG]


def _share(recent: deque[bool]) -> float:
    return sum(recent) / len(recent) if len(recent) >= FEWEST_ROLLOUTS else 0.0


def _unranked(outcomes: Sequence[ScoredRollout]) -> set[str]:
    """The groups that came whole, and of which these outcomes have two or more members and none that was ranked."""
    failed = Counter(o.case.gathering for o in outcomes if o.case and o.failure and o.result.reason != SHORT_GROUP)
    ranked = {o.case.gathering for o in outcomes if o.case and o.result.status == Status.SCORED}
    return {name for name, count in failed.items() if name and count > 1} - ranked
