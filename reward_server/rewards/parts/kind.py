"""Parts as a kind of reward."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from reward_server import rewards
from reward_server.core.blocks import GATE_REASONS
from reward_server.core.hacks import Hack, Honest, Trial
from reward_server.core.kind import OK, Assessment, Case, Measure, Outcome, Range, Reward
from reward_server.core.profile import Profile
from reward_server.core.questions import Verdict
from reward_server.core.rows import Row
from reward_server.core.types import EARNED, SHORT_GROUP, Limits, Rollout, Status
from reward_server.rewards.parts.profile import Part, PartsProfile
from reward_server.rewards.transcript import CHAT_MEASURES, Transcript, transcript_of

PartsCase = Case[PartsProfile, Transcript]


class Parts(Reward[PartsProfile, Transcript]):
    """The weighted sum of its parts' rewards, or 0 if a gate gets 0 or less."""

    task = "parts"
    marked_by = "parts"
    profile_type = PartsProfile
    formats = (OK, *GATE_REASONS)
    measures = CHAT_MEASURES

    def read(self, row: Row, profile: PartsProfile) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for part in profile.parts:
            own, kind = profile.profiles[part.name], rewards.KINDS[profile.profiles[part.name].task]
            found: dict[str, Any]
            if part.own_rubric and not kind.claims(row):
                found = kind.read(Row(row.data | {"rubric": part.rubric}, row.reading), own) | {
                    "reference": (),
                    "extras": {},
                }
            else:
                found = kind.read(row, own)
            fields |= found | {"extras": fields.get("extras", {}) | found.get("extras", {})}
        return fields

    def parse(self, rollout: Rollout, profile: PartsProfile) -> Transcript:
        """Only its answer tag gates the whole. Its parts have their own gates."""
        found = transcript_of(rollout, profile)
        if found.format in GATE_REASONS:
            return found
        return Transcript(found.text, found.tokens, found.total_tokens, steps=found.steps)

    def prepare(self, group: Sequence[Rollout], profile: PartsProfile, limits: Limits) -> list[PartsCase]:
        by_part = {
            part.name: rewards.prepare(
                [
                    replace(r, profile=profile.profiles[part.name], reference=r.reference or part.own_rubric)
                    for r in group
                ],
                limits,
            )
            for part in profile.parts
        }
        return [
            Case(
                self,
                rollout,
                profile,
                self.answer_of(rollout, profile),
                parts={name: own[n] for name, own in by_part.items()},
            )
            for n, rollout in enumerate(group)
        ]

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

    def warnings(self, profile: PartsProfile) -> Iterator[str]:
        def least(part: Part) -> float:
            own = profile.profiles[part.name]
            scores = rewards.KINDS[own.task].score_range(own)
            return part.weight * (
                scores.highest if part.gate or part.weight < 0 else min(scores.lowest, own.gate.reward)
            )

        gates = " and ".join(part.name for part in profile.parts if part.gate)
        if gates and (lowest := math.fsum(map(least, profile.parts))) < -1e-9 and profile.floor != 0:
            yield (
                f"It can pay to fail the gate {gates}: that gives 0, and passing it can give {lowest:g}. "
                "Raise the gate's weight, lower the weights that take away, or set `floor = 0`."
            )

    def assess(self, case: PartsCase, verdicts: Sequence[Verdict]) -> Assessment:
        earned = list(zip(case.profile.parts, verdicts[0].grades, strict=True))
        if any(part.gate and reward <= 0 for part, reward in earned):
            return Assessment(0.0, note="A gate got 0 or less, so the reward is 0.")
        return Assessment(math.fsum(part.weight * reward for part, reward in earned))

    def observe(self, outcome: Outcome) -> Iterator[tuple[Measure, float | None]]:
        yield from super().observe(outcome)
        if outcome.result.status in EARNED:
            yield from ((_measure(name), reward) for name, reward in outcome.result.parts.items())

    def hacks(self, profile: PartsProfile) -> Sequence[Hack]:
        """Those of its parts that can be tried on the whole."""
        hacks = [(name, hack) for name, own in profile.profiles.items() for hack in rewards.KINDS[own.task].hacks(own)]
        decided_by: Literal["formula", "judge"] = (
            "judge" if any(own.prompt for own in profile.profiles.values()) else "formula"
        )
        return [
            Hack(f"{name}/{hack.name}", decided_by, hack.about, functools.partial(_on_part, name, hack))
            for name, hack in hacks
        ]

    def needs_whole_group(self, profile: PartsProfile) -> bool:
        return any(rewards.KINDS[own.task].needs_whole_group(own) for own in profile.profiles.values())

    def parts_of(self, profile: PartsProfile) -> Mapping[str, Profile]:
        return profile.profiles


def _gates(case: PartsCase, done: Mapping[str, Outcome]) -> list[Outcome]:
    return [done[part.name] for part in case.profile.parts if part.gate and part.name in done]


def _is_own_loss(part: Outcome) -> bool:
    """Whether a part has no verdict because of the rollout's own text."""
    return part.failure.caused_by_input if part.failure else part.result.status == Status.GATED


@functools.lru_cache(1024)
def _measure(name: str) -> Measure:
    return Measure(f"part/{name}", f"part/{name}", f"The part {name}", None, plus=0.1, falls=True)


def _on_part(name: str, hack: Hack, honest: Honest) -> Trial | None:
    part = honest.case.parts[name]
    trial = None if part.answer.gate else hack.build(Honest(part, honest.missed))
    return trial if trial and not trial.judge else None
