"""Parts: a weighted sum of other rewards, some of which may be gates."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Annotated, Any, Self, cast

from pydantic import Field, StringConstraints, model_validator

from reward_server import rewards
from reward_server.core.blocks import GATE_REASONS
from reward_server.core.fields import FieldError
from reward_server.core.kind import Assessment, Composite, Kind, PreparedRollout, ScoredRollout
from reward_server.core.profile import AnswerFormat, Floor, Gate, Profile, Range
from reward_server.core.questions import Verdict
from reward_server.core.rows import Row
from reward_server.core.signals import DriftSignal, Meaning
from reward_server.core.tools import Fields, Hack, Honest, Trial, token_prices
from reward_server.core.types import EARNED, SHORT_GROUP, Rollout, Status
from reward_server.rewards.chat_tools import ChatTools
from reward_server.rewards.checks.simple import CheckKeys
from reward_server.rewards.rubric.references import RUBRIC_EXTRAS, WeightedTexts, read_rubric
from reward_server.rewards.transcript import Transcript, transcript_of


class Part(CheckKeys, extra="allow"):
    """A check with its keys, or a profile. `rubric` is for rows that have none. The loader adds `with_settings`."""

    name: Annotated[str, StringConstraints(pattern=r"^[\w.-]{1,64}$")]
    weight: Annotated[float, Field(ge=-1000, le=1000)] = 1.0
    gate: bool = False
    check: str | None = None
    profile: str | None = None
    rubric: Any = None
    with_settings: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if (self.check is None) == (self.profile is None):
            raise ValueError(f"give the part {self.name} either `check` or `profile`")
        if self.rubric is not None and not (self.profile and self.own_rubric):
            raise ValueError(f"the part {self.name} is a check, and has no use for `rubric`")
        if self.profile and self.model_extra:
            raise ValueError(f"the part {self.name} is a profile, so move `{min(self.model_extra)}` to that file")
        return self

    def as_check(self) -> Profile:
        keys = self.model_dump(exclude={"weight", "gate", "profile", "rubric", "with_settings"}, exclude_unset=True)
        return rewards.stated_profile(rewards.written_out(keys))

    @cached_property
    def own_rubric(self) -> WeightedTexts | None:
        try:
            return None if self.rubric is None else read_rubric(Row({}), self.rubric)
        except FieldError as error:
            raise ValueError(str(error).rstrip(".")) from None


class _InheritedFormat(AnswerFormat, extra="allow"):
    """It may have any key that a part's kind knows."""


class _InheritedGate(Gate, extra="allow"):
    """It may have any key that a part's kind knows."""


class Inheriting(Profile):
    """A profile whose `answer` and `gate` reach those that it is made of."""

    answer: _InheritedFormat = _InheritedFormat()
    gate: _InheritedGate = _InheritedGate()
    floor: Floor = None


class PartsProfile(Inheriting):
    """The keys of a profile with parts. Its own length tiers apply to the sum."""

    parts: Annotated[tuple[Part, ...], Field(min_length=1, max_length=32)]

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({part.name for part in self.parts}) < len(self.parts):
            raise ValueError("two parts have the same name; give each its own")
        return self

    def may_have_parts(self, part: Part, profile: Profile) -> bool:
        """Whether this part can be a profile that has parts."""
        return bool(profile.lead)

    def keeps_own_rubric(self, part: Part) -> bool:
        """Whether a part's `rubric` holds also for a row that has one."""
        return False

    def linked(self, profile_named: Callable[[str], Profile]) -> Self:
        """The parts' settings are copied in, so that the digest and the journal cover them."""
        found = {}
        for part in self.parts:
            own = found[part.name] = (
                profile_named(part.profile) if part.profile else part.as_check().linked(profile_named)
            )
            if own.variants() != [own]:
                raise ValueError(f"{own.name} is a mix, which no other profile can use; name one of its routes")
            if own.part_profiles and not self.may_have_parts(part, own):
                raise ValueError(f"the part {part.name} has parts itself; list those here")
        linked = self._with(found)
        readers = (
            one for part in linked.parts if not linked.keeps_own_rubric(part) for one in found[part.name].with_parts()
        )
        if len({one.task for one in readers if rewards.KINDS[one.task].default}) > 1:
            raise ValueError("a row has one reference, so parts cannot mix tasks that each read their own")
        return linked

    def _with(self, found: Mapping[str, Profile]) -> Self:
        settings = {name: {"with_settings": self._passed_on(profile)} for name, profile in found.items()}
        return self.changed(parts=[part.model_dump() | settings[part.name] for part in self.parts])

    def _passed_on(self, part: Profile) -> dict[str, Any]:
        """A part's settings. It inherits each key of `answer` and `gate` that its own profile leaves at the default."""
        settings = part.model_dump(mode="json")
        for table in ("answer", "gate"):
            own = getattr(part, table).model_dump(mode="json", exclude_defaults=True)
            settings[table] = getattr(self, table).model_dump(mode="json") | own
        if not isinstance(part, PartsProfile):
            return settings
        inner = {one.name: rewards.profile_from(one.with_settings) for one in part.parts}
        return part.model_validate(settings)._with(inner).model_dump(mode="json")

    @cached_property
    def part_profiles(self) -> dict[str, Profile]:
        inherited: dict[str, Any] = {} if self.rule_penalties else {"rule_penalties": False}
        stated = {part.name: part.with_settings | inherited for part in self.parts}
        for settings in stated.values():
            if self.answer.thinking_opened is not None:
                settings["answer"] = settings["answer"] | {"thinking_opened": self.answer.thinking_opened}
            settings["judge"] = settings.get("judge") or self.judge
            settings["samples"] = max(settings.get("samples", 1), self.samples)
        return {name: rewards.profile_from(own) for name, own in stated.items()}

    @cached_property
    def needs_whole_group(self) -> bool:
        return any(own.needs_whole_group for own in self.part_profiles.values())

    def warnings(self) -> Iterator[str]:
        def least(part: Part) -> float:
            own = self.part_profiles[part.name]
            scores, is_highest = own.score_range(), part.gate or part.weight < 0
            return part.weight * (scores.highest if is_highest else min(scores.lowest, own.gate.reward))

        yield from (
            f"In the part {name}, {text}" for name, own in self.part_profiles.items() for text in own.warnings()
        )
        gates = " and ".join(part.name for part in self.parts if part.gate)
        if gates and (lowest := math.fsum(map(least, self.parts))) < -1e-9 and self.floor != 0:
            yield (
                f"It can pay to fail the required part {gates}: that gives 0, and passing it can give {lowest:g}. "
                "Raise that part's weight, lower the weights that take away, or set `floor = 0`."
            )


PartsCase = PreparedRollout[PartsProfile, Transcript]


class Parts(Composite[PartsProfile, Transcript]):
    """The weighted sum of its parts' rewards, or 0 if a gate gets 0 or less."""

    def read(self, row: Row, profile: PartsProfile) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for part in profile.parts:
            own = profile.part_profiles[part.name]
            reward, default = rewards.KINDS[own.kind].reward, rewards.KINDS[own.task].default
            if part.own_rubric and (profile.keeps_own_rubric(part) or not (default and default.claims(row))):
                found = reward.read(Row(row.data | {"rubric": part.rubric}, row.reading), own)
                found |= {
                    "reference": fields.get("reference", ()),
                    "extras": {} if default else found.get("extras", {}),
                }
            else:
                found = reward.read(row, own)
            fields |= found | {"extras": fields.get("extras", {}) | found.get("extras", {})}
        return fields

    def parse(self, rollout: Rollout, profile: PartsProfile) -> Transcript:
        """Only its answer tag gates the whole. Its parts have their own gates."""
        # Only a judge of conversations reads what stands outside the tag, so only then does its length count.
        reads_all = any(own.reads_transcript for own in profile.with_parts())
        found = transcript_of(rollout, profile, only_block=not reads_all)
        if found.format in GATE_REASONS:
            return found
        return Transcript(found.text, found.tokens, found.total_tokens, steps=found.steps)

    def split(self, rollout: Rollout, profile: PartsProfile) -> dict[str, Rollout]:
        def seen_by(part: Part) -> Rollout:
            seen, rubric = replace(rollout, profile=profile.part_profiles[part.name]), part.own_rubric
            if not rubric or (rollout.reference and not profile.keeps_own_rubric(part)):
                return seen
            extras = {name: value for name, value in rollout.extras.items() if name not in RUBRIC_EXTRAS}
            return replace(seen, reference=rubric.items, extras=extras | rubric.extras)

        return {part.name: seen_by(part) for part in profile.parts}

    def due(self, case: PartsCase, done: Mapping[str, ScoredRollout]) -> Iterable[str]:
        """The gates that cost nothing come first, then the other gates, then the rest."""
        if any(gate.failure or gate.result.reward <= 0 for gate in _gates(case, done)):
            return ()
        left = [part for part in case.profile.parts if part.name not in done]
        gates = [part for part in left if part.gate]
        free = [gate for gate in gates if not any(one.api for one in case.parts[gate.name].profile.with_parts())]
        return [part.name for part in free or gates or left]

    def part_rewards(
        self, case: PartsCase, done: Mapping[str, ScoredRollout], range_of: Callable[[PreparedRollout], Range]
    ) -> dict[str, float] | None:
        earned = {name: done[name].result.reward if name in done else 0.0 for name in case.parts}
        gates = _gates(case, done)
        if any(not gate.failure and gate.result.reward <= 0 for gate in gates):
            return earned
        if any(gate.failure for gate in gates) and not any(map(is_own_loss, done.values())):
            return None
        worst, open_gates = dict(earned), []
        for part in case.profile.parts:
            own = done.get(part.name)
            # A late part with no peers scores 0, which would be the best that a part that takes away can do.
            is_alone = own and own.failure and not own.has_peers and own.failure.reason != SHORT_GROUP
            # One that has parts has taken the worst for just those that it lost.
            if own and own.parts and part.weight >= 0 and not part.gate:
                continue
            if own is None or (is_alone and part.weight < 0) or is_own_loss(own) or (part.gate and own.failure):
                could = range_of(case.parts[part.name])
                least = could.lowest_above_zero if part.gate else could.lowest
                worst[part.name] = could.highest if part.weight < 0 else least
                open_gates += [part.name] if part.gate else []
        # A gate with no verdict counts as passed only where the other parts could then take away more than it gives.
        if open_gates and math.fsum(part.weight * worst[part.name] for part in case.profile.parts) >= 0:
            return earned | dict.fromkeys(open_gates, 0.0)
        return worst

    def score(self, case: PartsCase, verdicts: Sequence[Verdict]) -> Assessment:
        earned = list(zip(case.profile.parts, verdicts[0].grades, strict=True))
        if any(part.gate and reward <= 0 for part, reward in earned):
            return Assessment(0.0, note="A gate got 0 or less, so the reward is 0.")
        return Assessment(math.fsum(part.weight * reward for part, reward in earned))


class PartsTools(ChatTools):
    def observe(self, outcome: ScoredRollout) -> Iterator[tuple[DriftSignal, float | None]]:
        assert outcome.case
        yield from super().observe(outcome)
        yield from part_signals(outcome, outcome.case.profile.parts)

    def paying(self, rollout: Rollout) -> list[Rollout]:
        paid = {part.name for part in cast(PartsProfile, rollout.profile).parts if part.weight >= 0}
        parts = (own for name, own in rewards.parts_of(rollout).items() if name in paid)
        return [one for own in parts for one in rewards.KINDS[own.profile.kind].tools.paying(own)]

    def hacks(self, profile: PartsProfile) -> Sequence[Hack]:
        """Those of its parts that can be tried on the whole."""
        is_judged = any(own.asks_model for own in profile.with_parts())
        return [
            Hack(f"{name}/{hack.name}", "judge" if is_judged else "formula", hack.about, partial(_on_part, name, hack))
            for name, own in profile.part_profiles.items()
            for hack in rewards.KINDS[own.kind].tools.hacks(own)
        ]

    def prices(self, profile: PartsProfile, n_items: int) -> Fields:
        parts = [(part.weight, profile.part_profiles[part.name]) for part in profile.parts]
        return token_prices([(1.0, profile), *parts], n_items)


def _gates(case: PartsCase, done: Mapping[str, ScoredRollout]) -> list[ScoredRollout]:
    return [done[part.name] for part in case.profile.parts if part.gate and part.name in done]


def is_own_loss(part: ScoredRollout) -> bool:
    """Whether a part has no verdict because of the rollout's own text."""
    if part.failure:
        return part.failure.caused_by_input
    return any(one.result.status == Status.GATED for one in part.with_parts())


def part_signals(outcome: ScoredRollout, parts: Sequence[Part]) -> Iterator[tuple[DriftSignal, float | None]]:
    """The reward of each part, to notice when it falls, or rises if it is a penalty."""
    status, earned = outcome.result.status, outcome.result.parts
    # Behind a shut gate a penalty was not measured, and a gated answer is charged its worst.
    is_measured = status == Status.SCORED and all(earned.get(part.name, 0) > 0 for part in parts if part.gate)
    for part in parts if status in EARNED else ():
        is_penalty = part.weight < 0
        yield _signal(part.name, is_penalty), earned.get(part.name) if is_measured or not is_penalty else None


@lru_cache(1024)
def _signal(name: str, is_penalty: bool) -> DriftSignal:
    signal = DriftSignal(f"part/{name}", f"part/{name}", f"The part {name}", None, 1, 0.1, is_graded=True)
    if is_penalty:
        return replace(signal, advice="The policy does more of what this part charges for, so it still pays.")
    advice = "The policy may be trading this part for the others. Raise its weight, or make it a gate."
    return replace(signal, advice=advice, falls=True, means=Meaning.CHANGED)


def _on_part(name: str, hack: Hack, honest: Honest) -> Trial | None:
    part = honest.case.parts[name]
    trial = None if part.answer.gate else hack.build(Honest(part, honest.missed))
    return trial if trial and not trial.judge else None


PARTS = Kind("parts", "parts", Parts(), PartsProfile, PartsTools(), marked_by="parts")
