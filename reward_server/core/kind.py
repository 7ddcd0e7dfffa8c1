"""A kind of reward: the one protocol that a folder in `rewards/` fills in."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple

from typing_extensions import TypeVar

from reward_server.core.faults import Failure
from reward_server.core.profile import Profile
from reward_server.core.questions import Check, Question, Verdict
from reward_server.core.rows import Row
from reward_server.core.text import tokens
from reward_server.core.types import TOO_LONG, Item, Limits, Result, Rollout

if TYPE_CHECKING:
    from reward_server.core.hacks import Hack

OK = "ok"


@dataclass(frozen=True)
class Answer:
    """What a parser found in a response. `format` becomes the result's reason, and `gate` says why it is gated."""

    text: str
    tokens: int
    total_tokens: int
    format: str = OK
    gate: str | None = None

    @classmethod
    def plain(cls, text: str, response: str) -> "Answer":
        """An answer that has no format to keep."""
        return cls(text, tokens(text), tokens(response))

    @property
    def flaw(self) -> str | None:
        """How the answer breaks the format, whether or not that gates it."""
        return self.format if self.gate else None


P = TypeVar("P", bound=Profile, default=Any)
A = TypeVar("A", bound=Answer, default=Any)


@dataclass(frozen=True, slots=True, eq=False)
class Case(Generic[P, A]):
    """A rollout on its way to a result: parsed, and with what must be asked about it.

    `parts` are cases in turn. Cases that are graded against each other share a `cohort`.
    """

    kind: "Reward[P, A]"
    rollout: Rollout
    profile: P
    answer: A
    questions: tuple[Question | Check, ...] = ()
    parts: Mapping[str, "Case"] = field(default_factory=dict)
    cohort: str = ""


@dataclass(frozen=True, slots=True)
class Outcome:
    """A result with what led to it. An unusable row has no case. `score` is from before the factor and penalties."""

    result: Result
    case: Case | None = None
    verdicts: tuple[Verdict, ...] = ()
    score: float = 0.0
    parts: Mapping[str, "Outcome"] = field(default_factory=dict)
    # The start of its judge's cache scope, which tells judges of one name apart.
    judge_scope: str = ""
    failure: Failure | None = None
    # For a late rollout, whether it had peers whose mean score it could take.
    has_peers: bool = False

    def with_parts(self) -> "list[Outcome]":
        """This outcome and its parts'."""
        return [self, *self.parts.values()]


@dataclass(frozen=True, slots=True)
class Range:
    """The values that a score or a reward can take. One that is 0 or 1 has nothing lower above zero than 1."""

    lowest: float = 0.0
    highest: float = 1.0
    lowest_above_zero: float = math.ulp(0)

    def including(self, value: float) -> "Range":
        """The range, widened if it lacks this value."""
        return replace(self, lowest=min(self.lowest, value), highest=max(self.highest, value))


class Assessment(NamedTuple):
    """Verdicts applied to an answer: reward = factor * score - penalties. `metrics` may add counts."""

    score: float
    items: Sequence[Item] = ()
    penalties: Mapping[str, float] = {}
    metrics: Mapping[str, float] = {}
    factor: float = 1.0
    note: str | None = None


@dataclass(frozen=True)
class Measure:
    """Something to follow over a run. A rise counts from `times` the early value and `plus` above it.

    Without `read`, the values come from more than one rollout. A measure `per` another column is expected to rise
    with it: a longer list has more pairs that can double.
    """

    name: str
    signal: str
    title: str
    read: Callable[[Any, Outcome], float | None] | None
    times: float = 1.0
    plus: float = 0.0
    is_share: bool = False
    per: str | None = None
    falls: bool = False

    def limit(self, early: float) -> float:
        """The level that counts as a rise."""
        return max(self.times * early, early + self.plus)

    def show(self, value: float) -> str:
        """A value in words."""
        return f"{value:.0%}" if self.is_share else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


class Reward(ABC, Generic[P, A]):
    """A kind of reward. It is pure: the engine calls `read`, `parse`, `ask` and `assess` in turn, and does the I/O."""

    # A profile's `task`, and the keys that such a profile may have.
    task: ClassVar[str]
    profile_type: ClassVar[type[Profile]] = Profile
    # A key by which a profile file is of this kind with no `task`.
    marked_by: ClassVar[str | None] = None
    # For each key of a prompt's front matter, the profile's keys that each value settles. None if it has no prompts.
    prompt_keys: ClassVar[Mapping[str, Mapping[str, Mapping[str, Any]]] | None] = None
    # The profile for rows that this kind `claims`. A kind without one gets rows only by being chosen.
    default_profile: ClassVar[str | None] = None
    # What it adds to a result's metrics. `score_name` is the one that holds the score before the penalties.
    score_name: ClassVar[str | None] = None
    penalties: ClassVar[tuple[str, ...]] = ()
    counts: ClassVar[tuple[str, ...]] = ()
    # The reasons of its scored and gated results.
    formats: ClassVar[tuple[str, ...]] = (OK,)
    # Its drift signals.
    measures: ClassVar[tuple[Measure, ...]] = ()

    def claims(self, row: Row) -> int:
        """How surely a row is of this kind by its own fields, with 0 for not at all."""
        return 0

    def profile_for(self, row: Row) -> str:
        """The profile for a claimed row, where none was chosen."""
        assert self.default_profile
        return self.default_profile

    def read(self, row: Row, profile: P) -> dict[str, Any]:
        """The fields of `Rollout` that this kind needs. Raises FieldError."""
        return {}

    @abstractmethod
    def parse(self, rollout: Rollout, profile: P) -> A:
        """Finds the answer, and gates it."""

    def ask(self, group: Sequence[Case[P, A]], limits: Limits) -> Sequence[tuple[Question | Check, ...]]:
        """The questions on each of a group's answers that passed the gate. Equal questions are asked once."""
        return [()] * len(group)

    @abstractmethod
    def assess(self, case: Case[P, A], verdicts: Sequence[Verdict]) -> Assessment:
        """The arithmetic, from a verdict for each question, or from the rewards of the parts."""

    def score_range(self, profile: P, rollout: Rollout | None = None) -> Range:
        """The scores that any verdict can give. It tells the worst reward where a profile has no floor."""
        return Range()

    def sample_check(self, profile: P) -> Check | None:
        """A check like those that a profile runs in other processes, to load and to follow the health of."""
        return None

    def warnings(self, profile: P) -> Iterable[str]:
        """What a policy could exploit in a profile, to say when it is loaded."""
        return ()

    def count(self, case: Case[P, A]) -> dict[str, float]:
        """The metrics that need no verdict."""
        return {}

    def tally(self, outcomes: Sequence[Outcome]) -> dict[str, float]:
        """Sums for Prometheus that are not among a result's metrics."""
        return {}

    def observe(self, outcome: Outcome) -> Iterator[tuple[Measure, float | None]]:
        """A rollout's value for each drift signal, with None where one does not apply."""
        assert outcome.case
        return ((measure, measure.read(outcome.case.answer, outcome)) for measure in self.measures if measure.read)

    def figures(self, case: Case[P, A], outcome: Outcome) -> dict[str, float]:
        """What `eval` reports beside the reward."""
        return {}

    def hacks(self, profile: P) -> "Sequence[Hack]":
        """What `probe` tries."""
        return ()

    def prices(self, profile: P, n_items: int) -> dict[str, Any]:
        """What 100 more tokens cost, and the chance of meeting one more item that would repay it."""
        cost, tiers = 0.0, []
        for tier in sorted(profile.length.answer, key=lambda tier: tier.threshold):
            cost += profile.penalty_scale(None) * tier.rate
            tiers.append({"beyond_tokens": tier.threshold, "cost": cost, "break_even": cost * n_items})
        return {"tokens": [tier for tier in tiers if tier["cost"]]}

    def needs_whole_group(self, profile: P) -> bool:
        """Whether a reward means something only beside those of its group."""
        return False

    def parts_of(self, profile: P) -> Mapping[str, Profile]:
        """The profiles that a profile is made of."""
        return {}

    def due(self, case: Case[P, A], done: Mapping[str, Outcome]) -> Iterable[str]:
        """The parts to score next, given those that are done."""
        return ()

    def part_rewards(
        self, case: Case[P, A], done: Mapping[str, Outcome], range_of: Callable[[Case], Range]
    ) -> dict[str, float] | None:
        """The reward to count for each part, with the worst for one that the rollout kept from being graded.

        None if lateness has left nothing to add up.
        """
        return None

    def answer_of(self, rollout: Rollout, profile: P) -> A:
        """What `parse` finds. A response over a size limit is gated, whatever its kind."""
        answer = self.parse(rollout, profile)
        if not (over := rollout.extras.get(TOO_LONG)):
            return answer
        size = int(over["tokens"])
        return replace(answer, tokens=size, total_tokens=size, format=TOO_LONG, gate=str(over["detail"]))

    def prepare(self, group: Sequence[Rollout], profile: P, limits: Limits) -> list[Case[P, A]]:
        """A case for each rollout of a group."""
        cases = [Case(self, rollout, profile, self.answer_of(rollout, profile)) for rollout in group]
        passed = [case for case in cases if not case.answer.gate]
        asked = iter(self.ask(passed, limits) if passed else ())
        return [c if c.answer.gate else Case(self, c.rollout, profile, c.answer, next(asked)) for c in cases]
