"""What spares a check its trip to a worker: a group's final answers are mostly equal, and many are plain numbers."""

import time
from collections.abc import Callable
from typing import TypeVar

from cachetools import LRUCache

from reward_server.common import tasks
from reward_server.core.questions import Check, Verdict

T = TypeVar("T")
_REMEMBERED = 8192


class Shortcuts:
    """The work on checks that the server's own process does, and the verdicts of reduced checks.

    Nothing here can be stopped, and all runs wait for it. So each try may take half a slice of the event loop on
    average. After one that took more, checks go to the workers, where runs take turns, until that is made up for.
    """

    def __init__(self) -> None:
        self._verdicts = LRUCache[Check, Verdict](_REMEMBERED)
        self._overdrawn = 0.0

    def reduced(self, check: Check) -> Check | None:
        return self._tried(check.reduced)

    def verdict(self, reduced: Check) -> Verdict | None:
        """One that is remembered, or plain to see."""
        if not (found := self._verdicts.get(reduced)) and (found := self._tried(reduced.shortcut)):
            self.remember(reduced, found)
        return found

    def remember(self, reduced: Check, verdict: Verdict) -> None:
        self._verdicts[reduced] = verdict

    def _tried(self, work: Callable[[], T | None]) -> T | None:
        self._overdrawn = max(0.0, self._overdrawn - tasks.SLICE_SECONDS / 2)
        if self._overdrawn:
            return None
        began = time.thread_time()
        try:
            return work()
        except Exception:
            # A worker meets the same error, and there it costs only its own rollout.
            return None
        finally:
            self._overdrawn = time.thread_time() - began
