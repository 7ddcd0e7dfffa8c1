"""Verdicts in memory and, where there is one, in a store that is read and written in batches."""

import asyncio
import contextlib
import itertools
import json
from functools import partial

from cachetools import TTLCache

from reward_server.common.tasks import Background
from reward_server.core.questions import Question, Verdict
from reward_server.judges.options import JudgeOptions
from reward_server.state.breaker import CircuitBreaker, StoreError
from reward_server.telemetry.metrics import JudgeMetrics

FORMAT_VERSION = 1
_BATCH = 512
_MAX_UNWRITTEN = 20_000
_GATHER_WRITES_SECONDS = 0.05


def encode(verdict: Verdict) -> str:
    """A cache entry."""
    return json.dumps({"format_version": FORMAT_VERSION} | verdict.to_json(), separators=(",", ":"))


def decode(entry: bytes | None, question: Question) -> Verdict | None:
    """None for an entry that is missing, unreadable or no answer to this question."""
    try:
        data = json.loads(entry or b"")
        verdict = Verdict.from_json(data)
        return verdict if data["format_version"] == FORMAT_VERSION and question.fits(verdict) else None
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
        self._wanted: list[tuple[str, asyncio.Future[bytes | None]]] = []
        self._unwritten: dict[str, Verdict] = {}
        self._has_reads, self._has_writes = asyncio.Event(), asyncio.Event()
        self._background = Background()
        if breaker:
            self._background.keep(partial(self._read_batches, breaker))
            self._background.keep(partial(self._write_batches, breaker))

    def in_memory(self, key: str) -> Verdict | None:
        """At once, or not at all."""
        return self._memory.get(key)

    async def in_store(self, key: str, question: Question) -> Verdict | None:
        """None also if the store is failing."""
        if not self._breaker:
            return None
        entry: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()
        self._wanted.append((key, entry))
        self._has_reads.set()
        if verdict := decode(await entry, question):
            self._remember(key, verdict)
        return verdict

    def put(self, key: str, verdict: Verdict) -> None:
        """The store gets it a moment later."""
        self._remember(key, verdict)
        if not self._breaker:
            return
        if len(self._unwritten) < _MAX_UNWRITTEN:
            self._unwritten[key] = verdict
            self._has_writes.set()
        else:
            self._errors.inc()

    def describe(self) -> dict[str, object]:
        """For `/status`."""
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
