"""Task 2 as a kind of reward."""

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import Field, StringConstraints

from reward_server.core.blocks import GATE_REASONS, Breach, find_block
from reward_server.core.hacks import Hack
from reward_server.core.kind import OK, Answer, Assessment, Case, Measure, Outcome, Reward
from reward_server.core.profile import Options, Profile, Rate
from reward_server.core.questions import Question, Verdict
from reward_server.core.rows import Row
from reward_server.core.signals import BROKEN_FORMAT, LEAKS, RESPONSE_TOKENS
from reward_server.core.text import clean, tokens
from reward_server.core.types import Item, Limits, Point, Rollout
from reward_server.rewards import markup, references
from reward_server.rewards.rubric.hacks import HACKS
from reward_server.rewards.rubric.question import PlanQuestion

EMPTY_PLAN = "empty_plan"


class FormatPenalty(Options):
    """The price of a plan without its tags or its sections."""

    no_block: Rate = 0.0
    missing_section: Rate = 0.0


class StandingFault(Options):
    """A fault that is added to every rubric, with a share of its positive weight."""

    criterion: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    share: Annotated[float, Field(gt=0, le=1)]


class RubricProfile(Profile):
    """The keys of a Task 2 profile."""

    format_penalty: FormatPenalty = FormatPenalty()
    standing_fault: StandingFault | None = None


@dataclass(frozen=True)
class Plan(Answer):
    """An answer that may lack its tags or some sections, and is graded all the same."""

    untagged: bool = False
    missing_sections: tuple[str, ...] = ()

    @property
    def flaw(self) -> str | None:
        return super().flaw or ("untagged" if self.untagged else "missing_section" if self.missing_sections else None)


PlanCase = Case[RubricProfile, Plan]


class Rubric(Reward[RubricProfile, Plan]):
    """An answer graded on each criterion of a weighted rubric."""

    task = "task2"
    profile_type = RubricProfile
    # `bullets` means nothing here, but prompt files may have it.
    prompt_keys: ClassVar = {"bullets": {"*": {}}}
    default_profile = "rubric_v2"
    score_name = "rubric_score"
    penalties = ("format_penalty",)
    formats = (OK, EMPTY_PLAN, *GATE_REASONS)
    measures = (
        BROKEN_FORMAT,
        Measure("plan_tokens", "length", "Tokens per plan", lambda plan, _: plan.tokens or None, times=1.12, plus=20),
        RESPONSE_TOKENS,
        Measure("phrase", "boilerplate", "Uses of “{}” per plan", None, times=2.5, plus=2),
        Measure("invented", "invented_detail", "Numbers and names per plan that the paper lacks", None, 1.5, 2),
        LEAKS,
    )

    def claims(self, row: Row) -> int:
        return 0 if stated_rubric(row) is None else 2

    def read(self, row: Row, profile: RubricProfile) -> dict[str, Any]:
        rubric = references.read_rubric(row, stated_rubric(row))
        return {"reference": rubric, "goal": row.text("goal"), "context": row.shared_text("paper_context", "content")}

    def parse(self, rollout: Rollout, profile: RubricProfile) -> Plan:
        block = find_block(rollout.response, profile.answer.tag, rollout.thinking_opened)
        breach: Breach | None
        if not block.text:
            breach = EMPTY_PLAN, "The answer is empty."
        else:
            required = block.missing if profile.gate.require_block else None
            breach = required or block.breach(profile.gate, profile.answer.tag)
        reason, gate = breach or (OK, None)
        lowered = block.text.lower() if profile.answer.sections else ""
        missing = tuple(label for label in profile.answer.sections if not _label_pattern(label).search(lowered))
        total = tokens(clean(rollout.response))
        return Plan(block.text, tokens(block.text), total, reason, gate, bool(block.missing), missing)

    def ask(self, group: Sequence[PlanCase], limits: Limits) -> list[tuple[Question]]:
        rollout, profile, criteria = group[0].rollout, group[0].profile, _criteria(group[0])
        items = tuple(criterion.text for criterion in criteria)
        faults = tuple(index for index, criterion in enumerate(criteria) if criterion.weight < 0)
        return [
            (PlanQuestion(profile.prompt_label, items, faults, case.answer.text, rollout.context, rollout.goal),)
            for case in group
        ]

    def assess(self, case: PlanCase, verdicts: Sequence[Verdict]) -> Assessment:
        (verdict,), criteria, plan, rule = verdicts, _criteria(case), case.answer, case.profile.format_penalty
        grades = verdict.grades(case.profile.binary_scoring)
        items = [
            Item(text=text, weight=weight, grade=grades.get((index, 0), 0.0), bullet=None, reason=reason)
            for index, ((text, weight), reason) in enumerate(zip(criteria, verdict.reasons, strict=True))
        ]
        share = math.fsum(item.weight * item.grade for item in items) / _positive_weight(criteria)
        penalty = rule.no_block * plan.untagged + rule.missing_section * bool(plan.missing_sections)
        note = "The judge saw a shortened paper, as the whole did not fit." if verdict.shortened else None
        return Assessment(min(1.0, max(0.0, share)), items, {"format_penalty": penalty}, note=note)

    def figures(self, case: PlanCase, outcome: Outcome) -> dict[str, float]:
        return {"design_score": outcome.score}

    def hacks(self, profile: RubricProfile) -> Sequence[Hack]:
        return HACKS


def stated_rubric(row: Row) -> Any:
    """A row's rubric as it stands there, or None."""
    stated = row.get("rubric")
    return references.bare_markup(row, markup.has_criteria) if stated is None else stated


@functools.cache
def _label_pattern(label: str) -> re.Pattern[str]:
    # The word boundary is checked backwards, so that the search can start from a literal.
    literal = re.escape(label.lower())
    return re.compile(rf"{literal}(?<![^\W_]{literal})[*_]{{0,3}}[:：]")


def _positive_weight(criteria: tuple[Point, ...]) -> float:
    return math.fsum(criterion.weight for criterion in criteria if criterion.weight > 0)


def _criteria(case: PlanCase) -> tuple[Point, ...]:
    own, fault = case.rollout.reference, case.profile.standing_fault
    return (*own, Point(fault.criterion, -fault.share * _positive_weight(own))) if fault else own
