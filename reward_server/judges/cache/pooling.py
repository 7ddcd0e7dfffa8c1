"""Group pooling: the bullets of a group go to the judge in one call, and are graded and cached one by one."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Hashable, Iterator, Sequence
from dataclasses import replace

from reward_server.common.tasks import Background
from reward_server.core.types import Candidate, Match, Origin, Question, Verdict
from reward_server.judges.faults import JudgeFault

MAX_POOLED_BULLETS = 64
_MAX_WINDOWS = 20
Waiters = dict[Candidate, asyncio.Future[Verdict]]


def single_bullets(question: Question) -> list[Question]:
    return [replace(question, candidates=(candidate,)) for candidate in question.candidates]


def _share(verdict: Verdict, bullet: int) -> Verdict:
    """One bullet's part of a pooled verdict. A reason that is about another bullet is left out."""
    matches = tuple(Match(match.item, 0, match.grade) for match in verdict.matches if match.candidate == bullet)
    about_others = {match.item for match in verdict.matches} - {match.item for match in matches}
    reasons = tuple("" if item in about_others else reason for item, reason in enumerate(verdict.reasons))
    return replace(verdict, matches=matches, reasons=reasons, umbrellas=(0,) if bullet in verdict.umbrellas else ())


def combined(shares: Sequence[Verdict]) -> Verdict:
    """The verdict on a rollout, from those on each of its bullets."""
    matches = sorted(Match(m.item, bullet, m.grade) for bullet, share in enumerate(shares) for m in share.matches)
    reasons = [max(column, key=bool) for column in zip(*(share.reasons for share in shares), strict=True)]
    for item, bullet, _ in sorted(matches, key=lambda match: match.grade):
        reasons[item] = shares[bullet].reasons[item]
    umbrellas = tuple(bullet for bullet, share in enumerate(shares) if share.umbrellas)
    shortened = any(share.paper_shortened for share in shares)
    return Verdict(tuple(matches), tuple(reasons), umbrellas, shares[0].model, shortened)


class Pool:
    def __init__(self, ask: Callable[[Question, Origin], Awaitable[Verdict]], window: float) -> None:
        self._ask, self._window = ask, window
        self._gathering: dict[Hashable, Waiters] = {}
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

    async def verdict(self, single: Question, origin: Origin) -> Verdict:
        group = (single.prompt, single.paper.digest, single.items)
        if group not in self._gathering:
            self._gathering[group] = {}
            self._background.start(self._gather(group, single, origin))
        waiter: asyncio.Future[Verdict] = asyncio.get_running_loop().create_future()
        self._gathering[group][single.candidates[0]] = waiter
        return await waiter

    async def close(self) -> None:
        await self._background.stop()

    async def _gather(self, group: Hashable, question: Question, origin: Origin) -> None:
        waiters = self._gathering[group]
        for _ in range(_MAX_WINDOWS):
            before = len(waiters)
            await asyncio.sleep(self._window / 2)
            if len(waiters) == before and not self._holds:
                break
        del self._gathering[group]
        bullets = sorted(bullet for bullet, waiter in waiters.items() if not waiter.done())
        for start in range(0, len(bullets), MAX_POOLED_BULLETS):
            pooled = replace(question, candidates=tuple(bullets[start : start + MAX_POOLED_BULLETS]))
            self._call(pooled, [waiters[bullet] for bullet in pooled.candidates], origin)

    def _call(self, pooled: Question, waiters: list[asyncio.Future[Verdict]], origin: Origin) -> None:
        async def ask() -> None:
            try:
                verdict: Verdict | JudgeFault = await self._ask(pooled, origin)
            except JudgeFault as fault:
                verdict = fault
            for bullet, waiter in enumerate(waiters):
                if waiter.done():
                    continue
                if isinstance(verdict, Verdict):
                    waiter.set_result(_share(verdict, bullet))
                else:
                    waiter.set_exception(verdict)

        call = self._background.start(ask())
        # The call ends when the last of its bullets has passed its deadline.
        asyncio.gather(*waiters, return_exceptions=True).add_done_callback(lambda _: call.cancel())
