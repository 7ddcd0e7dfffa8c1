"""Task 2 as a kind of reward."""

import functools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, StringConstraints

from reward_server.core.blocks import GATE_REASONS, Breach, find_block
from reward_server.core.fields import unwrap_json
from reward_server.core.hacks import Hack
from reward_server.core.kind import OK, Assessment, Case, Measure, Outcome, Range, Reward
from reward_server.core.profile import Options, Profile, Rate
from reward_server.core.questions import Question, Verdict
from reward_server.core.rows import Row
from reward_server.core.signals import BROKEN_FORMAT, LEAKS, RESPONSE_TOKENS
from reward_server.core.text import clean, tokens
from reward_server.core.types import Conversation, Item, Limits, Message, Point, Rollout, Status
from reward_server.rewards import markup, references, transcript
from reward_server.rewards.ablation.kind import SHORTENED_PAPER
from reward_server.rewards.rubric.hacks import ABLATION_HACKS, GENERAL_HACKS
from reward_server.rewards.rubric.question import ChatQuestion, PlanQuestion
from reward_server.rewards.transcript import Transcript

_NO_QUESTION = "The row has no question, so the judge saw none. Send `prompt` or `goal`."


class FormatPenalty(Options):
    """The price of a plan without its tags or its sections."""

    no_block: Rate = 0.0
    missing_section: Rate = 0.0


class StandingFault(Options):
    """A fault that is added to every rubric, with a share of its positive weight."""

    criterion: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    share: Annotated[float, Field(gt=0, le=1)]


class RubricProfile(Profile):
    """`question` says what becomes of a row's prompt, and `with_conversation` comes from the judge's prompt."""

    question: Literal["ignored", "optional", "required"] = "ignored"
    lowest_score: Annotated[float, Field(ge=-1000, le=0)] = 0.0
    with_conversation: bool = False
    format_penalty: FormatPenalty = FormatPenalty()
    standing_fault: StandingFault | None = None


@dataclass(frozen=True)
class Plan(Transcript):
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
    prompt_keys: ClassVar = {"bullets": {"*": {}}, "reads": {"": {}, "conversation": {"with_conversation": True}}}
    default_profile = "rubric_v2"
    score_name = "rubric_score"
    penalties = ("format_penalty",)
    formats = (OK, transcript.EMPTY, *GATE_REASONS)
    measures = (
        BROKEN_FORMAT,
        Measure("plan_tokens", "length", "Tokens per plan", lambda plan, _: plan.tokens or None, times=1.12, plus=20),
        RESPONSE_TOKENS,
        Measure("phrase", "boilerplate", "Uses of “{}” per plan", None, times=2.5, plus=2),
        Measure("invented", "invented_detail", "Numbers and names per plan that the paper lacks", None, 1.5, 2),
        LEAKS,
    )

    def claims(self, row: Row) -> int:
        return 0 if stated_rubric(row) is None else 2 if row.get("rubrics") is None else 1

    def profile_for(self, row: Row) -> str:
        """A rubric with a question, and with neither a goal nor a paper, is for no ablation plan."""
        is_markup = isinstance(stated := unwrap_json(stated_rubric(row)), str) and markup.has_criteria(stated)
        is_plan = is_markup or row.get("goal", "paper_context", "content") is not None
        return "rubric_v2" if is_plan or not row.conversation().messages else "rubric_chat"

    def read(self, row: Row, profile: RubricProfile) -> dict[str, Any]:
        rubric, tags = references.read_rubric(row, stated_rubric(row))
        fields: dict[str, Any] = {"reference": rubric, "extras": {"tags": tags} if tags else {}}
        if profile.with_conversation:
            return fields | transcript.read_chat(row, needs_question=profile.question == "required")
        goal = row.text("goal")
        if not goal and profile.question != "ignored":
            goal = transcript.as_text(transcript.question_of(row, profile.question == "required"))
            if not goal:
                row.reading.warnings.add(_NO_QUESTION)
        return fields | {"goal": goal, "context": row.shared_text("paper_context", "content")}

    def parse(self, rollout: Rollout, profile: RubricProfile) -> Plan:
        if profile.with_conversation:
            return Plan(**vars(transcript.transcript_of(rollout, profile)))
        block = find_block(rollout.response, profile.answer.tag, rollout.thinking_opened)
        breach: Breach | None
        if not block.text:
            breach = transcript.EMPTY, "The answer is empty."
        else:
            required = block.missing if profile.gate.require_block else None
            breach = required or block.breach(profile.gate, profile.answer.tag)
        reason, gate = breach or (OK, None)
        lowered = block.text.lower() if profile.answer.sections else ""
        missing = tuple(label for label in profile.answer.sections if not _label_pattern(label).search(lowered))
        total = tokens(clean(rollout.response))
        return Plan(block.text, tokens(block.text), total, reason, gate, (), bool(block.missing), missing)

    def ask(self, group: Sequence[PlanCase], limits: Limits) -> list[tuple[Question]]:
        rollout, profile, criteria = group[0].rollout, group[0].profile, _criteria(group[0])
        items = tuple(criterion.text for criterion in criteria)
        faults = tuple(index for index, criterion in enumerate(criteria) if criterion.weight < 0)
        if profile.with_conversation:
            asked = Conversation.of((Message("user", rollout.goal),)) if rollout.goal else rollout.conversation
            shared = profile.prompt_label, items, faults
            return [(ChatQuestion(*shared, c.answer.text, rollout.context, asked, c.answer.steps),) for c in group]
        return [
            (PlanQuestion(profile.prompt_label, items, faults, case.answer.text, rollout.context, rollout.goal),)
            for case in group
        ]

    def assess(self, case: PlanCase, verdicts: Sequence[Verdict]) -> Assessment:
        (verdict,), criteria, plan, rule = verdicts, _criteria(case), case.answer, case.profile.format_penalty
        grades = [float(grade == 1) for grade in verdict.grades] if case.profile.binary_scoring else verdict.grades
        items = [
            Item(text=text, weight=weight, grade=grade, bullet=None, reason=reason)
            for (text, weight), grade, reason in zip(criteria, grades, verdict.reasons, strict=True)
        ]
        share = math.fsum(item.weight * item.grade for item in items) / _positive_weight(criteria)
        penalty = rule.no_block * plan.untagged + rule.missing_section * bool(plan.missing_sections)
        score = min(1.0, max(case.profile.lowest_score, share))
        return Assessment(score, items, {"format_penalty": penalty}, note=_note(case, verdict))

    def score_range(self, profile: RubricProfile, rollout: Rollout | None = None) -> Range:
        return Range(profile.lowest_score)

    def observe(self, outcome: Outcome) -> Iterator[tuple[Measure, float | None]]:
        assert outcome.case
        if outcome.case.profile.question == "ignored":
            yield from super().observe(outcome)
        else:
            yield from ((m, m.read(outcome.case.answer, outcome)) for m in transcript.CHAT_MEASURES if m.read)
        if outcome.result.status == Status.SCORED:
            yield from _by_tag(outcome.case.rollout.extras.get("tags", ()), outcome.result.items)

    def figures(self, case: PlanCase, outcome: Outcome) -> dict[str, float]:
        return {"design_score": outcome.score}

    def hacks(self, profile: RubricProfile) -> Sequence[Hack]:
        return ABLATION_HACKS if profile.question == "ignored" else GENERAL_HACKS


def stated_rubric(row: Row) -> Any:
    """A row's rubric as it stands there, or None."""
    stated = row.get("rubric", "rubrics")
    return references.bare_markup(row, markup.has_criteria) if stated is None else stated


def _note(case: PlanCase, verdict: Verdict) -> str | None:
    profile, rollout = case.profile, case.rollout
    if verdict.shortened:
        return transcript.SHORTENED if profile.with_conversation else SHORTENED_PAPER
    return _NO_QUESTION if profile.question != "ignored" and not (rollout.goal or rollout.conversation.digest) else None


def _by_tag(tags: Sequence[Sequence[str]], items: Sequence[Item]) -> Iterator[tuple[Measure, float]]:
    """The share of each tag's weight that went the answer's way: criteria met, and faults absent."""
    for tag in {tag for own in tags for tag in own}:
        own = [item for item, its in zip(items, tags, strict=False) if tag in its]
        if weight := sum(abs(item.weight) for item in own):
            yield (
                _tag_measure(tag),
                sum(abs(i.weight) * (i.grade if i.weight > 0 else 1 - i.grade) for i in own) / weight,
            )


@functools.lru_cache(1024)
def _tag_measure(tag: str) -> Measure:
    return Measure(
        f"tag/{tag}", f"tag/{tag}", f"Credit on criteria tagged {tag}", None, plus=0.1, is_share=True, falls=True
    )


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
