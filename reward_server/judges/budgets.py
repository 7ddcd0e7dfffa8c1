"""Budgets that hold with hundreds of calls at once, on any number of replicas.

A call is sent only when the most that it could cost is reserved in the ledger's store, and it is settled at what it
did cost. The reservations of all calls that wait go to the store in one atomic write.
"""

import asyncio
import contextlib
import math
import random
import statistics
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from reward_server.common.tasks import Background, Changes, wait_for
from reward_server.core.faults import Fault, FaultKind
from reward_server.judges.ledger import UNNAMED, Claim, Ledger, Scope
from reward_server.state.breaker import StoreError
from reward_server.telemetry.alerts import Alert, Alerts
from reward_server.telemetry.metrics import Metrics

LOW_SHARE = 0.8
# Calls that belong to no run are charged to this one, which only the total budget covers.
PROBES = "(probes)"
# This much of what is left is reserved ahead of need, so that a short fault of Redis costs no reward.
_SPARE_SHARE = 0.1
# A call that costs this many usual ones says nothing about whether the budget is at its end.
_DEAR, _DEAR_WHEN_LOW = 2, 4
_ACTIVE_SECONDS, _STORE_PATIENCE_SECONDS = 3600.0, 3.0
_SYNC_SECONDS, _BUSY_SYNC_SECONDS = 1.0, 0.05
_NO_LEDGER = "The ledger's store is down, and this process has spent what it had reserved. Bring the store back."


class Cost(NamedTuple):
    """The most that a call could cost, and the same without its data. An `optional` call is for no reward."""

    most: float
    without_data: float
    optional: bool = False


class Budgets:
    """Admits calls under a `total` budget and one `per_run`. A budget of None is no limit."""

    def __init__(self, ledger: Ledger, metrics: Metrics, alerts: Alerts, changes: Changes) -> None:
        self.ledger, self._metrics, self._alerts, self._changes = ledger, metrics, alerts, changes
        self.total: float | None = None
        self.per_run: float | None = None
        self.is_set = False
        self._clock = asyncio.get_running_loop().time
        self._reserved: defaultdict[Scope, float] = defaultdict(float)
        self._calls: defaultdict[Scope, int] = defaultdict(int)
        self._active: dict[Scope, float] = {}
        self._recent_costs: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=32))
        self._waiting: dict[str, deque[tuple[Cost, asyncio.Future[None]]]] = {}
        # The scopes in an outage, each with the cost of the call that it could not afford.
        self._spent: dict[Scope, float] = {}
        self._down_since = math.inf
        self._sync_now = asyncio.Event()
        self._background = Background()

    async def open(self, total: float | None, per_run: float | None) -> None:
        """Reads the ledger, and follows it from then on."""
        self.set_limits(total, per_run)
        if self.ledger.breaker:
            await self._sync()
            self._background.keep(self._follow)

    def set_limits(self, total: float | None, per_run: float | None) -> None:
        """Changes the budgets. A run that was stopped resumes if its budget is raised."""
        self.total, self.per_run, self.is_set = total, per_run, (total, per_run) != (None, None)
        self._metrics.budget_used.clear()
        for name in self._shares():
            self._metrics.budget_used.labels(name).set_function(lambda name=name: self._shares()[name])  # type: ignore[misc]
        self._review()
        self._sync_now.set()

    def is_spent(self, run: str | None) -> bool:
        """Whether this run is in the outage `budget_spent`."""
        return bool(self._spent) and any(scope in self._spent for scope in self._scopes(run or UNNAMED))

    def left(self, run: str | None) -> float:
        """What this run may still spend."""
        return min(map(self._left, self._scopes(run or UNNAMED)), default=math.inf)

    @contextlib.asynccontextmanager
    async def reserving(self, run: str | None, cost: Cost) -> AsyncIterator[None]:
        """Waits until a call fits. Raises the fault DROPPED in an outage, and OVER_BUDGET if it alone fails."""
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
                    self._reserved[scope] = self._reserved[scope] - cost.most if self._calls[scope] else 0.0
                self._review(name)

    def describe(self) -> dict[str, Any]:
        spent = [scope or "all runs" for scope in self._spent]
        return {"total": self.total, "per_run": self.per_run, "spend": self.ledger.spent(None), "spent": spent}

    async def close(self) -> None:
        """Settles, and gives back what it had reserved."""
        await self._background.stop()
        with contextlib.suppress(StoreError):
            await self.ledger.sync()

    def _limit(self, scope: Scope) -> float:
        limit = self.total if scope is None else None if scope == PROBES else self.per_run
        return math.inf if limit is None else limit

    def _scopes(self, run: str) -> list[Scope]:
        return [scope for scope in (run, None) if self._limit(scope) < math.inf]

    def _left(self, scope: Scope) -> float:
        return self._limit(scope) - self.ledger.spent(scope)

    def _fits(self, scope: Scope, cost: float) -> bool:
        room = self._left(scope)
        if self.ledger.breaker and room < math.inf:
            room = min(room, self.ledger.claims.get(scope, 0.0) - self.ledger.own[scope])
        return not cost or self._reserved[scope] + cost <= room + 1e-12

    def _admit(self, run: str) -> None:
        waiting = self._waiting[run]
        while waiting:
            cost, turn = waiting[0]
            if turn.done():
                pass
            elif fault := self._refusal(run, cost):
                turn.set_exception(fault)
            elif all(self._fits(scope, cost.most) for scope in self._scopes(run)):
                for scope in (run, None):
                    self._calls[scope] += 1
                    self._reserved[scope] += cost.most
                self._recent_costs[run].extend([] if cost.optional else [cost.most])
                turn.set_result(None)
            else:
                self._sync_now.set()
                return
            waiting.popleft()
        del self._waiting[run]

    def _refusal(self, run: str, cost: Cost) -> Fault | None:
        """Why a call will never fit, if it will not. Calls under way free most of what they have reserved."""
        is_down = self._clock() - self._down_since > _STORE_PATIENCE_SECONDS
        for scope in self._scopes(run) if cost.most else ():
            left, limit = self._left(scope), self._limit(scope)
            if cost.optional:
                # The last fifth of a budget, and all that is reserved while its store is down, is kept for rewards.
                if self._down_since < math.inf or self._reserved[scope] + cost.most > left - (1 - LOW_SHARE) * limit:
                    return Fault(FaultKind.OVER_BUDGET)
            elif cost.most > left:
                usual = max(cost.without_data, statistics.median(self._recent_costs[run] or [0.0]))
                if left > usual and cost.most > usual * (_DEAR if left > (1 - LOW_SHARE) * limit else _DEAR_WHEN_LOW):
                    return Fault(FaultKind.OVER_BUDGET, caused_by_input=True)
                text = f"{limit - left:.4g} of the budget of {limit:g} is spent, and no more calls fit."
                self._give_up(scope, cost.most, f"{text} Raise {_variable(scope)}.")
            elif is_down and not self._fits(scope, cost.most):
                self._give_up(scope, cost.most, _NO_LEDGER)
        return Fault(FaultKind.DROPPED) if self.is_spent(run) else None

    def _give_up(self, scope: Scope, cost: float, text: str) -> None:
        if not self._calls[scope] and scope not in self._spent:
            self._spent[scope] = cost
            effect = "Rewards are zeroed, or held under on_outage=wait."
            self._alerts.fire(Alert.BUDGET_SPENT, f"{text} {effect}", subject=_subject(scope))
            self._changes.notify()

    def _review(self, run: str | None = None) -> None:
        for scope, cost in list(self._spent.items()):
            if self._fits(scope, cost):
                del self._spent[scope]
                self._alerts.resolve(Alert.BUDGET_SPENT, _subject(scope))
                self._changes.notify()
        for name in list(self._waiting):
            self._admit(name)
        for scope in (run, None) if run else list(self._active):
            if (spent := self.ledger.spent(scope)) >= LOW_SHARE * (limit := self._limit(scope)):
                text = f"{spent:.4g} of the budget of {limit:g} is spent. Raise {_variable(scope)} before it ends."
                self._alerts.fire(Alert.BUDGET_LOW, text, subject=_subject(scope))
            else:
                self._alerts.resolve(Alert.BUDGET_LOW, _subject(scope))

    def _shares(self) -> dict[str, float]:
        """Of the total budget, and of the active run that is nearest to its own."""
        fullest = max((self.ledger.spent(scope) for scope in self._active if scope not in (None, PROBES)), default=0.0)
        pairs = {"total": (self.ledger.spent(None), self.total), "run": (fullest, self.per_run)}
        return {name: spent / limit if limit else 1.0 for name, (spent, limit) in pairs.items() if limit is not None}

    def _wanted(self) -> dict[Scope, Claim]:
        assert self.ledger.breaker
        claims = {}
        for scope, active_at in self._active.items():
            queues = self._waiting.values() if scope is None else [self._waiting.get(scope, deque())]
            needed = sum(cost.most for queue in queues for cost, _ in queue) + self._spent.get(scope, 0.0)
            is_active = self._clock() - active_at < _ACTIVE_SECONDS
            if (limit := self._limit(scope)) < math.inf and (is_active or needed or self._calls[scope]):
                least, left = self.ledger.own[scope] + self._reserved[scope], self._left(scope)
                # Near the end none is kept, or it could be what another replica's next call lacks.
                has_spare = self.ledger.breaker.store.is_remote and left > (1 - LOW_SHARE) * limit
                next_call = min((queue[0][0].most for queue in queues if queue), default=self._spent.get(scope, 0.0))
                most = least + max(needed, has_spare * _SPARE_SHARE * left)
                claims[scope] = Claim(least, most, limit, next_call)
        return claims

    async def _sync(self) -> None:
        try:
            await self.ledger.sync(self._wanted)
            self._down_since = math.inf
        except StoreError:
            self._down_since = min(self._down_since, self._clock())
        self._review()

    async def _follow(self) -> None:
        while True:
            await wait_for(self._sync_now, _SYNC_SECONDS)
            self._sync_now.clear()
            await self._sync()
            # Uneven, so that two replicas which met do not meet again.
            await asyncio.sleep(random.uniform(0.2, 1) * _BUSY_SYNC_SECONDS)


def _subject(scope: Scope) -> str:
    return "all runs" if scope is None else f"run {scope}"


def _variable(scope: Scope) -> str:
    return "REWARD_BUDGET" if scope is None else "REWARD_RUN_BUDGET"
