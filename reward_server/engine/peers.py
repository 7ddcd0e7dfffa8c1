"""The judge scores of a group's recent rollouts, which stand in for one that the judge failed on."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping

from cachetools import TTLCache

from reward_server.core.case import Case
from reward_server.core.types import Origin

_REMEMBERED_MINUTES = 10
_MAX_GROUPS = 50_000


def peer_key(case: Case, origin: Origin) -> Hashable:
    return origin, case.profile.digest, case.rollout.group_key


class Peers:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        # A sum and a count per minute, so that old scores age out of a group that keeps coming back.
        self._scores: TTLCache[Hashable, dict[int, tuple[float, int]]] = TTLCache(
            _MAX_GROUPS, 60 * _REMEMBERED_MINUTES, clock
        )
        self._under_way: defaultdict[Hashable, set[asyncio.Future[None]]] = defaultdict(set)

    @contextlib.contextmanager
    def judging(self, keys: set[Hashable]) -> Iterator[None]:
        """Marks groups whose scores are on their way. Record the scores before leaving."""
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        for key in keys:
            self._under_way[key].add(done)
        try:
            yield
        finally:
            done.set_result(None)
            for key in keys:
                self._under_way[key].discard(done)
                if not self._under_way[key]:
                    del self._under_way[key]

    def under_way(self, keys: Iterable[Hashable]) -> set[asyncio.Future[None]]:
        return {done for key in keys for done in self._under_way.get(key, ())}

    def record(self, scores: Mapping[Hashable, list[float]]) -> None:
        minute = self._minute()
        for key, new in scores.items():
            minutes = self._recent(key)
            total, count = minutes.get(minute, (0.0, 0))
            self._scores[key] = minutes | {minute: (total + sum(new), count + len(new))}

    def mean(self, key: Hashable) -> float:
        minutes = self._recent(key).values()
        return sum(total for total, _ in minutes) / sum(count for _, count in minutes) if minutes else 0.0

    def _minute(self) -> int:
        return int(self._clock() // 60)

    def _recent(self, key: Hashable) -> dict[int, tuple[float, int]]:
        oldest = self._minute() - _REMEMBERED_MINUTES
        return {minute: kept for minute, kept in self._scores.get(key, {}).items() if minute >= oldest}
