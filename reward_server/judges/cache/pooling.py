"""Pooling: the candidates of a group go to the judge in one call, and are graded and cached one by one."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from reward_server.common.tasks import Background
from reward_server.core.faults import Fault
from reward_server.core.questions import Match, Question, Verdict

T = TypeVar("T")

MAX_POOLED = 64
_MAX_WINDOWS = 20

_Waiter = asyncio.Future[Verdict | Fault]


def combined(shares: Sequence[Verdict]) -> Verdict:
    """The verdict on a question, from those on each of its candidates."""
    matches = sorted(Match(m.item, candidate, m.grade) for candidate, share in enumerate(shares) for m in share.matches)
    reasons = [max(column, key=bool) for column in zip(*(share.reasons for share in shares), strict=True)]
    for item, candidate, _ in sorted(matches, key=lambda match: match.grade):
        reasons[item] = shares[candidate].reasons[item]
    void = tuple(candidate for candidate, share in enumerate(shares) if share.void)
    factors = tuple(factor for share in shares for factor in share.factors)
    return Verdict(tuple(matches), tuple(reasons), void, shares[0].model, any(s.shortened for s in shares), factors)


def _share(verdict: Verdict, candidate: int) -> Verdict:
    """One candidate's part of a pooled verdict. A reason that is about another candidate is left out."""
    matches = tuple(Match(match.item, 0, match.grade) for match in verdict.matches if match.candidate == candidate)
    about_others = {match.item for match in verdict.matches} - {match.item for match in matches}
    reasons = tuple("" if item in about_others else reason for item, reason in enumerate(verdict.reasons))
    void, factors = (0,) if candidate in verdict.void else (), verdict.factors[candidate : candidate + 1]
    return replace(verdict, matches=matches, reasons=reasons, void=void, factors=factors)


class Pool(Generic[T]):
    """Gathers questions of one candidate each. `ask` gets the pooled question, and the first one's asker."""

    def __init__(self, ask: Callable[[Question, T], Awaitable[Verdict | Fault]], window: float) -> None:
        self._ask, self._window = ask, window
        self._gathering: dict[Hashable, dict[Question, _Waiter]] = {}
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

    async def ruling(self, single: Question, asker: T) -> Verdict | Fault:
        """This candidate's share of the pooled verdict."""
        if single.topic not in self._gathering:
            self._gathering[single.topic] = {}
            self._background.start(self._gather(single.topic, asker))
        waiter: _Waiter = asyncio.get_running_loop().create_future()
        self._gathering[single.topic][single] = waiter
        return await waiter

    async def close(self) -> None:
        """Cancels its calls."""
        await self._background.stop()

    async def _gather(self, topic: Hashable, asker: T) -> None:
        waiters = self._gathering[topic]
        for _ in range(_MAX_WINDOWS):
            before = len(waiters)
            await asyncio.sleep(self._window / 2)
            if len(waiters) == before and not self._holds:
                break
        del self._gathering[topic]
        singles: list[Question] = sorted(single for single, waiter in waiters.items() if not waiter.done())  # type: ignore[type-var]
        for start in range(0, len(singles), MAX_POOLED):
            pooled = singles[start : start + MAX_POOLED]
            self._call(pooled[0].pooled(pooled), [waiters[single] for single in pooled], asker)

    def _call(self, pooled: Question, waiters: list[_Waiter], asker: T) -> None:
        async def ask() -> None:
            try:
                ruling = await self._ask(pooled, asker)
                for candidate, waiter in enumerate(waiters):
                    if not waiter.done():
                        waiter.set_result(_share(ruling, candidate) if isinstance(ruling, Verdict) else ruling)
            finally:
                for waiter in waiters:
                    waiter.cancel()

        call = self._background.start(ask())
        # The call ends when the last of its candidates has passed its deadline.
        asyncio.gather(*waiters, return_exceptions=True).add_done_callback(lambda _: call.cancel())
