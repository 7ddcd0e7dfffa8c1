"""A rollout on its way through the pipeline."""

from dataclasses import dataclass

from reward_server.core.profile import Profile
from reward_server.core.types import Answer, Question, Result, Rollout, Verdict


@dataclass(frozen=True, slots=True)
class Case:
    """A rollout read under a profile. `positions` places each of the question's candidates in the response."""

    rollout: Rollout
    profile: Profile
    answer: Answer
    question: Question
    positions: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Outcome:
    """A result with what led to it. An unusable row has no case, and only a scored one has a verdict."""

    result: Result
    case: Case | None = None
    verdict: Verdict | None = None
