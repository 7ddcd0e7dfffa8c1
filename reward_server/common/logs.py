"""Logging for faults that come hundreds at a time."""

import logging
import time
from collections import Counter

_INTERVAL_SECONDS = 10.0


class SparingLog:
    """Writes one line per kind of fault every few seconds, and counts the rest into the next."""

    def __init__(self, name: str) -> None:
        self._log = logging.getLogger(name)
        self._quiet_until: dict[str, float] = {}
        self._held_back: Counter[str] = Counter()

    def warning(self, kind: str, message: str) -> None:
        """Logs the text, unless its kind has just been logged."""
        now = time.monotonic()
        if now < self._quiet_until.get(kind, 0.0):
            self._held_back[kind] += 1
            return
        self._quiet_until[kind] = now + _INTERVAL_SECONDS
        held_back = self._held_back.pop(kind, 0)
        self._log.warning("%s%s", message, f" ({held_back} more like this since the last)" if held_back else "")
