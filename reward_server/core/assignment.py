"""One-to-one matching, by the Hungarian method."""

from numpy.typing import ArrayLike


def best_pairs(values: ArrayLike) -> list[tuple[int, int]]:
    """The (row, column) pairs with the greatest sum of values, in which no row or column comes twice."""
    # It takes as long to import as all else that a check's worker needs.
    from scipy.optimize import linear_sum_assignment

    rows, columns = linear_sum_assignment(values, maximize=True)
    return list(zip(rows.tolist(), columns.tolist(), strict=True))
