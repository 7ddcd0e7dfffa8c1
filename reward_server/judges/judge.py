"""A verdict's way: the cache, a call already under way, or a new inquiry over one of the judge's routes."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

from reward_server.common.tasks import Turns, paced
from reward_server.common.urls import origin
from reward_server.core.faults import Fault, Kind
from reward_server.core.questions import Poolable, Question, Verdict
from reward_server.core.types import digest
from reward_server.judges.cache import pooling
from reward_server.judges.cache.flights import Flight, Flights
from reward_server.judges.cache.verdicts import FORMAT_VERSION, VerdictCache
from reward_server.judges.client.dialect import later_defaults
from reward_server.judges.client.endpoint import completions_url
from reward_server.judges.client.inquiry import Asker, Inquiry
from reward_server.judges.client.usage import Usage
from reward_server.judges.health.hangs import Blame
from reward_server.judges.health.routes import Routes
from reward_server.judges.options import EMBEDDED, JudgeOptions
from reward_server.judges.surroundings import Surroundings
from reward_server.telemetry.alerts import Alert

# Part of the embedded judge's cache keys: raise it when any question's `guess` changes.
_EMBEDDED_VERSION = 1
_CALLS_PER_TURN = 16


class Judged(NamedTuple):
    """A verdict, and whether it cost no call."""

    verdict: Verdict
    cached: bool


# How a question ends, and the same before it has.
Ruling = Judged | Fault
Pending = Judged | Flight[Ruling]


def ruling_of(pending: Pending, asker: Asker) -> Ruling:
    """The ruling as it stands now. A shared call that was too dear for another run is one to make again."""
    if isinstance(pending, Judged):
        return pending
    if pending.task.done() and not pending.task.cancelled():
        ruling = pending.task.result()
        if isinstance(ruling, Fault) and ruling.kind is Kind.OVER_BUDGET:
            is_own = pending.payer == asker.payer and (ruling.caused_by_input or asker.optional)
            return ruling if is_own else Fault(Kind.DROPPED)
        return ruling
    return Fault(Kind.DEADLINE, caused_by_input=pending.blame() is Blame.INPUT)


def all_ruled(pending: Sequence[Pending]) -> asyncio.Future[Any]:
    """Done when they all are. Cancelling it would cancel calls that others share, so only `asyncio.wait` on it."""
    return asyncio.gather(*{p.task for p in pending if isinstance(p, Flight)}, return_exceptions=True)


def cache_scope(options: JudgeOptions) -> str:
    """All but the question that a verdict depends on. Stored keys rest on it, so its definition must not change."""
    address = min(options.api_base, default="")
    endpoint = completions_url(address) if address else f"{EMBEDDED}:{_EMBEDDED_VERSION}"
    request = [options.pooling, options.model, options.response_format, options.max_output_tokens]
    extra_body = sorted((later_defaults(options, address) | options.extra_body).items())
    return digest([FORMAT_VERSION, options.cache_namespace, endpoint, *request, extra_body])


class Judge:
    """Gives verdicts on questions of any kind. Its health, limits and cache scope are its own."""

    def __init__(self, options: JudgeOptions, around: Surroundings) -> None:
        self.options, self.name = options, options.name
        metrics = around.metrics.of_judge(self.name)
        self.usage = Usage(options, metrics, around.budgets)
        self.cache = VerdictCache(options, metrics, around.breaker)
        self.routes = Routes(options, around, self.usage) if options.api_base else None
        self.scope = cache_scope(options)
        self._pool = None
        if options.pooling == "group":
            self._pool = pooling.Pool(partial(self._inquire, None, pooled=True), options.pooling_window)
        self._turns = Turns(_CALLS_PER_TURN)
        self._flights: Flights[Ruling] = Flights()
        self._hit, self._miss, self._shared = map(metrics.cache, ("hit", "miss", "shared"))
        for kind in ("limit", "active", "queued"):
            metrics.concurrency(kind).set_function(partial(self.routes.total, kind) if self.routes else float)

    @property
    def model(self) -> str:
        """The model that it asks for."""
        return self.options.model if self.routes else EMBEDDED

    @property
    def outage(self) -> Alert | None:
        """Why it takes no questions, if it takes none."""
        return self.routes.outage if self.routes else None

    def is_silent(self, seconds: float) -> bool:
        """Whether no address has answered a probe, or anything else, for so long."""
        return bool(self.routes and all(route.silence >= seconds for route in self.routes.all))

    async def ask(self, questions: Sequence[Question], asker: Asker) -> list[Pending]:
        """Starts whatever calls are needed, and returns without waiting for them."""
        with self._pool.held() if self._pool and len(questions) > 1 else contextlib.nullcontext():
            return [
                self._find_pooled(question, asker)
                if self._pool and isinstance(question, Poolable)
                else self._find(question, asker)
                async for question in paced(questions)
            ]

    def describe(self) -> dict[str, Any]:
        """For `/status`."""
        address = origin(self.options.api_base[0]) if self.routes else None
        return {"model": self.model, "origin": address, "pooling": self.options.pooling}

    def retire(self) -> None:
        """It ends the work that it has, and raises no more alerts: those are its successor's."""
        if self.routes:
            self.routes.retire()

    async def close(self) -> None:
        """Cancels its calls, and stores the verdicts that it has."""
        await self._flights.stop()
        if self._pool:
            await self._pool.close()
        if self.routes:
            await self.routes.close()
        await self.cache.close()

    def _find(self, question: Question, asker: Asker, pool: pooling.Pool[Asker] | None = None) -> Pending:
        # The two words are part of released cache keys.
        key = f"{'bullet' if pool else 'verdict'}:{digest(self.scope + question.digest)}"
        if verdict := self.cache.in_memory(key):
            self._hit.inc()
            return Judged(verdict, cached=True)
        if flight := self._flights.join(key, asker.deadline):
            self._shared.inc()
            return flight
        return self._flights.start(key, asker.deadline, partial(self._fetch, key, question, asker, pool))

    async def _fetch(
        self, key: str, question: Question, asker: Asker, pool: pooling.Pool[Asker] | None, flight: Flight[Ruling]
    ) -> Ruling:
        flight.payer = asker.payer
        if verdict := await self.cache.in_store(key, question):
            self._hit.inc()
            return Judged(verdict, cached=True)
        self._miss.inc()
        ruling = await (
            pool.ruling(cast(Poolable, question), asker) if pool else self._inquire(flight, question, asker)
        )
        if isinstance(ruling, Fault):
            return ruling
        if not ruling.shortened:
            self.cache.put(key, replace(ruling, reply=""))
        return Judged(ruling, cached=False)

    async def _inquire(
        self, flight: Flight[Ruling] | None, question: Question, asker: Asker, pooled: bool = False
    ) -> Verdict | Fault:
        if not self.routes:
            return replace(question.guess(), model=EMBEDDED)
        # A step ends with its slowest call, and a call's time grows with the items to grade.
        await self._turns.wait(question.size)
        inquiry = Inquiry(self.routes, question, asker, pooled)
        if flight:
            flight.blame = inquiry.blame
        return await inquiry.ruling()

    def _find_pooled(self, question: Poolable, asker: Asker) -> Pending:
        shares = [self._find(single, asker, self._pool) for single in question.singles()]

        async def combine(flight: Flight[Ruling]) -> Ruling:
            flight.payer = asker.payer
            # Half of the time is kept for asking alone, as another rollout's text may make the pooled call hang.
            await asyncio.wait([all_ruled(shares)], timeout=(asker.due - asyncio.get_running_loop().time()) / 2)
            rulings = [ruling_of(share, asker) for share in shares]
            if not (faults := [ruling for ruling in rulings if isinstance(ruling, Fault)]):
                found = [ruling for ruling in rulings if isinstance(ruling, Judged)]
                return Judged(pooling.combined(question, [f.verdict for f in found]), all(f.cached for f in found))
            if not faults[0].caused_by_input and faults[0].kind is not Kind.DEADLINE:
                return faults[0]
            alone = self._find(question, asker)
            flight.blame = lambda: alone.blame() if isinstance(alone, Flight) else Blame.NONE
            await asyncio.wait([all_ruled([alone])])
            return ruling_of(alone, asker)

        return self._flights.start(f"combining:{id(shares)}", asker.deadline, combine)
