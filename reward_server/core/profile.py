"""A profile: one task, one prompt, the answer format and a penalty schedule."""

from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from reward_server.core.types import Task, digest

Count = Annotated[int, Field(ge=0, le=10**9)]
Rate = Annotated[float, Field(ge=0, le=1000)]
Share = Annotated[float, Field(ge=0, le=1)]
Words = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^:\n]+$")]


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class AnswerFormat(Options):
    tag: Annotated[str, StringConstraints(pattern=r"^[\w.-]*$")] = ""
    heading_label: Words = "Target Module"
    question_label: Words = "Research Question"
    sections: tuple[Words, ...] = ()


class Gate(Options):
    single_pair_factor: Annotated[float, Field(gt=0, le=1)] = 0.5
    require_block: bool = False
    unclosed_think: bool = False
    multiple_blocks: bool = False
    max_trailing_chars: Count | None = None
    reward: Annotated[float, Field(ge=-1000, le=0)] = 0.0


class CountPenalty(Options):
    tol: Count = 0
    base: Rate = 0.0
    step: Rate = 0.0
    cap: Rate = 0.5


class DoublingPenalty(Options):
    rule: Literal["words", "judged"] = "words"
    threshold: Share = 0.7
    rate: Rate = 0.0
    cap: Rate = 0.2


class VerbosityPenalty(Options):
    threshold: Count = 80
    rate: Rate = 0.05
    cap: Rate = 0.3


class Tier(Options):
    threshold: Count
    rate: Rate


class LengthPenalty(Options):
    answer: tuple[Tier, ...] = ()
    total: tuple[Tier, ...] = ()
    heading: Tier | None = None


class FormatPenalty(Options):
    no_block: Rate = 0.0
    missing_section: Rate = 0.0


class StandingFault(Options):
    criterion: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    share: Annotated[float, Field(gt=0, le=1)]


class Profile(Options):
    version: Count = 1
    task: Task
    prompt: str
    rule_penalties: bool = True
    binary_scoring: bool = False
    markup_weights: Literal["keywords", "uniform"] = "keywords"
    ramp_steps: Count = 0
    floor: Annotated[float, Field(ge=-1000, le=0)] = 0.0
    answer: AnswerFormat = AnswerFormat()
    gate: Gate = Gate()
    count: CountPenalty = CountPenalty()
    doubling: DoublingPenalty = DoublingPenalty()
    rq_verbosity: VerbosityPenalty = VerbosityPenalty()
    length: LengthPenalty = LengthPenalty()
    format_penalty: FormatPenalty = FormatPenalty()
    standing_fault: StandingFault | None = None

    # The loader takes these from the file's name and from the prompt.
    name: str
    prompt_label: str
    with_questions: bool

    @model_validator(mode="after")
    def _broken_format_never_wins(self) -> Self:
        if self.gate.reward > self.floor:
            raise ValueError("gate.reward is above floor, so breaking the format would pay; lower gate.reward")
        return self

    @cached_property
    def digest(self) -> str:
        return digest(self.model_dump(mode="json"))[:8]

    def without_penalties(self) -> "Profile":
        return Profile.model_validate(self.model_dump() | {"rule_penalties": False})

    def penalty_scale(self, step: int | None) -> float:
        if not self.rule_penalties:
            return 0.0
        return min(1.0, step / self.ramp_steps) if self.ramp_steps and step is not None else 1.0
