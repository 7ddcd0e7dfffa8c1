"""From what was found out about a case to its outcome. It is pure, so the server and `replay` cannot disagree."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from reward_server.core import results
from reward_server.core.failure import Observed, reward_range, ungraded
from reward_server.core.faults import Failure, Fault
from reward_server.core.kind import Case, Outcome
from reward_server.core.questions import Verdict
from reward_server.core.types import Status


@dataclass(slots=True)
class Settling:
    """`find` gives the outcome of a case that has no parts and passed its gate, or why it has none.

    `peers` gives the scores of the case's group under the same profile, or in the same part.
    """

    find: Callable[[Case], Outcome | Failure]
    step: int | None = None
    peers: Callable[[Case], Sequence[float]] = lambda _: ()
    observed: Observed = field(default_factory=dict)

    def outcome(self, case: Case) -> Outcome:
        """The outcome of any case."""
        if case.answer.gate:
            return ungraded(case, None, self.step, observed=self.observed)
        if case.parts:
            return self._combined(case)
        found = self.find(case)
        return found if isinstance(found, Outcome) else self._failed(case, found)

    def _failed(self, case: Case, failure: Failure) -> Outcome:
        return ungraded(case, failure, self.step, () if failure.caused_by_input else self.peers(case), self.observed)

    def _combined(self, case: Case) -> Outcome:
        done: dict[str, Outcome] = {}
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


def graded(case: Case, verdicts: Sequence[Verdict], step: int | None = None) -> Outcome:
    """The outcome of a case that has its verdicts. It has failed if its reward cannot score them."""
    try:
        return results.scored(case, verdicts, step)
    except Fault as fault:
        return replace(ungraded(case, fault.final(caused_by_input=True).failure, step), verdicts=tuple(verdicts))
