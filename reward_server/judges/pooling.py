"""Pooling: the candidates of a group go to the judge in one call, and are graded and cached one by one."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from dataclasses import replace

from reward_server.common.tasks import Background
from reward_server.core.questions import Poolable, RequestContext, Verdict
from reward_server.judges.backend import JudgeResult

MAX_POOLED = 64
_MAX_WINDOWS = 20

_Waiter = asyncio.Future[JudgeResult]


def combined(question: Poolable, shares: Sequence[Verdict]) -> Verdict:
    """The verdict on a question, from those on each of its candidates."""
    shortened, cached = any(share.shortened for share in shares), all(share.cached for share in shares)
    return replace(question.joined(shares), model=shares[0].model, shortened=shortened, cached=cached)


def _shares(pooled: Poolable, result: JudgeResult) -> Sequence[JudgeResult]:
    if not isinstance(result, Verdict):
        return [result] * pooled.width
    return [replace(result, grades=v.grades, reasons=v.reasons, details=v.details) for v in pooled.split(result)]


class Pool:
    """Gathers questions of one candidate each. `ask` gets the pooled question, and the first one's context."""

    def __init__(self, ask: Callable[[Poolable, RequestContext], Awaitable[JudgeResult]], window: float) -> None:
        self._ask, self._window = ask, window
        self._gathering: dict[Hashable, dict[Poolable, _Waiter]] = {}
        self._holds = 0
        self._background = Background()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keeps groups open while a batch is being handed in, since their members may lie far apart in it."""
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1

    async def result(self, single: Poolable, context: RequestContext) -> JudgeResult:
        """This candidate's share of the pooled verdict."""
        if single.topic not in self._gathering:
            self._gathering[single.topic] = {}
            self._background.start(self._gather(single.topic, context))
        waiter: _Waiter = asyncio.get_running_loop().create_future()
        self._gathering[single.topic][single] = waiter
        return await waiter

    async def close(self) -> None:
        await self._background.stop()

    async def _gather(self, topic: Hashable, context: RequestContext) -> None:
        waiters = self._gathering[topic]
        for _ in range(_MAX_WINDOWS):
            before = len(waiters)
            await asyncio.sleep(self._window / 2)
            if len(waiters) == before and not self._holds:
                break
        del self._gathering[topic]
        singles = sorted(single for single, waiter in waiters.items() if not waiter.done())
        for start in range(0, len(singles), MAX_POOLED):
            pooled = singles[start : start + MAX_POOLED]
            self._call(pooled[0].pooled(pooled), [waiters[single] for single in pooled], context)

    def _call(self, pooled: Poolable, waiters: list[_Waiter], context: RequestContext) -> None:
        async def ask() -> None:
            try:
                for waiter, share in zip(waiters, _shares(pooled, await self._ask(pooled, context)), strict=True):
                    if not waiter.done():
                        waiter.set_result(share)
            finally:
                for waiter in waiters:
                    waiter.cancel()

        call = self._background.start(ask())
        # The call ends when the last of its candidates has passed its deadline.
        asyncio.gather(*waiters, return_exceptions=True).add_done_callback(lambda _: call.cancel())
