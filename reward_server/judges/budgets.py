"""Budgets that hold with hundreds of calls at once, on any number of replicas.

A call first reserves the most that it could cost. A process may reserve only within its cap, a lease on a part of what
is left that it has written to the ledger. So while the store is down, each spends its lease and then stops.
"""

import asyncio
import contextlib
import random
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from typing import Any

from reward_server.common.tasks import Background, Changes, wait_for
from reward_server.core.faults import Fault, Kind
from reward_server.judges.cache.breaker import StoreError
from reward_server.judges.ledger import UNNAMED, Ledger, Line, Scope
from reward_server.telemetry.alerts import Alert, Alerts
from reward_server.telemetry.metrics import Metrics

LOW_SHARE = 0.8
_LEASE_SECONDS = 600.0
# A lease is kept ahead of need, so that calls do not wait for the store and a short fault of it costs nothing.
_STANDING_SHARE = 0.25
_ACTIVE_SECONDS = 3600.0
_SILENT_SECONDS = 10.0
_STORE_PATIENCE_SECONDS = 3.0
_SYNC_SECONDS, _BUSY_SYNC_SECONDS = 1.0, 0.05
_NO_LEDGER = (
    "The ledger's store is down, or a replica has died holding the rest of the budget, and this process has spent its "
    "own part. Bring the store back. A dead replica's part is free again after ten minutes."
)


class Budgets:
    """`total` is for all runs together, and `per_run` for each. None is no limit."""

    def __init__(self, ledger: Ledger, metrics: Metrics, alerts: Alerts, changes: Changes) -> None:
        self.ledger, self._metrics, self._alerts, self._changes = ledger, metrics, alerts, changes
        self.total: float | None = None
        self.per_run: float | None = None
        self._clock = asyncio.get_running_loop().time
        self._reserved: defaultdict[Scope, float] = defaultdict(float)
        self._calls: defaultdict[Scope, int] = defaultdict(int)
        self._caps: dict[Scope, float] = {}
        self._active: dict[Scope, float] = {}
        self._waiting: dict[str, deque[tuple[float, asyncio.Future[None]]]] = {}
        # The scopes in an outage, each with the cost of the call that it could not afford.
        self._spent: dict[Scope, float] = {}
        self._synced_at = self._clock()
        self._down_since: float | None = None
        self._sync_now = asyncio.Event()
        self._background = Background()

    async def open(self, total: float | None, per_run: float | None) -> None:
        """Reads the ledger, and follows it from then on."""
        self.set_limits(total, per_run)
        if self.ledger.breaker:
            await self._sync()
            self._background.keep(self._follow)

    def set_limits(self, total: float | None, per_run: float | None) -> None:
        """A raised budget resumes its run."""
        self.total, self.per_run = total, per_run
        self._metrics.budget_used.clear()
        for name in self._shares():
            self._metrics.budget_used.labels(name).set_function(lambda name=name: self._shares()[name])  # type: ignore[misc]
        self._caps = {s: min(cap, self._free(s)) for s, cap in self._caps.items() if self._limit(s) is not None}
        self._review()
        self._sync_now.set()

    @property
    def is_set(self) -> bool:
        """Whether there is any limit."""
        return self.total is not None or self.per_run is not None

    def is_spent(self, run: str | None) -> bool:
        """Whether this run is in the outage `budget_spent`."""
        return bool(self._spent) and any(scope in self._spent for scope in self._scopes(run or UNNAMED))

    def is_low(self, run: str | None) -> bool:
        """Whether most of a budget that covers this run is spent."""
        return any(self.ledger.spent(s) >= LOW_SHARE * (self._limit(s) or 0.0) for s in self._scopes(run or UNNAMED))

    def charge(self, run: str | None, judge: str, line: Line) -> None:
        """Books a call."""
        self.ledger.charge(run or UNNAMED, judge, line)

    @contextlib.asynccontextmanager
    async def reserving(self, run: str | None, cost: float) -> AsyncIterator[None]:
        """Waits until a call of this cost fits. Raises the fault DROPPED if it never will."""
        name, turn = run or UNNAMED, asyncio.get_running_loop().create_future()
        self._waiting.setdefault(name, deque()).append((cost, turn))
        self._active |= dict.fromkeys((name, None), self._clock())
        self._admit(name)
        try:
            await turn
            yield
        finally:
            if turn.done() and not turn.cancelled() and not turn.exception():
                for scope in (name, None):
                    self._calls[scope] -= 1
                    self._reserved[scope] = self._reserved[scope] - cost if self._calls[scope] else 0.0
                self._review(name)

    def describe(self) -> dict[str, Any]:
        """For `/status`."""
        spent = [scope or "all runs" for scope in self._spent]
        return {"total": self.total, "per_run": self.per_run, "spend": self.ledger.spent(None), "spent": spent}

    async def close(self) -> None:
        """Writes the last totals, and gives its leases back."""
        await self._background.stop()
        with contextlib.suppress(StoreError):
            await self.ledger.exchange({}, 0)

    def _limit(self, scope: Scope) -> float | None:
        return self.total if scope is None else self.per_run

    def _scopes(self, run: str) -> list[Scope]:
        return [scope for scope in (run, None) if self._limit(scope) is not None]

    def _free(self, scope: Scope, silent_for: float = 0.0) -> float:
        """The most that this process could spend in all."""
        return (self._limit(scope) or 0.0) - self.ledger.claimed_by_others(scope, silent_for)

    def _fits(self, scope: Scope, cost: float) -> bool:
        if not self.ledger.breaker:
            cap = self._free(scope)
        else:
            cap = self._caps.get(scope, 0.0) if self._clock() < self._synced_at + _LEASE_SECONDS else 0.0
        return not cost or self.ledger.own[scope] + self._reserved[scope] + cost <= cap

    def _admit(self, run: str) -> None:
        waiting = self._waiting[run]
        while waiting:
            cost, turn = waiting[0]
            short = [] if turn.done() else [scope for scope in self._scopes(run) if not self._fits(scope, cost)]
            for scope in short:
                self._give_up_if_hopeless(scope, cost)
            if self.is_spent(run) and not turn.done():
                turn.set_exception(Fault(Kind.DROPPED))
            elif short:
                self._sync_now.set()
                return
            elif not turn.done():
                for scope in (run, None):
                    self._calls[scope] += 1
                    self._reserved[scope] += cost
                turn.set_result(None)
            waiting.popleft()
        del self._waiting[run]

    def _give_up_if_hopeless(self, scope: Scope, cost: float) -> None:
        """Calls under way will free most of what they reserved, and a live replica will give back what it holds."""
        if self._calls[scope] or scope in self._spent:
            return
        limit, spent = self._limit(scope) or 0.0, self.ledger.spent(scope)
        if spent + cost > limit:
            text = f"{spent:.4g} of the budget of {limit:g} is spent, and no more calls fit. Raise {_variable(scope)}."
        elif self.ledger.own[scope] + cost > self._free(scope, _SILENT_SECONDS) or (
            self._down_since is not None and self._clock() - self._down_since > _STORE_PATIENCE_SECONDS
        ):
            text = _NO_LEDGER
        else:
            return
        self._spent[scope] = cost
        self._alerts.fire(
            Alert.BUDGET_SPENT, f"{text} Rewards are zeroed, or held under on_outage=wait.", subject=_subject(scope)
        )
        self._changes.notify()

    def _review(self, run: str | None = None) -> None:
        for scope, cost in list(self._spent.items()):
            # With room for two, so that the end of another call's reservation cannot make the outage flap.
            if self._limit(scope) is None or self._fits(scope, 2 * cost):
                del self._spent[scope]
                self._alerts.resolve(Alert.BUDGET_SPENT, _subject(scope))
                self._changes.notify()
        for name in list(self._waiting):
            self._admit(name)
        for scope in (run, None) if run else list(self._active):
            limit = self._limit(scope)
            if limit is not None and (spent := self.ledger.spent(scope)) >= LOW_SHARE * limit:
                text = f"{spent:.4g} of the budget of {limit:g} is spent. Raise {_variable(scope)} before it ends."
                self._alerts.fire(Alert.BUDGET_LOW, text, subject=_subject(scope))
            else:
                self._alerts.resolve(Alert.BUDGET_LOW, _subject(scope))

    def _shares(self) -> dict[str, float]:
        """Of the total budget, and of the active run that is nearest to its own."""
        fullest = max((self.ledger.spent(scope) for scope in self._active if scope), default=0.0)
        pairs = {"total": (self.ledger.spent(None), self.total), "run": (fullest, self.per_run)}
        return {name: spent / limit if limit else 1.0 for name, (spent, limit) in pairs.items() if limit is not None}

    def _wanted(self, scope: Scope) -> float:
        committed, free = self.ledger.own[scope] + self._reserved[scope], self._free(scope)
        queues = self._waiting.values() if scope is None else [self._waiting.get(scope, deque())]
        needed = sum(cost for queue in queues for cost, _ in queue) + 2 * self._spent.get(scope, 0.0)
        # What cannot pay for a call is given back, or two replicas could each hold half of the last call's cost.
        next_call = min((queue[0][0] for queue in queues if queue), default=2 * self._spent.get(scope, 0.0))
        if free - committed < next_call:
            return committed
        is_low = self.ledger.spent(scope) >= LOW_SHARE * (self._limit(scope) or 0.0)
        standing = 0.0 if is_low else _STANDING_SHARE * (free - committed)
        return max(committed, min(free, committed + max(needed, standing)))

    async def _sync(self) -> None:
        recent = self._clock() - _ACTIVE_SECONDS
        scopes = [
            s for s, at in self._active.items() if (at > recent or s in self._spent) and self._limit(s) is not None
        ]
        wanted = {scope: self._wanted(scope) for scope in scopes}
        # A cap falls before that is written, and rises only once the others' pages show that there is room.
        self._caps = {scope: min(cap, self._caps.get(scope, 0.0)) for scope, cap in wanted.items()}
        try:
            await self.ledger.exchange(wanted, _LEASE_SECONDS)
        except StoreError:
            self._down_since = self._down_since or self._clock()
        else:
            self._synced_at, self._down_since = self._clock(), None
            self._caps = {scope: min(cap, self._free(scope)) for scope, cap in wanted.items()}
        self._review()

    async def _follow(self) -> None:
        while True:
            await wait_for(self._sync_now, _SYNC_SECONDS)
            self._sync_now.clear()
            await self._sync()
            # Uneven, so that two replicas which both backed off do not meet again.
            await asyncio.sleep(random.uniform(0.2, 1) * _BUSY_SYNC_SECONDS)


def _subject(scope: Scope) -> str:
    return "all runs" if scope is None else f"run {scope}"


def _variable(scope: Scope) -> str:
    return "REWARD_BUDGET" if scope is None else "REWARD_RUN_BUDGET"
