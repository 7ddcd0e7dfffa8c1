"""What the judge is asked about a list, and its verdict as a table of focuses and bullets."""

import functools
import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from reward_server.core import questions, schemas
from reward_server.core.assignment import best_pairs
from reward_server.core.questions import Poolable, Verdict, tagged
from reward_server.core.schemas import GRADE, REASON, Schema, UnusableVerdict
from reward_server.core.types import Text, digest
from reward_server.core.words import content_words, without_parentheses, words
from reward_server.rewards.ablation.bullets import MAX_HEADING_CHARS, Candidate

# Grades above 0, by focus and candidate.
Grades = Mapping[tuple[int, int], float]
# A focus, a candidate and their grade. Indexes start at 0.
Match = tuple[int, int, float]
# The lowest similarities that earn 0.5 and 1. Raise the embedded judge's version if its grades change.
_HALF, _FULL = 0.35, 0.6
_GENERIC = frozenset(
    """
    alternative alternatives baseline baselines comparison comprehensive data dynamics efficiency evaluation general
    generalisation generalization hyperparameter hyperparameters optimisation optimization overall performance
    robustness sensitivity various
    """.split()  # noqa: SIM905
)


class Matches(NamedTuple):
    """A candidate among `umbrellas` earns nothing, and `factors`, if there are any, scale each candidate's grades."""

    pairs: Sequence[Match]
    umbrellas: Sequence[int] = ()
    factors: Sequence[float] = ()

    @classmethod
    def of(cls, verdict: Verdict) -> "Matches":
        """The table that a verdict holds. Where only the first candidate has grades, those are all of it."""
        details = verdict.details
        pairs = details.get("matches") or [(focus, 0, grade) for focus, grade in enumerate(verdict.grades) if grade]
        return cls(pairs, details.get("umbrellas", ()), details.get("factors", ()))

    def verdict(self, reasons: Iterable[str]) -> Verdict:
        """The table as a verdict, in which a focus has the best of its grades."""
        reasons, best = tuple(reasons), {focus: grade for focus, _, grade in sorted(self.pairs, key=lambda m: m[2])}
        details = {"matches": self.pairs, "umbrellas": self.umbrellas, "factors": self.factors}
        grades = tuple(best.get(focus, 0.0) for focus in range(len(reasons)))
        return Verdict(grades, reasons, {key: tuple(own) for key, own in details.items() if own})

    def grades(self, binary: bool = False) -> Grades:
        """The grades that count. With `binary`, only full ones do."""
        kept = {(f, c): grade for f, c, grade in self.pairs if (grade == 1 or not binary) and c not in self.umbrellas}
        if self.factors:
            return {(f, c): grade * self.factors[c] for (f, c), grade in kept.items() if self.factors[c]}
        return kept


def assign(weights: Sequence[float], grades: Grades) -> dict[int, int]:
    """The candidate for each focus that has one, maximising the sum of weight times grade."""
    if not grades:
        return {}
    values = np.zeros((len(weights), max(candidate for _, candidate in grades) + 1))
    for (focus, candidate), grade in grades.items():
        values[focus, candidate] = weights[focus] * grade
    return dict(pair for pair in best_pairs(values) if pair in grades)


@lru_cache(256)
def _opening(*shared: Any) -> str:
    """The start of the JSON list that a question's digest is of. A group shares it, and it is most of the work."""
    return json.dumps(shared).removesuffix("]")


@dataclass(frozen=True)
class ListRequest(Poolable):
    """Which of these distinct bullets match which focus?"""

    reply_key = "focuses"

    prompt: str
    paper: Text
    items: tuple[str, ...]
    candidates: tuple[Candidate, ...]
    with_specificity: bool = False

    @cached_property
    def digest(self) -> str:
        # The empty values are part of released cache keys.
        opening = _opening(self.prompt, self.paper.digest, self.items)
        return digest(f'{opening}, {json.dumps(self.candidates)}, "", "", []]')

    @property
    def size(self) -> int:
        return len(self.items)

    @property
    def width(self) -> int:
        return len(self.candidates)

    @property
    def topic(self) -> Any:
        return self.prompt, self.paper.digest, self.items

    @property
    def output_tokens(self) -> int:
        per_bullet = 60 if self.with_specificity else 40
        return max(questions.MIN_OUTPUT_TOKENS, 300 + 120 * self.size + per_bullet * self.width)

    @property
    def policy_chars(self) -> int:
        return sum(questions.escaped_size(heading + (asked or "")) for heading, asked in self.candidates)

    def message(self, shortenings: int = 0) -> str:
        lines = [tagged("paper_context", questions.halved(self.paper.text, shortenings))]
        lines += [tagged("focus", text, f' id="{n}"') for n, text in enumerate(self.items, 1)]
        for n, (heading, asked) in enumerate(self.candidates, 1):
            asked = "" if asked is None else tagged("question", asked)
            lines.append(f'<bullet id="{n}">{tagged("target", heading)}{asked}</bullet>')
        return "\n".join(lines)

    def schema(self) -> Schema:
        bullet = schemas.id_schema(self.width)
        matches = schemas.list_schema(schemas.record_schema(bullet=bullet, score=GRADE), self.width)
        focuses = schemas.rows_schema(self.size, reason=REASON, matches=matches)
        keys = {"focuses": focuses, "umbrella": schemas.list_schema(bullet, self.width)}
        if self.with_specificity:
            keys["specificity"] = schemas.rows_schema(self.width, "bullet", score=GRADE)
        return schemas.record_schema(**keys)

    def read(self, reply: dict[str, Any]) -> Verdict:
        rows = schemas.read_rows(reply, "focuses", self.size)
        matches = [(item, *graded) for item, row in enumerate(rows) for graded in self._graded(row)]
        listed = schemas.read_list(reply.get("umbrella"), "umbrella")
        umbrellas = sorted({schemas.read_index(bullet, self.width, "an id in umbrella") for bullet in listed})
        rated = schemas.read_rows(reply, "specificity", self.width, "bullet") if self.with_specificity else []
        factors = tuple(schemas.read_grade(row.get("score")) for row in rated)
        return Matches(matches, umbrellas, factors).verdict(schemas.read_reasons(rows))

    def guess(self) -> Verdict:
        return match_by_wording(self.items, [candidate.heading for candidate in self.candidates])

    def fits(self, verdict: Verdict) -> bool:
        (pairs, umbrellas, factors), candidates = Matches.of(verdict), range(self.width)
        return (
            len(verdict.grades) == self.size
            and all(candidate in candidates and grade in (0.5, 1) for _, candidate, grade in pairs)
            and all(candidate in candidates for candidate in umbrellas)
            and len(factors) in (0, self.width)
            and all(0 <= factor <= 1 for factor in factors)
        )

    def singles(self) -> list[Self]:
        return [replace(self, candidates=(candidate,)) for candidate in self.candidates]

    def pooled(self, singles: Sequence[Self]) -> Self:
        return replace(self, candidates=tuple(single.candidates[0] for single in singles))

    def split(self, verdict: Verdict) -> list[Verdict]:
        """A reason that is about another candidate is left out."""
        (pairs, umbrellas, factors), shares = Matches.of(verdict), []
        for n in range(self.width):
            own = [(focus, 0, grade) for focus, candidate, grade in pairs if candidate == n]
            about_others = {pair[0] for pair in pairs} - {pair[0] for pair in own}
            reasons = ("" if focus in about_others else reason for focus, reason in enumerate(verdict.reasons))
            shares.append(Matches(own, [0] * (n in umbrellas), factors[n : n + 1]).verdict(reasons))
        return shares

    def joined(self, shares: Sequence[Verdict]) -> Verdict:
        tables = [Matches.of(share) for share in shares]
        pairs = sorted((focus, n, grade) for n, table in enumerate(tables) for focus, _, grade in table.pairs)
        reasons = [max(column, key=bool) for column in zip(*(share.reasons for share in shares), strict=True)]
        for focus, candidate, _ in sorted(pairs, key=lambda pair: pair[2]):
            reasons[focus] = shares[candidate].reasons[focus]
        umbrellas = [n for n, table in enumerate(tables) if table.umbrellas]
        return Matches(pairs, umbrellas, [factor for table in tables for factor in table.factors]).verdict(reasons)

    def __lt__(self, other: Self) -> bool:
        return self.candidates < other.candidates

    def _graded(self, row: dict[str, Any]) -> list[tuple[int, float]]:
        if "matches" not in row:
            raise UnusableVerdict("each focus must have matches, even if the list is empty")
        grades: dict[int, float] = {}
        for match in schemas.read_objects(row["matches"], "matches"):
            grade = schemas.read_grade(match.get("score"))
            if grades.setdefault(schemas.read_index(match.get("bullet"), self.width, "a bullet id"), grade) != grade:
                raise UnusableVerdict("a bullet has two different scores for one focus")
        return sorted((bullet, grade) for bullet, grade in grades.items() if grade)


@functools.lru_cache(1024)
def _grams(text: str) -> dict[str, float]:
    """Character 4-grams of the words that carry meaning, as a unit vector."""
    all_words = words(text)
    telling = content_words(all_words)
    padded = f" {' '.join([word for word in all_words if word in telling] or all_words)} "
    counts = Counter(padded[start : start + 4] for start in range(max(1, len(padded) - 3))) if all_words else Counter()
    norm = math.hypot(*counts.values())
    return {gram: count / norm for gram, count in counts.items()}


def _similarity(one: str, other: str) -> float:
    a, b = _grams(one[:MAX_HEADING_CHARS]), _grams(other[:MAX_HEADING_CHARS])
    return math.fsum(a[gram] * b[gram] for gram in a.keys() & b.keys())


def _is_umbrella(heading: str) -> bool:
    all_words = words(without_parentheses(heading))
    return len(all_words) > 1 and max(map(len, all_words)) > 3 and content_words(all_words) <= _GENERIC


def match_by_wording(focuses: Sequence[str], headings: Sequence[str]) -> Verdict:
    """Grades each pair by its shared character 4-grams."""
    matches, reasons = [], []
    for item, focus in enumerate(focuses):
        similarities = [_similarity(focus, heading) for heading in headings]
        matches += [(item, n, 1.0 if s >= _FULL else 0.5) for n, s in enumerate(similarities) if s >= _HALF]
        reasons.append(f"The closest heading has a similarity of {max(similarities):.2f}.")
    umbrellas = tuple(n for n, h in enumerate(headings) if _is_umbrella(h) and h not in focuses)
    return Matches(matches, umbrellas).verdict(reasons)
