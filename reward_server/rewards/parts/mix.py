"""A mix: each row's source leads to a profile, and the mix's own parts and penalties are added to that one's reward."""

import fnmatch
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, field_validator

from reward_server import rewards
from reward_server.common.errors import quoted
from reward_server.core.fields import FieldError
from reward_server.core.kind import Kind, ScoredRollout
from reward_server.core.profile import LengthPenalty, Profile
from reward_server.core.signals import DriftSignal
from reward_server.core.tools import Fields, Tools
from reward_server.core.types import DATA_SOURCE, Rollout
from reward_server.rewards.parts.led import LedProfile, LedTools, lead_of
from reward_server.rewards.parts.otherwise import OtherwiseProfile, overruled
from reward_server.rewards.parts.weighted import PARTS, Inheriting, Part, Parts, part_signals

_ROUTE, _ANY = "route", "*"
_SHOWN_ROUTES = 12


class RouteProfile(LedProfile):
    """What a mix gives a row. Its first part is the route's profile, and the others are the mix's own."""

    with_mix: str

    @classmethod
    def takes(cls, settings: Mapping[str, Any]) -> bool:
        return "with_mix" in settings

    @property
    def kind(self) -> str:
        return ROUTE.name

    def may_have_parts(self, part: Part, profile: Profile) -> bool:
        return part.name == _ROUTE or super().may_have_parts(part, profile)

    def keeps_own_rubric(self, part: Part) -> bool:
        """A row's rubric is for its route, and never stands in for the one that every route shares."""
        return bool(part.own_rubric)


class Route(Parts):
    """The weighted sum, in which the route's gate ends only the route's own part."""

    def parse(self, rollout: Rollout, profile: Any) -> Any:
        return replace(rewards.parsed(lead_of(rollout)).answer, gate=None)


class MixProfile(Inheriting):
    """The keys of a mix.

    `routes` has a profile's name for each source, or for each pattern with `*`. The loader adds `with_routes`.
    """

    by: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] = DATA_SOURCE
    routes: Annotated[dict[str, str], Field(min_length=1, max_length=1000)]
    parts: Annotated[tuple[Part, ...], Field(max_length=31)] = ()
    with_routes: dict[str, dict[str, Any]] = Field(default_factory=dict)

    @field_validator("routes", mode="before")
    @classmethod
    def _are_names(cls, routes: Any) -> Any:
        if isinstance(routes, dict) and (odd := [key for key, name in routes.items() if not isinstance(name, str)]):
            raise ValueError(
                f"the route {quoted(odd[0])} must be a profile's name. Put a source with a dot in quotes, "
                "and the mix's own keys above [routes]"
            )
        return routes

    @property
    def source_column(self) -> str:
        return self.by

    def linked(self, profile_named: Callable[[str], Profile]) -> Self:
        if self.binary_scoring:
            raise ValueError("`binary_scoring` has no effect on a mix; set it in the routes' own profiles")
        if any(part.name == _ROUTE for part in self.parts):
            raise ValueError(f"the name {_ROUTE} stands for each route's own reward; give your part another")
        found = {name: self._joined(name, profile_named) for name in dict.fromkeys(self.routes.values())}
        return self.changed(with_routes={name: one.model_dump(mode="json") for name, one in found.items()})

    def _joined(self, name: str, profile_named: Callable[[str], Profile]) -> Profile:
        """A route's profile with all that the mix adds to it."""
        own = profile_named(name)
        keys = self.model_dump(exclude={"by", "routes", "with_routes"}, exclude_unset=True)
        keys |= {
            "task": PARTS.task,
            "name": f"{self.name}/{own.name}",
            "prompt_label": own.prompt_label,
            "with_mix": self.name,
            "parts": [{"name": _ROUTE, "profile": name}, *keys.get("parts", ())],
            "overlong": own.overlong or self.overlong,
        }
        adds_nothing = not self.parts and self.floor is None and self.length == LengthPenalty()
        adds_nothing &= keys["overlong"] == own.overlong
        # The route's own rule moves to the sum, where no gate or floor can cancel it.
        route = own if adds_nothing else own.changed(overlong=None)
        whole = RouteProfile.model_validate(keys).linked(lambda one: route if one == name else profile_named(one))
        return whole.part_profiles[_ROUTE].changed(name=whole.name) if adds_nothing else whole

    @cached_property
    def routed(self) -> dict[str, Profile]:
        """`*` comes last, so that a mix which extends this one can add routes."""
        found = {name: rewards.profile_from(settings) for name, settings in self.with_routes.items()}
        return {pattern: found[self.routes[pattern]] for pattern in sorted(self.routes, key=_ANY.__eq__) if found}

    def for_source(self, source: str) -> Profile:
        matching = (one for pattern, one in self.routed.items() if fnmatch.fnmatchcase(source, pattern))
        if profile := self.routed.get(source) or next(matching, None):
            return profile
        if not source:
            fix = "A trainer's adapter needs it in `columns`."
            raise FieldError(f"Add `{self.by}`, by which the mix {self.name} chooses a profile. {fix}", "no_route")
        known = ", ".join(map(quoted, list(self.routes)[:_SHOWN_ROUTES])) + ", …" * (len(self.routes) > _SHOWN_ROUTES)
        problem = f"The profile {self.name} has no route for the `{self.by}` {quoted(source)}."
        raise FieldError(f"{problem} Add one under [routes], which has {known}.", "no_route")

    def with_parts(self) -> list[Profile]:
        return [self, *(one for route in self.variants() for one in route.with_parts())]

    def warnings(self) -> Iterator[str]:
        return iter(dict.fromkeys(text for route in self.variants() for text in route.warnings()))


class _RouteTools(LedTools):
    def observe(self, outcome: ScoredRollout) -> Iterator[tuple[DriftSignal, float | None]]:
        assert outcome.case
        profile = outcome.case.profile
        yield from super().observe(outcome)
        yield from part_signals(outcome, profile.parts)
        if isinstance(profile.part_profiles[_ROUTE], OtherwiseProfile):
            yield from overruled(outcome)


class _MixTools(Tools):
    """Commands work on a mix's routes. These give rows that reach them."""

    def samples(self, profile: MixProfile) -> list[Fields]:
        return _of_routes(profile, lambda tools, route: tools.samples(route))

    def example(self, profile: MixProfile) -> Fields:
        return _of_routes(profile, lambda tools, route: [tools.example(route)])[0]

    def demo(self, profile: MixProfile) -> list[Fields]:
        return _of_routes(profile, lambda tools, route: tools.demo(route) if tools.samples(route) else [])


def _of_routes(mix: MixProfile, rows_of: Callable[[Tools, Profile], list[Fields]]) -> list[Fields]:
    sources = {
        route.name: re.sub(r"\*|\[(.)[^]]*]", r"\1", key) or "other" for key, route in reversed(mix.routed.items())
    }
    return [
        {mix.by: sources[route.name]} | row
        for route in mix.variants()
        for row in rows_of(rewards.KINDS[route.kind].tools, route)
    ]


ROUTE = Kind("parts:route", "a mix's route", Route(), RouteProfile, _RouteTools(), shares_task=PARTS.task)
MIX = Kind("parts:mix", "mix", Route(), MixProfile, _MixTools(), marked_by="routes")
