"""A measure as a value per step."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Column = NDArray[np.float64]


@dataclass(frozen=True)
class Series:
    """Sums over each step's groups. A group is the unit, as its rollouts share a prompt and are not independent."""

    steps: NDArray[np.intp]
    counts: Column
    sums: Column
    squares: Column

    @classmethod
    def of(cls, rows: "array[float] | Sequence[float]") -> "Series":
        """From rows of step, count, sum and sum of squares, laid end to end. Rows of one step add up."""
        table = np.array(rows).reshape(-1, 4)
        steps, index = np.unique(table[:, 0], return_inverse=True)
        return cls(steps.astype(np.intp), *(np.bincount(index, table[:, n]).astype(float) for n in (1, 2, 3)))

    @property
    def means(self) -> Column:
        """By step."""
        return self.sums / self.counts

    def mean(self, part: slice = slice(None)) -> float:
        """Over some of its steps, by position."""
        return float(self.sums[part].sum() / self.counts[part].sum())

    def negated(self) -> "Series":
        """So that a fall reads as a rise."""
        return Series(self.steps, self.counts, -self.sums, self.squares)

    def windows(self, width: int) -> tuple[Column, Column, Column]:
        """The number of groups, their mean and their variance, for the window that starts at each step."""
        return spread(*(np.convolve(v, np.ones(width), "valid") for v in (self.counts, self.sums, self.squares)))


def spread(counts: Column, sums: Column, squares: Column) -> tuple[Column, Column, Column]:
    """Counts, means and variances."""
    return counts, sums / counts, np.maximum(0, squares - sums**2 / counts) / np.maximum(1, counts - 1)
