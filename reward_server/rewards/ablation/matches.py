"""A verdict on a list as a table of focuses and bullets, and the best one-to-one assignment in it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from reward_server.core.questions import Verdict

# Grades above 0, by focus and candidate.
Grades = Mapping[tuple[int, int], float]
# A focus, a candidate and their grade. Indexes start at 0.
Match = tuple[int, int, float]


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
    focuses, candidates = linear_sum_assignment(values, maximize=True)
    return dict(pair for pair in zip(focuses.tolist(), candidates.tolist(), strict=True) if pair in grades)
