"""What a kind of reward asks and what it gets back: the seam between rewards and judges."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any, ClassVar, Self

from reward_server.core.schemas import Schema
from reward_server.core.types import Origin, Prompt

MIN_OUTPUT_TOKENS = 1500
# The keys under which `read` gets a reply that is no JSON: a judge's own words, and a reward model's number.
TEXT, OUTPUT = "text", "output"
_SHORTEST_HALF_CHARS = 1000


@dataclass(frozen=True, slots=True)
class Verdict:
    """What a judge or a check found: a grade, which may be any number, and a reason for each item.

    `details` are whatever more a kind of reward needs, as keys of the stored form. `shortened` says that the judge saw
    less than the whole question. `reply` is the judge's own text, which the journal keeps and caches do not.
    """

    grades: tuple[float, ...]
    reasons: tuple[str, ...]
    details: Mapping[str, Any] = field(default_factory=dict)
    model: str = ""
    shortened: bool = False
    reply: str = field(default="", compare=False)
    cached: bool = field(default=False, compare=False)

    @classmethod
    def of(cls, grades: Iterable[float]) -> "Verdict":
        return cls(given := tuple(grades), ("",) * len(given))

    @classmethod
    def joined(cls, verdicts: Sequence["Verdict"]) -> "Verdict":
        """One verdict on the items of several, in their order."""
        if len(verdicts) == 1:
            return verdicts[0]
        grades = tuple(grade for one in verdicts for grade in one.grades)
        reasons = tuple(reason for one in verdicts for reason in one.reasons)
        return cls(grades, reasons, model=verdicts[0].model, shortened=any(one.shortened for one in verdicts))

    def to_json(self) -> dict[str, Any]:
        """The stored form, whose names must not change. Each grade but 0 is a row of its item, a 0 and the grade."""
        rows = [(item, 0, grade) for item, grade in enumerate(self.grades) if grade]
        stored = {"matches": rows, "reasons": self.reasons, "umbrellas": (), "model": self.model}
        return stored | {"paper_shortened": self.shortened, **self.details}

    @classmethod
    def from_json(cls, data: Any, reply: str = "") -> "Verdict":
        """The reverse of `to_json`. Raises ValueError, TypeError or KeyError for anything else."""
        rows = [(item, column, float(grade)) for item, column, grade in data["matches"]]
        reasons, best = tuple(map(str, data["reasons"])), {row[0]: row[2] for row in sorted(rows, key=lambda r: r[2])}
        if not all(type(item) is type(column) is int and item in range(len(reasons)) for item, column, _ in rows):
            raise ValueError("a grade is for no item")
        details = {key: tuple(data[key]) for key in ("umbrellas", "factors") if data.get(key)}
        details |= {"matches": tuple(rows)} if any(column for _, column, _ in rows) else {}
        grades = tuple(best.get(item, 0.0) for item in range(len(reasons)))
        return cls(grades, reasons, details, str(data["model"]), bool(data["paper_shortened"]), reply)


class JudgeRequest(ABC):
    """All that a judge is told in one call, and how to read its reply. The code calls one a *question*.

    `prompt` is the label of the prompt file.
    """

    # The key by which the verdict is known among other JSON in a reply. A question that has none brings its own
    # instructions, and asks for no JSON.
    reply_key: ClassVar[str]
    temperature: ClassVar[float] = 0
    prompt: str

    @property
    @abstractmethod
    def digest(self) -> str:
        """Changes whenever the prompt or the message does. Cache keys rest on it."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of items to grade."""

    @property
    def topic(self) -> Any:
        """Equal for questions whose messages start alike, which a provider's prefix cache can use."""
        return self.digest

    @property
    def output_tokens(self) -> int:
        """The output tokens that the verdict may need."""
        return max(MIN_OUTPUT_TOKENS, 300 + 120 * self.size)

    @property
    def policy_chars(self) -> int:
        """How much of the message the policy wrote. No shortening touches that."""
        return 0

    @abstractmethod
    def message(self, shortenings: int = 0) -> str:
        """The data, escaped. Each shortening leaves out more of the background, as long as there is any."""

    def schema(self) -> Schema:
        """The reply's JSON Schema, if it is JSON."""
        return {}

    @abstractmethod
    def read(self, reply: dict[str, Any]) -> Verdict:
        """The verdict in a judge's reply. Raises UnusableVerdict unless it is complete."""

    @abstractmethod
    def guess(self) -> Verdict:
        """The embedded judge's verdict, from the wording alone."""

    def allows(self, grade: float) -> bool:
        return math.isfinite(grade)

    def is_lasting(self, verdict: Verdict) -> bool:
        """Whether a verdict may be cached for long. One that luck had a part in is kept only for a few minutes."""
        return True

    def fits(self, verdict: Verdict) -> bool:
        """Whether a stored verdict can be an answer to this question."""
        return len(verdict.grades) == self.size and not verdict.details and all(map(self.allows, verdict.grades))


class Poolable(JudgeRequest):
    """A question on several candidates that are graded apart, so that those of a whole group can share one call."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of candidates."""

    @abstractmethod
    def singles(self) -> Sequence[Self]:
        """A question for each candidate."""

    @abstractmethod
    def pooled(self, singles: Sequence[Self]) -> Self:
        """One question with the candidates of all these, in their order."""

    @abstractmethod
    def split(self, verdict: Verdict) -> list[Verdict]:
        """The verdict on each of `singles`, from the one on this question."""

    @abstractmethod
    def joined(self, shares: Sequence[Verdict]) -> Verdict:
        """The verdict on this question, from those on `singles`."""

    @abstractmethod
    def __lt__(self, other: Self) -> bool:
        """Pooled candidates are sorted, so that the order of arrival cannot change a question."""


@dataclass(frozen=True)
class RequestContext:
    """Who asks a question, with which prompts by their labels, and until when by the event loop's clock.

    An `optional` question is for no reward, and gets only what a budget can spare.
    """

    origin: Origin
    prompts: Mapping[str, Prompt]
    due: float
    grace: float = 0.0
    optional: bool = False

    @property
    def deadline(self) -> float:
        """When its calls end. In the `grace` after `due`, a retry of the request can still find them."""
        return self.due + self.grace

    @property
    def payer(self) -> tuple[str | None, bool]:
        """Equal for those to whom a budget gives the same answer."""
        return self.origin.run, self.optional


class Check(ABC):
    """Something to work out with no judge. If `seconds` is set, it runs in another process for at most that long.

    There it may also take `memory` MiB.
    """

    seconds: float | None = None
    memory = 1024
    size = 1

    @property
    def name(self) -> str:
        """Equal for checks that run the same code, and so break together."""
        return type(self).__name__

    @property
    @abstractmethod
    def digest(self) -> str:
        """Changes whenever the outcome could."""

    @abstractmethod
    def run(self) -> tuple[float, str]:
        """The score, and a reason for it. Raises FieldError if the row, not the answer, is at fault."""

    def load(self) -> None:  # noqa: B027
        """Imports what it needs, outside its time limit."""

    def reduced(self) -> "Check | None":
        """A small, hashable check that always has this one's outcome, and that many answers share. None if it has none.

        This and `shortcut` run in the server's own process, so their time must be bounded.
        """
        return None

    def shortcut(self) -> Verdict | None:
        """The verdict of a reduced check, where that is plain without its libraries."""
        return None

    def fits(self, verdict: Verdict) -> bool:
        """Whether a stored verdict can be this check's."""
        return len(verdict.grades) == 1 and not verdict.details

    def verdict(self) -> Verdict:
        """The outcome in the form of a judge's, so that it is stored and replayed alike."""
        score, reason = self.run()
        return Verdict((score,), (reason,))


def tagged(tag: str, text: str, attributes: str = "") -> str:
    """Text as data, which cannot forge a tag."""
    return f"<{tag}{attributes}>{_escaped(text)}</{tag}>"


def escaped_size(text: str) -> int:
    """The characters that a text takes in a message."""
    return len(_escaped(text))


def _escaped(text: str) -> str:
    # On a long text, looking for a character is thirty times quicker than replacing none.
    return escape(text, quote=False) if "&" in text or "<" in text or ">" in text else text


def halved(text: str, times: int) -> str:
    """The start of a text after halving it so often. What is short already goes altogether."""
    for _ in range(times):
        text = text[: len(text) // 2] if len(text) > _SHORTEST_HALF_CHARS else ""
    return text
