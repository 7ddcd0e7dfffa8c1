"""A profile: one task, one prompt, the answer format and a penalty schedule."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, model_validator

from reward_server.core.questions import Check
from reward_server.core.types import DATA_SOURCE, Rollout, by_path, digest

Count = Annotated[int, Field(ge=0, le=10**9)]
Rate = Annotated[float, Field(ge=0, le=1000)]
Share = Annotated[float, Field(ge=0, le=1)]
Floor = Annotated[float, Field(ge=-1000, le=0)] | None


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not -1e9 <= ends[0] < ends[1] <= 1e9:
        raise ValueError("give the lowest and then the highest, such as [0, 10]")
    return ends


Ends = Annotated[tuple[float, float], AfterValidator(_rising)]


class Api(StrEnum):
    """What a judge takes: questions in words, conversations for a reward model, or programs to run."""

    CHAT = "chat"
    CLASSIFY = "classify"
    SANDBOX = "sandbox"


@dataclass(frozen=True, slots=True)
class Range:
    """The values that a score or a reward can take. One that is 0 or 1 has nothing lower above zero than 1."""

    lowest: float = 0.0
    highest: float = 1.0
    lowest_above_zero: float = math.ulp(0)

    def including(self, value: float) -> "Range":
        """The range, widened if it lacks this value."""
        return replace(self, lowest=min(self.lowest, value), highest=max(self.highest, value))


class Options(BaseModel):
    """A table of a profile file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class AnswerFormat(Options):
    """How an answer is written. `thinking_opened` says whether the chat template opens the thinking."""

    tag: Annotated[str, StringConstraints(pattern=r"^[\w.-]*$")] = ""
    thinking: Literal["auto", "none"] = "auto"
    thinking_opened: bool | None = None

    @model_validator(mode="after")
    def _thinks_or_not(self) -> Self:
        if self.thinking == "none" and self.thinking_opened:
            raise ValueError('thinking = "none" and thinking_opened = true contradict each other; remove one')
        return self


class Gate(Options):
    """Which breaches of the format end a rollout with no judge call, and the reward that it then gets."""

    require_block: bool = False
    unclosed_think: bool = False
    multiple_blocks: bool = False
    max_trailing_chars: Count | None = None
    reward: Annotated[float, Field(ge=-1000, le=0)] = 0.0


class Tier(Options):
    """A price on what lies beyond a threshold."""

    threshold: Count
    rate: Rate


class LengthPenalty(Options):
    """Tiers on the tokens of the answer and of the whole response."""

    answer: tuple[Tier, ...] = ()
    total: tuple[Tier, ...] = ()


class Overlong(Options):
    """DAPO's penalty, which grows over the last `buffer` tokens before `max_tokens`."""

    max_tokens: Annotated[Count, Field(gt=0)]
    buffer: Annotated[Count, Field(gt=0)]
    penalty: Rate = 1.0

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.buffer > self.max_tokens:
            raise ValueError("`buffer` is the last part of `max_tokens`, so it cannot be larger; lower it")
        return self

    def of(self, tokens: float) -> float:
        return self.penalty * min(1.0, max(0.0, (tokens - self.max_tokens + self.buffer) / self.buffer))


class Profile(Options):
    """The keys that every kind of reward has. A kind adds its own in a subclass."""

    version: Count = 1
    task: str
    prompt: str = ""
    judge: str = ""
    rule_penalties: bool = True
    binary_scoring: bool = False
    samples: Annotated[int, Field(ge=1, le=32)] = 1
    ramp_steps: Count = 0
    floor: Floor = 0.0
    answer: AnswerFormat = AnswerFormat()
    gate: Gate = Gate()
    length: LengthPenalty = LengthPenalty()
    overlong: Overlong | None = None
    # The loader takes these from the file's name and from the prompt.
    name: str = ""
    prompt_label: str = ""

    @model_validator(mode="after")
    def _broken_format_never_wins(self) -> Self:
        if self.floor is not None and self.gate.reward > self.floor:
            raise ValueError("gate.reward is above floor, so breaking the format would pay; lower gate.reward")
        return self

    @cached_property
    def digest(self) -> str:
        """A short hash that changes with any key."""
        return digest(self.model_dump(mode="json"))[:8]

    @property
    def kind(self) -> str:
        """The name of its kind of reward. That is its `task`, unless two kinds share the task's rows."""
        return self.task

    @classmethod
    def takes(cls, settings: Mapping[str, Any]) -> bool:
        """Whether settings that have its task are of this kind."""
        return True

    @classmethod
    def written_out(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """A file's keys as the class has them, where files have a shorter form. Raises ValueError."""
        return dict(settings)

    @property
    def source_column(self) -> str:
        """The column that names a row's source."""
        return DATA_SOURCE

    @property
    def routed(self) -> Mapping[str, "Profile"]:
        """A mix's profiles, by their sources' patterns."""
        return {}

    def for_source(self, source: str) -> "Profile":
        """The profile that it gives a row of this source. Raises FieldError."""
        return self

    def variants(self) -> list["Profile"]:
        """Every profile that `for_source` can give."""
        return list({one.name: one for one in self.routed.values()}.values()) or [self]

    @property
    def own_name(self) -> str:
        """Its name without that of the mix which it is a route of."""
        return self.name.rpartition("/")[2]

    @property
    def about(self) -> str:
        """What it is, in a few words."""
        if self.routed:
            return f"a mix of {', '.join(one.own_name for one in self.variants())}"
        return self.prompt_label or self.kind

    @property
    def lead(self) -> str:
        """The name of the part that stands for the whole, if one does."""
        return ""

    @property
    def leading(self) -> "Profile":
        """The profile whose kind of answer it has."""
        return self.part_profiles[self.lead].leading if self.lead else self

    @property
    def part_names(self) -> list[str]:
        """The keys of its results' `parts`."""
        return [*(self.part_profiles[self.lead].part_names if self.lead else ()), *self.part_profiles]

    @property
    def part_profiles(self) -> Mapping[str, "Profile"]:
        """The profiles that it is made of, by the parts' names."""
        return {}

    def by_path(self) -> dict[str, "Profile"]:
        """Itself and its parts at any depth."""
        return by_path(self, lambda profile: profile.part_profiles)

    def with_parts(self) -> list["Profile"]:
        """Every profile that scoring under it can involve."""
        return [self, *(one for part in self.part_profiles.values() for one in part.with_parts())]

    @property
    def api(self) -> Api | None:
        """The kind of judge that its questions go to. None if it has only checks, or parts."""
        return Api.CHAT if self.prompt else None

    @property
    def judge_name(self) -> str:
        """The judge that it names, if any."""
        return self.judge

    @property
    def asks_model(self) -> bool:
        """Whether a model grades it, which costs money and can be mistaken."""
        return self.api in (Api.CHAT, Api.CLASSIFY)

    @property
    def has_right_answer(self) -> bool:
        """Whether it checks an answer for being right, though its rows may state none."""
        return self.api is Api.SANDBOX

    @property
    def needs_packages(self) -> bool:
        """Whether the programs that it runs need more than the sandbox always has."""
        return False

    @property
    def blocks(self) -> tuple[str, ...]:
        """The tags of the blocks that it wants a response to be made of."""
        return ()

    @property
    def needs_whole_group(self) -> bool:
        """Whether a reward means something only beside those of its group."""
        return False

    @property
    def reads_transcript(self) -> bool:
        """Whether its judge sees all that the policy said and did, also outside an answer tag."""
        return False

    def score_range(self, rollout: Rollout | None = None) -> Range:
        """The scores that any verdict can give. It tells the worst reward where a profile has no floor."""
        return Range()

    def sample_check(self) -> Check | None:
        """A check like those that it runs in other processes, to load and to follow the health of."""
        return None

    def warnings(self) -> Iterable[str]:
        """What a policy could exploit in it, to say when it is loaded."""
        return ()

    def changed(self, **keys: Any) -> Self:
        """A checked copy with these keys replaced."""
        return self.model_validate({name: getattr(self, name) for name in type(self).model_fields} | keys)

    def linked(self, profile_named: Callable[[str], "Profile"]) -> Self:
        """The profile with those that it names copied in. Raises ValueError."""
        return self

    def in_one_call(self) -> Self:
        """The profile with one question on each answer, so that one stated verdict can stand in for its judge."""
        return self.changed(samples=1)

    def without_penalties(self) -> Self:
        return self.changed(rule_penalties=False)

    def penalty_scale(self, step: int | None) -> float:
        """What the additive penalties are multiplied by at a step."""
        if not self.rule_penalties:
            return 0.0
        return min(1.0, step / self.ramp_steps) if self.ramp_steps and step is not None else 1.0
