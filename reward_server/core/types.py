"""The vocabulary that every layer shares.

A *rollout* is one response of the policy with all that it is graded against. A *group* is the rollouts of one prompt.
`questions.py` has what a judge is asked and what it answers, and `kind.py` a rollout on its way to its result.
"""

import hashlib
import json
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from reward_server.client._types import Item as Item
from reward_server.client._types import Result as Result
from reward_server.core.thinking import Thinking

if TYPE_CHECKING:
    from reward_server.core.profile import Profile

Label = str | int | None
T = TypeVar("T")


class Status(StrEnum):
    """How a rollout ended."""

    SCORED = "scored"
    GATED = "gated"
    INVALID = "invalid"
    FAILED = "failed"
    ZEROED = "zeroed"


# The statuses whose reward says something about the policy.
EARNED = (Status.SCORED, Status.GATED)
# The reason on a rollout whose group did not come whole.
SHORT_GROUP = "group_incomplete"
# The reason on a response over a size limit, and its key in `Rollout.extras`.
TOO_LONG = "too_long"
# The response's length by the trainer's own tokenizer: a row's column, and a key in `Rollout.extras`.
RESPONSE_TOKENS = "response_tokens"
# The column that names a row's source, unless a mix says otherwise.
DATA_SOURCE = "data_source"
# Starts the keys in `Rollout.extras` that hold the columns which an installed reward reads.
COLUMNS = "columns:"
# Starts the keys that each hold one column, which a mix or the user's own prompt names.
ONE_COLUMN = COLUMNS + "row."


def digest(value: Any) -> str:
    """Stored in caches and journals, so its definition must not change."""
    text = value if isinstance(value, str) else json.dumps(value)
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def by_path(whole: T, parts_of: Callable[[T], Mapping[str, T]]) -> dict[str, T]:
    """A whole under "", a part under its name, and a part of a part under a path such as "outer/inner"."""
    found = {"": whole}
    for name, part in parts_of(whole).items():
        found |= {f"{name}/{path}" if path else name: one for path, one in by_path(part, parts_of).items()}
    return found


class Text(NamedTuple):
    """A long text that a group shares, hashed once. A journal's record has only the digest."""

    text: str
    digest: str

    @classmethod
    def of(cls, text: str) -> "Text":
        return cls(text, digest(text))


NO_TEXT = Text.of("")


ASSISTANT, USER, TOOL = "assistant", "user", "tool"


class Message(NamedTuple):
    """A chat message. Its thinking is at the start of `text`, and `calls` are tools' names with their arguments."""

    role: str
    text: str
    calls: tuple[tuple[str, str], ...] = ()


class Conversation(NamedTuple):
    """What the policy was asked, hashed once. A journal's record has only the digest."""

    messages: tuple[Message, ...] = ()
    digest: str = ""

    @classmethod
    def of(cls, messages: tuple[Message, ...]) -> "Conversation":
        return cls(messages, digest(messages) if messages else "")


class Criterion(NamedTuple):
    """One weighted thing that a reference looks for in an answer."""

    text: str
    weight: float

    def __repr__(self) -> str:
        # Journals and corrections name a rollout by a hash of this form.
        return f"Point(text={self.text!r}, weight={self.weight!r})"


@dataclass(frozen=True)
class Rollout:
    """A response, its profile, and what that profile's kind of reward has read from the row.

    `turns` are the response's chat messages if there is more to them than `response`, which is their last.
    `solutions` are the right answers. `extras` holds whatever else a kind needs, as JSON values.
    """

    profile: "Profile"
    response: str
    reference: tuple[Criterion, ...] = ()
    context: Text = NO_TEXT
    goal: str = ""
    conversation: Conversation = field(default_factory=Conversation)
    solutions: tuple[str, ...] = ()
    turns: tuple[Message, ...] = ()
    prompt_opened_thinking: bool | None = None
    extras: Mapping[str, Any] = field(default_factory=dict)
    id: Label = None
    group: Label = None
    split: str = "train"
    # Whether `id` is the row's own key of that name. Its other names are shared by a group.
    has_own_id: bool = field(default=False, compare=False)
    source: str = ""

    @cached_property
    def group_key(self) -> tuple[Any, ...]:
        """Equal for the rollouts of one group."""
        key = self.group, self.context.digest, self.goal, self.reference, self.conversation.digest, self.solutions
        if self.group is not None or self.conversation.digest or not self.extras:
            return key
        return *key, *(digest(columns) for name, columns in self.extras.items() if name.startswith(COLUMNS))

    @property
    def thinking(self) -> Thinking:
        """What its profile, or else its prompt, says of its thinking."""
        form = self.profile.answer
        if form.thinking == "none":
            return Thinking.NONE
        return Thinking.of(self.prompt_opened_thinking if form.thinking_opened is None else form.thinking_opened)


@dataclass(frozen=True, slots=True)
class Unusable:
    """A row that cannot become a rollout, and what to fix. `question` is its question's digest, if that can be read."""

    reason: str
    detail: str
    id: Label = None
    group: Label = None
    has_own_id: bool = False
    question: str = ""
    source: str = ""


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a request comes from."""

    lane: str = "offline"
    run: str | None = None
    step: int | None = None


@dataclass(frozen=True, slots=True)
class Prompt:
    """A prompt file. `traits` are the profile's keys that its front matter settles."""

    name: str
    task: str
    traits: Mapping[str, Any]
    purpose: str
    instructions: str
    digest: str

    @property
    def label(self) -> str:
        """The name that results carry."""
        return f"{self.name}@{self.digest[:8]}"


@dataclass(frozen=True, slots=True)
class Limits:
    """How large one rollout may be."""

    chars: int = 1_000_000
    items: int = 128
    candidates: int = 64
    messages: int = 2000


def prompt_name(rollout: Rollout) -> str:
    """Equal for the rollouts of one prompt in any step. Journals hold it, so its definition must not change."""
    return digest(ascii(rollout.group_key))[:16]


@dataclass(frozen=True, slots=True)
class Group:
    """The rollouts that share a lane, a run, a step, a split, a profile's name and a prompt.

    Its `id` is the same in every process.
    """

    id: str
    origin: Origin = field(compare=False)

    @classmethod
    def of(cls, origin: Origin, rollout: Rollout) -> "Group":
        return cls(digest([origin.lane, origin.run, origin.step, cls.within_step(rollout)])[:24], origin)

    @staticmethod
    def within_step(rollout: Rollout) -> Hashable:
        """What tells the groups of one lane, run and step apart. It is quicker to make than an id."""
        return rollout.split, rollout.profile.name, rollout.group_key
