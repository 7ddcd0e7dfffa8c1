"""`replay`: a journal's verdicts under another profile."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reward_server import rewards
from reward_server.common.errors import UserError
from reward_server.core import results
from reward_server.core.faults import Failure
from reward_server.core.fields import FieldError
from reward_server.core.kind import Case, Outcome
from reward_server.core.profile import Profile
from reward_server.core.questions import Check, Question, Verdict
from reward_server.core.settling import Settling
from reward_server.core.types import EARNED, Rollout, Status
from reward_server.engine.runtime import Runtime
from reward_server.engine.setup import Setup
from reward_server.journal.reader import JournalReader, Place, Record
from reward_server.oversight.streams import WINDOW
from reward_server.workbench.changes import Changes
from reward_server.workbench.feedback import Problems, progress
from reward_server.workbench.inputs import Input
from reward_server.workbench.judging import judging, score_each

# The records of rollouts that were graded together are written within this time of each other.
_COHORT_SECONDS = 60.0


@dataclass(frozen=True)
class Filter:
    """The run and the lane to replay. None is any."""

    run: str | None = None
    lane: str | None = None

    def has(self, record: Record) -> bool:
        """Whether a record is of both."""
        return self.run in (None, record.origin.run) and self.lane in (None, record.origin.lane)


class Steps:
    """Where the trainer sent no step, each window of a run's rollouts stands in for one."""

    def __init__(self) -> None:
        self._seen: Counter[Hashable] = Counter()

    def of(self, record: Record) -> int:
        """Call once for each record, in order."""
        if record.origin.step is not None:
            return record.origin.step
        key = record.origin, record.rollout and record.rollout.split
        self._seen[key] += 1
        return (self._seen[key] - 1) // WINDOW


class _NoVerdict(Exception):
    """A verdict that is needed was not stored."""


def rescored(
    case: Case, stored: Mapping[str, Verdict], step: int | None, failures: Mapping[str, Failure] | None = None
) -> Outcome | None:
    """A case's outcome from verdicts by their questions' digests, or None if one that it needs is not among them.

    `failures` are as a record has them, by the names of the parts.
    """
    failed = {part: (failures or {}).get(name) for name, part in (case.parts or {"": case}).items()}

    def verdict_on(question: Question | Check) -> Verdict:
        is_quick = isinstance(question, Check) and question.seconds is None
        verdict = question.verdict() if isinstance(question, Check) and is_quick else stored.get(question.digest)
        if not (verdict and question.fits(verdict)):
            raise _NoVerdict
        return verdict

    def find(part: Case) -> Outcome | Failure:
        return failed[part] or results.scored(part, list(map(verdict_on, part.questions)), step)

    try:
        return Settling(find, step).outcome(case)
    except _NoVerdict:
        return None


class Replay:
    """With `rejudge`, the judge is asked wherever the journal has no verdict of that judge on that question."""

    def __init__(self, setup: Setup, path: Path, wanted: Filter, rejudge: bool) -> None:
        self._setup, self._path, self._wanted, self._rejudge = setup, path, wanted, rejudge
        self._problems = Problems()
        self._journal = JournalReader(path, self._problems)
        self._changes = Changes()
        self._left_out: Counter[str] = Counter()
        self._used: dict[str, None] = dict.fromkeys(p.name for p in setup.chosen.values())
        self._steps_to_judge: dict[Place, int] = {}
        self._runtime: Runtime | None = None

    async def report(self) -> dict[str, Any]:
        """How the rewards move."""
        if self._rejudge:
            # Entered first, so that a missing judge is named before a long read.
            async with judging(self._setup) as self._runtime:
                self._use_stored_verdicts()
                await score_each(self._runtime, self._inputs_to_judge(), self._take)
        else:
            self._use_stored_verdicts()
            self._left_out["needs_rejudge"] = len(self._steps_to_judge)
        left_out = dict(+self._left_out)
        if not self._changes.count:
            why = ", ".join(f"{count} {reason}" for reason, count in left_out.items()) or "it has no records"
            raise UserError(f"Nothing in {self._path} can be replayed ({why}). Check --profile, --run and --rejudge.")
        names = list(self._used)
        return self._changes.summary() | {"profiles": names, "left_out": left_out, "bad_lines": self._problems.count}

    def _profile_for(self, rollout: Rollout) -> Profile | None:
        """Without `--profile`, the default tasks get their usual profiles, and others their own as it is now."""
        own = rollout.profile
        if self._setup.chosen:
            return self._setup.chosen.get(own.task)
        usual = self._setup.profiles().get(own.task)
        if usual and usual.kind == own.kind:
            return usual
        return self._setup.catalog.profiles.get(own.name, own)

    def _use_stored_verdicts(self) -> None:
        steps = Steps()
        cohorts: dict[str, list[tuple[Record, int]]] = {}
        with progress("Replaying") as advance:
            for record in self._journal:
                advance()
                step, rollout = steps.of(record), record.rollout
                if not self._wanted.has(record):
                    self._left_out["not_selected"] += 1
                elif not rollout or not (record.result.status in EARNED or record.is_own_failure):
                    self._left_out[record.result.status] += 1
                elif not self._profile_for(rollout):
                    self._left_out["other_task"] += 1
                elif record.cohort:
                    cohorts.setdefault(record.cohort, []).append((record, step))
                else:
                    self._rescore([(record, step)])
                while cohorts and cohorts[oldest := next(iter(cohorts))][0][0].time < record.time - _COHORT_SECONDS:
                    self._rescore(cohorts.pop(oldest))
        for cohort in cohorts.values():
            self._rescore(cohort)

    def _rescore(self, group: Sequence[tuple[Record, int]]) -> None:
        try:
            self._rescore_together(group)
        except FieldError as error:
            self._left_out[error.reason] += len(group)

    def _rescore_together(self, group: Sequence[tuple[Record, int]]) -> None:
        rollouts = [self._under_new_profile(record) for record, _ in group]
        profile, first = rollouts[0].profile, group[0][0].result
        self._used[profile.name] = None
        if (first.prompt or "") != profile.prompt_label and not self._rejudge:
            raise UserError(
                f"{self._path} has rollouts judged with the prompt {first.prompt}, and {profile.name} uses "
                f"{profile.prompt_label}. Pass --rejudge to pay for new verdicts, give a --profile with the same "
                "prompt, or leave those rollouts out with --run or --lane."
            )
        # A member that made the judge fail was left out of the question on the others.
        together = [n for n, (record, _) in enumerate(group) if not record.was_left_out]
        limits = self._setup.settings.limits
        cases = dict(
            zip(together, rewards.prepare([rollouts[n] for n in together], limits) if together else (), strict=True)
        )
        outcomes = []
        for n, (record, _) in enumerate(group):
            case = cases.get(n) or rewards.prepare([rollouts[n]], limits)[0]
            verdicts, failures = (record.verdicts, record.failures) if self._same_judge(record, profile) else ({}, {})
            outcomes.append(rescored(case, verdicts, record.origin.step, failures))
        for (record, step), outcome in zip(group, outcomes, strict=True):
            if outcome and all(outcomes):
                self._changes.add(record, step, outcome.result)
            else:
                self._steps_to_judge[record.place] = step

    def _under_new_profile(self, record: Record) -> Rollout:
        assert record.rollout
        return replace(record.rollout, profile=self._profile_for(record.rollout) or record.rollout.profile)

    def _same_judge(self, record: Record, profile: Profile) -> bool:
        asked = [self._setup.judge_of(part) for part in profile.with_parts() if part.prompt]
        if not (self._runtime and asked and (judge := self._runtime.router.judges.get(asked[0]))):
            return True
        if record.judge_scope:
            return judge.scope.startswith(record.judge_scope)
        # Format 1 has only the name that the model gave itself.
        return all(verdict.model == judge.model for verdict in record.verdicts.values())

    def _inputs_to_judge(self) -> Iterator[Input]:
        for record in self._journal.at(self._steps_to_judge):
            if rollout := self._journal.whole(self._under_new_profile(record)):
                yield Input(replace(rollout, group=record.cohort) if record.cohort else rollout, record.origin, record)
            else:
                self._left_out["paper_missing"] += 1

    def _take(self, given: Input, outcome: Outcome) -> None:
        if outcome.result.status in (Status.FAILED, Status.INVALID):
            self._left_out[outcome.result.status] += 1
        else:
            self._changes.add(given.source, self._steps_to_judge[given.source.place], outcome.result)
