"""Outages: noticing one, stopping all calls, and probing until it is over."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from reward_server.common.tasks import wait_for
from reward_server.core.types import Origin
from reward_server.judges.faults import OUTAGES, UNAVAILABLE, JudgeFault, Kind
from reward_server.judges.health.limiter import Limiter
from reward_server.judges.health.replicas import Replicas
from reward_server.judges.options import JudgeSettings
from reward_server.telemetry.alerts import Alert, Alerts, first_hit
from reward_server.telemetry.metrics import Metrics

log = logging.getLogger(__name__)
CAUSES = {
    Alert.OUT_OF_FUNDS: ("The judge's account is out of funds.", "Top it up."),
    Alert.REJECTED: (
        "The judge rejects the key, the model or the URL.",
        "Check JUDGE_API_KEY, JUDGE_MODEL and JUDGE_API_BASE with `reward-server doctor`.",
    ),
    Alert.UNAVAILABLE: (
        "The judge keeps failing or throttling, with no success.",
        "Check the provider's status and the network.",
    ),
}


class Watchdog:
    """`epoch` changes when an outage starts or ends. News from a call begun in another epoch is out of date."""

    def __init__(
        self, settings: JudgeSettings, limiter: Limiter, metrics: Metrics, alerts: Alerts, replicas: Replicas | None
    ) -> None:
        self._interval, self._patience = settings.judge_probe_interval, settings.judge_unavailable_after
        self._limiter, self._metrics, self._alerts, self._replicas = limiter, metrics, alerts, replicas
        self.outage: Alert | None = None
        self.epoch = 0
        self.alarm: asyncio.Future[Alert] = asyncio.get_running_loop().create_future()
        self.open_for_calls = asyncio.Event()
        self.open_for_calls.set()
        # Clear while calls are failing and it is too early to call that an outage.
        self.settled = asyncio.Event()
        self.settled.set()
        self._failing_since = 0.0
        self._alerting: Alert | None = None
        self._unwell, self._probe_now = asyncio.Event(), asyncio.Event()

    def succeeded(self, began: int) -> None:
        if self.outage:
            return
        self.settled.set()
        if self._alerting and began == self.epoch:
            self._alerts.resolve(self._alerting)
            self._alerting = None

    def failed(self, fault: JudgeFault, began: int, origin: Origin | None) -> None:
        if began != self.epoch:
            return
        if fault.kind in OUTAGES:
            self._open(OUTAGES[fault.kind], origin)
            if self._replicas and fault.kind is Kind.OUT_OF_FUNDS:
                self._replicas.announce(out_of_funds=True)
        elif self.outage:
            return
        elif fault.kind not in UNAVAILABLE:
            self.settled.set()
        elif self.settled.is_set():
            self._failing_since = time.monotonic()
            self.settled.clear()
            self._unwell.set()
        elif time.monotonic() - self._failing_since >= self._patience:
            self._open(Alert.UNAVAILABLE, origin)

    def heard_from_replicas(self, out_of_funds: bool) -> None:
        if out_of_funds:
            self._open(Alert.OUT_OF_FUNDS, None)
        elif self.outage is Alert.OUT_OF_FUNDS:
            self._probe_now.set()

    async def sleep_unless_outage(self, seconds: float) -> None:
        alarm = self.alarm
        if not alarm.done():
            await asyncio.wait([alarm], timeout=seconds)
        if alarm.done():
            raise JudgeFault(Kind.DROPPED)

    async def watch(self, probe: Callable[[], Awaitable[object]]) -> None:
        while True:
            await self._unwell.wait()
            await wait_for(
                self._probe_now, self._interval if self._alerting else min(self._interval, self._patience / 4)
            )
            self._probe_now.clear()
            # Failing calls may stop coming before a minute is up, and then only a probe can settle the matter.
            if self._alerting or not (self.settled.is_set() or self._limiter.active):
                await self._probe(probe)
            if self.settled.is_set() and not self._alerting:
                self._unwell.clear()

    async def _probe(self, probe: Callable[[], Awaitable[object]]) -> None:
        began = self.epoch
        try:
            await probe()
        except JudgeFault as fault:
            self.failed(fault, began, None)
            return
        self._metrics.calls.labels("probe").inc()
        if self.outage and began == self.epoch:
            self._recover()
        else:
            self.succeeded(began)

    def _open(self, outage: Alert, origin: Origin | None) -> None:
        if outage is self.outage:
            return
        self._set_outage(outage)
        self.open_for_calls.clear()
        self._limiter.drop_queued()
        self._unwell.set()
        if not self.alarm.done():
            self.alarm.set_result(outage)
        if self._alerting and self._alerting is not outage:
            self._alerts.resolve(self._alerting)
        self._alerting = outage
        cause, remedy = CAUSES[outage]
        effect = "Rewards are zeroed, or held under on_outage=wait. Scoring resumes by itself when the judge answers."
        claim = self._replicas.claim if self._replicas and outage is Alert.OUT_OF_FUNDS else None
        self._alerts.fire(outage, f"{cause}{first_hit(origin)} {remedy} {effect}", claim)

    def _recover(self) -> None:
        log.warning("The judge answered a probe, so scoring resumes.")
        if self._replicas and self.outage is Alert.OUT_OF_FUNDS:
            self._replicas.announce(out_of_funds=False)
        self._set_outage(None)
        self.alarm = asyncio.get_running_loop().create_future()
        self.open_for_calls.set()

    def _set_outage(self, outage: Alert | None) -> None:
        self.outage = outage
        self.epoch += 1
        self.settled.set()
        self._metrics.out_of_funds.set(outage is Alert.OUT_OF_FUNDS)
