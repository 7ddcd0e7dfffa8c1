"""A reload: what has changed, and which snapshot of the config each step goes on with."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from cachetools import TTLCache

from reward_server.common.errors import UserError
from reward_server.core.types import Origin
from reward_server.engine.config import Config

# The starts of the names of the settings that need no restart.
_TAKEN_UP = ("judge", "lanes", "second_opinion", "reward_budget", "reward_run_budget")
_FOLDERS = ("reward_prompts_dir", "reward_profiles_dir")
_MAX_RUNS, _RUNS_SHOWN = 10_000, 64
_IDLE_SECONDS = 3600.0
# Only a run's last steps are kept, so that one which goes back to a checkpoint gets the new config.
_STEPS_KEPT = 3
# A step's number may be sent for ever, and requests may never stop overlapping. A reload takes hold all the same.
_KEPT_SECONDS = 600.0
# A lane and a run's name.
_Run = tuple[str, str | None]


class Reloaded(NamedTuple):
    """A new config, the names of what has changed, the settings that need a restart, and replicas that lack it."""

    config: Config
    changed: list[str]
    needs_restart: list[str]
    left_behind: Sequence[str] = ()


def load_again(old: Config, lanes: Sequence[str | None]) -> Reloaded:
    """Reads the files again. Raises UserError if any is broken."""
    new = old.load_again()
    # To import a check does not show whether the modules that its functions import are whole.
    if broken := new.catalog.code.faults.keys() - old.catalog.code.faults.keys():
        raise UserError(f"{new.catalog.code.faults[min(broken)]}. Mend it.")
    differing = [name for name, value in new.settings if value != getattr(old.settings, name)]
    later = [name for name in differing if not name.startswith(_TAKEN_UP + _FOLDERS)]
    new = replace(new, settings=new.settings.model_copy(update={name: getattr(old.settings, name) for name in later}))
    for lane in lanes:
        if lane and lane not in new.settings.lanes:
            raise UserError(f"The config file no longer has the lane {lane}, which is served. Put it back, or restart.")
        new.require_judges(new.selection(lane))
    if _ports(new) != _ports(old):
        later.append("the lanes' ports")
    changed = [f"setting {name}" for name in differing if name not in later and not name.startswith("judge")]
    for kind, before, after in (
        ("profile", old.catalog.profiles, new.catalog.profiles),
        ("judge", old.judges, new.judges),
    ):
        changed += [f"{kind} {name}" for name in {**before, **after} if before.get(name) != after.get(name)]
    before_code, after_code = old.catalog.code.sources, new.catalog.code.sources
    edited = (path for path in before_code | after_code if before_code.get(path) != after_code.get(path))
    changed += [f"module {Path(path).name}" for path in edited]
    return Reloaded(new, changed, later)


def fingerprint(config: Config) -> list[tuple[str, int, int]]:
    """The time and size of each file that a reload reads."""
    folders = filter(None, (getattr(config.settings, name) for name in _FOLDERS))
    found = []
    in_folders = (path for folder in folders for path in sorted(folder.glob("[!.]*")) if path.suffix != ".pyc")
    # A refused reload may be waiting for a helper that is new.
    beside = (path for home in config.catalog.code.files for path in sorted(Path(home).glob("*.py")))
    for path in [*config.files, *map(Path, config.catalog.code.imported), *beside, *in_folders]:
        with contextlib.suppress(OSError):
            if path.is_file():
                found.append((str(path), path.stat().st_mtime_ns, path.stat().st_size))
    return found


def _ports(config: Config) -> dict[str, int]:
    return {name: lane.port for name, lane in config.settings.lanes.items()}


@dataclass
class _Snapshot:
    config: Config
    kept_until: float = math.inf


class Snapshots:
    """The config that each step began with. With no step, requests that overlap in time count as one."""

    def __init__(self, config: Config) -> None:
        self._newest, self._clock = _Snapshot(config), asyncio.get_running_loop().time
        self._by_step: TTLCache[_Run, dict[int, _Snapshot]] = TTLCache(_MAX_RUNS, _IDLE_SECONDS, self._clock)
        self._earlier: list[_Snapshot] = []
        # The signatures of the configs with which replicas have begun a step.
        self.kept_elsewhere: Callable[[Origin], Collection[str]] = lambda _: ()
        self._overlapping: dict[Origin, tuple[_Snapshot, int]] = {}

    @property
    def newest(self) -> Config:
        return self._newest.config

    def replace(self, config: Config) -> None:
        """Steps that begin from now on get this one, and in ten minutes all do."""
        self._newest.kept_until = self._clock() + _KEPT_SECONDS
        self._earlier = [one for one in (*self._earlier, self._newest) if self._clock() < one.kept_until]
        self._newest = _Snapshot(config)

    def steps(self) -> list[tuple[Origin, str]]:
        """The steps of the latest runs, each with its config's signature."""
        runs = [(run, self._by_step.get(run, {})) for run in list(self._by_step)[-_RUNS_SHOWN:]]
        return [(Origin(*run, step), one.config.signature) for run, steps in runs for step, one in steps.items()]

    @contextlib.contextmanager
    def held(self, origin: Origin) -> Iterator[Config]:
        """The config for one request."""
        if origin.step is not None:
            steps = self._by_step.get((origin.lane, origin.run), {})
            steps = steps | {origin.step: self._in_time(steps.get(origin.step) or self._first_for(origin))}
            self._by_step[origin.lane, origin.run] = dict(list(steps.items())[-_STEPS_KEPT:])
            yield steps[origin.step].config
            return
        snapshot, count = self._overlapping.get(origin, (self._newest, 0))
        self._overlapping[origin] = (snapshot := self._in_time(snapshot)), count + 1
        try:
            yield snapshot.config
        finally:
            snapshot, count = self._overlapping.pop(origin)
            if count > 1:
                self._overlapping[origin] = snapshot, count - 1

    def _first_for(self, origin: Origin) -> _Snapshot:
        if not (kept := self._earlier and self.kept_elsewhere(origin)) or self.newest.signature in kept:
            return self._newest
        return next((one for one in reversed(self._earlier) if one.config.signature in kept), self._newest)

    def _in_time(self, snapshot: _Snapshot) -> _Snapshot:
        return snapshot if self._clock() < snapshot.kept_until else self._newest
