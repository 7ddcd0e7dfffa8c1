"""One-to-one assignment of bullets to focuses."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

Grades = Mapping[tuple[int, int], float]


def assign(weights: Sequence[float], grades: Grades) -> dict[int, int]:
    """The candidate for each focus that has one, maximising the sum of weight times grade."""
    if not grades:
        return {}
    values = np.zeros((len(weights), max(candidate for _, candidate in grades) + 1))
    for (focus, candidate), grade in grades.items():
        values[focus, candidate] = weights[focus] * grade
    focuses, candidates = linear_sum_assignment(values, maximize=True)
    return dict(pair for pair in zip(focuses.tolist(), candidates.tolist(), strict=True) if pair in grades)
