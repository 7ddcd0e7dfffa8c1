"""`calibrate`: a judge and a prompt, measured against labelled matches."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from reward_server import rewards
from reward_server.common.errors import UserError
from reward_server.core import results
from reward_server.core.fields import FieldError, lower_keys, unwrap_json
from reward_server.core.kind import Case, Outcome
from reward_server.core.profile import Profile
from reward_server.core.questions import Match, Verdict
from reward_server.core.rows import Row
from reward_server.core.types import Rollout, Unusable
from reward_server.engine.runtime import running
from reward_server.engine.setup import Setup
from reward_server.rewards.matching.bullets import identity, parse_bullets
from reward_server.rewards.matching.question import ListQuestion
from reward_server.workbench.feedback import Problems
from reward_server.workbench.inputs import Input, read_inputs
from reward_server.workbench.judging import score_each

_FORM = 'give `matches` as a list of {"focus", "bullet", "score"}, counted from 1, and [] where nothing matches'


@dataclass
class _Agreement:
    counts: Counter[str] = field(default_factory=Counter)
    left_out: Counter[str] = field(default_factory=Counter)
    judged_rewards: list[float] = field(default_factory=list)
    labelled_rewards: list[float] = field(default_factory=list)

    def add(self, given: Input, outcome: Outcome) -> None:
        if not (outcome.case and outcome.verdicts):
            self.left_out[outcome.result.status] += 1
            return
        labelled = labelled_verdict(outcome.case, given.source)
        truth, grades = labelled.grades(), outcome.verdicts[0].grades()
        self.counts.update(
            labelled=len(truth),
            graded=len(grades),
            agreed=len(truth.keys() & grades.keys()),
            labelled_halves=list(truth.values()).count(0.5),
            graded_halves=list(grades.values()).count(0.5),
            cached=int(outcome.result.metrics["cached"]),
        )
        self.judged_rewards.append(outcome.result.reward)
        self.labelled_rewards.append(results.scored(outcome.case, [labelled]).result.reward)

    def summary(self) -> dict[str, Any]:
        counts = self.counts
        varied = len(set(self.judged_rewards)) > 1 and len(set(self.labelled_rewards)) > 1
        return {
            "n": len(self.judged_rewards),
            "precision": counts["agreed"] / max(1, counts["graded"]),
            "recall": counts["agreed"] / max(1, counts["labelled"]),
            "f1": 2 * counts["agreed"] / max(1, counts["graded"] + counts["labelled"]),
            "half_share": counts["graded_halves"] / max(1, counts["graded"]),
            "labelled_half_share": counts["labelled_halves"] / max(1, counts["labelled"]),
            "reward_correlation": statistics.correlation(self.judged_rewards, self.labelled_rewards)
            if varied
            else None,
            "cached": counts["cached"],
            "left_out": dict(self.left_out),
        }


def labelled_verdict(case: Case, labels: Sequence[tuple[int, str, float]]) -> Verdict:
    """Labels of (focus, heading, grade) as a verdict. A repeated heading is one candidate, with its best grade."""
    question = cast(ListQuestion, case.questions[0])
    shown = {identity(candidate.heading): index for index, candidate in enumerate(question.candidates)}
    by_grade = sorted(labels, key=lambda label: label[2])
    grades = {(f, shown[identity(h)]): grade for f, h, grade in by_grade if grade and identity(h) in shown}
    return Verdict(tuple(Match(*pair, grade) for pair, grade in grades.items()), ("",) * question.size)


def _labels(fields: dict[str, Any], rollout: Rollout, profile: Profile) -> list[tuple[int, str, float]]:
    if rollout.profile.task != "task1":
        raise FieldError("calibrate measures Task 1; give the row `focuses`")
    matches = unwrap_json(Row(fields).get("matches") or lower_keys(fields).get("matches"))
    bullets = parse_bullets(rewards.prepare([replace(rollout, profile=profile)])[0].answer.text, profile.answer)
    try:
        rows = [[float(lower_keys(match)[key]) for key in ("focus", "bullet", "score")] for match in matches]
    except (TypeError, ValueError, KeyError, AttributeError, OverflowError):
        raise FieldError(_FORM) from None
    for focus, bullet, score in rows if bullets else ():
        if focus not in range(1, len(rollout.reference) + 1) or bullet not in range(1, len(bullets) + 1):
            sizes = f"{len(rollout.reference)} focuses and {len(bullets)} bullets"
            raise FieldError(f"a match names focus {focus:g} and bullet {bullet:g}, and the row has {sizes}; {_FORM}")
        if score not in (0, 0.5, 1):
            raise FieldError("a match's `score` is not 0, 0.5 or 1; mend it")
    return [(int(focus) - 1, bullets[int(bullet) - 1].heading, score) for focus, bullet, score in rows if bullets]


def _labelled_inputs(setup: Setup, path: Path, profile: Profile, problems: Problems) -> list[Input]:
    inputs = []
    for rollout, _, row in read_inputs(path, setup, problems):
        if not isinstance(rollout, Unusable):
            try:
                inputs.append(Input(rollout, source=_labels(row.fields, rollout, profile)))
            except FieldError as error:
                problems(f"{row.where}: {error}.")
    return inputs


async def calibrate(setup: Setup, path: Path, profiles: Sequence[Profile], poolings: Sequence[str]) -> dict[str, Any]:
    problems, runs = Problems(), []
    inputs = _labelled_inputs(setup, path, profiles[0], problems)
    for profile in profiles:
        for pooling in poolings or [next((j.pooling for j in setup.judges.values()), "rollout")]:
            agreement = _Agreement()
            async with running(setup.with_judge_keys(pooling=pooling)) as runtime:
                await score_each(
                    runtime,
                    (g._replace(rollout=replace(cast(Rollout, g.rollout), profile=profile)) for g in inputs),
                    agreement.add,
                )
            if not agreement.judged_rewards:
                why = ", ".join(f"{n} {status}" for status, n in agreement.left_out.items()) or "none is labelled"
                hint = (
                    " This prompt needs a question under each heading."
                    if getattr(profile, "with_questions", False)
                    else ""
                )
                raise UserError(f"No row of {path} got a verdict under the prompt {profile.prompt} ({why}).{hint}")
            names = {"judge": runtime.model, "profile": profile.name, "prompt": profile.prompt_label}
            runs.append(
                names
                | {"pooling": pooling}
                | agreement.summary()
                | {"tokens": runtime.judge and runtime.judge.usage.tokens}
            )
    return {"runs": runs, "bad_rows": problems.count}
