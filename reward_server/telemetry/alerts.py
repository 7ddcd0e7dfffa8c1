"""Alerts that fire once and resolve once, and their delivery in the background."""

import asyncio
import contextlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from functools import partial

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from reward_server.common.errors import quoted
from reward_server.common.tasks import Background
from reward_server.core.types import Origin
from reward_server.telemetry.metrics import Metrics

log = logging.getLogger(__name__)
REPEAT_SECONDS = 60.0
_ATTEMPTS = 8
_FLUSH_SECONDS = 3.0


class Alert(StrEnum):
    """The alerts' names. Each has an entry in the runbook."""

    OUT_OF_FUNDS = "judge_out_of_funds"
    REJECTED = "judge_rejected"
    UNAVAILABLE = "judge_unavailable"
    BALANCE_LOW = "judge_balance_low"
    FAILING = "judge_failing"
    REQUESTS_INVALID = "requests_invalid"
    CACHE_UNAVAILABLE = "cache_unavailable"
    JOURNAL_FAILING = "journal_failing"
    ADDRESS_DOWN = "judge_address_down"
    BUDGET_LOW = "budget_low"
    BUDGET_SPENT = "budget_spent"
    RELOAD_FAILED = "reload_failed"
    REWARD_DRIFT = "reward_drift"
    JUDGE_EXPLOITED = "judge_exploited"
    PHRASE_SPREADING = "phrase_spreading"
    CHECK_UNAVAILABLE = "check_unavailable"
    GROUPS_STALLED = "groups_stalled"


# These lose no reward, and a released alert command may stop a job on any alert that it hears.
ADVISORY = {Alert.ADDRESS_DOWN, Alert.BUDGET_LOW, Alert.RELOAD_FAILED, Alert.GROUPS_STALLED}
ADVISORY |= {Alert.REWARD_DRIFT, Alert.JUDGE_EXPLOITED, Alert.PHRASE_SPREADING}

# Asked with a state, "firing" or "resolved": is this replica the first to report it?
IsFirst = Callable[[str], Awaitable[bool]]


@dataclass(frozen=True)
class Notice:
    """One alert's start or end. `subject` is the judge or the run that it is about, if there can be several."""

    alert: str
    text: str
    state: str = "firing"
    since: datetime = field(default_factory=lambda: datetime.now(UTC))
    claim: IsFirst | None = None
    subject: str = ""
    advisory: bool = False

    def to_json(self) -> dict[str, str]:
        """What a webhook and a command get."""
        about = {"subject": self.subject} if self.subject else {}
        return {"text": self.text, "alert": self.alert, "state": self.state} | about


class DeliveryError(Exception):
    """An alert could not be delivered. The message is safe to log."""


class Sink(ABC):
    """A place that alerts go to. One that `forgets` is told again while an alert fires."""

    name: str
    forgets = shared_by_replicas = False
    takes_advisory = True

    @abstractmethod
    async def send(self, notice: Notice) -> None:
        """Delivers one notice, in one attempt. Raises DeliveryError."""


def run_named(run: str | None) -> str:
    return "an unnamed run" if run is None else f"run {run}"


def first_hit(origin: Origin | None) -> str:
    """A sentence that names the run and the step, as far as they are known."""
    known = [f"run {quoted(origin.run)}"] if origin and origin.run is not None else []
    known += [f"step {origin.step}"] if origin and origin.step is not None else []
    return f" First hit: {', '.join(known)}." if known else ""


class Alerts:
    """The alerts that are firing, by their name and subject."""

    def __init__(self, metrics: Metrics, sinks: Sequence[Sink] = ()) -> None:
        self.active: dict[tuple[str, str], Notice] = {}
        self._gauge = metrics.alerts
        # Says whether a notice is news to a sink that replicas share.
        self.is_news: Callable[[Notice], Awaitable[bool]] | None = None
        self._background = Background()
        # A queue per sink keeps "resolved" behind "firing", and a dead sink out of the others' way.
        self._queues: list[tuple[Sink, asyncio.Queue[Notice]]] = [(sink, asyncio.Queue(1000)) for sink in sinks]
        for sink, queue in self._queues:
            self._background.keep(partial(self._deliver, sink, queue))
            if sink.forgets:
                self._background.keep(partial(self._repeat, queue, REPEAT_SECONDS))
        for alert in Alert:
            self._gauge.labels(alert)

    def fire(
        self, alert: Alert, text: str, claim: IsFirst | None = None, subject: str = "", advisory: bool = False
    ) -> None:
        """Starts an alert, unless it is firing already."""
        if (alert, subject) not in self.active:
            name, advisory = _named(alert, subject), advisory or alert in ADVISORY
            notice = Notice(alert, f"reward-server {name}: {text}", claim=claim, subject=subject, advisory=advisory)
            self.active[alert, subject] = notice
            log.error("ALERT %s: %s", name, text)
            self._publish(notice)

    def resolve(self, alert: Alert, subject: str = "", why: str = "Nothing to do.") -> None:
        """Ends an alert, if it is firing."""
        if firing := self.active.pop((alert, subject), None):
            log.warning("RESOLVED %s", name := _named(alert, subject))
            self._publish(replace(firing, state="resolved", text=f"reward-server {name} is over. {why}"))

    async def close(self) -> None:
        """Gives the deliveries a moment to end."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_SECONDS):
                for _, queue in self._queues:
                    await queue.join()
        await self._background.stop()

    def _publish(self, notice: Notice) -> None:
        self._gauge.labels(notice.alert).set(any(alert == notice.alert for alert, _ in self.active))
        for sink, queue in self._queues:
            if notice.advisory and not sink.takes_advisory:
                continue
            if queue.full():
                log.error("Too many alerts are waiting for %s, so %s is not sent there.", sink.name, notice.alert)
            else:
                queue.put_nowait(notice)

    async def _repeat(self, queue: asyncio.Queue[Notice], seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            if queue.empty():
                for notice in list(self.active.values())[: queue.maxsize]:
                    queue.put_nowait(notice)

    async def _deliver(self, sink: Sink, queue: asyncio.Queue[Notice]) -> None:
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(DeliveryError),
            stop=stop_after_attempt(_ATTEMPTS),
            wait=wait_exponential(0.25, max=30),
            reraise=True,
        )
        while True:
            notice = await queue.get()
            try:
                if not sink.shared_by_replicas or await self._is_ours(notice):
                    await retrying(sink.send, notice)
            except DeliveryError as error:
                log.error("Could not deliver %s to %s: %s", notice.alert, sink.name, error)
            queue.task_done()

    async def _is_ours(self, notice: Notice) -> bool:
        if notice.claim:
            return await notice.claim(notice.state)
        return not self.is_news or await self.is_news(notice)


@dataclass
class Topic:
    """The alerts about one subject."""

    alerts: Alerts
    subject: str = ""
    advisory: bool = False
    is_muted: bool = False

    @property
    def aside(self) -> str:
        """The subject, to put into a sentence."""
        return _named("", self.subject)

    def fire(self, alert: Alert, text: str, claim: IsFirst | None = None) -> None:
        if not self.is_muted:
            self.alerts.fire(alert, text, claim, self.subject, self.advisory)

    def resolve(self, alert: Alert) -> None:
        if not self.is_muted:
            self.alerts.resolve(alert, self.subject)

    def is_firing(self, alert: Alert) -> bool:
        return (alert, self.subject) in self.alerts.active


def _named(alert: str, subject: str) -> str:
    return f"{alert} ({quoted(subject, 200)[1:-1]})" if subject else alert
