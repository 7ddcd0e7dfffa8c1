"""The one rule for a rollout that could not be graded. The server, `replay` and `probe` all go through it.

If the rollout's own text may be the cause, it gets the worst reward that its profile can give, so failing never pays.
If it was only late, it gets its peers' mean score, which teaches nothing.
"""

import contextlib
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType

from reward_server.core import results
from reward_server.core.faults import Failure, Fault
from reward_server.core.fields import FieldError
from reward_server.core.kind import Assessment, PreparedRollout, ScoredRollout
from reward_server.core.profile import Range
from reward_server.core.questions import Verdict
from reward_server.core.samples import assess
from reward_server.core.types import Status, Unusable

# By a profile's digest, the range that its scores have been seen to have, where that is wider than it states.
Observed = Mapping[str, Range]
NOTHING_OBSERVED: Observed = MappingProxyType({})


def ungraded(
    case: PreparedRollout,
    failure: Failure | None = None,
    step: int | None = None,
    peers: Sequence[float] = (),
    observed: Observed = NOTHING_OBSERVED,
) -> ScoredRollout:
    """The outcome of a case that has no verdict. Without a `failure`, its answer was gated."""
    parts = None
    if failure and not failure.caused_by_input:
        blank = [Verdict.of([0.0] * question.size) for question in case.questions]
        assessment = Assessment(0.0)
        with contextlib.suppress(Fault):
            assessment = assess(case, blank) if blank else assessment
        scores = case.profile.score_range(case.rollout)
        alone = 0.0 if scores.highest >= 0 else scores.lowest
        terms = results.formula(case, assessment._replace(score=statistics.fmean(peers or [alone])), step)
    elif case.parts:
        parts = case.composite.part_rewards(case, {}, lambda part: reward_range(part, step, observed))
        assert parts
        total = results.formula(case, results.assess_parts(case, parts), step)["score"]
        terms = {"score": min(total, _gate_reward(case, step))}
    else:
        terms = {"score": reward_range(case, step, observed).lowest}
    status = Status.FAILED if failure else Status.GATED
    reason, detail = (failure.reason, failure.detail) if failure else (case.answer.format, case.answer.gate)
    result = results.result(case, status, reason, detail, terms | {status.value: 1.0}, parts=parts)
    return ScoredRollout(result, case, failure=failure, has_peers=bool(peers))


def reward_range(case: PreparedRollout, step: int | None, observed: Observed) -> Range:
    """The rewards that a case could get under any verdict, or by breaking the format."""
    scores: Range = case.profile.score_range(case.rollout)
    if case.parts:
        return replace(scores, lowest=ungraded(case, None, step, observed=observed).result.reward)
    if seen := observed.get(case.profile.digest):
        scores = scores.including(seen.lowest).including(seen.highest)

    def reward(score: float) -> float:
        return results.formula(case, Assessment(score), step)["score"]

    lowest = min(_gate_reward(case, step), reward(scores.lowest))
    return Range(lowest, scores.highest, max(math.ulp(0), reward(scores.lowest_above_zero)))


def _gate_reward(case: PreparedRollout, step: int | None) -> float:
    return results.less_overlong(case, step, {"score": case.profile.gate.reward})["score"]


@dataclass(slots=True)
class Settling:
    """Gives any prepared rollout its result: by the formula, by its parts, or by the rule for failure.

    `find` gives the outcome of one that has no parts and passed its gate, or why it has none.
    `peers` gives the scores of its group under the same profile, or in the same part.
    """

    find: Callable[[PreparedRollout], ScoredRollout | Failure]
    step: int | None = None
    peers: Callable[[PreparedRollout], Sequence[float]] = lambda _: ()
    observed: Observed = field(default_factory=dict)

    def outcome(self, case: PreparedRollout) -> ScoredRollout:
        if case.answer.gate:
            return ungraded(case, None, self.step, observed=self.observed)
        if case.parts:
            return self._combined(case)
        found = self.find(case)
        return found if isinstance(found, ScoredRollout) else self._failed(case, found)

    def _failed(self, case: PreparedRollout, failure: Failure) -> ScoredRollout:
        return ungraded(case, failure, self.step, () if failure.caused_by_input else self.peers(case), self.observed)

    def _combined(self, case: PreparedRollout) -> ScoredRollout:
        done: dict[str, ScoredRollout] = {}
        while due := list(case.composite.due(case, done)):
            done |= {name: self.outcome(case.parts[name]) for name in due}
        if unusable := next((part for part in done.values() if part.result.status == Status.INVALID), None):
            return unusable
        failure = max(filter(None, (p.failure for p in done.values())), key=lambda f: f.caused_by_input, default=None)
        rewards = case.composite.part_rewards(case, done, lambda part: reward_range(part, self.step, self.observed))
        if rewards is None:
            assert failure
            return self._failed(case, failure)
        return results.combined(case, done, rewards, failure, self.step)


def graded(case: PreparedRollout, verdicts: Sequence[Verdict], step: int | None = None) -> ScoredRollout:
    """The outcome of a case that has its verdicts. They may show that it has failed, or that its row is unusable."""
    try:
        return results.scored(case, verdicts, step)
    except Fault as fault:
        return replace(ungraded(case, fault.final(caused_by_input=True).failure, step), verdicts=tuple(verdicts))
    except FieldError as error:
        row = case.rollout
        about = {"question": row.conversation.digest, "source": row.source}
        return results.invalid(Unusable(error.reason, str(error), row.id, row.group, False, **about))
