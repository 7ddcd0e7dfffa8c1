"""Priming: a long prefix that several calls share is first sent by itself, so that they find it in the judge's cache.

A priming call is only a way to save money. Nothing that befalls it reaches a rollout, the watchdog or the limit on
calls, whose timings so short a call would distort.
"""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import cast

from cachetools import TTLCache

from reward_server.common.tasks import Background, wait_for
from reward_server.core.faults import Fault, FaultKind
from reward_server.core.questions import JudgeRequest, Verdict
from reward_server.judges.backend import Call, JudgeResult
from reward_server.judges.backends.chat.priming import PrimingBackend
from reward_server.judges.budgets import Cost
from reward_server.judges.endpoints import Endpoint, EndpointPool
from reward_server.judges.prefixes import in_common, is_long, prefix_of

# The shortest time for which a provider keeps a prefix that is not used.
_WARM_SECONDS = 300.0
_REMEMBERED_CHARS = 32 << 20
# DeepSeek caches what two calls have in common, and not yet what the second has in common with the first.
_ANSWERS_THAT_WARM = 2
_MAX_WINDOWS = 5
# A call waits for at most this share of the time that its request has left.
_WAIT_SHARE = 0.1
# A priming call writes nothing, so it gets only this share of the timeout, or at least these seconds.
_TIMEOUT_SHARE, _LEAST_TIMEOUT_SECONDS = 0.05, 5.0
_HANGS_BEFORE_REST, _REST_SECONDS = 3, 60.0


@dataclass(eq=False, slots=True)
class _Prefix:
    """A prefix that was used lately. Its `calls` are waiting or under way."""

    text: str
    calls: int = 0
    answers: int = 0
    is_shared: asyncio.Event = field(default_factory=asyncio.Event)
    priming: asyncio.Task[None] | None = None
    primed_on: Endpoint | None = None


class Primer:
    """Holds back the calls of one judge until their prefix has been read."""

    def __init__(self, pool: EndpointPool) -> None:
        self._pool, self._options, self._clock = pool, pool.options, asyncio.get_running_loop().time
        self._prefixes: TTLCache[Hashable, _Prefix] = TTLCache(
            _REMEMBERED_CHARS, _WARM_SECONDS, self._clock, lambda prefix: len(prefix.text)
        )
        timeout = self._options.request_timeout
        self._timeout = min(timeout / 2, max(_LEAST_TIMEOUT_SECONDS, _TIMEOUT_SHARE * timeout))
        self._arrivals = self._hangs = 0
        self._answered_at = self._rests_until = -math.inf
        self._background = Background()

    async def before(self, call: Call, ask: Callable[[], Awaitable[JudgeResult]]) -> JudgeResult:
        """Primes the call's prefix if that can pay, and then asks."""
        if not (prefix := self._find(call.question)):
            return await ask()
        call.prefix = prefix.text
        if prefix.primed_on and prefix.primed_on is not self._pool.pick(call.prefix):
            prefix.answers, prefix.priming, prefix.primed_on = 0, None, None
        prefix.calls += 1
        try:
            await self._until_primed(prefix, call)
            call.prefix = prefix.text
            result = await ask()
        finally:
            prefix.calls -= 1
            if not prefix.calls and not prefix.primed_on:
                # After an outage, the group that is sent again gets another try.
                prefix.is_shared, prefix.priming = asyncio.Event(), None
        prefix.answers += isinstance(result, Verdict)
        return result

    async def close(self) -> None:
        await self._background.stop()

    def _find(self, question: JudgeRequest) -> _Prefix | None:
        if not is_long(text := prefix_of(question)):
            return None
        key = question.prompt, (text if question.reply_key else question.topic)
        prefix = self._prefixes.get(key) or _Prefix(text)
        prefix.text = in_common(prefix.text, text)
        with contextlib.suppress(ValueError):  # One text may exceed the whole cache.
            self._prefixes[key] = prefix
        return prefix if is_long(prefix.text) else None

    async def _until_primed(self, prefix: _Prefix, call: Call) -> None:
        if not prefix.priming and (prefix.answers >= _ANSWERS_THAT_WARM or self._clock() < self._rests_until):
            return
        self._arrivals += 1
        until = self._clock() + _WAIT_SHARE * (call.context.due - self._clock())
        if prefix.calls > 1 and not prefix.priming:
            prefix.priming = self._background.start(self._prime(prefix, call, until))
            prefix.is_shared.set()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(until):
                if not prefix.priming:
                    await self._wait_for_company(prefix)
                if prefix.priming and not prefix.priming.done():
                    await asyncio.wait([prefix.priming])

    async def _wait_for_company(self, prefix: _Prefix) -> None:
        """It waits longer while other calls are coming in, as a group's may lie far apart among them."""
        for _ in range(_MAX_WINDOWS):
            before = self._arrivals
            if await wait_for(prefix.is_shared, self._options.pooling_window) or self._arrivals == before:
                return

    async def _prime(self, prefix: _Prefix, first: Call, until: float) -> None:
        call = replace(first, prefix=prefix.text, state=None)
        endpoint = self._pool.pick(call.prefix)
        # It ends when the calls stop waiting, or it would hold a slot and a share of the budget that they need.
        with contextlib.suppress(Fault, TimeoutError):
            async with asyncio.timeout_at(until):
                await self._send(endpoint, call)
                prefix.primed_on = endpoint
                await asyncio.sleep(self._options.prime_pause)

    async def _send(self, endpoint: Endpoint, call: Call) -> None:
        """Raises Fault or TimeoutError."""
        backend, origin = cast(PrimingBackend, endpoint.backend), call.context.origin
        async with contextlib.AsyncExitStack() as held:
            if backend.budgets.is_set:
                call.reserved = backend.most_to_prime(call)
                cost = call.reserved.cost(self._options)
                await held.enter_async_context(backend.budgets.reserving(origin.run, Cost(cost, cost, optional=True)))
            await held.enter_async_context(endpoint.limiter.slot((origin.lane, origin.run)))
            if not endpoint.watchdog.works or (sent_at := self._clock()) < self._rests_until:
                raise Fault(FaultKind.DROPPED)
            try:
                async with asyncio.timeout(self._timeout):
                    await backend.prime(call)
            except Fault as fault:
                backend.report_priming(fault)
                raise
            except (TimeoutError, asyncio.CancelledError) as error:
                backend.report_priming(Fault(FaultKind.DEADLINE))
                self._hung(sent_at)
                # The limiter would take a TimeoutError for a sign of overload.
                raise Fault(FaultKind.DROPPED) if isinstance(error, TimeoutError) else error from None
        self._answered_at, self._hangs = self._clock(), 0

    def _hung(self, sent_at: float) -> None:
        """Where they all hang, each group would wait in vain, one after another if slots are few."""
        self._hangs += self._answered_at <= sent_at
        if self._hangs >= _HANGS_BEFORE_REST:
            self._rests_until = self._clock() + _REST_SECONDS
