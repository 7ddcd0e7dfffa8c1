"""Alerts that fire once and resolve once, and their delivery in the background."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from functools import partial
from typing import Protocol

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
    OUT_OF_FUNDS = "judge_out_of_funds"
    REJECTED = "judge_rejected"
    UNAVAILABLE = "judge_unavailable"
    BALANCE_LOW = "judge_balance_low"
    FAILING = "judge_failing"
    REQUESTS_INVALID = "requests_invalid"
    CACHE_UNAVAILABLE = "cache_unavailable"
    JOURNAL_FAILING = "journal_failing"


# Asked with a state, "firing" or "resolved": is this replica the first to report it?
Claim = Callable[[str], Awaitable[bool]]


@dataclass(frozen=True)
class Notice:
    alert: str
    text: str
    state: str = "firing"
    since: datetime = field(default_factory=lambda: datetime.now(UTC))
    claim: Claim | None = None

    def to_json(self) -> dict[str, str]:
        return {"text": self.text, "alert": self.alert, "state": self.state}


class DeliveryError(Exception):
    """The message is safe to log."""


class Sink(Protocol):
    name: str
    forgets: bool
    shared_by_replicas: bool

    async def send(self, notice: Notice) -> None: ...


def first_hit(origin: Origin | None) -> str:
    known = [f"run {quoted(origin.run)}"] if origin and origin.run is not None else []
    known += [f"step {origin.step}"] if origin and origin.step is not None else []
    return f" First hit: {', '.join(known)}." if known else ""


class Alerts:
    def __init__(self, metrics: Metrics, sinks: Sequence[Sink] = (), repeat_seconds: float = REPEAT_SECONDS) -> None:
        self.active: dict[Alert, Notice] = {}
        self._gauge = metrics.alerts
        self._background = Background()
        # A queue per sink keeps "resolved" behind "firing", and a dead sink out of the others' way.
        self._queues: list[tuple[Sink, asyncio.Queue[Notice]]] = [(sink, asyncio.Queue(1000)) for sink in sinks]
        for sink, queue in self._queues:
            self._background.keep(partial(self._deliver, sink, queue))
            if sink.forgets:
                self._background.keep(partial(self._repeat, queue, repeat_seconds))
        for alert in Alert:
            self._gauge.labels(alert)

    def fire(self, alert: Alert, text: str, claim: Claim | None = None) -> None:
        if alert not in self.active:
            self.active[alert] = Notice(alert, f"reward-server {alert}: {text}", claim=claim)
            log.error("ALERT %s: %s", alert, text)
            self._publish(self.active[alert])

    def resolve(self, alert: Alert) -> None:
        if firing := self.active.pop(alert, None):
            log.warning("RESOLVED %s", alert)
            self._publish(replace(firing, state="resolved", text=f"reward-server {alert} is over. Nothing to do."))

    async def close(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FLUSH_SECONDS):
                for _, queue in self._queues:
                    await queue.join()
        await self._background.stop()

    def _publish(self, notice: Notice) -> None:
        self._gauge.labels(notice.alert).set(notice.state == "firing")
        for sink, queue in self._queues:
            if queue.full():
                log.error("Too many alerts are waiting for %s, so %s is not sent there.", sink.name, notice.alert)
            else:
                queue.put_nowait(notice)

    async def _repeat(self, queue: asyncio.Queue[Notice], seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            if queue.empty():
                for notice in self.active.values():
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
                if not (sink.shared_by_replicas and notice.claim) or await notice.claim(notice.state):
                    await retrying(sink.send, notice)
            except DeliveryError as error:
                log.error("Could not deliver %s to %s: %s", notice.alert, sink.name, error)
            queue.task_done()
