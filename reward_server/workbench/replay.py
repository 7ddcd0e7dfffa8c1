"""`replay`: a journal's verdicts under another profile."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reward_server.common.errors import UserError
from reward_server.core.case import Outcome
from reward_server.core.profile import Profile
from reward_server.core.types import Result, Rollout, Status
from reward_server.engine.runtime import running
from reward_server.journal.records import JournalReader, Place, Record
from reward_server.rewards import results as reward
from reward_server.settings import Setup
from reward_server.workbench.changes import Changes
from reward_server.workbench.feedback import Problems, progress
from reward_server.workbench.inputs import Input
from reward_server.workbench.judging import score_each
from reward_server.workbench.steps import Steps


@dataclass(frozen=True)
class Selection:
    run: str | None = None
    lane: str | None = None

    def has(self, record: Record) -> bool:
        return self.run in (None, record.origin.run) and self.lane in (None, record.origin.lane)


class Replay:
    def __init__(self, setup: Setup, path: Path, selection: Selection, rejudge: bool) -> None:
        self._setup, self._path, self._selection, self._rejudge = setup, path, selection, rejudge
        self._profiles = setup.chosen or setup.profiles()
        self._problems = Problems()
        self._journal = JournalReader(path, self._problems)
        self._changes = Changes()
        self._left_out: Counter[str] = Counter()
        self._steps_to_judge: dict[Place, int] = {}

    async def report(self) -> dict[str, Any]:
        if self._rejudge:
            # Entered first, so that a missing judge is named before a long read.
            async with running(self._setup) as runtime:
                self._use_stored_verdicts()
                await score_each(runtime, self._inputs_to_judge(), self._profiles, self._take)
        else:
            self._use_stored_verdicts()
            self._left_out["needs_rejudge"] = len(self._steps_to_judge)
        left_out = dict(+self._left_out)
        if not self._changes.count:
            why = ", ".join(f"{count} {reason}" for reason, count in left_out.items()) or "it has no records"
            raise UserError(f"Nothing in {self._path} can be replayed ({why}). Check --profile, --run and --rejudge.")
        names = [profile.name for profile in self._profiles.values()]
        return self._changes.summary() | {"profiles": names, "left_out": left_out, "bad_lines": self._problems.count}

    def _use_stored_verdicts(self) -> None:
        steps = Steps()
        with progress("Replaying") as advance:
            for record in self._journal:
                advance()
                step, rollout = steps.of(record), record.rollout
                if not self._selection.has(record):
                    self._left_out["not_selected"] += 1
                elif not rollout or record.result.status not in (Status.SCORED, Status.GATED):
                    self._left_out[record.result.status] += 1
                elif rollout.task not in self._profiles:
                    self._left_out["other_task"] += 1
                elif result := self._rescored(record, rollout, self._profiles[rollout.task]):
                    self._changes.add(record, step, result)
                else:
                    self._steps_to_judge[record.place] = step

    def _rescored(self, record: Record, rollout: Rollout, profile: Profile) -> Result | None:
        """None where the stored verdict does not answer the question that this profile asks."""
        if record.result.prompt != profile.prompt_label and not self._rejudge:
            raise UserError(
                f"{self._path} has rollouts judged with the prompt {record.result.prompt}, and {profile.name} uses "
                f"{profile.prompt_label}. Pass --rejudge to pay for new verdicts, give a --profile with the same "
                "prompt, or leave those rollouts out with --run or --lane."
            )
        case = reward.prepare(rollout, profile, self._setup.settings.reward_max_bullets)
        if case.answer.format.gated:
            return reward.gated(case)
        if record.verdict and case.question.digest == record.question_digest and record.verdict.fits(case.question):
            return reward.scored(case, record.verdict, record.origin.step)
        return None

    def _inputs_to_judge(self) -> Iterator[Input]:
        for record in self._journal.at(self._steps_to_judge):
            if record.rollout and (paper := self._journal.paper(record.rollout.paper.digest)):
                yield Input(replace(record.rollout, paper=paper), record.origin, record)
            else:
                self._left_out["paper_missing"] += 1

    def _take(self, given: Input, outcome: Outcome) -> None:
        if outcome.result.status is Status.FAILED:
            self._left_out[Status.FAILED] += 1
        else:
            self._changes.add(given.source, self._steps_to_judge[given.source.place], outcome.result)
