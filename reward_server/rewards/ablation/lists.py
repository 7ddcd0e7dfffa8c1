"""Task 1: a list of ablations, matched one to one against those that a paper has."""

import math
from collections.abc import Sequence
from typing import Any, cast

from reward_server.core.blocks import find_block
from reward_server.core.kind import OK, Assessment, Case, Reward
from reward_server.core.questions import Question, Verdict
from reward_server.core.rows import Row
from reward_server.core.text import clean, tokens
from reward_server.core.types import Item, Limits, Rollout
from reward_server.rewards.ablation.bullets import BulletList, distinct, identity, parse_bullets
from reward_server.rewards.ablation.doubling import MAX_HEADINGS, find_doubles, find_judged_doubles
from reward_server.rewards.ablation.matches import Grades, Matches, assign
from reward_server.rewards.ablation.profile import MatchingProfile
from reward_server.rewards.ablation.question import ListQuestion
from reward_server.rewards.ablation.references import read_focuses, stated_focuses

SINGLE_PAIR, NO_BULLET_PAIR = "single_pair", "no_bullet_pair"
SHORTENED_PAPER = "The judge saw a shortened paper, as the whole did not fit."

ListCase = Case[MatchingProfile, BulletList]


class Lists(Reward[MatchingProfile, BulletList]):
    """Bullets matched one to one against a paper's focuses."""

    def read(self, row: Row, profile: MatchingProfile) -> dict[str, Any]:
        focuses, from_markup = read_focuses(row, stated_focuses(row))
        extras = {"keyword_weights": True} if from_markup else {}
        return {"reference": focuses, "context": row.shared_text("paper_context", "content"), "extras": extras}

    def parse(self, rollout: Rollout, profile: MatchingProfile) -> BulletList:
        form, total = profile.answer, tokens(clean(rollout.response))
        block = find_block(rollout.response, form.tag, rollout.thinking_opened)
        counts = {"n_pairs": 0.0, "n_gt": float(len(rollout.reference))}
        if block.missing:
            return BulletList("", 0, total, *block.missing, counts=counts)
        found = parse_bullets(block.text, form)
        bullets = tuple(bullet for bullet in found if bullet.question is not None or not profile.with_questions)
        if not bullets:
            question = f" followed by '- {form.question_label}: …'" if profile.with_questions else ""
            detail = f"The answer has no line of the form '- {form.heading_label}: …'{question}."
            return BulletList(block.text, tokens(block.text), total, NO_BULLET_PAIR, detail, counts=counts)
        reason, gate = block.breach(profile.gate, form.tag) or (SINGLE_PAIR if len(bullets) == 1 else OK, None)
        # Found here, as the engine parses a long response off the event loop.
        headings, rule = [bullet.heading for bullet in bullets[:MAX_HEADINGS]], profile.doubling
        if rule.rule == "words":
            doubles = len(find_doubles(headings, rule.threshold))
        else:
            doubles = len(headings) - len(set(map(identity, headings)))
        return BulletList(
            block.text,
            tokens(block.text),
            total,
            reason,
            gate,
            bullets,
            doubles,
            counts=counts | {"n_pairs": float(len(bullets))},
        )

    def ask(self, group: Sequence[ListCase], limits: Limits) -> list[tuple[Question]]:
        rollout, profile = group[0].rollout, group[0].profile
        focuses = tuple(focus.text for focus in rollout.reference)
        shown = [distinct(case.answer.bullets, profile.with_questions, limits.candidates) for case in group]
        return [
            (ListQuestion(profile.prompt_label, rollout.context, focuses, own, profile.with_specificity),)
            for own in shown
        ]

    def score(self, case: ListCase, verdicts: Sequence[Verdict]) -> Assessment:
        (verdict,), question, profile = verdicts, cast(ListQuestion, case.questions[0]), case.profile
        uniform = case.rollout.extras.get("keyword_weights") and profile.markup_weights == "uniform"
        weights = [1.0 if uniform else focus.weight for focus in case.rollout.reference]
        grades = Matches.of(verdict).grades(profile.binary_scoring)
        barred = _judged_doubles(question, profile, weights, grades)
        chosen = assign(weights, {pair: grade for pair, grade in grades.items() if pair[1] not in barred})
        positions = {identity(bullet.heading): bullet.position for bullet in reversed(case.answer.bullets)}
        items = [
            Item(
                text=text,
                weight=weights[focus],
                grade=grades[focus, chosen[focus]] if focus in chosen else 0.0,
                bullet=positions[identity(question.candidates[chosen[focus]].heading)] if focus in chosen else None,
                reason=verdict.reasons[focus],
            )
            for focus, text in enumerate(question.items)
        ]
        n_doubles = case.answer.doubles + len(barred)
        factor = profile.gate.single_pair_factor if case.answer.format == SINGLE_PAIR else 1.0
        return Assessment(
            math.fsum(item.weight * item.grade for item in items) / math.fsum(weights),
            items,
            _penalties(case, n_doubles),
            {"format_factor": factor, "n_doubles": float(n_doubles)},
            factor,
            SHORTENED_PAPER if verdict.shortened else None,
        )


def _judged_doubles(question: ListQuestion, profile: MatchingProfile, weights: list[float], grades: Grades) -> set[int]:
    """The candidates that may not match."""
    if profile.doubling.rule != "judged":
        return set()
    shown = [candidate.heading for candidate in question.candidates]
    return {double for _, double in find_judged_doubles(shown, weights, grades, profile.doubling.threshold)}


def _penalties(case: ListCase, n_doubles: int) -> dict[str, float]:
    bullets, profile = case.answer.bullets, case.profile
    penalties = {
        "count_penalty": profile.count.on(len(bullets), len(case.rollout.reference)),
        "doubling_penalty": min(profile.doubling.cap, profile.doubling.rate * n_doubles),
    }
    if profile.with_questions:
        rule = profile.rq_verbosity
        excess = sum(max(0, len((bullet.question or "").split()) - rule.threshold) for bullet in bullets)
        penalties["rq_verbosity_penalty"] = min(rule.cap, rule.rate * excess / 50)
    if tier := profile.length.heading:
        excess = sum(max(0, len(bullet.heading.split()) - tier.threshold) for bullet in bullets)
        penalties["length_penalty"] = tier.rate * excess
    return penalties
