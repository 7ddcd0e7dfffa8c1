"""What a kind of reward asks and what it gets back: the seam between rewards and judges."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any, ClassVar, NamedTuple

from reward_server.core.fields import well_formed

MIN_OUTPUT_TOKENS = 1500
SHORTENED_PAPER = "The judge saw a shortened paper, as the whole did not fit."
_MAX_REASON_CHARS = 600
_SHORTEST_HALF_CHARS = 1000

Schema = dict[str, Any]
# Grades above 0, by item and candidate.
Grades = dict[tuple[int, int], float]


class Match(NamedTuple):
    """A grade above 0 for a candidate on an item. Indexes start at 0, and an answer graded whole is candidate 0."""

    item: int
    candidate: int
    grade: float


@dataclass(frozen=True, slots=True)
class Verdict:
    """A judge's grades, with a reason per item.

    A `void` candidate earns nothing, and `factors`, if any, scale each candidate's grades. `shortened` says that the
    judge saw less than the whole question. `reply` is the judge's own text, which the journal keeps and caches do not.
    """

    matches: tuple[Match, ...]
    reasons: tuple[str, ...]
    void: tuple[int, ...] = ()
    model: str = ""
    shortened: bool = False
    factors: tuple[float, ...] = ()
    reply: str = field(default="", compare=False)

    def to_json(self) -> dict[str, Any]:
        """The stored form, whose names must not change."""
        stored = {"matches": self.matches, "reasons": self.reasons, "umbrellas": self.void, "model": self.model}
        return stored | {"paper_shortened": self.shortened} | ({"factors": self.factors} if self.factors else {})

    @classmethod
    def from_json(cls, data: Any, reply: str = "") -> "Verdict":
        """Raises ValueError, TypeError or KeyError for anything but what `to_json` gives."""
        return cls(
            tuple(Match(item, candidate, float(grade)) for item, candidate, grade in data["matches"]),
            tuple(map(str, data["reasons"])),
            tuple(data["umbrellas"]),
            str(data["model"]),
            bool(data["paper_shortened"]),
            tuple(map(float, data.get("factors", ()))),
            reply,
        )

    def grades(self, binary: bool = False) -> Grades:
        """The grades that count. With `binary`, only full ones do."""
        kept = {(i, c): grade for i, c, grade in self.matches if (grade == 1 or not binary) and c not in self.void}
        if self.factors:
            return {(i, c): grade * self.factors[c] for (i, c), grade in kept.items() if self.factors[c]}
        return kept


class UnusableVerdict(Exception):
    """Says what is wrong, in words for the judge. It never quotes the reply."""


class Question(ABC):
    """All that a judge is told in one call, and how to read its reply. `prompt` is the prompt's label."""

    # The key by which the verdict is known among other JSON in a reply.
    reply_key: ClassVar[str]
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
    def width(self) -> int:
        """The number of candidates."""
        return 1

    @property
    def topic(self) -> Any:
        """Equal for questions whose messages start alike, which a provider's prefix cache can use."""
        return self.digest

    @property
    def output_tokens(self) -> int:
        """Room for the verdict."""
        return max(MIN_OUTPUT_TOKENS, 300 + 120 * self.size)

    @property
    def policy_chars(self) -> int:
        """How much of the message the policy wrote. No shortening touches that."""
        return 0

    @abstractmethod
    def message(self, shortenings: int = 0) -> str:
        """The data, escaped. Each shortening leaves out more of the background, as long as there is any."""

    @abstractmethod
    def schema(self) -> Schema:
        """The reply's JSON Schema."""

    @abstractmethod
    def read(self, reply: dict[str, Any]) -> Verdict:
        """Raises UnusableVerdict unless the reply is complete."""

    @abstractmethod
    def guess(self) -> Verdict:
        """The embedded judge's verdict, from the wording alone."""

    def allows(self, grade: float) -> bool:
        """Whether a grade above 0 is on the scale."""
        return grade in (0.5, 1)

    def fits(self, verdict: Verdict) -> bool:
        """Whether a stored verdict can be an answer to this question."""
        items, candidates = range(self.size), range(self.width)
        return (
            len(verdict.reasons) == len(items)
            and all(type(m.item) is type(m.candidate) is int for m in verdict.matches)
            and all(m.item in items and m.candidate in candidates and self.allows(m.grade) for m in verdict.matches)
            and all(index in candidates for index in verdict.void)
            and len(verdict.factors) in (0, self.width)
            and all(0 <= factor <= 1 for factor in verdict.factors)
        )

    def singles(self) -> "list[Question]":
        """A question per candidate, if those can be pooled with others of the same topic."""
        return []

    def pooled(self, singles: "Sequence[Question]") -> "Question":
        """One question with the candidates of all these, in their order."""
        raise NotImplementedError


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

    def fits(self, verdict: Verdict) -> bool:
        """Whether a stored verdict can be this check's."""
        return len(verdict.reasons) == 1 and all(match[:2] == (0, 0) for match in verdict.matches)

    def verdict(self) -> Verdict:
        """The outcome in the form of a judge's, so that it is stored and replayed alike."""
        score, reason = self.run()
        return Verdict((Match(0, 0, score),) if score else (), (reason,))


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


def record_schema(**properties: Any) -> Schema:
    """An object with just these keys."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def id_schema(count: int) -> Schema:
    """An id from 1 to `count`."""
    return {"type": "integer", "enum": list(range(1, count + 1))}


def list_schema(items: Schema, most: int) -> Schema:
    """A list that may be empty."""
    return {"type": "array", "items": items, "maxItems": most}


def rows_schema(count: int, id_key: str = "id", **properties: Any) -> Schema:
    """A list with a row for each id."""
    return list_schema(record_schema(**{id_key: id_schema(count)}, **properties), count) | {"minItems": count}


REASON: Schema = {"type": "string"}
GRADE: Schema = {"type": "number", "enum": [0, 0.5, 1]}


def read_list(value: Any, name: str) -> list[Any]:
    """Null is the empty list."""
    if value is not None and not isinstance(value, list):
        raise UnusableVerdict(f"{name} must be a list")
    return value or []


def read_objects(value: Any, name: str) -> list[dict[str, Any]]:
    """A list of objects."""
    entries = read_list(value, name)
    if not all(isinstance(entry, dict) for entry in entries):
        raise UnusableVerdict(f"{name} must be a list of objects")
    return entries


def read_rows(reply: dict[str, Any], key: str, count: int, id_key: str = "id") -> list[dict[str, Any]]:
    """A list that has every id exactly once, in the order of the ids."""
    rows = read_objects(reply.get(key), key)
    by_index = {read_index(row.get(id_key), count, f"an id in {key}"): row for row in rows}
    if not len(rows) == len(by_index) == count:
        raise UnusableVerdict(f"{key} must have each {id_key} from 1 to {count} exactly once")
    return [by_index[index] for index in range(count)]


def read_reasons(rows: Sequence[dict[str, Any]]) -> tuple[str, ...]:
    """A missing reason spoils no grade."""
    reasons = [row.get("reason") for row in rows]
    return tuple(well_formed(reason[:_MAX_REASON_CHARS]) if isinstance(reason, str) else "" for reason in reasons)


def read_number(value: Any) -> float | None:
    """A number, also from text."""
    try:
        return None if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def read_index(value: Any, count: int, name: str) -> int:
    """An id that counts from 1, as an index."""
    number = read_number(value)
    if number is None or not number.is_integer() or not 1 <= number <= count:
        raise UnusableVerdict(f"{name} is not a whole number from 1 to {count}")
    return int(number) - 1


def read_grade(value: Any) -> float:
    """0, 0.5 or 1."""
    number = read_number(value)
    if number is None or number not in (0, 0.5, 1):
        raise UnusableVerdict("a score is not 0, 0.5 or 1")
    return number
