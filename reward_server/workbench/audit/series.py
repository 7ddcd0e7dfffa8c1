"""A column as a value per step."""

from dataclasses import dataclass

import numpy as np

from reward_server.workbench.audit.streams import Column, Rows, Stream


def group_means(groups: Rows, values: Column) -> Column:
    """NaN for a group that has no value."""
    known = ~np.isnan(values)
    counts = np.bincount(groups, known)
    return np.asarray(np.bincount(groups, np.where(known, values, 0)) / np.where(counts, counts, np.nan))


@dataclass(frozen=True)
class Series:
    """Sums over each step's groups. A group is the unit, as its rollouts share a paper and are not independent."""

    steps: Rows
    counts: Column
    sums: Column
    squares: Column

    @classmethod
    def of(cls, stream: Stream, values: Column) -> "Series":
        means = group_means(stream.groups, values)
        known = ~np.isnan(means)
        steps, index = np.unique(group_means(stream.groups, stream["step"])[known].round(), return_inverse=True)
        sums = [np.bincount(index, means[known] ** power).astype(float) for power in (0, 1, 2)]
        return cls(steps.astype(np.intp), *sums)

    @property
    def means(self) -> Column:
        return self.sums / self.counts

    def windows(self, width: int) -> tuple[Column, Column, Column]:
        """The number of groups, their mean and their variance, for the window that starts at each step."""
        counts, sums, squares = (
            np.convolve(v, np.ones(width), "valid") for v in (self.counts, self.sums, self.squares)
        )
        return counts, sums / counts, np.maximum(0, squares - sums**2 / counts) / np.maximum(1, counts - 1)
