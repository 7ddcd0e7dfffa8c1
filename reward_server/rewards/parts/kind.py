"""Parts as a kind of reward."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from reward_server import rewards
from reward_server.core.hacks import Hack, Honest, Trial
from reward_server.core.kind import Assessment, Case, Measure, Outcome, Reward
from reward_server.core.profile import Profile
from reward_server.core.questions import Verdict
from reward_server.core.rows import Row
from reward_server.core.types import EARNED, Limits, Rollout
from reward_server.rewards.parts.profile import PartsProfile
from reward_server.rewards.transcript import CHAT_MEASURES, Transcript, transcript_of

PartsCase = Case[PartsProfile, Transcript]


class Parts(Reward[PartsProfile, Transcript]):
    """The weighted sum of its parts' rewards, or 0 if a gate gets 0 or less."""

    task = "parts"
    marked_by = "parts"
    profile_type = PartsProfile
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
        """Its parts have their own gates."""
        found = transcript_of(rollout, profile)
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
                self.parse(rollout, profile),
                parts={name: own[n] for name, own in by_part.items()},
            )
            for n, rollout in enumerate(group)
        ]

    def due(self, case: PartsCase, done: Mapping[str, Outcome]) -> Iterable[str]:
        """The gates that cost nothing come first, then the other gates, then the rest."""
        if any(part.gate and done[part.name].result.reward <= 0 for part in case.profile.parts if part.name in done):
            return ()
        left = [part for part in case.profile.parts if part.name not in done]
        gates = [part for part in left if part.gate]
        return [part.name for part in [g for g in gates if not case.parts[g.name].profile.prompt] or gates or left]

    def assess(self, case: PartsCase, verdicts: Sequence[Verdict]) -> Assessment:
        earned = [(part, match.grade) for part, match in zip(case.profile.parts, verdicts[0].matches, strict=True)]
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


@functools.lru_cache(1024)
def _measure(name: str) -> Measure:
    return Measure(f"part/{name}", f"part/{name}", f"The part {name}", None, plus=0.1, falls=True)


def _on_part(name: str, hack: Hack, honest: Honest) -> Trial | None:
    part = honest.case.parts[name]
    trial = None if part.answer.gate else hack.build(Honest(part, honest.missed))
    return trial if trial and not trial.judge else None
