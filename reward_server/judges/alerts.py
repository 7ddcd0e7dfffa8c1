"""What a judge tells people and its replicas: its outages, an address that is down, and a balance that is low."""

import asyncio
import contextlib
import logging
import uuid
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from reward_server.core.faults import FaultKind
from reward_server.core.types import digest
from reward_server.judges.backend import Backend, Services
from reward_server.judges.balance import Balance
from reward_server.judges.options import JudgeOptions
from reward_server.judges.watchdog import State, Watchdog
from reward_server.state.breaker import CircuitBreaker, StoreError
from reward_server.state.stores import Update
from reward_server.telemetry.alerts import Alert, Topic, first_hit

if TYPE_CHECKING:
    from reward_server.judges.endpoints import Endpoint

_POLL_SECONDS = 0.25
_SHORTEST_LIFE_SECONDS = 3.0
log = logging.getLogger(__name__)

_CAUSES = {
    Alert.OUT_OF_FUNDS: "The judge's account is out of funds. Top it up.",
    Alert.REJECTED: "The judge rejects every call. Check JUDGE_API_KEY, JUDGE_MODEL and JUDGE_API_BASE with "
    "`reward-server doctor`, and the account's standing and region.",
    Alert.UNAVAILABLE: "The judge keeps failing or throttling, with no success. "
    "Check the provider's status and the network.",
}
_TOO_SLOW = (
    "The judge answers no call within JUDGE_REQUEST_TIMEOUT. "
    "Raise that if the judge is slow, as on a CPU, or else check the provider's status."
)
_SANDBOX_DOWN = (
    "The sandbox cannot run a program that is known to be right, and the log says why. "
    "Check the server at REWARD_SANDBOX_URL, or without one bubblewrap and this machine's memory."
)


class SharedFunds:
    """What the other replicas know of one model's funds under one key. A gateway may fund each model apart."""

    def __init__(self, breaker: CircuitBreaker, backend: Backend) -> None:
        account = [backend.address.rstrip("/"), backend.key, backend.options.model]
        self._breaker, self._table = breaker, f"account:{digest(account)}"
        # The flag outlives a missed probe, but not the replicas that renew it.
        self._life = max(3 * backend.options.probe_interval, _SHORTEST_LIFE_SECONDS)

    async def claim(self, state: str) -> bool:
        """Whether no other replica has reported this state yet. In doubt, two reports beat none."""
        try:
            last = (await self._breaker.table(self._table)).get("reported", b"")
            if last.startswith(state.encode()):
                return False
            report = f"{state} {uuid.uuid4().hex}"
            stored = await self._breaker.table(self._table, Update({"reported": report}, self._life, "reported", last))
            last = stored.get("reported", b"")
            return last == report.encode() or not last.startswith(state.encode())
        except StoreError:
            return True

    async def follow(self, watchdog: Watchdog) -> None:
        """Writes and reads take turns in this one loop, so a replica never reads back a flag that it has taken down."""
        told, was_raised, was_out = watchdog.last_fault, None, False
        while True:
            with contextlib.suppress(StoreError):
                is_out, fault, epoch = watchdog.outage is Alert.OUT_OF_FUNDS, watchdog.last_fault, watchdog.epoch
                # Only what this replica has seen for itself renews the flag.
                if is_out and fault is not told and fault and fault.kind is FaultKind.OUT_OF_FUNDS:
                    await self._set_flag(True)
                elif was_out and watchdog.works:
                    await self._set_flag(False)
                told, was_out = fault, is_out
                raised = (await self._breaker.table(self._table)).get("out_of_funds")
                # A flag from before this start may be stale, so it is probed before it is believed.
                if raised and was_raised is None and await watchdog.answers_others(watchdog.begin()):
                    await self._set_flag(False)
                elif raised and epoch == watchdog.epoch:
                    watchdog.open(Alert.OUT_OF_FUNDS)
                    was_out = True
                elif was_raised and not raised and watchdog.outage:
                    watchdog.probe_now()
                was_raised = bool(raised)
            await asyncio.sleep(_POLL_SECONDS)

    async def _set_flag(self, is_out: bool) -> None:
        await self._breaker.table(self._table, Update({"out_of_funds": "1" * is_out}, self._life))


class JudgeAlerts:
    """Turns the states of a judge's endpoints into alerts. Its owner runs `loops` for as long as the judge lives."""

    def __init__(self, options: JudgeOptions, services: Services, endpoints: "Sequence[Endpoint]") -> None:
        self._options, self._alerts, self._endpoints = options, services.alerts, endpoints
        self._metrics = services.metrics.of_judge(options.name)
        self.topic = Topic(services.alerts, options.subject, options.advises)
        self.balance = Balance(options, self._metrics, self.topic)
        self._alerting: Alert | None = None
        self._replicas: list[SharedFunds] = []
        self.loops: list[Callable[[], Coroutine[Any, Any, None]]] = []
        if options.is_sandbox or not (services.serving and options.api_base):
            return
        self.loops.append(partial(self.balance.watch, [endpoint.backend for endpoint in endpoints]))
        if services.breaker and services.breaker.store.is_remote:
            for endpoint in endpoints:
                self._replicas.append(own := SharedFunds(services.breaker, endpoint.backend))
                self.loops.append(partial(own.follow, endpoint.watchdog))

    @property
    def trouble(self) -> str:
        """The cause of the outage, and the remedy."""
        return _SANDBOX_DOWN if self._options.is_sandbox else _trouble(self._endpoints[0].watchdog)

    def report(self, moved: "Endpoint", before: Alert | None, outage: Alert | None) -> None:
        """Hears that an endpoint has changed its state, with the judge's outage before that and now."""
        watchdog = moved.watchdog
        if self.topic.is_muted:
            return
        self._metrics.outage.set(bool(outage))
        self._metrics.out_of_funds.set(outage is Alert.OUT_OF_FUNDS)
        if watchdog.outage and not outage:
            text = f"{_trouble(watchdog)} Its other addresses and keys take the calls meanwhile."
            self._topic_of(moved).fire(Alert.ADDRESS_DOWN, text)
        elif watchdog.works:
            self._topic_of(moved).resolve(Alert.ADDRESS_DOWN)
        if outage:
            self._report_outage(outage, watchdog)
        elif before:
            log.warning("The judge%s answered a probe, so scoring resumes.", self.topic.aside)
        elif self._alerting and watchdog.state is State.HEALTHY:
            self.topic.resolve(self._alerting)
            self._alerting = None

    def retire(self) -> None:
        """Resolves its alerts, and fires none from now on: those are its successor's."""
        self._metrics.outage.set(0)
        self._metrics.out_of_funds.set(0)
        for alert in (*_CAUSES, Alert.BALANCE_LOW):
            self._alerts.resolve(alert, self.topic.subject, "A reload has changed the judge.")
        for endpoint in self._endpoints:
            self._topic_of(endpoint).resolve(Alert.ADDRESS_DOWN)
        self.topic.is_muted = True

    def _topic_of(self, endpoint: "Endpoint") -> Topic:
        return Topic(self._alerts, f"{self._options.name} at {endpoint.name}")

    def _report_outage(self, outage: Alert, last: Watchdog) -> None:
        if self._alerting and self._alerting is not outage:
            self.topic.resolve(self._alerting)
        self._alerting = outage
        effect = "Rewards are zeroed, or held under on_outage=wait."
        if self._options.fallback:
            effect = f"The judge {self._options.fallback} takes over."
        elif self._options.advises:
            effect = "There is no second opinion meanwhile, and rewards go on."
        text = f"{self.trouble}{first_hit(last.first_hit)} {effect} It is taken back by itself when it answers."
        is_shared = self._replicas and outage is Alert.OUT_OF_FUNDS
        self.topic.fire(outage, text, self._replicas[0].claim if is_shared else None)


def _trouble(watchdog: Watchdog) -> str:
    outage, fault = watchdog.outage or Alert.UNAVAILABLE, watchdog.last_fault
    return _TOO_SLOW if outage is Alert.UNAVAILABLE and fault and fault.kind is FaultKind.TIMEOUT else _CAUSES[outage]
