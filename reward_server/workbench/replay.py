"""`replay`: a journal's verdicts under another profile, and how rewards and GRPO advantages then move."""

import contextlib
import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reward_server import rewards
from reward_server.client._types import Result
from reward_server.common.errors import UserError
from reward_server.core.failure import Settling, graded
from reward_server.core.faults import Failure
from reward_server.core.fields import FieldError
from reward_server.core.kind import PreparedRollout, ScoredRollout
from reward_server.core.profile import Profile
from reward_server.core.questions import Check
from reward_server.core.types import EARNED, Group, Rollout, Status
from reward_server.engine.config import Config
from reward_server.engine.runtime import Runtime
from reward_server.journal.reader import Filter, Place, Record
from reward_server.judges.judge import scope_mark
from reward_server.judges.options import DEFAULT
from reward_server.oversight.feeds import WINDOW
from reward_server.rewards import KINDS, penalty_names
from reward_server.workbench.audit.sources import indexed
from reward_server.workbench.feedback import Problems, progress
from reward_server.workbench.inputs import Input
from reward_server.workbench.judging import judging, score_each

_NO_CHANGE = 1e-9
# What verl adds to a group's standard deviation.
_STD_EPSILON = 1e-6
_WORST_CASES = 5
_EXCERPT_CHARS = 600
# The records of rollouts that were graded together are written within this time of each other.
_GATHERING_SECONDS = 60.0


def advantages(rewards: NDArray[np.float64]) -> NDArray[np.float64]:
    """What GRPO makes of a group's rewards."""
    if rewards.min() == rewards.max():
        return np.zeros(len(rewards))
    return np.asarray((rewards - rewards.mean()) / (rewards.std(ddof=1) + _STD_EPSILON))


def _moved_terms(before: Result, after: Result) -> dict[str, float]:
    scores = [kind.score_name for kind in KINDS.values() if kind.score_name]
    terms = ["gated", *scores, "format_factor", *penalty_names(), *(f"part/{name}" for name in after.parts)]
    moves = {term: after.metrics.get(term, 0.0) - before.metrics.get(term, 0.0) for term in terms}
    # A gate that opens or shuts moves every other term with it, and a floor moves none.
    if moves["gated"]:
        return {"gate": after.reward - before.reward}
    moved = {term: move for term, move in moves.items() if abs(move) > _NO_CHANGE}
    has_same_grades = after.items and [one.grade for one in before.items] == [one.grade for one in after.items]
    cause = (
        "gate" if after.metrics.get("gated") else "weights" if after.parts else "floor" if has_same_grades else "score"
    )
    return moved or {cause: after.reward - before.reward}


class Moves:
    """Collects how each reward moves."""

    def __init__(self) -> None:
        self.count = 0
        self._groups: defaultdict[Hashable, list[tuple[float, float]]] = defaultdict(list)
        self._term_counts: Counter[str] = Counter()
        self._term_sums: defaultdict[str, float] = defaultdict(float)
        self._worst: list[tuple[float, int, dict[str, Any]]] = []

    def add(self, record: Record, step: int, after: Result) -> None:
        """Takes a record and its new result."""
        before, rollout = record.result, record.rollout
        assert rollout
        self.count += 1
        self._groups[Group.of(record.origin, rollout), step].append((before.reward, after.reward))
        if (size := abs(after.reward - before.reward)) <= _NO_CHANGE:
            return
        terms = _moved_terms(before, after)
        for term, move in terms.items():
            self._term_counts[term] += 1
            self._term_sums[term] += move
        case: dict[str, Any] = {"run": record.origin.run, "step": step, "group": before.group, "id": before.id}
        case |= {"before": before.reward, "after": after.reward}
        entry = size, -self.count, case | {"terms": terms, "response": rollout.response[-_EXCERPT_CHARS:]}
        (heapq.heappush if len(self._worst) < _WORST_CASES else heapq.heappushpop)(self._worst, entry)

    def summary(self) -> dict[str, Any]:
        before, after = np.array([pair for group in self._groups.values() for pair in group]).T
        moves = (after - before)[np.abs(after - before) > _NO_CHANGE]
        return {
            "n": self.count,
            "changed": len(moves),
            "lowered": int((moves < 0).sum()),
            "mean_before": float(before.mean()),
            "mean_after": float(after.mean()),
            "mean_move": float(np.abs(moves).mean()) if len(moves) else 0.0,
            "terms": {
                term: {"rollouts": count, "mean_change": self._term_sums[term] / count}
                for term, count in self._term_counts.most_common()
            },
            "advantages": self._advantages(),
            "worst": [case for _, _, case in sorted(self._worst, reverse=True)],
        }

    def _advantages(self) -> dict[str, Any]:
        counts = dict.fromkeys(("groups", "rollouts", "sign_flips", "ties_broken", "ties_made"), 0)
        total = largest = 0.0
        for group in self._groups.values():
            if len(group) < 2:
                continue
            before, after = (advantages(rewards) for rewards in np.array(group).T)
            counts["groups"] += 1
            counts["rollouts"] += len(group)
            counts["sign_flips"] += int((before * after < -_NO_CHANGE).sum())
            counts["ties_broken"] += bool(after.any() and not before.any())
            counts["ties_made"] += bool(before.any() and not after.any())
            moves = np.abs(after - before)
            total, largest = total + float(moves.sum()), max(largest, float(moves.max()))
        return counts | {"mean_move": total / max(1, counts["rollouts"]), "largest_move": largest}


def _grader(profile: Profile) -> tuple[str, Check | None]:
    """What a rollout has failed on. Under another prompt, function or limit it might not."""
    return profile.prompt_label, profile.sample_check()


def _from_record(case: PreparedRollout, record: Record, part: PreparedRollout) -> ScoredRollout | Failure:
    """What the journal knows of a case, or of one of its parts. Raises KeyError if that is not enough."""
    name = next((name for name, own in case.by_path().items() if own is part), "")
    # A reward's own fault is not kept, as its code may have been mended since.
    if (failure := record.failures.get(name)) and not failure.reason.startswith("reward_"):
        assert record.rollout
        earlier = record.rollout.profile.by_path().get(name)
        if earlier and _grader(earlier) != _grader(part.profile):
            raise KeyError(name)
        return failure
    verdicts = [
        q.verdict() if isinstance(q, Check) and q.seconds is None else record.verdicts[q.digest] for q in part.questions
    ]
    if not all(question.fits(verdict) for question, verdict in zip(part.questions, verdicts, strict=True)):
        raise KeyError(name)
    return graded(part, verdicts, record.origin.step)


class Replay:
    """Scores a journal again. With `rejudge`, the judge is asked wherever the journal lacks its verdict."""

    def __init__(self, config: Config, path: Path, wanted: Filter, rejudge: bool) -> None:
        self._config, self._path, self._wanted, self._rejudge = config, path, wanted, rejudge
        self._problems = Problems()
        self._journal = indexed(path, self._problems)
        self._changes = Moves()
        self._left_out: Counter[str] = Counter()
        self._used: dict[str, None] = dict.fromkeys(p.name for p in config.chosen.values())
        self._steps_to_judge: dict[Place, int] = {}
        self._runtime: Runtime | None = None

    async def report(self) -> dict[str, Any]:
        """How the rewards move."""
        if self._rejudge:
            # Entered first, so that a missing judge is named before a long read.
            async with judging(self._config) as self._runtime:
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
        own, chosen = rollout.profile, self._config.chosen
        loaded = self._config.catalog.profiles.get(own.name.partition("/")[0], own)
        if mix := next((one for one in chosen.values() or [loaded] if one.routed), None):
            with contextlib.suppress(FieldError):
                return chosen.get(own.task) or mix.for_source(rollout.source)
        if chosen:
            return chosen.get(own.task)
        if own.own_name != own.name:
            return own
        usual = self._config.profiles().get(own.task)
        if usual and usual.kind == own.kind:
            return usual
        return self._config.catalog.profiles.get(own.name, own)

    def _use_stored_verdicts(self) -> None:
        seen = Counter[Hashable]()
        gatherings: dict[str, list[tuple[Record, int]]] = {}
        with progress("Replaying") as advance:
            for record in self._journal.records():
                advance()
                step, rollout = record.origin.step, record.rollout
                if step is None:
                    # Each window of a run's rollouts stands in for a step.
                    step = seen[key := (record.origin, rollout and rollout.split)] // WINDOW
                    seen[key] += 1
                if not self._wanted.has(record):
                    self._left_out["not_selected"] += 1
                elif not rollout or not (record.result.status in EARNED or record.is_own_failure):
                    self._left_out[record.result.status] += 1
                elif not self._profile_for(rollout):
                    self._left_out["other_task"] += 1
                elif record.gathering:
                    gatherings.setdefault(record.gathering, []).append((record, step))
                else:
                    self._rescore([(record, step)])
                while (
                    gatherings
                    and gatherings[oldest := next(iter(gatherings))][0][0].time < record.time - _GATHERING_SECONDS
                ):
                    self._rescore(gatherings.pop(oldest))
        for gathering in gatherings.values():
            self._rescore(gathering)

    def _rescore(self, group: Sequence[tuple[Record, int]]) -> None:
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
        limits = self._config.settings.limits
        try:
            prepared = rewards.prepare([rollouts[n] for n in together], limits) if together else []
            cases = dict(zip(together, prepared, strict=True))
            outcomes = [
                self._settled(cases.get(n) or rewards.prepare([rollouts[n]], limits)[0], record)
                for n, (record, _) in enumerate(group)
            ]
        except KeyError:
            self._steps_to_judge |= {record.place: step for record, step in group}
        except FieldError as error:
            self._left_out[error.reason] += len(group)
        else:
            for (record, step), outcome in zip(group, outcomes, strict=True):
                self._changes.add(record, step, outcome.result)

    def _settled(self, case: PreparedRollout, record: Record) -> ScoredRollout:
        """By the engine's own rules, with the journal in the place of the judge."""
        known = record if self._same_judges(record, case) else replace(record, verdicts={}, failures={})
        return Settling(partial(_from_record, case, known), record.origin.step).outcome(case)

    def _under_new_profile(self, record: Record) -> Rollout:
        assert record.rollout
        return replace(record.rollout, profile=self._profile_for(record.rollout) or record.rollout.profile)

    def _same_judges(self, record: Record, case: PreparedRollout) -> bool:
        if not self._runtime:
            # With no judge at hand, only a profile that names another one shows a change.
            assert record.rollout
            before = {part.judge_name for part in record.rollout.profile.with_parts()}
            return all(part.judge_name in {"", DEFAULT, *before} for part in case.profile.with_parts())
        known = self._runtime.router.judges
        asked = [self._config.judge_of(part.profile) for part in case.by_path().values() if part.profile.asks_model]
        if not (judges := [known[name] for name in asked if name in known]):
            return True
        if record.judge_scope:
            return record.judge_scope == scope_mark(judges)
        # Format 1 has only the name that the model gave itself.
        return all(verdict.model == judges[0].model for verdict in record.verdicts.values())

    def _inputs_to_judge(self) -> Iterator[Input]:
        for record in self._journal.at(self._steps_to_judge):
            if rollout := self._journal.reader.whole(self._under_new_profile(record)):
                yield Input(
                    replace(rollout, group=record.gathering) if record.gathering else rollout, record.origin, record
                )
            else:
                self._left_out["paper_missing"] += 1

    def _take(self, given: Input, outcome: ScoredRollout) -> None:
        is_own_failure = outcome.failure and outcome.failure.caused_by_input
        if outcome.result.status in (Status.FAILED, Status.INVALID) and not is_own_failure:
            self._left_out[outcome.result.status] += 1
        else:
            self._changes.add(given.source, self._steps_to_judge[given.source.place], outcome.result)
