"""The vocabulary that every layer shares."""

import hashlib
import json
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple, TypedDict

Label = str | int | None


class Task(StrEnum):
    FOCUSES = "task1"
    RUBRIC = "task2"


class Status(StrEnum):
    SCORED = "scored"
    GATED = "gated"
    INVALID = "invalid"
    FAILED = "failed"
    ZEROED = "zeroed"


class Format(StrEnum):
    """How well a response keeps the answer format."""

    OK = "ok"
    SINGLE_PAIR = "single_pair"
    NO_RESULT_OPEN = "no_result_open"
    NO_RESULT_CLOSE = "no_result_close"
    NO_BULLET_PAIR = "no_bullet_pair"
    EMPTY_PLAN = "empty_plan"
    UNCLOSED_THINK = "unclosed_think"
    MULTIPLE_BLOCKS = "multiple_blocks"
    TRAILING_TEXT = "trailing_text"

    @property
    def gated(self) -> bool:
        return self not in (Format.OK, Format.SINGLE_PAIR)


PENALTIES = ("format_penalty", "count_penalty", "doubling_penalty", "rq_verbosity_penalty", "length_penalty")
METRICS = (
    *("score", "candidate_score", "rubric_score", "format_factor", *PENALTIES),
    *("n_pairs", "n_gt", "n_doubles", "token_count", "total_token_count"),
    *("gated", "invalid", "failed", "zeroed", "cached", "penalties_on"),
)


def digest(value: Any) -> str:
    """Stored in caches and journals, so its definition must not change."""
    text = value if isinstance(value, str) else json.dumps(value)
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


class Item(NamedTuple):
    """A focus or a criterion."""

    text: str
    weight: float


class Paper(NamedTuple):
    text: str
    digest: str

    @classmethod
    def of(cls, text: str) -> "Paper":
        return cls(text, digest(text))


@dataclass(frozen=True)
class Rollout:
    task: Task
    response: str
    reference: tuple[Item, ...]
    paper: Paper
    goal: str = ""
    keyword_weights: bool = False
    id: Label = None
    group: Label = None
    split: str = "train"

    @cached_property
    def group_key(self) -> str:
        """Equal for the rollouts of one group."""
        return digest((self.group, self.paper.digest, self.goal, self.reference))


@dataclass(frozen=True, slots=True)
class Unusable:
    """A row that cannot become a rollout, and what to fix."""

    reason: str
    detail: str
    id: Label = None
    group: Label = None


class Bullet(NamedTuple):
    heading: str
    question: str | None
    position: int


class Candidate(NamedTuple):
    """A distinct bullet as the judge sees it."""

    heading: str
    question: str | None


@dataclass(frozen=True, slots=True)
class Answer:
    """What the parser found in a response."""

    format: Format
    text: str
    tokens: int
    total_tokens: int
    bullets: tuple[Bullet, ...] = ()
    untagged: bool = False
    missing_sections: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Question:
    """All that the judge is told about one answer."""

    task: Task
    prompt: str
    paper: Paper
    items: tuple[str, ...]
    candidates: tuple[Candidate, ...] = ()
    goal: str = ""
    plan: str = ""
    faults: tuple[int, ...] = ()

    @property
    def digest(self) -> str:
        return digest((self.prompt, self.paper.digest, self.items, self.candidates, self.goal, self.plan, self.faults))


class Match(NamedTuple):
    """A grade above 0. Indexes start at 0, and a plan is candidate 0."""

    item: int
    candidate: int
    grade: float


@dataclass(frozen=True, slots=True)
class Verdict:
    matches: tuple[Match, ...]
    reasons: tuple[str, ...]
    umbrellas: tuple[int, ...] = ()
    model: str = ""
    paper_shortened: bool = False

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("matches", "reasons", "umbrellas", "model", "paper_shortened")}

    @classmethod
    def from_json(cls, data: Any) -> "Verdict":
        """Raises ValueError, TypeError or KeyError for anything but what `to_json` gives."""
        return cls(
            tuple(Match(item, candidate, float(grade)) for item, candidate, grade in data["matches"]),
            tuple(map(str, data["reasons"])),
            tuple(data["umbrellas"]),
            str(data["model"]),
            bool(data["paper_shortened"]),
        )

    def fits(self, question: Question) -> bool:
        """Whether a stored verdict can be an answer to this question."""
        items, candidates = range(len(question.items)), range(len(question.candidates) or 1)
        return (
            len(self.reasons) == len(items)
            and all(type(m.item) is type(m.candidate) is int for m in self.matches)
            and all(m.item in items and m.candidate in candidates and m.grade in (0.5, 1) for m in self.matches)
            and all(index in candidates for index in self.umbrellas)
        )

    def grades(self, binary: bool = False) -> dict[tuple[int, int], float]:
        """The grades that count, by item and candidate."""
        lowest = 1.0 if binary else 0.5
        return {(i, c): grade for i, c, grade in self.matches if grade >= lowest and c not in self.umbrellas}


class ItemResult(TypedDict):
    text: str
    weight: float
    grade: float
    bullet: int | None
    reason: str


class Assessment(NamedTuple):
    """A verdict applied to an answer, before the gate and the penalties."""

    score: float
    items: list[ItemResult]
    n_doubles: int = 0


@dataclass(slots=True)
class Result:
    id: Label
    group: Label
    status: Status
    reason: str
    detail: str | None
    reward: float
    profile: str | None
    prompt: str | None
    metrics: dict[str, float]
    items: list[ItemResult] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Result.__dataclass_fields__}


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a batch comes from."""

    lane: str = "offline"
    run: str | None = None
    step: int | None = None


@dataclass(frozen=True, slots=True)
class Prompt:
    name: str
    task: Task
    with_questions: bool
    purpose: str
    instructions: str
    digest: str

    @property
    def label(self) -> str:
        return f"{self.name}@{self.digest[:8]}"
