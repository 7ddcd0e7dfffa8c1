"""The way to a verdict: the cache, a call already under way, or a new one."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from reward_server.common.tasks import paced
from reward_server.core.types import Origin, Question, Task, Verdict, digest
from reward_server.judges.cache import pooling
from reward_server.judges.cache import verdicts as cache
from reward_server.judges.cache.flights import Flights
from reward_server.judges.faults import JudgeFault, Kind
from reward_server.judges.options import JudgeSettings
from reward_server.telemetry.metrics import Metrics

Source = Callable[[Question, Origin], Awaitable[Verdict]]
# Another rollout's text may be to blame for these, so they are asked again alone.
_CATCHING = (Kind.REFUSED, Kind.UNUSABLE, Kind.OVERFLOW, Kind.BAD_REQUEST)
_CALLS_PER_TURN = 16


class Found(NamedTuple):
    verdict: Verdict
    cached: bool


Ruling = Found | JudgeFault
Pending = Found | asyncio.Future[Ruling]


def ruling_of(pending: Pending) -> Ruling:
    """The ruling as it stands now."""
    if isinstance(pending, Found):
        return pending
    return pending.result() if pending.done() and not pending.cancelled() else JudgeFault(Kind.DEADLINE)


def all_ruled(pending: Sequence[Pending]) -> asyncio.Future[list[Ruling | BaseException]]:
    """Done when they all are. Cancelling it would cancel calls that others share, so only `asyncio.wait` on it."""
    return asyncio.gather(*{p for p in pending if not isinstance(p, Found)}, return_exceptions=True)


def key_scope(settings: JudgeSettings, endpoint: str) -> str:
    """All but the question that a verdict depends on. Stored keys rest on it, so its definition must not change."""
    request = [settings.judge_model, settings.judge_response_format, settings.judge_max_output_tokens]
    extra_body = sorted(settings.judge_extra_body.items())
    namespace = settings.judge_cache_namespace
    return digest([cache.FORMAT_VERSION, namespace, endpoint, settings.judge_pooling, *request, extra_body])


class Judge:
    def __init__(
        self, source: Source, endpoint: str, settings: JudgeSettings, verdicts: cache.VerdictCache, metrics: Metrics
    ) -> None:
        self._source, self._cache = source, verdicts
        self._scope = key_scope(settings, endpoint)
        self._pool = pooling.Pool(source, settings.judge_pooling_window) if settings.judge_pooling == "group" else None
        self._flights: Flights[Ruling] = Flights()
        self._hit, self._miss, self._shared = (metrics.cache.labels(result) for result in ("hit", "miss", "shared"))

    async def ask(self, questions: Sequence[Question], origin: Origin, deadline: float) -> list[Pending]:
        """Starts whatever calls are needed, and returns without waiting for them."""
        pending: dict[int, Pending] = {}
        started = 0
        # A step ends with its slowest call, and a call's time grows with the items to grade.
        order = sorted(range(len(questions)), key=lambda index: -len(questions[index].items))
        with self._pool.held() if self._pool and len(questions) > 1 else contextlib.nullcontext():
            async for index in paced(order):
                question = questions[index]
                if self._pool and question.task is Task.FOCUSES:
                    pending[index] = self._ask_pooled(self._pool, question, origin, deadline)
                else:
                    pending[index] = self._find(self._source, "verdict", question, origin, deadline)
                started += not isinstance(pending[index], Found)
                if started == _CALLS_PER_TURN:
                    # Lets the first calls reach the wire before the later ones are even built.
                    started = 0
                    await asyncio.sleep(0)
        return [pending[index] for index in range(len(questions))]

    async def close(self) -> None:
        await self._flights.stop()
        if self._pool:
            await self._pool.close()

    def _find(self, source: Source, kind: str, question: Question, origin: Origin, deadline: float) -> Pending:
        key = f"{kind}:{digest(self._scope + question.digest)}"
        if verdict := self._cache.in_memory(key):
            self._hit.inc()
            return Found(verdict, cached=True)
        if flight := self._flights.join(key, deadline):
            self._shared.inc()
            return flight
        return self._flights.start(key, deadline, self._fetch(source, key, question, origin))

    async def _fetch(self, source: Source, key: str, question: Question, origin: Origin) -> Ruling:
        if verdict := await self._cache.in_store(key, question):
            self._hit.inc()
            return Found(verdict, cached=True)
        self._miss.inc()
        try:
            verdict = await source(question, origin)
        except JudgeFault as fault:
            # Its traceback would keep the request's body alive.
            return JudgeFault(fault.kind, fault.note)
        if not verdict.paper_shortened:
            self._cache.put(key, verdict)
        return Found(verdict, cached=False)

    def _ask_pooled(self, pool: pooling.Pool, question: Question, origin: Origin, deadline: float) -> Pending:
        singles = pooling.single_bullets(question)
        shares = [self._find(pool.verdict, "bullet", single, origin, deadline) for single in singles]

        async def combine() -> Ruling:
            await asyncio.wait([all_ruled(shares)])
            rulings = [ruling_of(share) for share in shares]
            found = [ruling for ruling in rulings if isinstance(ruling, Found)]
            faults = [ruling for ruling in rulings if isinstance(ruling, JudgeFault)]
            if not faults:
                return Found(pooling.combined([f.verdict for f in found]), all(f.cached for f in found))
            if faults[0].kind not in _CATCHING:
                return faults[0]
            alone = self._find(self._source, "verdict", question, origin, deadline)
            await asyncio.wait([all_ruled([alone])])
            return ruling_of(alone)

        return self._flights.start(f"combining:{id(shares)}", deadline, combine())
