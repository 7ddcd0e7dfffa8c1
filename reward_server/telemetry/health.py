"""The alerts for rollouts that get no real reward although there is no outage."""

import asyncio
from collections import deque
from collections.abc import Sequence

from reward_server.common.logs import SparingLog
from reward_server.core.kind import Outcome
from reward_server.core.types import SHORT_GROUP, Origin, Status
from reward_server.telemetry.alerts import Alert, Alerts, first_hit
from reward_server.telemetry.metrics import Metrics

RECENT_ROLLOUTS = 512
FEWEST_ROLLOUTS = 10
FAILING_SHARE = 0.2
RECOVERED_SHARE = 0.1
QUIET_SECONDS = 300.0


class Health:
    """Fires `judge_failing` and `requests_invalid`."""

    def __init__(self, metrics: Metrics, alerts: Alerts, quiet_seconds: float = QUIET_SECONDS) -> None:
        self._metrics, self._alerts, self._quiet_seconds = metrics, alerts, quiet_seconds
        self._failures: deque[bool] = deque(maxlen=RECENT_ROLLOUTS)
        self._quiet_timer: asyncio.TimerHandle | None = None
        self._log = SparingLog(__name__)

    def observe(self, origin: Origin, outcomes: Sequence[Outcome]) -> None:
        """Takes a request's outcomes."""
        # A validation rollout often comes alone, and is never held for a group.
        outcomes = [
            o for o in outcomes if not (o.result.reason == SHORT_GROUP and o.case and o.case.rollout.split != "train")
        ]
        results = [outcome.result for outcome in outcomes]
        if invalid := [result for result in results if result.status == Status.INVALID or result.reason == SHORT_GROUP]:
            problem = (
                f"{len(invalid)} of {len(results)} rollouts cannot be scored: {invalid[0].detail}{first_hit(origin)}"
            )
            self._report_invalid(invalid[0].reason, problem)
        judged = [result for result in results if result.status in (Status.SCORED, Status.FAILED)]
        if failed := [result for result in judged if result.status == Status.FAILED]:
            self._log.warning(failed[0].reason, f"{len(failed)} of {len(results)} rollouts failed: {failed[0].detail}")
        self._failures.extend(result.status == Status.FAILED for result in judged)
        # A batch larger than the window counts whole.
        share = len(failed) / len(judged) if len(judged) > RECENT_ROLLOUTS else self._recent_share()
        lost_groups = {o.case.cohort for o in outcomes if o.case and o.case.cohort and o.result.status == Status.FAILED}
        if lost_groups and failed[0].reason != SHORT_GROUP and share <= FAILING_SHARE:
            text = f"{len(lost_groups)} groups could not be ranked, and got equal rewards. {failed[0].detail}"
            self._alerts.fire(Alert.FAILING, f"{text}{first_hit(origin)}")
        elif failed and share > FAILING_SHARE:
            text = f"{share:.0%} of recent rollouts got no verdict and took their peers' score. {failed[0].detail}"
            self._alerts.fire(Alert.FAILING, f"{text}{first_hit(origin)} Read the log, or run `reward-server doctor`.")
        elif share <= RECOVERED_SHARE and len(self._failures) >= FEWEST_ROLLOUTS:
            self._alerts.resolve(Alert.FAILING)

    def rejected(self, status: int, code: str, message: str, alert: bool = True) -> None:
        """Takes a request that got an error."""
        self._metrics.rejected.labels(status).inc()
        (self._report_invalid if alert else self._log.warning)(code, f"A request got HTTP {status}: {message}")

    def close(self) -> None:
        """Leaves no timer behind."""
        if self._quiet_timer:
            self._quiet_timer.cancel()

    def _recent_share(self) -> float:
        return sum(self._failures) / len(self._failures) if len(self._failures) >= FEWEST_ROLLOUTS else 0.0

    def _report_invalid(self, kind: str, problem: str) -> None:
        self._log.warning(kind, problem)
        self._alerts.fire(Alert.REQUESTS_INVALID, f"{problem} Some trainers turn this into a silent reward of 0.")
        self.close()
        loop = asyncio.get_running_loop()
        self._quiet_timer = loop.call_later(self._quiet_seconds, self._alerts.resolve, Alert.REQUESTS_INVALID)
