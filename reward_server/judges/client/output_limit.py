"""The limit on a call's output tokens: enough for a judge that thinks, and no more than its context has room for."""

import math
from collections import deque

# The first wave of calls is sent before any has ended. A limit costs nothing unless it is used, and waiting would.
FIRST_LIMIT = 8000
_FIRST_VERDICTS, _RECENT_VERDICTS = 16, 256
_HIGHEST_LIMIT = 32_000


class RecentNeed:
    """The output tokens that one address's recent verdicts took. With a `stated` limit, it starts from that."""

    def __init__(self, stated: bool) -> None:
        self._stated = stated
        self._needs: deque[int] = deque(maxlen=_RECENT_VERDICTS)
        # Twice the most that was needed.
        self.limit = 0 if stated else FIRST_LIMIT

    def learn(self, written: int, too_few: int) -> None:
        """Takes a verdict's tokens, and the highest limit that cut it off, if one did."""
        self._needs.append(max(written, too_few) if too_few or not self._stated else 0)
        first = FIRST_LIMIT if len(self._needs) < _FIRST_VERDICTS and not self._stated else 0
        self.limit = max(first, min(_HIGHEST_LIMIT, 2 * max(self._needs)))


class OutputLimit:
    """One question's limit, over its attempts. `least` is the lowest that is worth a try."""

    def __init__(self, least: int) -> None:
        self.least = self._wanted = least
        self.too_few = 0
        self._most = math.inf

    def next(self, need: RecentNeed | None = None) -> int:
        """The limit for the next attempt. Without the `need` of others, it has no room to spare."""
        return int(max(self.least, min(self._most, max(self._wanted, need.limit if need else 0))))

    def cut_off(self, limit: int, has_begun: bool) -> None:
        """The reply reached this limit. If its verdict had not begun, far more thinking may be to come."""
        highest = max(_HIGHEST_LIMIT, limit)
        self.too_few, self.least = limit, min(highest, limit * 3 // 2)
        self._wanted = min(highest, limit * (2 if has_begun else 4))

    def lower(self, limit: int) -> bool:
        """The input and this limit overflowed the context. Says whether a lower one can be tried."""
        self._most = limit // 2
        return limit > self.least
