"""Rubrics as a kind of reward."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from reward_server.core.blocks import Block, find_block
from reward_server.core.kind import OK, Assessment, Case, Kind, Reward
from reward_server.core.profile import Options, Profile, Range
from reward_server.core.questions import Question, Verdict
from reward_server.core.rows import Row
from reward_server.core.text import clean, tokens
from reward_server.core.types import Conversation, Item, Limits, Message, Point, Rollout
from reward_server.rewards import transcript
from reward_server.rewards.rubric.question import ChatQuestion, TextQuestion
from reward_server.rewards.rubric.references import read_rubric, stated_rubric
from reward_server.rewards.rubric.tools import RubricTools
from reward_server.rewards.transcript import Transcript

_NO_QUESTION = "The row has no question, so the judge saw none. Send `prompt` or `goal`."


class StandingFault(Options):
    """A fault that is added to every rubric, with a share of its positive weight."""

    criterion: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    share: Annotated[float, Field(gt=0, le=1)]


class RubricProfile(Profile):
    """`question` says what becomes of a row's prompt, and `with_conversation` comes from the judge's prompt."""

    question: Literal["ignored", "optional", "required"] = "optional"
    lowest_score: Annotated[float, Field(ge=-1000, le=0)] = 0.0
    with_conversation: bool = False
    standing_fault: StandingFault | None = None

    @property
    def kind(self) -> str:
        return "rubric"

    def score_range(self, rollout: Rollout | None = None) -> Range:
        return Range(self.lowest_score)


RubricCase = Case[RubricProfile, Transcript]


class Rubric(Reward[RubricProfile, Transcript]):
    """An answer graded on each criterion of a weighted rubric."""

    shortened = "The judge saw a shortened context, as the whole did not fit."

    def read(self, row: Row, profile: RubricProfile) -> dict[str, Any]:
        rubric, tags = read_rubric(row, stated_rubric(row))
        fields: dict[str, Any] = {"reference": rubric, "extras": {"tags": tags} if tags else {}}
        if profile.with_conversation:
            return fields | transcript.read_chat(row, needs_question=profile.question == "required")
        goal = row.text("goal")
        if not goal and profile.question != "ignored":
            goal = transcript.as_text(transcript.question_of(row, profile.question == "required"))
            if not goal:
                row.reading.warnings.add(_NO_QUESTION)
        return fields | {"goal": goal, "context": row.shared_text("paper_context", "content")}

    def parse(self, rollout: Rollout, profile: RubricProfile) -> Transcript:
        if profile.with_conversation:
            return transcript.transcript_of(rollout, profile)
        return text_answer(find_block(rollout.response, profile.answer.tag, rollout.thinking_opened), rollout, profile)

    def ask(self, group: Sequence[RubricCase], limits: Limits) -> list[tuple[Question]]:
        rollout, profile, criteria = group[0].rollout, group[0].profile, _criteria(group[0])
        items = tuple(criterion.text for criterion in criteria)
        faults = tuple(index for index, criterion in enumerate(criteria) if criterion.weight < 0)
        if profile.with_conversation:
            asked = Conversation.of((Message("user", rollout.goal),)) if rollout.goal else rollout.conversation
            shared = profile.prompt_label, items, faults
            return [(ChatQuestion(*shared, c.answer.text, rollout.context, asked, c.answer.steps),) for c in group]
        return [
            (TextQuestion(profile.prompt_label, items, faults, case.answer.text, rollout.context, rollout.goal),)
            for case in group
        ]

    def score(self, case: RubricCase, verdicts: Sequence[Verdict]) -> Assessment:
        (verdict,), criteria = verdicts, _criteria(case)
        grades = [float(grade == 1) for grade in verdict.grades] if case.profile.binary_scoring else verdict.grades
        items = [
            Item(text=text, weight=weight, grade=grade, reason=reason)
            for (text, weight), grade, reason in zip(criteria, grades, verdict.reasons, strict=True)
        ]
        share = math.fsum(item.weight * item.grade for item in items) / _positive_weight(criteria)
        return Assessment(min(1.0, max(case.profile.lowest_score, share)), items, note=self._note(case, verdict))

    def _note(self, case: RubricCase, verdict: Verdict) -> str | None:
        profile, rollout = case.profile, case.rollout
        if verdict.shortened:
            return transcript.SHORTENED if profile.with_conversation else self.shortened
        return None if profile.question == "ignored" or rollout.goal or rollout.conversation.digest else _NO_QUESTION


def text_answer(block: Block, rollout: Rollout, profile: RubricProfile) -> Transcript:
    """An answer that the judge is shown as plain text. Unless the gate requires its tags, it is graded without them."""
    required = block.missing if profile.gate.require_block else None
    breach = required or block.breach(profile.gate, profile.answer.tag)
    reason, gate = (breach or (OK, None)) if block.text else (transcript.EMPTY, "The answer is empty.")
    return Transcript(block.text, tokens(block.text), tokens(clean(rollout.response)), reason, gate)


def _positive_weight(criteria: tuple[Point, ...]) -> float:
    return math.fsum(criterion.weight for criterion in criteria if criterion.weight > 0)


def _criteria(case: RubricCase) -> tuple[Point, ...]:
    own, fault = case.rollout.reference, case.profile.standing_fault
    return (*own, Point(fault.criterion, -fault.share * _positive_weight(own))) if fault else own


RUBRIC = Kind(
    "rubric",
    "rubrics",
    Rubric(),
    RubricProfile,
    RubricTools(),
    shares_task="task2",
    # The first key means nothing here, but released prompt files may have it.
    prompt_keys={"bullets": {"*": {}}, "reads": {"": {}, "conversation": {"with_conversation": True}}},
    score_name="rubric_score",
    formats=transcript.FORMATS,
)
