"""The keys of a profile that is made of parts."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, model_validator

from reward_server import rewards
from reward_server.core.fields import FieldError
from reward_server.core.profile import AnswerFormat, Floor, Gate, Profile
from reward_server.core.rows import Row
from reward_server.core.types import Point
from reward_server.rewards.checks.kind import CheckKeys, CheckName, CheckProfile
from reward_server.rewards.rubric.references import read_rubric


class Part(CheckKeys):
    """A check or another profile. `rubric` is for rows that have none, and the loader fills in `with_settings`."""

    name: Annotated[str, StringConstraints(pattern=r"^[\w.-]{1,64}$")]
    weight: Annotated[float, Field(ge=-1000, le=1000)] = 1.0
    gate: bool = False
    check: CheckName | None = None
    profile: str | None = None
    rubric: Any = None
    with_settings: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if (self.check is None) == (self.profile is None):
            raise ValueError(f"give the part {self.name} either `check` or `profile`")
        if self.rubric is not None and not (self.profile and self.own_rubric):
            raise ValueError(f"the part {self.name} is a check, and has no use for `rubric`")
        return self

    @cached_property
    def own_rubric(self) -> tuple[Point, ...]:
        """`rubric`, read."""
        try:
            return () if self.rubric is None else read_rubric(Row({}), self.rubric)[0]
        except FieldError as error:
            raise ValueError(str(error).rstrip(".")) from None


class _InheritedFormat(AnswerFormat, extra="allow"):
    """It may have any key that a part's kind knows."""


class _InheritedGate(Gate, extra="allow"):
    """It may have any key that a part's kind knows."""


class PartsProfile(Profile):
    """Its own length tiers apply to the sum."""

    answer: _InheritedFormat = _InheritedFormat()
    gate: _InheritedGate = _InheritedGate()
    parts: Annotated[tuple[Part, ...], Field(min_length=1, max_length=32)]
    floor: Floor = None

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({part.name for part in self.parts}) < len(self.parts):
            raise ValueError("two parts have the same name; give each its own")
        return self

    def linked(self, profile_named: Callable[[str], Profile]) -> Self:
        """The parts' settings are copied in, so that the digest and the journal cover them."""
        found = {
            part.name: profile_named(part.profile)
            if part.profile
            else CheckProfile(
                task="check", name=part.name, **part.model_dump(include={"check", *CheckKeys.model_fields})
            )
            for part in self.parts
        }
        if nested := [name for name, profile in found.items() if isinstance(profile, PartsProfile)]:
            raise ValueError(f"the part {nested[0]} has parts itself; list those here")
        if len({profile.task for profile in found.values() if rewards.KINDS[profile.task].default}) > 1:
            raise ValueError("a row has one reference, so parts cannot mix tasks that each read their own")
        settings = {name: {"with_settings": self._passed_on(profile)} for name, profile in found.items()}
        return self.changed(parts=[part.model_dump() | settings[part.name] for part in self.parts])

    def _passed_on(self, part: Profile) -> dict[str, Any]:
        """A part's settings. It inherits each key of `answer` and `gate` that its own profile leaves at the default."""
        settings = part.model_dump(mode="json")
        for table in ("answer", "gate"):
            own = getattr(part, table).model_dump(mode="json", exclude_defaults=True)
            settings[table] = getattr(self, table).model_dump(mode="json") | own
        return settings

    @cached_property
    def part_profiles(self) -> dict[str, Profile]:
        """Each part's profile, by the part's name."""
        inherited: dict[str, Any] = {} if self.rule_penalties else {"rule_penalties": False}
        stated = {part.name: part.with_settings | inherited for part in self.parts}
        for settings in stated.values():
            if self.answer.thinking_opened is not None:
                settings["answer"] = settings["answer"] | {"thinking_opened": self.answer.thinking_opened}
            settings["judge"] = settings.get("judge") or self.judge
        return {name: rewards.profile_from(own) for name, own in stated.items()}

    @cached_property
    def needs_whole_group(self) -> bool:
        return any(own.needs_whole_group for own in self.part_profiles.values())

    def warnings(self) -> Iterator[str]:
        def least(part: Part) -> float:
            own = self.part_profiles[part.name]
            scores = own.score_range()
            return part.weight * (
                scores.highest if part.gate or part.weight < 0 else min(scores.lowest, own.gate.reward)
            )

        gates = " and ".join(part.name for part in self.parts if part.gate)
        if gates and (lowest := math.fsum(map(least, self.parts))) < -1e-9 and self.floor != 0:
            yield (
                f"It can pay to fail the gate {gates}: that gives 0, and passing it can give {lowest:g}. "
                "Raise the gate's weight, lower the weights that take away, or set `floor = 0`."
            )
