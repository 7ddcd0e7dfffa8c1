"""What the checks share that have columns of their own and read an answer as a whole."""

import re
from abc import abstractmethod
from dataclasses import replace
from itertools import takewhile
from typing import Any, Generic

from reward_server.core.kind import Answer
from reward_server.core.rows import Row
from reward_server.core.thinking import Thinking, end_of_thinking
from reward_server.core.tokens import clean
from reward_server.core.tools import Fields, Honest, Trial
from reward_server.core.turns import split_turns
from reward_server.core.types import ASSISTANT, COLUMNS, Message, Rollout
from reward_server.rewards.chat_tools import ChatTools
from reward_server.rewards.checks.base import CheckProfile, CheckReward, Mebibytes, P, Seconds, kept

_ANSWER_TAG = re.compile("(</?answer>)", re.IGNORECASE)
_LETTER_OR_DIGIT = re.compile(r"[^\W_]")


class LimitedProfile(CheckProfile):
    """The keys of a check that does some of its work in another process."""

    time_limit: Seconds = 10.0
    memory_limit: Mebibytes = 1024


class ContentReward(CheckReward[P], Generic[P]):
    """The base of the checks on an answer's content.

    Its answer is the policy's last turn, or the content of <answer> tags that wrap all of that.
    """

    @abstractmethod
    def columns(self, row: Row, profile: P) -> Fields:
        """What it needs of the row, as JSON values that it would read the same again. Raises FieldError."""

    def read(self, row: Row, profile: P) -> dict[str, Any]:
        return {"turns": turns_of(row), "extras": {COLUMNS + profile.kind: self.columns(row, profile)}}

    def parse(self, rollout: Rollout, profile: P) -> Answer:
        found = super().parse(rollout, profile)
        return replace(found, text=unwrapped(found.text if profile.answer.tag else _last_words(rollout)))


class ContentTools(ChatTools):
    """The tools of a `ContentReward`."""

    def exported(self, rollout: Rollout) -> Fields:
        return dict(rollout.extras.get(COLUMNS + rollout.profile.kind, {}))


def columns_of(rollout: Rollout) -> Fields:
    """What `ContentReward.columns` gave. Raises FieldError."""
    columns: Fields = kept(rollout, COLUMNS + rollout.profile.kind)
    return columns


def turns_of(row: Row) -> tuple[Message, ...]:
    """Text has no turns, and then a prompt in an odd form must not spoil the row."""
    return () if isinstance(row.stated("response"), str) else row.turns()


def last_message(rollout: Rollout) -> str:
    """The raw response. The Responses API sends one message's thinking, words and calls as several."""
    from_end = rollout.turns[::-1]
    start = next((n for n, message in enumerate(from_end) if message.role == ASSISTANT), 0)
    own = list(takewhile(lambda message: message.role == ASSISTANT, from_end[start:]))
    return "".join(message.text for message in reversed(own)) if own else rollout.response


def unwrapped(text: str) -> str:
    """The content of <answer> tags that wrap all of a text, or else that text."""
    match _ANSWER_TAG.split(text, maxsplit=3):
        case ["", opening, content, closing, ""] if "/" in closing and "/" not in opening:
            return content.strip()
    return text


def says_something(text: str) -> bool:
    """Whether it has a letter or a digit."""
    return bool(_LETTER_OR_DIGIT.search(text))


def only_in_thinking(honest: Honest, answer: str, said: str = "I do not know.") -> Trial:
    """A response that says too little, against the same with this answer in its thinking."""
    plain = honest.wrap(said)
    return Trial(plain, plain.replace("</Think>", f"\n{answer}\n</Think>", 1))


def _last_words(rollout: Rollout) -> str:
    """A result that the policy made up must not hide what it wrote before."""
    if not rollout.turns:
        return split_turns(rollout.response, rollout.thinking, needs_call=True).last_turn
    text, thinking = last_message(rollout), rollout.thinking
    if thinking == Thinking.OPENED and any(message.role != ASSISTANT for message in rollout.turns):
        thinking = Thinking.UNKNOWN
    start = end_of_thinking(text, thinking)
    return "" if start is None else clean(text[start:])
