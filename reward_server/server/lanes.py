"""Lanes: a port each, with its own default profiles and metrics."""

from dataclasses import dataclass
from functools import cache

from reward_server.common.errors import UserError, quoted
from reward_server.core.profile import Profile
from reward_server.core.types import Task
from reward_server.settings import Setup

_without_penalties = cache(Profile.without_penalties)


@dataclass(frozen=True)
class Lane:
    name: str
    port: int
    setup: Setup

    def __post_init__(self) -> None:
        self.profiles()

    def profiles(self, named: str | None = None) -> dict[Task, Profile]:
        """A profile for each task. A named one replaces the default of its own task."""
        settings = self.setup.settings.lanes[self.name]
        profiles = self.setup.profiles(settings.profiles)
        if named is not None:
            profile = self.setup.catalog.get(named)
            profiles[profile.task] = profile
        return profiles if settings.penalties else {task: _without_penalties(p) for task, p in profiles.items()}


def choose_lanes(setup: Setup, name: str | None) -> list[Lane]:
    """All lanes, or the one that `--port` or `--lane` picks."""
    defined, port = setup.settings.lanes, setup.settings.reward_port
    if name is not None and name not in defined:
        raise UserError(f"There is no lane {quoted(name)}. Use one of: {', '.join(defined)}.")
    if name is None and port is None:
        ports = [lane.port for lane in defined.values() if lane.port]
        if len(set(ports)) < len(ports):
            raise UserError("Two lanes in the config file have the same port. Give each its own.")
        return [Lane(name, lane.port, setup) for name, lane in defined.items()]
    fallback = "main" if "main" in defined else next(iter(defined))
    name = name or next((name for name, lane in defined.items() if port and lane.port == port), fallback)
    return [Lane(name, defined[name].port if port is None else port, setup)]
