"""Which setup a request gets across a reload: a step that has begun keeps its own, so no group is scored two ways."""

import contextlib
import time
from collections.abc import Hashable, Iterator

from cachetools import TTLCache

from reward_server.core.types import Origin
from reward_server.engine.setup import Setup

_MAX_RUNS = 10_000
_IDLE_SECONDS = 3600.0
# Only a run's last steps are kept, so that one which goes back to a checkpoint gets the new setup.
_STEPS_KEPT = 3
# Where requests never stop overlapping, a reload takes hold after this long all the same.
_OVERLAP_SECONDS = 600.0


class Snapshots:
    """Where the trainer sends no step, requests that overlap in time count as one."""

    def __init__(self, setup: Setup) -> None:
        self.newest = setup
        self._by_step: TTLCache[Hashable, dict[int, Setup]] = TTLCache(_MAX_RUNS, _IDLE_SECONDS)
        self._overlapping: dict[Origin, tuple[Setup, int]] = {}
        self._replaced_at = 0.0

    def replace(self, setup: Setup) -> None:
        """Steps that begin from now on get this one."""
        self.newest, self._replaced_at = setup, time.monotonic()

    @contextlib.contextmanager
    def held(self, origin: Origin) -> Iterator[Setup]:
        """The setup for one request."""
        if origin.step is not None:
            steps = self._by_step.get((origin.lane, origin.run), {})
            steps = steps | {origin.step: steps.get(origin.step, self.newest)}
            self._by_step[origin.lane, origin.run] = dict(list(steps.items())[-_STEPS_KEPT:])
            yield steps[origin.step]
            return
        setup, count = self._overlapping.get(origin, (self.newest, 0))
        setup = self.newest if time.monotonic() - self._replaced_at > _OVERLAP_SECONDS else setup
        self._overlapping[origin] = setup, count + 1
        try:
            yield setup
        finally:
            setup, count = self._overlapping.pop(origin)
            if count > 1:
                self._overlapping[origin] = setup, count - 1
