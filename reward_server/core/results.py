"""The reward formula, and results. `failure.py` has the rule for a rollout with no verdict."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from reward_server.client._types import Item, Result
from reward_server.core import images
from reward_server.core.faults import Failure
from reward_server.core.kind import Answer, Assessment, PreparedRollout, ScoredRollout
from reward_server.core.profile import LengthPenalty
from reward_server.core.questions import Verdict
from reward_server.core.samples import assess
from reward_server.core.types import RESPONSE_TOKENS, Status, Unusable

METRICS = (
    *("score", "format_factor", "length_penalty", "token_count", "total_token_count"),
    *("gated", "invalid", "failed", "zeroed", "cached", "penalties_on"),
)
# Equal rewards must be equal floats, or GRPO would learn from rounding noise.
_DIGITS = 12


def scored(case: PreparedRollout, verdicts: Sequence[Verdict], step: int | None = None) -> ScoredRollout:
    """The formula on a verdict for each of the case's questions."""
    assessment = assess(case, verdicts)
    cached = bool(verdicts) and all(verdict.cached for verdict in verdicts)
    metrics = formula(case, assessment, step) | {"cached": float(cached)}
    note = f"{assessment.note or ''} {images.UNSEEN}".strip() if _misses_image(case) else assessment.note
    found = result(case, Status.SCORED, case.answer.format, note, metrics, list(assessment.items))
    return ScoredRollout(found, case, tuple(verdicts), assessment.score)


def invalid(row: Unusable) -> ScoredRollout:
    """The outcome of a row that cannot be used."""
    return _bare(row, Status.INVALID, row.reason, row.detail)


def zeroed(entry: PreparedRollout | Unusable, outage: str) -> ScoredRollout:
    """The outcome that every rollout of a request gets in an outage."""
    detail = f"The {'check' if outage.startswith('check') else 'judge'} is in an outage, so the whole batch got 0."
    if isinstance(entry, Unusable):
        return _bare(entry, Status.ZEROED, outage, f"{detail} This rollout is also invalid: {entry.detail}")
    return ScoredRollout(result(entry, Status.ZEROED, outage, detail, {"score": 0.0, "zeroed": 1.0}), entry)


def assess_parts(case: PreparedRollout, rewards: Mapping[str, float]) -> Assessment:
    """A case's score from the rewards of its parts."""
    return case.kind.reward.score(case, [Verdict.of(rewards.values())])


def combined(
    case: PreparedRollout,
    parts: Mapping[str, ScoredRollout],
    rewards: Mapping[str, float],
    failure: Failure | None,
    step: int | None,
) -> ScoredRollout:
    """The formula on the `rewards` that count for a case's parts. `failure` is that of a part."""
    done = {name: outcome.result for name, outcome in parts.items()}
    assessment = assess_parts(case, rewards)
    metrics = formula(case, assessment, step)
    asked = (one for part in parts.values() for one in part.with_parts() if one.case and one.case.profile.api)
    metrics["cached"] = min((one.result.metrics.get("cached", 0.0) for one in asked), default=0.0)
    lead = done.get(case.profile.lead)
    notes = [one.detail if one is lead else f"{name}: {one.detail}" for name, one in done.items() if one.detail]
    detail = " ".join(filter(None, [assessment.note, *notes])) or None
    status, reason = Status.SCORED, case.answer.format
    if lead:
        lengths = round(lead.metrics.get("length_penalty", 0.0) + metrics.get("length_penalty", 0.0), _DIGITS)
        metrics, rewards = lead.metrics | metrics | {"length_penalty": lengths}, {**lead.parts, **rewards}
        status = Status(lead.status)
    if failure:
        status, reason = Status.FAILED, failure.reason
        metrics |= {"failed": 1.0} | ({"gated": 0.0} if lead else {})
    items = [item for one in done.values() for item in one.items]
    whole = result(case, status, reason, detail, metrics, items, rewards)
    return ScoredRollout(whole, case, (), assessment.score, parts, failure=failure)


def length_penalty(answer: Answer, rule: LengthPenalty) -> float:
    """The tiers on the answer and on the whole response."""
    tiers = [(answer.tokens, tier) for tier in rule.answer] + [(answer.total_tokens, tier) for tier in rule.total]
    return sum(tier.rate * max(0, tokens - tier.threshold) / 100 for tokens, tier in tiers)


def overlong_penalty(case: PreparedRollout, step: int | None) -> float:
    """It lies outside the floor and the gate, as a response that was cut off is often at one of them."""
    if not (rule := case.profile.overlong):
        return 0.0
    tokens = case.rollout.extras.get(RESPONSE_TOKENS, case.answer.total_tokens)
    return round(float(case.profile.penalty_scale(step) * rule.of(tokens)), _DIGITS)


def less_overlong(case: PreparedRollout, step: int | None, terms: dict[str, float]) -> dict[str, float]:
    """A reward's terms with the overlong penalty taken off, and counted as a length penalty."""
    if not (penalty := overlong_penalty(case, step)):
        return terms
    whole = round(terms.get("length_penalty", 0.0) + penalty, _DIGITS)
    return terms | {"score": round(terms["score"] - penalty, _DIGITS) + 0.0, "length_penalty": whole}


def formula(case: PreparedRollout, assessment: Assessment, step: int | None) -> dict[str, float]:
    """The reward as `score`, with its terms."""
    profile = case.profile
    terms = dict(assessment.penalties)
    terms["length_penalty"] = length_penalty(case.answer, profile.length) + terms.get("length_penalty", 0.0)
    scale = profile.penalty_scale(step)
    penalties = {name: round(scale * term, _DIGITS) for name, term in terms.items() if term}
    reward = assessment.factor * assessment.score - sum(penalties.values())
    reward = round(reward, _DIGITS) + 0.0
    named_score = {case.kind.score_name: assessment.score} if case.kind.score_name else {}
    floored = reward if profile.floor is None else max(profile.floor, reward)
    return less_overlong(case, step, {"score": floored, **named_score, **assessment.metrics, **penalties})


def result(
    case: PreparedRollout,
    status: Status,
    reason: str,
    detail: str | None,
    terms: dict[str, float],
    items: list[Item] | None = None,
    parts: Mapping[str, float] | None = None,
) -> Result:
    """A result with the metrics that apply to it. The engine adds the others as 0, and names the judge."""
    # A gate that counts as only just passed is shown as 0.
    shown = {name: 0.0 if reward == math.ulp(0) else reward for name, reward in parts.items()} if parts else {}
    metrics = {
        **case.answer.counts,
        "token_count": float(case.answer.tokens),
        "total_token_count": float(case.answer.total_tokens),
        "penalties_on": float(case.profile.rule_penalties),
        **terms,
        **{f"part/{name}": reward for name, reward in shown.items()},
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
        parts=shown,
        source=case.rollout.source or None,
    )


def _misses_image(case: PreparedRollout) -> bool:
    rollout = case.rollout
    texts = (rollout.context.text, rollout.goal, *(message.text for message in rollout.conversation.messages))
    return case.profile.asks_model and (case.answer.has_files or any(map(images.has_note, texts)))


def _bare(row: Unusable, status: Status, reason: str, detail: str) -> ScoredRollout:
    said: dict[str, Any] = {"id": row.id, "group": row.group, "status": status, "reason": reason, "detail": detail}
    said["source"], metrics = row.source or None, {"score": 0.0, status.value: 1.0}
    bare = Result(**said, reward=0.0, profile=None, prompt=None, metrics=metrics, items=[])
    return ScoredRollout(bare, question=row.question)
