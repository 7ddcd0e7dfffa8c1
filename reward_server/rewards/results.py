"""The reward formula, and the result for each way in which a rollout can end."""

from typing import Protocol

from reward_server.core.case import Case
from reward_server.core.profile import Profile
from reward_server.core.types import (
    METRICS,
    PENALTIES,
    Answer,
    Assessment,
    Format,
    Result,
    Rollout,
    Status,
    Task,
    Unusable,
    Verdict,
)
from reward_server.rewards.matching import kind as task1
from reward_server.rewards.rubric import kind as task2

MAX_BULLETS = 64
# Equal rewards must be equal floats, or GRPO would learn from rounding noise.
_DIGITS = 12
_NO_METRICS = dict.fromkeys(METRICS, 0.0)
_GATE_DETAILS = {
    Format.NO_RESULT_OPEN: "There is no <{tag}> tag outside the thinking.",
    Format.NO_RESULT_CLOSE: "No </{tag}> tag follows <{tag}>.",
    Format.NO_BULLET_PAIR: "The answer has no line of the form '- {heading}: …'{question}.",
    Format.EMPTY_PLAN: "The answer is empty.",
    Format.UNCLOSED_THINK: "A <Think> tag is never closed.",
    Format.MULTIPLE_BLOCKS: "There is more than one <{tag}> block.",
    Format.TRAILING_TEXT: "More than {trailing} characters follow </{tag}>.",
}


class TaskRules(Protocol):
    """What a task's module provides."""

    SCORE_NAME: str

    def parse(self, response: str, profile: Profile) -> Answer: ...
    def prepare(self, rollout: Rollout, answer: Answer, profile: Profile, max_bullets: int) -> Case: ...
    def assess(self, case: Case, verdict: Verdict) -> Assessment: ...
    def counts(self, case: Case) -> dict[str, float]: ...
    def terms(self, case: Case, assessment: Assessment) -> dict[str, float]: ...


TASKS: dict[Task, TaskRules] = {Task.FOCUSES: task1, Task.RUBRIC: task2}


def prepare(rollout: Rollout, profile: Profile, max_bullets: int = MAX_BULLETS) -> Case:
    rules = TASKS[rollout.task]
    return rules.prepare(rollout, rules.parse(rollout.response, profile), profile, max_bullets)


def scored(case: Case, verdict: Verdict, step: int | None = None, cached: bool = False) -> Result:
    assessment = TASKS[case.rollout.task].assess(case, verdict)
    metrics = _formula(case, assessment, step) | {"cached": float(cached)}
    detail = "The judge saw a shortened paper, as the whole did not fit." if verdict.paper_shortened else None
    result = _result(case, Status.SCORED, case.answer.format, detail, metrics)
    result.items = assessment.items
    return result


def gated(case: Case) -> Result:
    profile, form = case.profile, case.profile.answer
    detail = _GATE_DETAILS[case.answer.format].format(
        tag=form.tag,
        heading=form.heading_label,
        question=f" followed by '- {form.question_label}: …'" if profile.with_questions else "",
        trailing=profile.gate.max_trailing_chars,
    )
    return _result(case, Status.GATED, case.answer.format, detail, {"score": profile.gate.reward, "gated": 1.0})


def failed(case: Case, reason: str, detail: str, peer_score: float, step: int | None = None) -> Result:
    """The peers' judge score under this rollout's own gate and penalties."""
    no_grades = Verdict((), ("",) * len(case.question.items))
    assessment = TASKS[case.rollout.task].assess(case, no_grades)._replace(score=peer_score)
    return _result(case, Status.FAILED, reason, detail, _formula(case, assessment, step) | {"failed": 1.0})


def invalid(row: Unusable) -> Result:
    return _bare_result(row, Status.INVALID, row.reason, row.detail)


def zeroed(entry: Case | Unusable, outage: str) -> Result:
    detail = "The judge is in an outage, so the whole batch got 0."
    if isinstance(entry, Unusable):
        return _bare_result(entry, Status.ZEROED, outage, f"{detail} This rollout is also invalid: {entry.detail}")
    return _result(entry, Status.ZEROED, outage, detail, {"zeroed": 1.0})


def judge_score(result: Result) -> float:
    """The score before the gate and the penalties. The other task's term is always 0."""
    return sum(result.metrics[rules.SCORE_NAME] for rules in TASKS.values())


def _formula(case: Case, assessment: Assessment, step: int | None) -> dict[str, float]:
    rules, scale = TASKS[case.rollout.task], case.profile.penalty_scale(step)
    terms = rules.terms(case, assessment)
    penalties = {name: round(scale * terms[name], _DIGITS) for name in PENALTIES if terms.get(name)}
    reward = terms.get("format_factor", 1.0) * assessment.score - sum(penalties.values())
    return {
        "score": max(case.profile.floor, round(reward, _DIGITS)),
        rules.SCORE_NAME: assessment.score,
        "format_factor": terms.get("format_factor", 0.0),
        "n_doubles": float(assessment.n_doubles),
        **penalties,
    }


def _result(case: Case, status: Status, reason: str, detail: str | None, terms: dict[str, float]) -> Result:
    rollout, profile = case.rollout, case.profile
    metrics = {
        **_NO_METRICS,
        **TASKS[rollout.task].counts(case),
        "token_count": float(case.answer.tokens),
        "total_token_count": float(case.answer.total_tokens),
        "penalties_on": float(profile.rule_penalties),
        **terms,
    }
    reward = metrics["score"]
    return Result(
        rollout.id, rollout.group, status, reason, detail, reward, profile.name, profile.prompt_label, metrics
    )


def _bare_result(row: Unusable, status: Status, reason: str, detail: str) -> Result:
    return Result(row.id, row.group, status, reason, detail, 0.0, None, None, _NO_METRICS | {status.value: 1.0})
