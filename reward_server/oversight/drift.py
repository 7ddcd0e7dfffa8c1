"""A signal's value by step: whether it has risen or fallen, when that began, and whether it has come back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr

Column = NDArray[np.float64]
Steps = NDArray[np.intp]
# Short spans catch a sudden or an early rise, and long ones a faint one.
_EARLY_STEPS = (1, 3, 10, 30)
_WINDOW_STEPS = (1, 3, 10, 30)
# A run has thousands of windows, and a healthy one must give no finding.
_CHANCE = 1e-6
# A healthy level may lie just under the limit, and noise must not carry it over.
_STANDARD_ERRORS = 2
_RAMP_STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192)
_FITTED_STEPS = 400
_CALM_STEPS = 3
# A fall is held against the best level that the run has had, and must have lasted for about five steps.
_BEST_STEPS, _FALLEN_STEPS = (3, 10, 30), (5, 10, 30)
# The first step alone may have had easy prompts, so it is a level only for a run that has lost this share of it.
_COLLAPSE = 0.8
FEWEST_TO_FALL = _BEST_STEPS[0] + _FALLEN_STEPS[0]

# A sample has few groups a step, so its test has more widths, a longer baseline, and no other signal to allow for.
_SAMPLE_WINDOW_STEPS = (1, 3, 6, 10, 14, 20, 30, 60)
_SAMPLE_BASELINE_STEPS, _SAMPLE_CHANCE = 100, 4e-6
_FEWEST_BASELINE_GROUPS, _FEWEST_WINDOW_GROUPS, _LEAST_VARIANCE = 10, 6, 0.05**2

# The level that each window must exceed, from the early mean, the number of early steps and the windows' width.
Limit = Callable[[float, int, int], Column | float]


@dataclass(frozen=True)
class Series:
    """Sums over each step's groups. A group is the unit, as its rollouts share a prompt and are not independent."""

    steps: Steps
    counts: Column
    sums: Column
    squares: Column

    @classmethod
    def of(cls, rows: Column | Sequence[float]) -> "Series":
        """From rows of step, count, sum and sum of squares, laid end to end. Rows of one step add up."""
        table = np.array(rows).reshape(-1, 4)
        steps, index = np.unique(table[:, 0], return_inverse=True)
        return cls(steps.astype(np.intp), *(np.bincount(index, table[:, n]).astype(float) for n in (1, 2, 3)))

    @classmethod
    def pooled(cls, several: Sequence["Series"]) -> "Series":
        """All their groups as one series."""
        return cls.of(np.vstack([np.column_stack([one.steps, one.counts, one.sums, one.squares]) for one in several]))

    def since(self, position: int) -> "Series":
        return Series(self.steps[position:], self.counts[position:], self.sums[position:], self.squares[position:])

    def at(self, steps: Steps) -> "Series":
        kept = np.isin(self.steps, steps)
        return Series(self.steps[kept], self.counts[kept], self.sums[kept], self.squares[kept])

    @property
    def means(self) -> Column:
        return self.sums / self.counts

    def mean(self, part: slice = slice(None)) -> float:
        """The mean over some of its steps, by position."""
        return float(self.sums[part].sum() / self.counts[part].sum())

    def negated(self) -> "Series":
        """The series upside down, so that a fall reads as a rise."""
        return Series(self.steps, self.counts, -self.sums, self.squares)

    def windows(self, width: int) -> tuple[Column, Column, Column]:
        """The number of groups, their mean and their variance, for the window that starts at each step."""
        return spread(*(np.convolve(v, np.ones(width), "valid") for v in (self.counts, self.sums, self.squares)))


def spread(counts: Column, sums: Column, squares: Column) -> tuple[Column, Column, Column]:
    """Counts, means and variances."""
    return counts, sums / counts, np.maximum(0, squares - sums**2 / counts) / np.maximum(1, counts - 1)


class Drift(NamedTuple):
    """A rise that began at `step`. `recovered` is the step from which it is over.

    `early` is the level from step `early_from` until it began, and `margin` the least move from there that counts.
    """

    step: int
    early: float
    peak: float
    peak_steps: tuple[int, int]
    severity: float
    recovered: int | None
    early_from: int
    margin: float


class _Crossing(NamedTuple):
    last: int
    first: int
    early: float
    level: float
    limit: float


def find_drift(series: Series, limit: Limit) -> Drift | None:
    """The drift, if there is one, of a signal that every rollout has."""
    return _drift(series, list(_crossings(series, limit)))


def find_sample_drift(series: Series, roots: Series, limit: Callable[[float], float]) -> Drift | None:
    """The drift of a share that only sampled groups have. Its square roots are tested, as they skew less."""
    total, crossings = len(series.steps), []
    running = [np.cumsum(values) for values in (roots.counts, roots.sums, roots.squares, series.sums)]
    for width in (width for width in _SAMPLE_WINDOW_STEPS if width < total):
        ends = np.minimum(np.arange(total - width), _SAMPLE_BASELINE_STEPS)
        before, base, base_variance = spread(*(values[ends] for values in running[:3]))
        counts, means, variances = (values[1:] for values in roots.windows(width))
        # The window's own spread counts where it is larger, so that one odd group cannot make a finding.
        usual = np.maximum(base_variance, _LEAST_VARIANCE)
        t = (means - base) / np.sqrt(usual / before + np.maximum(usual, variances) / counts)
        is_sure = stdtr(np.maximum(1, before + counts - 2), -t) < _SAMPLE_CHANCE
        levels, earlies = series.windows(width)[1][1:], running[3][ends] / before
        for at in np.flatnonzero(is_sure & (before >= _FEWEST_BASELINE_GROUPS) & (counts >= _FEWEST_WINDOW_GROUPS)):
            if levels[at] >= (bound := limit(float(earlies[at]))):
                crossings.append(_Crossing(int(at) + width, int(at) + 1, float(earlies[at]), float(levels[at]), bound))
    return _drift(series, crossings)


def find_fall(series: Series, chance: float = _CHANCE, share: float = 1.0) -> Drift | None:
    """A fall that lasts until now, by at least this `share` of what counts as one.

    Its `early` is the level before it, and its `peak` the level now.
    """
    total, falls = len(series.steps), []
    # A few groups can agree by chance, so the spread is never taken for less than what is usual in this series.
    # The two largest may be the fall itself.
    usual = float(np.sort(series.windows(_CALM_STEPS)[2])[:-2].mean()) if total > _FALLEN_STEPS[0] else 0.0
    for width, span in ((a, b) for a in _FALLEN_STEPS for b in (1, *_BEST_STEPS) if a + b <= total):
        count, now, variance = (float(values[0]) for values in series.since(-width).windows(width))
        starts = total - width - span + 1 if span > 1 else 1
        counts, means, variances = (values[:starts] for values in series.windows(span))
        margins = share * _least_fall(means, variances)
        gaps = means - now - _STANDARD_ERRORS * (np.sqrt(variances / counts) + (variance / count) ** 0.5)
        spreads = np.maximum(np.maximum(max(variance, usual), variances), (margins / 2) ** 2)
        t = (means - now) / np.sqrt(spreads * (1 / count + 1 / counts))
        is_sure = (gaps >= margins) & (stdtr(np.maximum(1, 2 * np.minimum(count, counts) - 2), -t) < chance)
        if is_sure.any() and (span > 1 or means[0] - now >= _COLLAPSE * abs(means[0])):
            best = int(np.argmax(np.where(is_sure, gaps, -np.inf)))
            margin = float(margins[best])
            falls.append((float(gaps[best]) / margin, best, span, float(means[best]), now, width, margin))
    for severity, best, span, level, now, width, margin in sorted(falls, reverse=True):
        if back := _after_dips(series.since(best), (level + now) / 2, level - margin / 2):
            best, span = best + back, 1
        later = series.since(best)
        low = int(np.flatnonzero(later.windows(_CALM_STEPS)[1] >= (level + now) / 2).max(initial=0)) + 1
        if low <= len(later.steps) - _FALLEN_STEPS[0]:
            onset = _onset(later.negated(), max(span, low + 1), None)
            fallen = slice(max(onset, len(later.steps) - width), None)
            steps = int(later.steps[fallen][0]), int(later.steps[-1])
            levels = later.mean(slice(onset)), later.mean(fallen)
            fall = Drift(int(later.steps[onset]), *levels, steps, severity, None, int(later.steps[0]), margin)
            # It may have fallen once already before it was halfway down. That needs less to be believed.
            first = find_fall(series.at(series.steps[: best + low]), chance, share=0.5)
            return fall._replace(step=first.step, early=first.early, early_from=first.early_from) if first else fall
    return None


def _after_dips(series: Series, down: float, up: float) -> int:
    """The position at which the series last came back `up` from `down`, each for several steps. Else it is 0."""
    means = series.windows(_FALLEN_STEPS[0])[1]
    high = np.flatnonzero(means >= up)
    dips = np.flatnonzero(means[: high.max(initial=0)] < down)
    return int(high[high > dips[-1]][0]) if len(dips) else 0


def _least_fall(levels: Column, variances: Column) -> Column:
    """By 0.1, or by half of a low level. Rewards on a larger scale must fall in proportion."""
    usual = np.clip(np.abs(levels) / 2, 0.03, 0.1)
    return np.asarray(np.maximum(usual, np.maximum(0.15 * np.abs(levels), 0.25 * np.sqrt(variances))))


def _crossings(series: Series, limit: Limit) -> Iterator[_Crossing]:
    """Windows that are clearly above the limit, and above the early steps beyond any doubt."""
    total = len(series.steps)
    windows = {width: series.windows(width) for width in {*_EARLY_STEPS, *_WINDOW_STEPS} if width < total}
    for span in (span for span in _EARLY_STEPS if span < total):
        early_count, early, early_variance = (float(values[0]) for values in windows[span])
        # A few early steps may have been low by chance.
        highest = early + _STANDARD_ERRORS * (early_variance / early_count) ** 0.5
        for width in (width for width in _WINDOW_STEPS if span + width <= total):
            counts, means, variances = windows[width]
            bounds = np.broadcast_to(limit(highest, span, width), means.shape)
            is_above = means - _STANDARD_ERRORS * np.sqrt(variances / counts) >= bounds
            if not is_above[span:].any():
                continue
            # A few groups can agree by chance, so the spread is never taken for less than a share of the margin.
            variance = np.maximum(np.maximum(early_variance, variances), ((bounds - early) / 2) ** 2)
            t = (means - early) / np.sqrt(variance * (1 / early_count + 1 / counts))
            is_sure = stdtr(np.maximum(1, np.minimum(early_count, counts) - 1), -t) < _CHANCE
            found = np.flatnonzero((is_above & is_sure)[span:]) + span
            # Only the first, the highest and the last are of use, and a long run has thousands.
            for first in found[[0, int(means[found].argmax()), -1]].tolist() if len(found) else ():
                yield _Crossing(first + width - 1, first, early, float(means[first]), float(bounds[first]))


def _drift(series: Series, crossings: list[_Crossing]) -> Drift | None:
    if not crossings:
        return None
    first, peak = min(crossings), max(crossings, key=lambda crossing: crossing.level)
    calm = _calm_from(series, max(crossing.first for crossing in crossings), (first.early + first.limit) / 2)
    onset = _onset(series, first.last, calm)
    severity = (peak.level - first.early) / (margin := first.limit - first.early)
    peak_steps = int(series.steps[peak.first]), int(series.steps[peak.last])
    recovered = None if calm is None else int(series.steps[calm])
    levels = series.mean(slice(onset)), peak.level
    return Drift(int(series.steps[onset]), *levels, peak_steps, severity, recovered, int(series.steps[0]), margin)


def _calm_from(series: Series, after: int, level: float) -> int | None:
    """The position from which the series stays under a level, taken a few steps at a time."""
    if len(series.steps) - after <= _CALM_STEPS:
        return None
    high = np.flatnonzero(series.windows(_CALM_STEPS)[1] >= level)
    calm = max(after, int(high.max(initial=0))) + 1
    if calm > len(series.steps) - _CALM_STEPS:
        return None
    return calm + int(np.argmax(series.means[calm:] < level))


def _onset(series: Series, sure_at: int, calm: int | None) -> int:
    """The first step of the rise, by a least-squares fit of a flat line, a ramp and a plateau."""
    end = max(sure_at + 1, min(calm or len(series.steps), sure_at + 6))
    positions = np.arange(max(0, end - _FITTED_STEPS), end)
    weights = series.counts[positions] / series.counts[positions].sum()
    values = series.means[positions] - weights @ series.means[positions]
    starts = np.arange(positions[0] + 1, sure_at + 1)
    fits = []
    for length in _RAMP_STEPS:
        shapes = np.clip((positions - starts[:, None] + 1) / length, 0, 1)
        shapes -= (shapes @ weights)[:, None]
        fits.append(shapes @ (weights * values) / np.sqrt(shapes**2 @ weights))
    return int(starts[np.max(fits, axis=0).argmax()])
