"""The one fact that replicas share through Redis: that their account is out of funds."""

import asyncio
import contextlib
import uuid

from reward_server.core.faults import FaultKind
from reward_server.core.types import digest
from reward_server.judges.watchdog import Watchdog
from reward_server.state.breaker import CircuitBreaker, StoreError
from reward_server.state.stores import Update
from reward_server.telemetry.alerts import Alert

_POLL_SECONDS = 0.25
_SHORTEST_LIFE_SECONDS = 3.0


class Replicas:
    """What the other replicas know of one account."""

    def __init__(self, breaker: CircuitBreaker, address: str, key: str, probe_interval: float) -> None:
        self._breaker, self._table = breaker, f"account:{digest([address.rstrip('/'), key])}"
        # The flag outlives a missed probe, but not the replicas that renew it.
        self._life = max(3 * probe_interval, _SHORTEST_LIFE_SECONDS)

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
        told, was_raised = watchdog.last_fault, None
        was_out = False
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
