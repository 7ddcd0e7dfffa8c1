"""The reward formula, and the outcome for each way in which a rollout can end."""

from collections.abc import Mapping, Sequence

from reward_server.core.kind import Answer, Assessment, Case, Outcome
from reward_server.core.profile import LengthPenalty
from reward_server.core.questions import Match, Verdict
from reward_server.core.types import Item, Result, Status, Unusable

METRICS = (
    *("score", "format_factor", "length_penalty", "token_count", "total_token_count"),
    *("gated", "invalid", "failed", "zeroed", "cached", "penalties_on"),
)
# Equal rewards must be equal floats, or GRPO would learn from rounding noise.
_DIGITS = 12


def scored(case: Case, verdicts: Sequence[Verdict], step: int | None = None, cached: bool = False) -> Outcome:
    """The formula on a verdict for each of the case's questions."""
    assessment = case.kind.assess(case, verdicts)
    metrics = _formula(case, assessment, step) | {"cached": float(cached)}
    result = _result(case, Status.SCORED, case.answer.format, assessment.note, metrics, list(assessment.items))
    return Outcome(result, case, tuple(verdicts), assessment.score)


def gated(case: Case) -> Outcome:
    """For an answer that breaks the format."""
    metrics = {"score": case.profile.gate.reward, "gated": 1.0}
    return Outcome(_result(case, Status.GATED, case.answer.format, case.answer.gate, metrics), case)


def failed(case: Case, reason: str, detail: str, peer_score: float, step: int | None = None) -> Outcome:
    """The peers' score under this rollout's own gate and penalties."""
    blank = [Verdict((), ("",) * question.size) for question in case.questions]
    assessment = case.kind.assess(case, blank)._replace(score=peer_score)
    return Outcome(
        _result(case, Status.FAILED, reason, detail, _formula(case, assessment, step) | {"failed": 1.0}), case
    )


def tied(case: Case, reason: str, detail: str) -> Outcome:
    """For a group that could not be compared: equal rewards teach nothing."""
    return Outcome(_result(case, Status.FAILED, reason, detail, {"score": 0.0, "failed": 1.0}), case)


def invalid(row: Unusable) -> Outcome:
    """For a row that cannot be used."""
    return _bare(row, Status.INVALID, row.reason, row.detail)


def zeroed(entry: Case | Unusable, outage: str) -> Outcome:
    """For every rollout of a request in an outage."""
    detail = "The judge is in an outage, so the whole batch got 0."
    if isinstance(entry, Unusable):
        return _bare(entry, Status.ZEROED, outage, f"{detail} This rollout is also invalid: {entry.detail}")
    return Outcome(_result(entry, Status.ZEROED, outage, detail, {"score": 0.0, "zeroed": 1.0}), entry)


def combined(case: Case, parts: Mapping[str, Outcome], step: int | None = None) -> Outcome:
    """The formula on the rewards of a case's parts. One that was not due counts as 0."""
    results = {name: outcome.result for name, outcome in parts.items()}
    if unusable := next((r for r in results.values() if r.status == Status.INVALID), None):
        return invalid(Unusable(unusable.reason, unusable.detail or "", case.rollout.id, case.rollout.group))
    rewards = {name: results[name].reward if name in results else 0.0 for name in case.parts}
    verdict = Verdict(tuple(Match(n, 0, reward) for n, reward in enumerate(rewards.values())), ())
    assessment = case.kind.assess(case, [verdict])
    metrics = _formula(case, assessment, step) | {f"part/{name}": reward for name, reward in rewards.items()}
    judged = [result.metrics.get("cached", 0.0) for result in results.values() if result.prompt]
    metrics["cached"] = min(judged, default=0.0)
    notes = [f"{name}: {result.detail}" for name, result in results.items() if result.detail]
    detail = " ".join(filter(None, [assessment.note, *notes])) or None
    status, reason = Status.SCORED, case.answer.format
    if lost := next((r for r in results.values() if r.status == Status.FAILED), None):
        status, reason, metrics["failed"] = Status.FAILED, lost.reason, 1.0
    items = [item for result in results.values() for item in result.items]
    return Outcome(_result(case, status, reason, detail, metrics, items, rewards), case, (), assessment.score, parts)


def length_penalty(answer: Answer, rule: LengthPenalty) -> float:
    """The tiers on the answer and on the whole response."""
    tiers = [(answer.tokens, tier) for tier in rule.answer] + [(answer.total_tokens, tier) for tier in rule.total]
    return sum(tier.rate * max(0, tokens - tier.threshold) / 100 for tokens, tier in tiers)


def _formula(case: Case, assessment: Assessment, step: int | None) -> dict[str, float]:
    profile = case.profile
    terms = dict(assessment.penalties)
    terms["length_penalty"] = length_penalty(case.answer, profile.length) + terms.get("length_penalty", 0.0)
    scale = profile.penalty_scale(step)
    penalties = {name: round(scale * term, _DIGITS) for name, term in terms.items() if term}
    reward = assessment.factor * assessment.score - sum(penalties.values())
    reward = round(reward, _DIGITS) + 0.0
    named_score = {case.kind.score_name: assessment.score} if case.kind.score_name else {}
    return {
        "score": reward if profile.floor is None else max(profile.floor, reward),
        **named_score,
        **assessment.metrics,
        **penalties,
    }


def _result(
    case: Case,
    status: Status,
    reason: str,
    detail: str | None,
    terms: dict[str, float],
    items: list[Item] | None = None,
    parts: dict[str, float] | None = None,
) -> Result:
    """Its metrics are those that apply. The engine adds the others as 0, and names the judge."""
    metrics = {
        **case.kind.count(case),
        "token_count": float(case.answer.tokens),
        "total_token_count": float(case.answer.total_tokens),
        "penalties_on": float(case.profile.rule_penalties),
        **terms,
    }
    return Result(
        id=case.rollout.id,
        group=case.rollout.group,
        status=status,
        reason=reason,
        detail=detail,
        reward=metrics["score"],
        profile=case.profile.name,
        prompt=case.profile.prompt_label or None,
        metrics=metrics,
        items=items or [],
        parts=parts or {},
    )


def _bare(row: Unusable, status: Status, reason: str, detail: str) -> Outcome:
    metrics = {"score": 0.0, status.value: 1.0}
    return Outcome(
        Result(
            id=row.id,
            group=row.group,
            status=status,
            reason=reason,
            detail=detail,
            reward=0.0,
            profile=None,
            prompt=None,
            metrics=metrics,
            items=[],
        )
    )
