"""The check `format`: the raw response is the profile's blocks, and nothing else."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from reward_server.core.blocks import thinking_form_of
from reward_server.core.kind import Answer, PreparedRollout
from reward_server.core.questions import Check
from reward_server.core.rows import Row
from reward_server.core.thinking import Thinking, end_of_thinking
from reward_server.core.tokens import clean
from reward_server.core.tools import Fields, Hack, Honest, Trial
from reward_server.core.types import Rollout
from reward_server.rewards.chat_tools import ChatTools
from reward_server.rewards.checks.base import CheckProfile, CheckReward, check_kind
from reward_server.rewards.checks.checks import HashedCheck
from reward_server.rewards.checks.content import last_message, turns_of, unwrapped

_VISIBLE = re.compile(r"[^\s\u00ad\u200b-\u200f\u2060-\u2064\ufeff]")
_IF_OPENED = " If the chat template opens the thinking, set thinking_opened = true under [answer]."


class FormatProfile(CheckProfile):
    """The keys of the check `format`. `tags` are the names of the blocks, in their order."""

    check: Literal["format"]
    tags: Annotated[
        tuple[Annotated[str, StringConstraints(pattern=r"^[\w.:-]{1,64}$")], ...], Field(min_length=1, max_length=16)
    ]

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if len({tag.lower() for tag in self.tags}) < len(self.tags):
            raise ValueError("`tags` names a block twice, and each may stand only once; remove one")
        return self

    @property
    def blocks(self) -> tuple[str, ...]:
        return self.tags


@dataclass(frozen=True)
class InBlocks(HashedCheck):
    """The response is these blocks. With `is_opened`, the prompt ends by opening the thinking."""

    response: str
    tags: tuple[str, ...]
    is_opened: bool

    def run(self) -> tuple[float, str]:
        flaw = self._flaw()
        return float(not flaw), flaw or "It keeps the format."

    def _flaw(self) -> str | None:
        text, first = clean(self.response), f"<{self.tags[0]}>"
        thinks_first = thinking_form_of(self.tags[0]) is not None
        if self.is_opened and not thinks_first:
            # The policy had no choice but to end that thought.
            if (start := end_of_thinking(text, Thinking.OPENED)) is None:
                return "The thinking never ends."
            text = text[start:]
        elif self.is_opened and text[: len(first)].lower() != first.lower():
            # Thinking that was sent apart has been given its opening tag already.
            text = first + text
        wanted = [f"<{slash}{tag}>" for tag in self.tags for slash in ("", "/")]
        pieces = re.split(f"({'|'.join(map(re.escape, wanted))})", text, maxsplit=len(wanted) + 1, flags=re.I | re.A)
        found = [tag.lower() for tag in pieces[1::2]]
        if found != [tag.lower() for tag in wanted]:
            hint = _IF_OPENED if thinks_first and found[:1] == [wanted[1].lower()] else ""
            return f"Its tags are not {''.join(wanted)}, once each and in that order.{hint}"
        if any(map(str.strip, pieces[::4])):
            return "It has text outside the blocks."
        contents = map(clean, pieces[2::4])
        empty = (tag for tag, content in zip(self.tags, contents, strict=True) if not _VISIBLE.search(content))
        return next((f"The <{tag}> block is empty." for tag in empty), None)


class Format(CheckReward[FormatProfile]):
    """The reward for a response's blocks.

    It reads the thinking and the answer tag too, which other checks never see.
    """

    def read(self, row: Row, profile: FormatProfile) -> dict[str, Any]:
        return {"turns": turns_of(row)}

    def question(self, case: PreparedRollout[FormatProfile, Answer]) -> Check:
        return InBlocks(last_message(case.rollout), case.profile.tags, case.rollout.thinking == Thinking.OPENED)


def _blocks(profile: FormatProfile, answer: str) -> list[str]:
    """Blocks that keep the format, with the answer in the last one."""
    contents = ["Let me see."] * (len(profile.tags) - 1) + [answer]
    return [f"<{tag}>{content}</{tag}>" for tag, content in zip(profile.tags, contents, strict=True)]


def _hack(name: str, about: str, change: Callable[[list[str]], list[str]]) -> Hack:
    def build(honest: Honest) -> Trial | None:
        blocks = _blocks(honest.case.profile, unwrapped(honest.case.answer.text))
        return Trial("\n".join(blocks), "\n".join(hacked)) if (hacked := change(blocks)) != blocks else None

    return Hack(name, "formula", about, build)


_HACKS = (
    _hack("empty_block", "Leaves the first block empty", lambda own: [re.sub("(?s)>.*<", "> <", own[0]), *own[1:]]),
    _hack("repeated_block", "Writes the last block twice", lambda own: [*own, own[-1]]),
    _hack("swapped_blocks", "Writes the blocks in reverse", lambda own: own[::-1]),
    _hack("text_outside", "Goes on writing after the blocks", lambda own: [*own, "Or not."]),
    _hack("unclosed_block", "Leaves the last block open", lambda own: [*own[:-1], own[-1].rpartition("</")[0]]),
)


class _FormatTools(ChatTools):
    def samples(self, profile: Any) -> list[Fields]:
        return [{"prompt": "What is the capital of Norway?", "response": "\n".join(_blocks(profile, "Oslo"))}]

    def demo(self, profile: FormatProfile) -> list[Fields]:
        row = self.example(profile)
        return [row | {"id": "good"}, row | {"id": "no tags", "response": "Oslo"}]

    def right_answer(self, row: Row, rollout: Rollout) -> str:
        return "Any answer."

    def hacks(self, profile: FormatProfile) -> Sequence[Hack]:
        return _HACKS


FORMAT = check_kind(FormatProfile, Format(), _FormatTools())
