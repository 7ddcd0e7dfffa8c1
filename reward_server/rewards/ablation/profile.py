"""The keys of a Task 1 profile."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from reward_server.core.profile import AnswerFormat, Count, Gate, LengthPenalty, Options, Profile, Rate, Share, Tier

Words = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^:\n]+$")]


class ListFormat(AnswerFormat):
    """The labels of a bullet's two lines."""

    heading_label: Words = "Target Module"
    question_label: Words = "Research Question"


class ListGate(Gate):
    """A list of one bullet passes, and has its score multiplied by `single_pair_factor`."""

    single_pair_factor: Annotated[float, Field(gt=0, le=1)] = 0.5


class ListLengthPenalty(LengthPenalty):
    """`heading` is a tier on the words of each heading."""

    heading: Tier | None = None


class CountPenalty(Options):
    """Two schedules that add up: a price that rises with each bullet beyond `tol`, and ABForge's two flat rates."""

    tol: Count = 0
    base: Rate = 0.0
    step: Rate = 0.0
    cap: Rate = 0.5
    soft_rate: Rate = 0.0
    free_extra: Count = 1
    hard_rate: Rate = 0.0
    hard_threshold: Count = 7

    def on(self, n_pairs: int, n_gt: int) -> float:
        """The penalty on so many bullets, for so many focuses."""
        excess = max(0, n_pairs - n_gt - self.tol)
        rising = self.base * excess + self.step * excess * (excess - 1) / 2
        soft = self.soft_rate * max(0, min(n_pairs, self.hard_threshold) - n_gt - self.free_extra)
        return min(self.cap, rising + soft + self.hard_rate * max(0, n_pairs - self.hard_threshold))


class DoublingPenalty(Options):
    """The price of a heading that says again what another says."""

    rule: Literal["words", "judged"] = "words"
    threshold: Share = 0.7
    rate: Rate = 0.0
    cap: Rate = 0.2


class VerbosityPenalty(Options):
    """The price of long research questions."""

    threshold: Count = 80
    rate: Rate = 0.05
    cap: Rate = 0.3


class MatchingProfile(Profile):
    """`with_questions` and `with_specificity` come from the prompt."""

    answer: ListFormat = ListFormat()
    gate: ListGate = ListGate()
    length: ListLengthPenalty = ListLengthPenalty()
    markup_weights: Literal["keywords", "uniform"] = "keywords"
    count: CountPenalty = CountPenalty()
    doubling: DoublingPenalty = DoublingPenalty()
    rq_verbosity: VerbosityPenalty = VerbosityPenalty()
    with_questions: bool = False
    with_specificity: bool = False
