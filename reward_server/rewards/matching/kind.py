"""Task 1: bullets matched one to one against a paper's focuses."""

import math
from collections.abc import Sequence

from reward_server.core.case import Case
from reward_server.core.profile import Profile
from reward_server.core.text import clean, find_block, tokens
from reward_server.core.types import Answer, Assessment, Format, ItemResult, Question, Rollout, Verdict
from reward_server.rewards import penalties
from reward_server.rewards.matching.assignment import Grades, assign
from reward_server.rewards.matching.bullets import distinct, identity, parse_bullets
from reward_server.rewards.matching.doubling import MAX_HEADINGS, find_doubles
from reward_server.rewards.matching.judged_doubling import find_judged_doubles

SCORE_NAME = "candidate_score"


def parse(response: str, profile: Profile) -> Answer:
    text = clean(response)
    block = find_block(text, profile.answer.tag)
    if block.format is not Format.OK:
        return Answer(block.format, "", 0, tokens(text))
    found = parse_bullets(block.text, profile.answer)
    bullets = tuple(bullet for bullet in found if bullet.question is not None or not profile.with_questions)
    if bullets:
        form = block.breach(profile.gate) or (Format.SINGLE_PAIR if len(bullets) == 1 else Format.OK)
    else:
        form = Format.NO_BULLET_PAIR
    return Answer(form, block.text, tokens(block.text), tokens(text), bullets)


def prepare(rollout: Rollout, answer: Answer, profile: Profile, max_bullets: int) -> Case:
    shown = distinct(answer.bullets, profile.with_questions, max_bullets)
    focuses = tuple(focus.text for focus in rollout.reference)
    question = Question(rollout.task, profile.prompt_label, rollout.paper, focuses, tuple(c for c, _ in shown))
    return Case(rollout, profile, answer, question, tuple(bullet.position for _, bullet in shown))


def _weights(case: Case) -> list[float]:
    uniform = case.rollout.keyword_weights and case.profile.markup_weights == "uniform"
    return [1.0 if uniform else focus.weight for focus in case.rollout.reference]


def _doubles(case: Case, weights: Sequence[float], grades: Grades) -> tuple[int, set[int]]:
    """How many headings are doubles, and the candidates that may not match for that."""
    rule = case.profile.doubling
    headings = [bullet.heading for bullet in case.answer.bullets[:MAX_HEADINGS]]
    if rule.rule == "words":
        return len(find_doubles(headings, rule.threshold)), set()
    repeats = len(headings) - len(set(map(identity, headings)))
    shown = [candidate.heading for candidate in case.question.candidates]
    barred = {double for _, double in find_judged_doubles(shown, weights, grades, rule.threshold)}
    return repeats + len(barred), barred


def assess(case: Case, verdict: Verdict) -> Assessment:
    weights = _weights(case)
    grades = verdict.grades(case.profile.binary_scoring)
    n_doubles, barred = _doubles(case, weights, grades)
    chosen = assign(weights, {pair: grade for pair, grade in grades.items() if pair[1] not in barred})
    items = [
        ItemResult(
            text=text,
            weight=weights[focus],
            grade=grades[focus, chosen[focus]] if focus in chosen else 0.0,
            bullet=case.positions[chosen[focus]] if focus in chosen else None,
            reason=verdict.reasons[focus],
        )
        for focus, text in enumerate(case.question.items)
    ]
    score = math.fsum(item["weight"] * item["grade"] for item in items) / math.fsum(weights)
    return Assessment(score, items, n_doubles)


def counts(case: Case) -> dict[str, float]:
    return {"n_pairs": float(len(case.answer.bullets)), "n_gt": float(len(case.rollout.reference))}


def terms(case: Case, assessment: Assessment) -> dict[str, float]:
    answer, profile = case.answer, case.profile
    asked = answer.bullets if profile.with_questions else ()
    return {
        "format_factor": profile.gate.single_pair_factor if answer.format is Format.SINGLE_PAIR else 1.0,
        "count_penalty": penalties.count_penalty(len(answer.bullets), len(case.rollout.reference), profile.count),
        "doubling_penalty": penalties.doubling_penalty(assessment.n_doubles, profile.doubling),
        "rq_verbosity_penalty": penalties.verbosity_penalty(asked, profile.rq_verbosity),
        "length_penalty": penalties.length_penalty(answer, profile.length),
    }
