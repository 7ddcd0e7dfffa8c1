"""Asks again for the few calls that take far longer than their like, as a step waits for its slowest call."""

import asyncio
import contextlib
import math
import statistics
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import TTLCache

_SOONEST_SECONDS, _TICK_SECONDS = 1.0, 0.05
_SAMPLES, _FEWEST_SAMPLES = 1024, 20
# The delay, in medians: late enough that the judge's usual spread is not hedged.
_FEWEST_MEDIANS, _MOST_MEDIANS = 1.5, 3.0
_MOST_HEDGES = 2
# Unused hedges are saved up over at most so many calls, so that the share holds for a step as well as for a run.
_SAVED_CALLS = 512
# If more calls than this are late, the judge is slow, and asking again would only add to its load.
_LATE_SHARE = 0.15


class Size(NamedTuple):
    """What a call's time depends on."""

    prompt: str
    items: int


@dataclass(eq=False, slots=True)
class Watched:
    """A call on the wire. `hedge` starts another, and says whether it could."""

    size: Size
    hedge: Callable[[], bool]
    sent_at: float
    hedged_at: list[float] = field(default_factory=list)


class Stragglers:
    """One judge's recent call times, and its calls under way. `share` is the most extra calls."""

    def __init__(self, share: float) -> None:
        self._share, self._saved = share, 0.0
        self._loop = asyncio.get_running_loop()
        self._answered: deque[tuple[Size, float, float]] = deque(maxlen=_SAMPLES)
        self._delays: TTLCache[Size, float] = TTLCache(256, 5 * _TICK_SECONDS, self._loop.time)
        self._watched: dict[Watched, None] = {}
        self._is_ticking = False

    @contextlib.contextmanager
    def watching(self, size: Size, hedge: Callable[[], bool]) -> Iterator[None]:
        """Around a call. Its time is learnt if it succeeds."""
        call = Watched(size, hedge, self._loop.time())
        self._watched[call] = None
        self._saved = min(self._saved + self._share, max(1.0, self._share * _SAVED_CALLS))
        if self._share and not self._is_ticking:
            self._is_ticking = True
            self._loop.call_later(_SOONEST_SECONDS, self._tick)
        try:
            yield
        finally:
            del self._watched[call]
        self._answered.append((size, call.sent_at, self._loop.time()))

    def _delay(self, size: Size) -> float:
        if (delay := self._delays.get(size)) is None:
            times = [end - start for own, start, end in self._answered if own == size]
            if len(times) < _FEWEST_SAMPLES:
                times = [(end - start) * max(1, size.items / max(1, own.items)) for own, start, end in self._answered]
            _, median, upper = statistics.quantiles(times)
            # For log-normal times this is the 99.6th percentile, from quartiles that the tail cannot move.
            medians = min(max((upper / median) ** 4 if median > 0 else math.inf, _FEWEST_MEDIANS), _MOST_MEDIANS)
            delay = self._delays[size] = max(_SOONEST_SECONDS, medians * median)
        return delay

    def _tick(self) -> None:
        self._is_ticking = bool(self._watched)
        if not self._watched:
            return
        self._loop.call_later(_TICK_SECONDS, self._tick)
        if len(self._answered) < _FEWEST_SAMPLES or self._saved < 1:
            return
        now = self._loop.time()
        old = [call for call in self._watched if now - call.sent_at > _SOONEST_SECONDS]
        delays = {size: self._delay(size) for size in {call.size for call in old}}
        if not (late := [call for call in old if now - call.sent_at > delays[call.size]]):
            return
        answered = [end - start for _, start, end in self._answered if end > late[0].sent_at]
        if len(late) > max(1, _LATE_SHARE * (len(answered) + len(late))):
            return
        # After quick steps, the last calls of a slow one are no stragglers.
        lately = _FEWEST_MEDIANS * statistics.median(answered or [0])
        for call in late:
            is_due = now - max([call.sent_at, *call.hedged_at]) > max(lately, delays[call.size])
            if is_due and self._saved >= 1 and len(call.hedged_at) < _MOST_HEDGES and call.hedge():
                self._saved -= 1
                call.hedged_at.append(now)
