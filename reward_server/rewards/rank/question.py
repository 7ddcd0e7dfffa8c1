"""What the judge is asked about a group."""

import functools
from dataclasses import dataclass
from typing import Any

from reward_server.core import questions
from reward_server.core.questions import REASON, Question, Schema, Verdict, tagged
from reward_server.core.types import Conversation, Text, digest
from reward_server.core.words import coverage
from reward_server.rewards.transcript import Shown, Step, as_text, own_size


@dataclass(frozen=True)
class RankQuestion(Question):
    """How good is each of these distinct answers, beside the others? Each answer is an item."""

    reply_key = "answers"

    prompt: str
    guidance: str
    context: Text
    conversation: Conversation
    answers: tuple[tuple[Step, ...], ...]

    @functools.cached_property
    def digest(self) -> str:
        return digest((self.prompt, self.guidance, self.context.digest, self.conversation.digest, self.answers))

    @property
    def size(self) -> int:
        return len(self.answers)

    @property
    def topic(self) -> Any:
        return self.prompt, self.context.digest, self.conversation.digest

    @property
    def policy_chars(self) -> int:
        return sum(map(own_size, self.answers))

    def message(self, shortenings: int = 0) -> str:
        shown = Shown(self.context, self.conversation, self.answers, shortenings)
        lines = [tagged("guidance", self.guidance)] if self.guidance else []
        lines += [shown.conversation(), *(shown.answer(steps, f' id="{n}"') for n, steps in enumerate(self.answers, 1))]
        return "\n".join(lines)

    def schema(self) -> Schema:
        return questions.record_schema(
            answers=questions.rows_schema(self.size, reason=REASON, score={"type": "number"})
        )

    def allows(self, grade: float) -> bool:
        return 0 <= grade <= 1

    def read(self, reply: dict[str, Any]) -> Verdict:
        rows = questions.read_rows(reply, "answers", self.size)
        return Verdict(
            tuple(questions.read_within(row.get("score"), 0, 1) for row in rows), questions.read_reasons(rows)
        )

    def guess(self) -> Verdict:
        asked = [as_text(self.conversation)]
        counts = [next(coverage(" ".join(s.text for s in steps if s.is_own), asked)) for steps in self.answers]
        return Verdict(
            tuple(round(found / max(1, wanted), 2) for found, wanted in counts),
            tuple(f"The answer has {found} of the question's {wanted} key words." for found, wanted in counts),
        )
