"""Which setup a request gets across a reload: a step that has begun keeps its own, so no group is scored two ways."""

import asyncio
import contextlib
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from cachetools import TTLCache

from reward_server.core.types import Origin
from reward_server.engine.setup import Setup

_MAX_RUNS = 10_000
_IDLE_SECONDS = 3600.0
# Only a run's last steps are kept, so that one which goes back to a checkpoint gets the new setup.
_STEPS_KEPT = 3
# A step's number may be sent for ever, and requests may never stop overlapping. A reload takes hold all the same.
_KEPT_SECONDS = 600.0


@dataclass
class _Snapshot:
    setup: Setup
    kept_until: float = math.inf


class Snapshots:
    """Where the trainer sends no step, requests that overlap in time count as one."""

    def __init__(self, setup: Setup) -> None:
        self._newest, self._clock = _Snapshot(setup), asyncio.get_running_loop().time
        self._by_step: TTLCache[Hashable, dict[int, _Snapshot]] = TTLCache(_MAX_RUNS, _IDLE_SECONDS, self._clock)
        self._overlapping: dict[Origin, tuple[_Snapshot, int]] = {}

    @property
    def newest(self) -> Setup:
        """As last loaded."""
        return self._newest.setup

    def replace(self, setup: Setup) -> None:
        """Steps that begin from now on get this one, and in ten minutes all do."""
        self._newest.kept_until = self._clock() + _KEPT_SECONDS
        self._newest = _Snapshot(setup)

    @contextlib.contextmanager
    def held(self, origin: Origin) -> Iterator[Setup]:
        """The setup for one request."""
        if origin.step is not None:
            steps = self._by_step.get((origin.lane, origin.run), {})
            steps = steps | {origin.step: self._in_time(steps.get(origin.step, self._newest))}
            self._by_step[origin.lane, origin.run] = dict(list(steps.items())[-_STEPS_KEPT:])
            yield steps[origin.step].setup
            return
        snapshot, count = self._overlapping.get(origin, (self._newest, 0))
        self._overlapping[origin] = (snapshot := self._in_time(snapshot)), count + 1
        try:
            yield snapshot.setup
        finally:
            snapshot, count = self._overlapping.pop(origin)
            if count > 1:
                self._overlapping[origin] = snapshot, count - 1

    def _in_time(self, snapshot: _Snapshot) -> _Snapshot:
        return snapshot if self._clock() < snapshot.kept_until else self._newest
