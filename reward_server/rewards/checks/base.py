"""What every check has in common. A check is a kind of reward whose profile says `check = "its name"`."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Generic, TypeVar, get_args

from pydantic import Field

from reward_server.client._types import Item
from reward_server.core.blocks import Block, find_block
from reward_server.core.fields import FieldError
from reward_server.core.kind import OK, Answer, Assessment, Kind, PreparedRollout, Reward
from reward_server.core.profile import Floor, Profile, Range
from reward_server.core.questions import Check, JudgeRequest, Verdict
from reward_server.core.tokens import clean
from reward_server.core.tools import Tools
from reward_server.core.types import Limits, Rollout
from reward_server.rewards.transcript import wide_tokens

TASK = "check"
# The reason for a 0 that `otherwise` leaves as it is.
NO_FINAL_ANSWER = "It has no final answer."
Seconds = Annotated[float, Field(gt=0, le=3600)]
Mebibytes = Annotated[int, Field(ge=16, le=1 << 20)]


class CheckProfile(Profile):
    """The keys of every check. A subclass narrows `check` to a Literal of its own names."""

    check: str
    floor: Floor = None

    @classmethod
    def names(cls) -> tuple[str, ...]:
        """The values of `check` that it takes."""
        return get_args(cls.model_fields["check"].annotation)

    @classmethod
    def takes(cls, settings: Mapping[str, Any]) -> bool:
        return settings.get("check") in cls.names()

    @property
    def kind(self) -> str:
        return f"{TASK}:{self.check}"

    def score_range(self, rollout: Rollout | None = None) -> Range:
        """Most checks give 0 or 1."""
        return Range(lowest_above_zero=1.0)


P = TypeVar("P", bound=CheckProfile)


class CheckReward(Reward[P, Answer], Generic[P]):
    """A reward with one question on each answer, whose one grade is the score."""

    def parse(self, rollout: Rollout, profile: P) -> Answer:
        tag, total = profile.answer.tag, wide_tokens(whole := clean(rollout.response))
        block = find_block(rollout.response, tag, rollout.thinking, is_strict=True)
        reason, gate = block.missing or block.breach(profile.gate, tag) or (OK, None)
        tokens = total if block.text == whole else wide_tokens(block.text)
        return Answer(self.answer_in(block, profile), tokens, total, reason, gate)

    def answer_in(self, block: Block, profile: P) -> str:
        """The text to check. Of messages only the last is read, and flat text must get the same reward."""
        return block.text if profile.answer.tag else block.last_turn

    @abstractmethod
    def question(self, case: PreparedRollout[P, Answer]) -> Check | JudgeRequest:
        """What to work out for this answer."""

    def ask(
        self, group: Sequence[PreparedRollout[P, Answer]], limits: Limits
    ) -> list[tuple[Check | JudgeRequest, ...]]:
        return [(self.question(case),) for case in group]

    def score(self, case: PreparedRollout[P, Answer], verdicts: Sequence[Verdict]) -> Assessment:
        score, reason = verdicts[0].grades[0], verdicts[0].reasons[0]
        return Assessment(score, [Item(text=case.profile.own_name, weight=1.0, grade=score, reason=reason)])


def check_kind(profile_type: type[CheckProfile], reward: Reward, tools: Tools) -> Kind:
    """The entry in KINDS of a check with one name."""
    (name,) = profile_type.names()
    return Kind(f"{TASK}:{name}", "checks", reward, profile_type, tools, shares_task=TASK)


def kept(rollout: Rollout, name: str) -> Any:
    """What `read` put in `extras`. A journal's rollout has only what its own profile read. Raises FieldError."""
    if name not in rollout.extras:
        raise FieldError(f"The rollout has no `{name}`.", "no_reference")
    return rollout.extras[name]
