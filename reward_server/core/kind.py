"""A kind of reward: the protocol that a folder in `rewards/` fills in, and the entry that registers it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, cast

from typing_extensions import TypeVar

from reward_server.client._types import Item, Result
from reward_server.core.blocks import GATE_REASONS
from reward_server.core.faults import Failure
from reward_server.core.profile import Profile, Range
from reward_server.core.questions import Check, JudgeRequest, Verdict
from reward_server.core.rows import Row
from reward_server.core.types import Limits, Rollout, by_path

if TYPE_CHECKING:
    from reward_server.core.tools import Tools

OK = "ok"


@dataclass(frozen=True)
class Answer:
    """What a parser found in a response. `format` becomes the result's reason, and `gate` says why it is gated."""

    text: str
    tokens: int
    total_tokens: int
    format: str = OK
    gate: str | None = None
    # The metrics that need no verdict.
    counts: Mapping[str, float] = field(default_factory=dict, kw_only=True, compare=False)
    # Whether an image or another file in the response is kept from the judge.
    has_files: bool = field(default=False, kw_only=True)

    @property
    def flaw(self) -> str | None:
        """How the answer breaks the format, whether or not that gates it."""
        return self.format if self.gate else None


P = TypeVar("P", bound=Profile, default=Any)
A = TypeVar("A", bound=Answer, default=Any)


@dataclass(frozen=True, slots=True, eq=False)
class PreparedRollout(Generic[P, A]):
    """A rollout with its parsed answer and the questions to ask on it. The code calls one a *case* for short.

    `parts` are prepared rollouts in turn. Those that are ranked together have their `gathering`'s name.
    """

    kind: "Kind"
    rollout: Rollout
    profile: P
    answer: A
    questions: tuple[JudgeRequest | Check, ...] = ()
    parts: Mapping[str, "PreparedRollout"] = field(default_factory=dict)
    gathering: str = ""

    @property
    def composite(self) -> "Composite":
        """The reward of a case that has parts."""
        return cast(Composite, self.kind.reward)

    @property
    def leading(self) -> "PreparedRollout":
        """The part that stands for it, or else itself."""
        return self.parts[self.profile.lead].leading if self.profile.lead else self

    def by_path(self) -> "dict[str, PreparedRollout]":
        return by_path(self, lambda case: case.parts)


@dataclass(frozen=True, slots=True)
class ScoredRollout:
    """A result with all that led to it, whatever its status. The code calls one an *outcome* for short.

    An unusable row has no `case`. `score` is from before the factor and the penalties.
    """

    result: Result
    case: PreparedRollout | None = None
    verdicts: tuple[Verdict, ...] = ()
    score: float = 0.0
    parts: Mapping[str, "ScoredRollout"] = field(default_factory=dict)
    # The start of its judge's cache scope, which tells judges of one name apart.
    judge_scope: str = ""
    failure: Failure | None = None
    # For a late rollout, whether it had peers whose mean score it could take.
    has_peers: bool = False
    # For an unusable row, the digest of its question, which tells its group.
    question: str = ""
    # Filled in by whoever first follows it for its run.
    measures: dict[str, Any] = field(default_factory=dict, init=False, compare=False, repr=False)

    @property
    def is_for_training(self) -> bool:
        return self.case is not None and self.case.rollout.split == "train"

    def by_path(self) -> "dict[str, ScoredRollout]":
        return by_path(self, lambda outcome: outcome.parts)

    def with_parts(self) -> "list[ScoredRollout]":
        return list(self.by_path().values()) if self.parts else [self]


class Assessment(NamedTuple):
    """Verdicts applied to an answer: reward = factor * score - penalties. `metrics` may add counts."""

    score: float
    items: Sequence[Item] = ()
    penalties: Mapping[str, float] = {}
    metrics: Mapping[str, float] = {}
    factor: float = 1.0
    note: str | None = None


class Reward(ABC, Generic[P, A]):
    """How one kind of reward reads a row, asks and scores. It is pure, and the engine does all I/O."""

    def read(self, row: Row, profile: P) -> dict[str, Any]:
        """The fields of `Rollout` that this kind needs. Raises FieldError."""
        return {}

    @abstractmethod
    def parse(self, rollout: Rollout, profile: P) -> A:
        """Finds the answer in the response, and gates it."""

    @abstractmethod
    def ask(self, group: Sequence[PreparedRollout[P, A]], limits: Limits) -> Sequence[tuple[JudgeRequest | Check, ...]]:
        """The questions on each of a group's answers that passed the gate. Equal questions are asked once."""

    @abstractmethod
    def score(self, case: PreparedRollout[P, A], verdicts: Sequence[Verdict]) -> Assessment:
        """The arithmetic, from a verdict for each question. It may raise Fault, which fails this rollout."""


class Composite(Reward[P, A]):
    """A reward that is made of others. It asks nothing itself, and its one verdict holds the rewards of its parts."""

    def ask(self, group: Sequence[PreparedRollout[P, A]], limits: Limits) -> list[tuple[()]]:
        return [()] * len(group)

    @abstractmethod
    def split(self, rollout: Rollout, profile: P) -> Mapping[str, Rollout]:
        """The rollout as each part sees it."""

    @abstractmethod
    def due(self, case: PreparedRollout[P, A], done: Mapping[str, ScoredRollout]) -> Iterable[str]:
        """The parts to score next, given those that are done."""

    @abstractmethod
    def part_rewards(
        self,
        case: PreparedRollout[P, A],
        done: Mapping[str, ScoredRollout],
        range_of: Callable[[PreparedRollout], Range],
    ) -> dict[str, float] | None:
        """The reward to count for each part, with the worst for one that the rollout kept from being graded.

        None if lateness has left nothing to add up.
        """


class Default(NamedTuple):
    """How a task knows its own rows, so that they need no profile to be chosen.

    `claims` says how surely a row is one by its `key`, with 0 for not at all. `profile_for` may name another profile.
    """

    profile: str
    key: str
    claims: Callable[[Row], int]
    profile_for: Callable[[Row], str | None] = lambda _: None


class InlinePrompt(NamedTuple):
    """A kind's own prompt, where it has no file. The `ending` is added to it, and to any prompt file for the kind."""

    instructions: str
    ending: str


@dataclass(frozen=True, eq=False)
class Kind:
    """A kind of reward as it is registered. `name` is its key in KINDS, and `title` is for people."""

    name: str
    title: str
    reward: Reward
    profile_type: type[Profile]
    tools: "Tools"
    # The task whose rows and prompts it shares, if it has none of its own.
    shares_task: str | None = None
    # A key by which a profile file is of this kind with no `task`.
    marked_by: str | None = None
    # A key of its profiles that names a file beside them. The loader puts that file's text under "with_" and the key.
    file_key: str | None = None
    # For each key of a prompt's front matter, the profile's keys that each value settles. None if it has no prompts.
    prompt_keys: Mapping[str, Mapping[str, Mapping[str, Any]]] | None = None
    # A kind that has this gets a prompt and a profile of its own name.
    prompt: InlinePrompt | None = None
    default: Default | None = None
    # How it knows its own among the rows that no other kind or chosen profile takes.
    last_resort: Default | None = None
    # What it adds to a result's metrics. `score_name` is the one that holds the score before the penalties.
    score_name: str | None = None
    penalties: tuple[str, ...] = ()
    counts: tuple[str, ...] = ()
    # The reasons of its scored and gated results.
    formats: tuple[str, ...] = (OK, *GATE_REASONS)

    @property
    def task(self) -> str:
        """The name that stored profiles, metrics and JSON reports have."""
        return self.shares_task or self.name

    @property
    def metrics(self) -> tuple[str, ...]:
        return (*filter(None, [self.score_name]), *self.penalties, *self.counts)
