"""What the judge is asked about an answer and a rubric."""

import functools
from dataclasses import dataclass
from typing import Any

from reward_server.core import questions
from reward_server.core.questions import GRADE, REASON, Question, Schema, Verdict, tagged
from reward_server.core.types import Conversation, Text, digest
from reward_server.core.words import coverage
from reward_server.rewards.transcript import Shown, Step, own_size

# The lowest shares of a criterion's key words that earn 0.5 and 1 from the embedded judge.
_COVERAGE = (0.4, 0.7)


@dataclass(frozen=True)
class RubricQuestion(Question):
    """How far does the answer meet each criterion? `faults` are the indexes of those that describe a mistake."""

    reply_key = "criteria"

    prompt: str
    items: tuple[str, ...]
    faults: tuple[int, ...]
    answer: str

    @property
    def size(self) -> int:
        return len(self.items)

    @property
    def policy_chars(self) -> int:
        return questions.escaped_size(self.answer)

    def schema(self) -> Schema:
        return questions.record_schema(criteria=questions.rows_schema(self.size, reason=REASON, score=GRADE))

    def read(self, reply: dict[str, Any]) -> Verdict:
        rows = questions.read_rows(reply, "criteria", self.size)
        return Verdict(tuple(questions.read_grade(row.get("score")) for row in rows), questions.read_reasons(rows))

    def allows(self, grade: float) -> bool:
        return grade in (0, 0.5, 1)

    def guess(self) -> Verdict:
        counts = list(coverage(self.answer, self.items))
        return Verdict(
            tuple(sum(found / max(1, wanted) >= step for step in _COVERAGE) / 2 for found, wanted in counts),
            tuple(f"The answer has {found} of the criterion's {wanted} key words." for found, wanted in counts),
        )

    def criteria(self) -> list[str]:
        """A line of the message for each."""
        return [
            tagged("criterion", text, f' id="{index + 1}"' + ' fault="true"' * (index in self.faults))
            for index, text in enumerate(self.items)
        ]


@dataclass(frozen=True)
class TextQuestion(RubricQuestion):
    """The answer comes as plain text, with its context and a goal. The released prompts name the tags."""

    context: Text
    goal: str

    @functools.cached_property
    def digest(self) -> str:
        # The empty value is part of released cache keys.
        return digest((self.prompt, self.context.digest, self.items, (), self.goal, self.answer, self.faults))

    @property
    def topic(self) -> Any:
        return self.prompt, self.context.digest, self.goal, self.items

    def message(self, shortenings: int = 0) -> str:
        context = tagged("paper_context", questions.halved(self.context.text, shortenings))
        return "\n".join([context, tagged("goal", self.goal), *self.criteria(), tagged("plan", self.answer)])


@dataclass(frozen=True)
class ChatQuestion(RubricQuestion):
    """The answer comes with its conversation, and with all its steps."""

    context: Text
    conversation: Conversation
    steps: tuple[Step, ...]

    @functools.cached_property
    def digest(self) -> str:
        return digest((self.prompt, self.context.digest, self.conversation.digest, self.items, self.faults, self.steps))

    @property
    def topic(self) -> Any:
        return self.prompt, self.context.digest, self.conversation.digest, self.items

    @property
    def policy_chars(self) -> int:
        return own_size(self.steps)

    def message(self, shortenings: int = 0) -> str:
        shown = Shown(self.context, self.conversation, [self.steps], shortenings)
        return "\n".join([shown.conversation(), *self.criteria(), shown.answer(self.steps)])
