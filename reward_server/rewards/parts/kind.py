"""Parts as a kind of reward."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from reward_server import rewards
from reward_server.core.blocks import GATE_REASONS
from reward_server.core.hacks import Hack, Honest, Trial
from reward_server.core.kind import Assessment, Case, Composite, Kind, Outcome
from reward_server.core.profile import Range
from reward_server.core.questions import Verdict
from reward_server.core.rows import Row
from reward_server.core.signals import Measure
from reward_server.core.types import EARNED, SHORT_GROUP, Rollout, Status
from reward_server.rewards.chat_tools import ChatTools
from reward_server.rewards.parts.profile import PartsProfile
from reward_server.rewards.transcript import Transcript, transcript_of

PartsCase = Case[PartsProfile, Transcript]


class Parts(Composite[PartsProfile, Transcript]):
    """The weighted sum of its parts' rewards, or 0 if a gate gets 0 or less."""

    def read(self, row: Row, profile: PartsProfile) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for part in profile.parts:
            own = profile.part_profiles[part.name]
            reward, default = rewards.KINDS[own.kind].reward, rewards.KINDS[own.task].default
            if part.own_rubric and not (default and default.claims(row)):
                found = reward.read(Row(row.data | {"rubric": part.rubric}, row.reading), own)
                found |= {"reference": (), "extras": found.get("extras", {}) if not default else {}}
            else:
                found = reward.read(row, own)
            fields |= found | {"extras": fields.get("extras", {}) | found.get("extras", {})}
        return fields

    def parse(self, rollout: Rollout, profile: PartsProfile) -> Transcript:
        """Only its answer tag gates the whole. Its parts have their own gates."""
        found = transcript_of(rollout, profile)
        if found.format in GATE_REASONS:
            return found
        return Transcript(found.text, found.tokens, found.total_tokens, steps=found.steps)

    def split(self, rollout: Rollout, profile: PartsProfile) -> dict[str, Rollout]:
        own = profile.part_profiles
        return {
            part.name: replace(rollout, profile=own[part.name], reference=rollout.reference or part.own_rubric)
            for part in profile.parts
        }

    def due(self, case: PartsCase, done: Mapping[str, Outcome]) -> Iterable[str]:
        """The gates that cost nothing come first, then the other gates, then the rest."""
        if any(gate.failure or gate.result.reward <= 0 for gate in _gates(case, done)):
            return ()
        left = [part for part in case.profile.parts if part.name not in done]
        gates = [part for part in left if part.gate]
        return [part.name for part in [g for g in gates if not case.parts[g.name].profile.prompt] or gates or left]

    def part_rewards(
        self, case: PartsCase, done: Mapping[str, Outcome], range_of: Callable[[Case], Range]
    ) -> dict[str, float] | None:
        earned = {name: done[name].result.reward if name in done else 0.0 for name in case.parts}
        gates = _gates(case, done)
        if any(not gate.failure and gate.result.reward <= 0 for gate in gates):
            return earned
        if any(gate.failure for gate in gates) and not any(map(_is_own_loss, done.values())):
            return None
        worst, open_gates = dict(earned), []
        for part in case.profile.parts:
            own = done.get(part.name)
            # A late part with no peers scores 0, which would be the best that a part that takes away can do.
            is_let_off = (
                own and own.failure and part.weight < 0 and not own.has_peers and own.failure.reason != SHORT_GROUP
            )
            if own is None or is_let_off or _is_own_loss(own) or (part.gate and own.failure):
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


class _PartsTools(ChatTools):
    def observe(self, outcome: Outcome) -> Iterator[tuple[Measure, float | None]]:
        yield from super().observe(outcome)
        if outcome.result.status in EARNED:
            yield from ((_measure(name), reward) for name, reward in outcome.result.parts.items())

    def hacks(self, profile: PartsProfile) -> Sequence[Hack]:
        """Those of its parts that can be tried on the whole."""
        hacks = [
            (name, hack)
            for name, own in profile.part_profiles.items()
            for hack in rewards.KINDS[own.kind].tools.hacks(own)
        ]
        decided_by: Literal["formula", "judge"] = (
            "judge" if any(own.prompt for own in profile.part_profiles.values()) else "formula"
        )
        return [
            Hack(f"{name}/{hack.name}", decided_by, hack.about, functools.partial(_on_part, name, hack))
            for name, hack in hacks
        ]


def _gates(case: PartsCase, done: Mapping[str, Outcome]) -> list[Outcome]:
    return [done[part.name] for part in case.profile.parts if part.gate and part.name in done]


def _is_own_loss(part: Outcome) -> bool:
    """Whether a part has no verdict because of the rollout's own text."""
    return part.failure.caused_by_input if part.failure else part.result.status == Status.GATED


@functools.lru_cache(1024)
def _measure(name: str) -> Measure:
    advice = "The policy may be trading this part for the others. Raise its weight, or make it a gate."
    return Measure(f"part/{name}", f"part/{name}", f"The part {name}", None, plus=0.1, falls=True, advice=advice)


def _on_part(name: str, hack: Hack, honest: Honest) -> Trial | None:
    part = honest.case.parts[name]
    trial = None if part.answer.gate else hack.build(Honest(part, honest.missed))
    return trial if trial and not trial.judge else None


PARTS = Kind("parts", "parts", Parts(), PartsProfile, _PartsTools(), marked_by="parts")
