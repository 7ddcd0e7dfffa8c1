"""The one fact that replicas share through Redis: that their account is out of funds."""

import asyncio
import contextlib
from functools import partial

from reward_server.core.faults import Kind
from reward_server.core.types import digest
from reward_server.judges.health.watchdog import Watchdog
from reward_server.state.breaker import Breaker, StoreError
from reward_server.state.stores import RedisStore
from reward_server.telemetry.alerts import Alert

_POLL_SECONDS = 0.25
_SHORTEST_LIFE_SECONDS = 3.0


class Replicas:
    """What the other replicas know of one account."""

    def __init__(self, store: RedisStore, breaker: Breaker, account: str, probe_interval: float) -> None:
        self._store, self._breaker = store, breaker
        self._flag, self._reported = f"out_of_funds:{account}", f"out_of_funds_reported:{account}"
        # The flag outlives a missed probe, but not the replicas that renew it.
        self._life = max(3 * probe_interval, _SHORTEST_LIFE_SECONDS)

    @classmethod
    def of(cls, breaker: Breaker | None, address: str, key: str, probe_interval: float) -> "Replicas | None":
        """None without Redis."""
        if not breaker or not isinstance(breaker.store, RedisStore):
            return None
        return cls(breaker.store, breaker, digest([address.rstrip("/"), key]), probe_interval)

    async def claim(self, state: str) -> bool:
        """Whether no other replica has reported this state yet. In doubt, two reports beat none."""
        try:
            return (
                await self._breaker.write(partial(self._store.swap, self._reported, state, self._life))
                != state.encode()
            )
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
                if is_out and fault is not told and fault and fault.kind is Kind.OUT_OF_FUNDS:
                    await self._breaker.write(self._raise_flag)
                elif was_out and watchdog.works:
                    await self._breaker.write(partial(self._store.delete, self._flag))
                told, was_out = fault, is_out
                (raised,) = await self._breaker.read(partial(self._store.get_many, [self._flag]))
                # A flag from before this start may be stale, so it is probed before it is believed.
                if raised and was_raised is None and await watchdog.answers_others(watchdog.begin()):
                    await self._breaker.write(partial(self._store.delete, self._flag))
                elif raised and epoch == watchdog.epoch:
                    watchdog.open(Alert.OUT_OF_FUNDS)
                    was_out = True
                elif was_raised and not raised and watchdog.outage:
                    watchdog.probe_now()
                was_raised = bool(raised)
            await asyncio.sleep(_POLL_SECONDS)

    async def _raise_flag(self) -> None:
        await self._store.put_many({self._flag: "1"}, self._life)
        await self._store.renew(self._reported, self._life)
