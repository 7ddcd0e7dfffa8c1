"""The judge scores of a group's recent rollouts, which stand in for one that the judge failed on."""

import asyncio
import contextlib
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cachetools import TTLCache

_REMEMBERED_MINUTES = 10
_MAX_GROUPS = 50_000


class _Scores(NamedTuple):
    total: float
    number: int
    lowest: float


class Peers:
    """Scores by a key that a group's rollouts share."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        # Kept by the minute, so that old scores age out of a group that keeps coming back.
        self._scores: TTLCache[Hashable, dict[int, _Scores]] = TTLCache(_MAX_GROUPS, 60 * _REMEMBERED_MINUTES, clock)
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
        """Futures that end when these groups' scores are in."""
        return {done for key in keys for done in self._under_way.get(key, ())}

    def record(self, scores: Mapping[Hashable, list[float]]) -> None:
        """Adds scores."""
        minute = self._minute()
        for key, new in scores.items():
            minutes = self._recent(key)
            total, number, lowest = minutes.get(minute, (0.0, 0, new[0]))
            self._scores[key] = minutes | {minute: _Scores(total + sum(new), number + len(new), min(lowest, *new))}

    def stand_in(self, key: Hashable, own_fault: bool, same_request: Sequence[float] = ()) -> float:
        """The score of a rollout that got no verdict, or 0 without any peers.

        A failure that its own text may have caused must not lift it above any peer. Any other should teach nothing.
        """
        minutes = self._recent(key).values()
        if own_fault:
            return min((own.lowest for own in minutes), default=0.0)
        if same_request:
            return statistics.fmean(same_request)
        return sum(own.total for own in minutes) / sum(own.number for own in minutes) if minutes else 0.0

    def _minute(self) -> int:
        return int(self._clock() // 60)

    def _recent(self, key: Hashable) -> dict[int, _Scores]:
        oldest = self._minute() - _REMEMBERED_MINUTES
        return {minute: kept for minute, kept in self._scores.get(key, {}).items() if minute >= oldest}
