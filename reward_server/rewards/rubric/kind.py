"""Task 2: a plan graded on a weighted rubric."""

import functools
import math
import re

from reward_server.core.case import Case
from reward_server.core.profile import Profile
from reward_server.core.text import clean, find_block, tokens
from reward_server.core.types import Answer, Assessment, Format, Item, ItemResult, Question, Rollout, Verdict
from reward_server.rewards import penalties

SCORE_NAME = "rubric_score"


@functools.cache
def _label_pattern(label: str) -> re.Pattern[str]:
    # The word boundary is checked backwards, so that the search can start from a literal.
    literal = re.escape(label.lower())
    return re.compile(rf"{literal}(?<![^\W_]{literal})[*_]{{0,3}}:")


def parse(response: str, profile: Profile) -> Answer:
    text = clean(response)
    block = find_block(text, profile.answer.tag)
    untagged = block.format is not Format.OK
    if not block.text:
        form = Format.EMPTY_PLAN
    elif untagged and profile.gate.require_block:
        form = block.format
    else:
        form = block.breach(profile.gate) or Format.OK
    lowered = block.text.lower()
    missing = tuple(label for label in profile.answer.sections if not _label_pattern(label).search(lowered))
    return Answer(form, block.text, tokens(block.text), tokens(text), untagged=untagged, missing_sections=missing)


def _positive_weight(criteria: tuple[Item, ...]) -> float:
    return math.fsum(criterion.weight for criterion in criteria if criterion.weight > 0)


def _criteria(rollout: Rollout, profile: Profile) -> tuple[Item, ...]:
    if not (fault := profile.standing_fault):
        return rollout.reference
    return (*rollout.reference, Item(fault.criterion, -fault.share * _positive_weight(rollout.reference)))


def prepare(rollout: Rollout, answer: Answer, profile: Profile, max_bullets: int) -> Case:
    criteria = _criteria(rollout, profile)
    question = Question(
        rollout.task,
        profile.prompt_label,
        rollout.paper,
        items=tuple(criterion.text for criterion in criteria),
        goal=rollout.goal,
        plan=answer.text,
        faults=tuple(index for index, criterion in enumerate(criteria) if criterion.weight < 0),
    )
    return Case(rollout, profile, answer, question)


def assess(case: Case, verdict: Verdict) -> Assessment:
    criteria = _criteria(case.rollout, case.profile)
    grades = verdict.grades(case.profile.binary_scoring)
    items = [
        ItemResult(text=text, weight=weight, grade=grades.get((index, 0), 0.0), bullet=None, reason=reason)
        for index, ((text, weight), reason) in enumerate(zip(criteria, verdict.reasons, strict=True))
    ]
    share = math.fsum(item["weight"] * item["grade"] for item in items) / _positive_weight(criteria)
    return Assessment(min(1.0, max(0.0, share)), items)


def counts(case: Case) -> dict[str, float]:
    return {}


def terms(case: Case, assessment: Assessment) -> dict[str, float]:
    return {
        "format_penalty": penalties.format_penalty(case.answer, case.profile.format_penalty),
        "length_penalty": penalties.length_penalty(case.answer, case.profile.length),
    }
