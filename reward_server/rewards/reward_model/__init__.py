"""A reward model's output on a conversation, scaled to lie between 0 and 1."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import StringConstraints, model_validator

from reward_server.client._types import Item
from reward_server.core.kind import Assessment, Kind, PreparedRollout, Reward
from reward_server.core.profile import Api, Ends, Floor, Profile
from reward_server.core.questions import OUTPUT, JudgeRequest, Verdict
from reward_server.core.rows import Row
from reward_server.core.types import ASSISTANT, Conversation, Limits, Rollout, digest
from reward_server.core.words import coverage
from reward_server.rewards import transcript
from reward_server.rewards.chat_tools import ChatTools
from reward_server.rewards.transcript import Transcript


@dataclass(frozen=True)
class ModelRequest(JudgeRequest):
    """How good is this answer? The grade is the model's own number, so that `replay` can try another range."""

    reply_key, size, output_tokens = OUTPUT, 1, 0

    prompt: str
    conversation: Conversation
    answer: str

    @functools.cached_property
    def digest(self) -> str:
        return digest(("reward model", self.conversation.digest, self.answer))

    @property
    def topic(self) -> Any:
        return self.conversation.digest

    def message(self, shortenings: int = 0) -> str:
        said = [*transcript.said_in(self.conversation), (ASSISTANT, self.answer)]
        return json.dumps([{"role": role, "content": text} for role, text in said], ensure_ascii=False, indent=1)

    def read(self, reply: dict[str, Any]) -> Verdict:
        return Verdict((reply[OUTPUT],), (f"The model gave {reply[OUTPUT]:.4g}.",))

    def guess(self) -> Verdict:
        found, wanted = next(coverage(self.answer, [transcript.as_text(self.conversation)]))
        grade = round(found / max(1, wanted), 2)
        return Verdict((grade,), (f"The answer has {found} of the question's {wanted} key words.",))


class ModelProfile(Profile):
    """The keys for a reward model.

    `reward_model` names a judge, and `range` has the outputs that count as 0 and as 1.
    """

    reward_model: Annotated[str, StringConstraints(min_length=1)]
    range: Ends
    floor: Floor = None

    @model_validator(mode="after")
    def _has_no_prompt(self) -> Self:
        if self.prompt:
            raise ValueError("a reward model has no prompt; remove `prompt`")
        return self

    @property
    def api(self) -> Api:
        return Api.CLASSIFY

    @property
    def judge_name(self) -> str:
        return self.reward_model

    @property
    def reads_transcript(self) -> bool:
        return True


ModelCase = PreparedRollout[ModelProfile, Transcript]


class RewardModel(Reward[ModelProfile, Transcript]):
    """A reward model's output, as a share of its range."""

    def read(self, row: Row, profile: ModelProfile) -> dict[str, Any]:
        return {"conversation": transcript.question_of(row, is_needed=True), "turns": row.turns()}

    def parse(self, rollout: Rollout, profile: ModelProfile) -> Transcript:
        return transcript.transcript_of(rollout, profile)

    def ask(self, group: Sequence[ModelCase], limits: Limits) -> list[tuple[JudgeRequest]]:
        return [(ModelRequest("", case.rollout.conversation, case.answer.text),) for case in group]

    def score(self, case: ModelCase, verdicts: Sequence[Verdict]) -> Assessment:
        (output,), (reason,), (lowest, highest) = verdicts[0].grades, verdicts[0].reasons, case.profile.range
        score = min(1.0, max(0.0, (output - lowest) / (highest - lowest)))
        note = None if lowest <= output <= highest else f"The model's {output:.4g} is outside `range`, where all tie."
        return Assessment(
            score, [Item(text=case.profile.reward_model, weight=1.0, grade=score, reason=reason)], note=note
        )


REWARD_MODEL = Kind(
    "judge:model",
    "reward models",
    RewardModel(),
    ModelProfile,
    ChatTools(),
    marked_by="reward_model",
    formats=transcript.FORMATS,
)
