"""Where a verdict comes from: the router picks a judge, which looks in its cache, joins a call, or starts one."""

import asyncio
import contextlib
import itertools
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from cachetools import TTLCache

from reward_server.common.tasks import Background, Blame, Flight, PriorityGate, SingleFlight, paced
from reward_server.common.urls import origin
from reward_server.core.faults import Fault, FaultKind
from reward_server.core.questions import JudgeRequest, Poolable, RequestContext, Verdict
from reward_server.core.types import digest
from reward_server.judges import pooling
from reward_server.judges.backend import Call, JudgeResult, Services
from reward_server.judges.backends.chat.backend import ChatBackend, later_defaults
from reward_server.judges.backends.sandbox import require_sandbox
from reward_server.judges.endpoints import EndpointPool
from reward_server.judges.ledger import Usage
from reward_server.judges.options import EMBEDDED, JudgeOptions
from reward_server.judges.priming import Primer
from reward_server.judges.retry import RetryingCall, Stragglers
from reward_server.state.breaker import CircuitBreaker, StoreError
from reward_server.telemetry.alerts import Alert
from reward_server.telemetry.metrics import JudgeMetrics

# Part of the embedded judge's cache keys: raise it when any question's `guess` changes.
_EMBEDDED_VERSION = 1
_CALLS_PER_TURN = 16
FORMAT_VERSION = 1
_BATCH = 512
_MAX_UNWRITTEN = 20_000
_GATHER_WRITES_SECONDS = 0.05
# How long a judge that a reload has replaced goes on serving the steps that had begun.
_RETIRED_SECONDS = 4300.0
# As long as a group's results, so that a request which is sent again gets the same rewards.
_BRIEF_SECONDS, _MAX_BRIEF = 600.0, 65_536


# A verdict that was at hand, or the work that will bring a result.
PendingResult = Verdict | Flight[JudgeResult]


def result_of(pending: PendingResult, context: RequestContext) -> JudgeResult:
    """The result as it stands now. A shared call that was too dear for another run is one to make again."""
    if isinstance(pending, Verdict):
        return pending
    if not pending.task.done() or pending.task.cancelled():
        return Fault(FaultKind.DEADLINE, caused_by_input=pending.blame() is Blame.INPUT)
    result = pending.task.result()
    if isinstance(result, Fault) and result.kind is FaultKind.OVER_BUDGET:
        is_own = pending.payer == context.payer and (result.caused_by_input or context.optional)
        return result if is_own else Fault(FaultKind.DROPPED)
    return result


def all_ended(pending: Sequence[PendingResult]) -> asyncio.Future[Any]:
    """Done when they all are. Cancelling it would cancel calls that others share, so only `asyncio.wait` on it."""
    return asyncio.gather(*{p.task for p in pending if isinstance(p, Flight)}, return_exceptions=True)


def cache_scope(options: JudgeOptions) -> str:
    """All but the question that a verdict depends on. Stored keys rest on it, so its definition must not change."""
    address = min(options.api_base, default="")
    endpoint = ChatBackend.url_of(address) if address else f"{EMBEDDED}:{_EMBEDDED_VERSION}"
    request = [options.pooling, options.model, options.response_format, options.max_output_tokens]
    extra_body = sorted((later_defaults(options, address) | options.extra_body).items())
    return digest([FORMAT_VERSION, options.cache_namespace, endpoint, *request, extra_body])


def encode(verdict: Verdict) -> str:
    """A verdict as a cache entry."""
    return json.dumps({"format_version": FORMAT_VERSION} | verdict.to_json(), separators=(",", ":"))


def decode(entry: bytes | None, question: JudgeRequest) -> Verdict | None:
    """The verdict in a cache entry, or None if that is missing, unreadable or no answer to this question."""
    try:
        data = json.loads(entry or b"")
        verdict = Verdict.from_json(data)
        is_usable = data["format_version"] == FORMAT_VERSION and question.fits(verdict)
        return replace(verdict, cached=True) if is_usable else None
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None


def _bytes_held(verdict: Verdict) -> int:
    return 700 + 100 * sum(map(len, verdict.details.values())) + sum(90 + len(reason) for reason in verdict.reasons)


class VerdictCache:
    """One judge's verdicts, by key."""

    def __init__(self, options: JudgeOptions, metrics: JudgeMetrics, breaker: CircuitBreaker | None) -> None:
        self._ttl, self._breaker = options.cache_ttl, breaker
        self._errors = metrics.cache("error")
        self._memory: TTLCache[str, Verdict] = TTLCache(options.cache_memory_bytes, self._ttl, getsizeof=_bytes_held)
        self._brief: TTLCache[str, Verdict] = TTLCache(_MAX_BRIEF, _BRIEF_SECONDS, asyncio.get_running_loop().time)
        self._wanted: list[tuple[str, asyncio.Future[bytes | None]]] = []
        self._unwritten: dict[str, Verdict] = {}
        self._has_reads, self._has_writes = asyncio.Event(), asyncio.Event()
        self._background = Background()
        if breaker:
            self._background.keep(partial(self._read_batches, breaker))
            self._background.keep(partial(self._write_batches, breaker))

    def in_memory(self, key: str) -> Verdict | None:
        return self._memory.get(key) or self._brief.get(key)

    async def in_store(self, key: str, question: JudgeRequest) -> Verdict | None:
        """A verdict from the store, or None if there is none or the store is failing."""
        if not self._breaker:
            return None
        entry: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()
        self._wanted.append((key, entry))
        self._has_reads.set()
        if verdict := decode(await entry, question):
            self._remember(key, verdict)
        return verdict

    def put(self, key: str, verdict: Verdict, is_lasting: bool = True) -> None:
        """Keeps a verdict in memory now, and a lasting one in the store a moment later."""
        if not is_lasting:
            self._brief[key] = verdict
            return
        self._remember(key, verdict)
        if not self._breaker:
            return
        if len(self._unwritten) < _MAX_UNWRITTEN:
            self._unwritten[key] = verdict
            self._has_writes.set()
        else:
            self._errors.inc()

    def describe(self) -> dict[str, object]:
        return {
            "store": self._breaker.store.name if self._breaker else "in-process",
            "available": not self._breaker or self._breaker.available.is_set(),
            "entries_in_memory": len(self._memory),
        }

    async def close(self) -> None:
        """Writes what is unwritten."""
        await self._background.stop()
        if self._breaker:
            await self._flush(self._breaker)

    def _remember(self, key: str, verdict: Verdict) -> None:
        with contextlib.suppress(ValueError):  # One verdict may exceed a very small cache.
            self._memory[key] = verdict

    async def _read_batches(self, breaker: CircuitBreaker) -> None:
        while await self._has_reads.wait():
            batch, self._wanted = self._wanted[:_BATCH], self._wanted[_BATCH:]
            if not self._wanted:
                self._has_reads.clear()
            try:
                entries = await breaker.get_many([key for key, _ in batch])
            except StoreError:
                self._errors.inc(len(batch))
                entries = [None] * len(batch)
            for (_, waiter), entry in zip(batch, entries, strict=True):
                if not waiter.done():
                    waiter.set_result(entry)

    async def _write_batches(self, breaker: CircuitBreaker) -> None:
        while await self._has_writes.wait():
            await asyncio.sleep(_GATHER_WRITES_SECONDS)
            await breaker.available.wait()
            await self._flush(breaker)

    async def _flush(self, breaker: CircuitBreaker) -> None:
        """What cannot be written now is kept for the store's return."""
        while batch := {key: encode(verdict) for key, verdict in itertools.islice(self._unwritten.items(), _BATCH)}:
            try:
                await breaker.put_many(batch, self._ttl)
            except StoreError:
                self._errors.inc()
                return
            for key in batch:
                del self._unwritten[key]
        self._has_writes.clear()


class Judge:
    """Gives verdicts on questions of any kind. Its health, limits and cache scope are its own."""

    def __init__(self, options: JudgeOptions, services: Services) -> None:
        self.options, self.name, self.is_sandbox = options, options.name, options.is_sandbox
        self.is_embedded = not (options.api_base or self.is_sandbox)
        self.model = EMBEDDED if self.is_embedded else options.model
        metrics = services.metrics.of_judge(self.name)
        self.usage = Usage(options, metrics, services.budgets.ledger)
        self.cache = VerdictCache(options, metrics, services.breaker)
        self.endpoints = EndpointPool(options, services, self.usage)
        self.scope, self._services = cache_scope(options), services
        self._pool = None
        if options.pooling == "group":
            self._pool = pooling.Pool(partial(self._call, None, pooled=True), options.pooling_window)
        self._primer = Primer(self.endpoints) if options.primes else None
        self._stragglers = Stragglers(options.hedge)
        self._turns = PriorityGate(_CALLS_PER_TURN)
        self._flights: SingleFlight[JudgeResult] = SingleFlight()
        self._hit, self._miss, self._shared = map(metrics.cache, ("hit", "miss", "shared"))
        for kind in ("limit", "active", "queued"):
            metrics.concurrency(kind).set_function(partial(self.endpoints.total, kind))

    @property
    def outage(self) -> Alert | None:
        """Why it takes no questions, if it takes none."""
        return self.endpoints.outage

    def is_silent(self, seconds: float) -> bool:
        """Whether no address has answered a probe, or anything else, for so long."""
        return all(endpoint.silence >= seconds for endpoint in self.endpoints.all)

    async def ask(self, questions: Sequence[JudgeRequest], context: RequestContext) -> list[PendingResult]:
        """Starts whatever calls are needed, and returns without waiting for them."""
        with self._pool.held() if self._pool and len(questions) > 1 else contextlib.nullcontext():
            find = self._find_pooled if self._pool else self._find
            return [find(question, context) async for question in paced(questions)]

    def describe(self) -> dict[str, Any]:
        address = origin(self.options.api_base[0]) if self.options.api_base else None
        return {"model": self.model, "origin": address, "pooling": self.options.pooling}

    async def close(self) -> None:
        """Cancels its calls, and stores the verdicts that it has."""
        await self._flights.stop()
        if self._pool:
            await self._pool.close()
        if self._primer:
            await self._primer.close()
        await self.endpoints.close()
        await self.cache.close()

    def _find(self, question: JudgeRequest, context: RequestContext, pool: pooling.Pool | None = None) -> PendingResult:
        # The two words are part of released cache keys.
        key = f"{'bullet' if pool else 'verdict'}:{digest(self.scope + question.digest)}"
        if verdict := self.cache.in_memory(key):
            self._hit.inc()
            return verdict
        if flight := self._flights.join(key, context.deadline):
            self._shared.inc()
            return flight
        return self._flights.start(key, context.deadline, partial(self._fetch, key, question, context, pool))

    async def _fetch(
        self,
        key: str,
        question: JudgeRequest,
        context: RequestContext,
        pool: pooling.Pool | None,
        flight: Flight[JudgeResult],
    ) -> JudgeResult:
        flight.payer = context.payer
        if verdict := await self.cache.in_store(key, question):
            self._hit.inc()
            return verdict
        self._miss.inc()
        result = await (
            pool.result(cast(Poolable, question), context) if pool else self._call(flight, question, context)
        )
        if isinstance(result, Verdict) and not result.shortened:
            # The judge has answered, so a deadline that comes now is not the rollout's fault.
            flight.blame = lambda: Blame.NONE
            result = await self._agreed(key, question, result)
            self.cache.put(key, replace(result, reply="", cached=True), question.is_lasting(result))
        return result

    async def _agreed(self, key: str, question: JudgeRequest, own: Verdict) -> Verdict:
        """Replicas that ask one question at once may get different verdicts. The first holds for all."""
        if not self._services.first_entry:
            return own
        entry = encode(replace(own, reply="", cached=True))
        first = await self._services.first_entry(key, entry, self.options.cache_ttl)
        return own if first == entry.encode() else decode(first, question) or own

    async def _call(
        self, flight: Flight[JudgeResult] | None, question: JudgeRequest, context: RequestContext, pooled: bool = False
    ) -> JudgeResult:
        # A step ends with its slowest call, and a call's time grows with the items to grade.
        await self._turns.wait(question.size)
        call = Call(question, context)
        attempts = RetryingCall(self.endpoints, self._stragglers, call, pooled)
        if flight:
            flight.blame = attempts.blame
        # A pooled call is its group's only one.
        return await (self._primer.before(call, attempts.run) if self._primer and not pooled else attempts.run())

    def _find_pooled(self, question: JudgeRequest, context: RequestContext) -> PendingResult:
        if not isinstance(question, Poolable):
            return self._find(question, context)
        shares = [self._find(single, context, self._pool) for single in question.singles()]

        async def combine(flight: Flight[JudgeResult]) -> JudgeResult:
            flight.payer = context.payer
            # Half of the time is kept for asking alone, as another rollout's text may make the pooled call hang.
            await asyncio.wait([all_ended(shares)], timeout=(context.due - asyncio.get_running_loop().time()) / 2)
            found = [result_of(share, context) for share in shares]
            if not (faults := [one for one in found if isinstance(one, Fault)]):
                return pooling.combined(question, cast(list[Verdict], found))
            if not faults[0].caused_by_input and faults[0].kind is not FaultKind.DEADLINE:
                return faults[0]
            alone = self._find(question, context)
            flight.blame = lambda: alone.blame() if isinstance(alone, Flight) else Blame.NONE
            await asyncio.wait([all_ended([alone])])
            return result_of(alone, context)

        return self._flights.start(f"combining:{id(shares)}", context.deadline, combine)


def scope_mark(judges: Sequence[Judge]) -> str:
    """What a journal keeps of the judges of a rollout's parts, so that a change in any of them shows."""
    marks = [judge.scope[:12] for judge in judges]
    return "+".join(marks if len(set(marks)) > 1 else marks[:1])


class Router:
    """Picks one judge for a whole request, as two judges differ and GRPO would learn the difference."""

    def __init__(self, options: Mapping[str, JudgeOptions], services: Services) -> None:
        self.services = services
        self.judges: dict[str, Judge] = {}
        self._retired: list[Judge] = []
        self._background, self._opening = Background(), asyncio.Lock()
        self.update(options)

    async def open_sandbox(self, options: JudgeOptions) -> None:
        """Adds the sandbox when it is first needed, so that no other user meets it. Raises UserError."""
        async with self._opening:
            if options.name not in self.judges:
                await require_sandbox(options)
                self.judges[options.name] = Judge(options, self.services)

    def choose(self, wanted: JudgeOptions, patience: float, earlier: Collection[str] = ()) -> Judge:
        """The judge for a request. It is in an outage only if none can take over.

        One that has been silent for `patience` gives way, and a fallback among `earlier` keeps what it has taken.
        """
        chain = self._chain(wanted)
        usable = [judge for judge in chain if not judge.outage] or chain
        answering = [judge for judge in usable if not judge.is_silent(patience)] or usable
        return next((judge for judge in answering if judge.name in earlier and judge is not chain[0]), answering[0])

    def gives_way(self, judge: Judge, patience: float) -> bool:
        """Whether a judge has been silent for so long, and has a fallback that has not."""
        if not (judge.options.fallback and judge.is_silent(patience)):
            return False
        return any(not (other.outage or other.is_silent(patience)) for other in self._chain(judge.options))

    def _chain(self, wanted: JudgeOptions) -> list[Judge]:
        chain = [judge for judge in self._retired if judge.options == wanted][-1:]
        name: str | None = wanted.name
        while name in self.judges:
            chain.append(judge := self.judges[name])
            name = judge.options.fallback
        # A judge whose verdicts have not changed gives way to its new self at once.
        if len(chain) > 1 and chain[0].name == chain[1].name and chain[0].scope == chain[1].scope:
            del chain[0]
        return chain

    def update(self, options: Mapping[str, JudgeOptions]) -> None:
        """Keeps each judge whose settings are the same, with its health and its cache."""
        options = {**options, **{name: one.options for name, one in self.judges.items() if one.is_sandbox}}
        kept = {name: judge for name, judge in self.judges.items() if judge.options == options.get(name)}
        for judge in (judge for name, judge in self.judges.items() if name not in kept):
            judge.endpoints.alerts.retire()
            self._retired.append(judge)
            self._background.start(self._close_later(judge))
        self.judges = {name: kept.get(name) or Judge(own, self.services) for name, own in options.items()}
        self.services.changes.notify()

    async def close(self) -> None:
        await self._background.stop()
        for judge in (*self.judges.values(), *self._retired):
            await judge.close()

    async def _close_later(self, judge: Judge) -> None:
        await asyncio.sleep(_RETIRED_SECONDS)
        self._retired.remove(judge)
        await judge.close()
