"""Reference answers: a judge says whether an answer means the same as a right one."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from reward_server.client._types import Item
from reward_server.core import schemas
from reward_server.core.kind import Assessment, Default, Kind, PreparedRollout, Reward
from reward_server.core.profile import Profile, Range
from reward_server.core.questions import JudgeRequest, Verdict, tagged
from reward_server.core.rows import Row
from reward_server.core.schemas import REASON, Schema, UnusableVerdict
from reward_server.core.types import Conversation, Limits, Rollout, Text, digest
from reward_server.core.words import words
from reward_server.rewards import transcript
from reward_server.rewards.checks.content import says_something
from reward_server.rewards.reference.rows import NAMES, REFERENCES, read_references, references_of
from reward_server.rewards.reference.tools import ReferenceTools
from reward_server.rewards.transcript import Shown, Step, Transcript, own_size

_ARTICLES = {"a", "an", "the"}
_SHOWN_CHARS = 300
_TAG = re.compile(r"</?(?:answer|solution|final_answer|response)>|\\boxed", re.IGNORECASE)


@dataclass(frozen=True)
class ReferenceRequest(JudgeRequest):
    """Is this answer right, if each of these references is?"""

    reply_key, size = "score", 1

    prompt: str
    context: Text
    conversation: Conversation
    references: tuple[str, ...]
    steps: tuple[Step, ...]

    @functools.cached_property
    def digest(self) -> str:
        return digest((self.prompt, self.context.digest, self.conversation.digest, self.references, self.steps))

    @property
    def topic(self) -> Any:
        return self.prompt, self.context.digest, self.conversation.digest, self.references

    @property
    def policy_chars(self) -> int:
        return own_size(self.steps)

    def message(self, shortenings: int = 0) -> str:
        shown = Shown(self.context, self.conversation, [self.steps], shortenings)
        references = (tagged("reference", text) for text in self.references)
        return "\n".join([shown.conversation(), *references, shown.answer(self.steps)])

    def schema(self) -> Schema:
        return schemas.record_schema(reason=REASON, score={"type": "integer", "enum": [0, 1]})

    def allows(self, grade: float) -> bool:
        return grade in (0, 1)

    def read(self, reply: dict[str, Any]) -> Verdict:
        if (grade := schemas.read_number(reply["score"])) is None or not self.allows(grade):
            raise UnusableVerdict("the score is not 0 or 1")
        return Verdict((grade,), schemas.read_reasons([reply]))

    def guess(self) -> Verdict:
        said = set(words(" ".join(step.text for step in self.steps if step.is_own)))
        wanted = (set(words(text)) for text in self.references)
        is_found = any(own and (own - _ARTICLES or own) <= said for own in wanted)
        return Verdict((float(is_found),), (f"The answer has all the words of {'a' if is_found else 'no'} reference.",))


class ReferenceProfile(Profile):
    """The profile for judging against a reference answer, which has no keys of its own."""

    def score_range(self, rollout: Rollout | None = None) -> Range:
        return Range(lowest_above_zero=1 / self.samples)


ReferenceCase = PreparedRollout[ReferenceProfile, Transcript]


class Reference(Reward[ReferenceProfile, Transcript]):
    """1 if the judge finds the answer right, and else 0."""

    def read(self, row: Row, profile: ReferenceProfile) -> dict[str, Any]:
        return {"extras": {REFERENCES: read_references(row)}} | transcript.read_chat(row, needs_question=True)

    def parse(self, rollout: Rollout, profile: ReferenceProfile) -> Transcript:
        """Judges are known to pass a lone colon. The name of a tag around it says nothing."""
        # Or one answer in the tag and another after it would be two tries, for a check and for the judge.
        found = transcript.transcript_of(rollout, profile, only_block=True)
        if found.gate or says_something(_TAG.sub("", found.text)):
            return found
        return replace(found, format=transcript.EMPTY, gate="The answer has no letter or digit.")

    def ask(self, group: Sequence[ReferenceCase], limits: Limits) -> list[tuple[JudgeRequest]]:
        label = group[0].profile.prompt_label
        return [
            (ReferenceRequest(label, one.context, one.conversation, references_of(one), case.answer.steps),)
            for case in group
            for one in [case.rollout]
        ]

    def score(self, case: ReferenceCase, verdicts: Sequence[Verdict]) -> Assessment:
        (grade,), (reason,) = verdicts[0].grades, verdicts[0].reasons
        item = Item(text=" | ".join(references_of(case.rollout))[:_SHOWN_CHARS], weight=1.0, grade=grade, reason=reason)
        return Assessment(grade, [item], note=transcript.SHORTENED if verdicts[0].shortened else None)


def _claims(row: Row) -> int:
    return row.get(*NAMES) is not None and bool(row.question().messages)


REFERENCE = Kind(
    "judge:reference",
    "reference answers",
    Reference(),
    ReferenceProfile,
    ReferenceTools(),
    prompt_keys={},
    last_resort=Default("reference", NAMES[0], _claims),
    formats=transcript.FORMATS,
)
