"""The additive penalties."""

from collections.abc import Iterable

from reward_server.core.profile import CountPenalty, DoublingPenalty, FormatPenalty, LengthPenalty, VerbosityPenalty
from reward_server.core.types import Answer, Bullet


def count_penalty(n_pairs: int, n_gt: int, rule: CountPenalty) -> float:
    excess = max(0, n_pairs - n_gt - rule.tol)
    return min(rule.cap, rule.base * excess + rule.step * excess * (excess - 1) / 2)


def doubling_penalty(n_doubles: int, rule: DoublingPenalty) -> float:
    return min(rule.cap, rule.rate * n_doubles)


def verbosity_penalty(bullets: Iterable[Bullet], rule: VerbosityPenalty) -> float:
    excess = sum(max(0, len((bullet.question or "").split()) - rule.threshold) for bullet in bullets)
    return min(rule.cap, rule.rate * excess / 50)


def length_penalty(answer: Answer, rule: LengthPenalty) -> float:
    tiers = [(answer.tokens, tier) for tier in rule.answer] + [(answer.total_tokens, tier) for tier in rule.total]
    penalty = sum(tier.rate * max(0, tokens - tier.threshold) / 100 for tokens, tier in tiers)
    if rule.heading:
        excess = sum(max(0, len(bullet.heading.split()) - rule.heading.threshold) for bullet in answer.bullets)
        penalty += rule.heading.rate * excess
    return penalty


def format_penalty(answer: Answer, rule: FormatPenalty) -> float:
    return rule.no_block * answer.untagged + rule.missing_section * bool(answer.missing_sections)
