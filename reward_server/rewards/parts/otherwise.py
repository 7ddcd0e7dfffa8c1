"""A check first, and another profile where the check gives 0 to a response that has a final answer."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from reward_server import rewards
from reward_server.core.kind import Kind, PreparedRollout, ScoredRollout
from reward_server.core.profile import Profile, Range
from reward_server.core.signals import DriftSignal, share
from reward_server.core.types import Rollout, Status
from reward_server.rewards.checks.base import NO_FINAL_ANSWER
from reward_server.rewards.parts.led import LedProfile, LedTools, lead_of
from reward_server.rewards.parts.weighted import PARTS, Parts, is_own_loss

_SECOND = "otherwise"
_ADVICE = "The policy may have found wrong answers that the judge accepts. Read those that only the judge passed."
# A policy that learns gets more answers right, and the check cannot read a share of those.
_PASSED = DriftSignal("passed", "", "", None)
_OVERRULED = share(
    "overruled", "overruled", "Answers that fail the check and are paid", None, 2, 0.15, _ADVICE, per=_PASSED.name
)


class OtherwiseProfile(LedProfile):
    """A check, with another profile for its misses.

    Its parts are the check, under the check's name, and the profile that `otherwise` names.
    """

    otherwise: str

    @classmethod
    def written_out(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The keys of the check move to its part."""
        if not isinstance(check := settings.get("check"), str) or "parts" in settings:
            raise ValueError("`otherwise` goes with `check`; move it into the table of a check")
        own = {key: value for key, value in settings.items() if key in cls.model_fields and key != "binary_scoring"}
        # `given` finds its number by its name.
        first = {key: settings[key] for key in settings.keys() - own.keys()}
        first["name"] = settings.get("name", check) if check == "given" else check
        return own | {"task": PARTS.task, "parts": [first, {"name": _SECOND, "profile": settings[_SECOND]}]}

    @classmethod
    def takes(cls, settings: Mapping[str, Any]) -> bool:
        return _SECOND in settings

    @property
    def kind(self) -> str:
        return OTHERWISE.name

    def linked(self, profile_named: Callable[[str], Profile]) -> "OtherwiseProfile":
        if (linked := super().linked(profile_named)).needs_whole_group:
            raise ValueError("a ranking cannot be mixed with a check's scores; name another profile in `otherwise`")
        return linked

    def score_range(self, rollout: Rollout | None = None) -> Range:
        first, second = (one.score_range() for one in self.part_profiles.values())
        least = min(first.lowest_above_zero, second.lowest_above_zero)
        return replace(first.including(second.lowest).including(second.highest), lowest_above_zero=least)


class Otherwise(Parts):
    """The check's reward, or else the other profile's. At most one of them is not 0, so the sum gives it."""

    def parse(self, rollout: Rollout, profile: Any) -> Any:
        return rewards.parsed(lead_of(rollout)).answer

    def due(self, case: Any, done: Mapping[str, ScoredRollout]) -> Iterable[str]:
        if not (checked := done.get(case.profile.lead)):
            return [case.profile.lead]
        is_miss = checked.result.status == Status.SCORED and checked.score == 0
        has_answer = case.answer.text.strip() and all(one.reasons[0] != NO_FINAL_ANSWER for one in checked.verdicts)
        return [_SECOND] if is_miss and has_answer and _SECOND not in done else []

    def part_rewards(
        self, case: Any, done: Mapping[str, ScoredRollout], range_of: Callable[[PreparedRollout], Range]
    ) -> dict[str, float]:
        last = _SECOND if _SECOND in done else case.profile.lead
        if last in done and not is_own_loss(done[last]):
            reward = done[last].result.reward
        else:
            reward = min(range_of(part).lowest for part in case.parts.values())
        return dict.fromkeys(case.parts, 0.0) | {last: reward}


class _OtherwiseTools(LedTools):
    def observe(self, outcome: ScoredRollout) -> Iterator[tuple[DriftSignal, float | None]]:
        yield from super().observe(outcome)
        yield from overruled(outcome)

    def paying(self, rollout: Rollout) -> list[Rollout]:
        return [rollout]


def overruled(outcome: ScoredRollout) -> Iterator[tuple[DriftSignal, float | None]]:
    """Whether the second profile paid what the check did not, and 100 if the check paid."""
    if (result := outcome.result).status == Status.SCORED:
        yield _OVERRULED, (is_overruled := result.parts.get(_SECOND, 0) > 0)
        yield _PASSED, 100 * (result.reward > 0 and not is_overruled)


OTHERWISE = Kind(
    "parts:otherwise",
    "checks with a judge",
    Otherwise(),
    OtherwiseProfile,
    _OtherwiseTools(),
    shares_task=PARTS.task,
    marked_by=_SECOND,
)
