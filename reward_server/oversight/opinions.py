"""Two judges' grades on one rollout, and the over-credit that they add up to over a run."""

from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from reward_server.core.kind import ScoredRollout
from reward_server.core.types import Origin, Rollout, Status, digest, prompt_name
from reward_server.oversight.drift import Series

_SHOWN_CHARS = 300
_EARLY_GROUPS, _RECENT_GROUPS = 1024, 2048


class Grade(NamedTuple):
    """One thing that a judge graded."""

    text: str
    weight: float
    grade: float
    reason: str


def grades_of(outcome: ScoredRollout) -> list[Grade]:
    """The judge's grades on an outcome and its parts. Where there are no items, the score is the one grade."""
    found: list[Grade] = []
    for one in outcome.with_parts():
        if one.case and one.case.profile.asks_model and one.result.status == Status.SCORED:
            items = [Grade(item.text, item.weight, item.grade, item.reason) for item in one.result.items]
            found += items or [Grade("The answer as a whole", 1.0, one.score, "")]
    return found


def rollout_name(rollout: Rollout) -> str:
    """Finds a rollout's second opinion among its step's."""
    return digest(ascii((rollout.group_key, rollout.response, rollout.turns)))[:16]


class Dispute(BaseModel):
    """An item on which the judges differ."""

    text: str
    weight: float
    grade: float
    second_grade: float
    reason: str
    second_reason: str

    @property
    def denied(self) -> float:
        """The weight that the first judge gave and the second did not. Overlooking a fault is giving credit."""
        return max(0.0, self.weight * (self.grade - self.second_grade))


def disputes_of(first: ScoredRollout, second: ScoredRollout) -> list[Dispute]:
    """The items that two judges graded differently, worst first."""
    found = [
        Dispute(**a._replace(text=a.text[:_SHOWN_CHARS])._asdict(), second_grade=b.grade, second_reason=b.reason)
        for a, b in zip(grades_of(first), grades_of(second), strict=True)
        if a.grade != b.grade
    ]
    return sorted(found, key=lambda dispute: -dispute.denied)


def are_comparable(first: ScoredRollout, second: ScoredRollout) -> bool:
    """Whether both judges graded the same things."""
    texts = [[grade.text for grade in grades_of(outcome)] for outcome in (first, second)]
    return first.result.status == second.result.status == Status.SCORED and bool(texts[0]) and texts[0] == texts[1]


class Opinion(BaseModel):
    """The second judge on one rollout, as the journal keeps it. `judges` tells one pair of judges from another.

    `scored_at` is when the first judge's reply went out, which tells the attempts at a step apart.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    lane: str
    run: str | None
    step: Annotated[int, Field(ge=0, lt=10**18)] | None
    split: str
    task: str
    source: str = ""
    group: str
    rollout: str
    judges: str
    judge: str | None
    reward: float
    second_reward: float
    credited: float
    disputes: list[Dispute]
    verdicts: list[Any] = []
    scored_at: float | None = None

    @classmethod
    def of(cls, origin: Origin, first: ScoredRollout, second: ScoredRollout, scored_at: float) -> "Opinion":
        """The opinion in two comparable outcomes."""
        assert first.case
        rollout, disputes = first.case.rollout, disputes_of(first, second)
        overlooked = sum(dispute.denied for dispute in disputes if dispute.weight < 0)
        return cls(
            lane=origin.lane,
            run=origin.run,
            step=origin.step,
            split=rollout.split,
            task=rollout.profile.leading.task,
            source=rollout.source,
            group=prompt_name(rollout),
            rollout=rollout_name(rollout),
            judges=f"{first.judge_scope}:{second.judge_scope}",
            judge=second.result.judge,
            reward=first.result.reward,
            second_reward=second.result.reward,
            credited=sum(g.weight * g.grade for g in grades_of(first) if g.weight > 0) + overlooked,
            disputes=disputes,
            verdicts=[verdict.to_json() for one in second.with_parts() for verdict in one.verdicts],
            scored_at=scored_at,
        )

    @property
    def denied(self) -> float:
        """The part of `credited` that the second judge denies."""
        return sum(dispute.denied for dispute in self.disputes)


# A step, a group's name, its denied weight and its credited weight.
SampledGroup = tuple[int, str, float, float]
_Sums = dict[tuple[int, str], tuple[float, float]]


class OverCredit:
    """The sampled groups of one history under one pair of judges. `elsewhere` are other replicas' rows."""

    def __init__(self) -> None:
        self._groups: _Sums = {}
        self.elsewhere: list[SampledGroup] = []

    def add(self, step: int, group: str, denied: float, credited: float) -> None:
        """Adds to a group's sums. Only the first groups and the latest are kept."""
        _add(self._groups, [(step, group, denied, credited)])
        if len(self._groups) > 2 * (_EARLY_GROUPS + _RECENT_GROUPS):
            keys = sorted(self._groups)
            self._groups = {key: self._groups[key] for key in keys[:_EARLY_GROUPS] + keys[-_RECENT_GROUPS:]}

    def forget_from(self, step: int) -> None:
        """Drops the steps from this one on, as the run has gone back to a checkpoint."""
        self._groups = {key: sums for key, sums in self._groups.items() if key[0] < step}

    def rows(self) -> list[SampledGroup]:
        """The groups that this process sampled."""
        return [(*key, *sums) for key, sums in self._groups.items()]

    def series(self) -> tuple[Series, Series]:
        """Of each group's share, and of its square root."""
        groups = _add(dict(self._groups), self.elsewhere)
        shares = [(step, denied / credited) for (step, _), (denied, credited) in groups.items() if credited > 0]
        return (
            Series.of([n for step, share in shares for n in (step, 1, share, share**2)]),
            Series.of([n for step, share in shares for n in (step, 1, share**0.5, share)]),
        )


def _add(groups: _Sums, rows: Iterable[SampledGroup]) -> _Sums:
    for step, group, denied, credited in rows:
        before = groups.get((step, group), (0.0, 0.0))
        groups[step, group] = before[0] + denied, before[1] + credited
    return groups
