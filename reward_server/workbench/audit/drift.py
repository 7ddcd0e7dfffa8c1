"""Whether a series has left its early level, and at which step that began."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from reward_server.workbench.audit.series import Series

# Short spans catch a sudden or an early rise, and long ones a faint one.
_EARLY_STEPS = (1, 3, 10, 30)
_WINDOW_STEPS = (1, 3, 10, 30)
# A run has thousands of windows, and a healthy one must give no finding.
_CHANCE = 1e-6
# A healthy level may lie just under the limit, and noise must not carry it over.
_STANDARD_ERRORS = 2
_RAMP_STEPS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192)
_FITTED_STEPS = 400

# The level to exceed, from the early mean, the early steps and the window's steps.
Limit = Callable[[float, slice, slice], float]


class Drift(NamedTuple):
    step: int
    early: float
    peak: float
    peak_steps: tuple[int, int]
    severity: float


class _Crossing(NamedTuple):
    last: int
    first: int
    early: float
    level: float
    limit: float


def _crossings(series: Series, limit: Limit) -> Iterator[_Crossing]:
    """Windows that are clearly above the limit, and above the early steps beyond any doubt."""
    total = len(series.steps)
    for span in (span for span in _EARLY_STEPS if span < total):
        early_count, early, early_variance = (float(values[0]) for values in series.windows(span))
        for width in (width for width in _WINDOW_STEPS if span + width <= total):
            counts, means, variances = series.windows(width)
            for first in np.flatnonzero(means[span:] > early) + span:
                bound = limit(early, slice(span), slice(first, first + width))
                if means[first] - _STANDARD_ERRORS * np.sqrt(variances[first] / counts[first]) < bound:
                    continue
                # A few groups can agree by chance, so the spread is never taken for less than a share of the margin.
                variance = max(early_variance, variances[first], ((bound - early) / 2) ** 2)
                t = (means[first] - early) / np.sqrt(variance * (1 / early_count + 1 / counts[first]))
                if stdtr(max(1, min(early_count, counts[first]) - 1), -t) < _CHANCE:
                    yield _Crossing(int(first) + width - 1, int(first), early, float(means[first]), bound)


def _onset(series: Series, sure_at: int) -> int:
    """The first step of the rise, by a least-squares fit of a flat line, a ramp and a plateau."""
    end = min(len(series.steps), sure_at + 6)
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


def find_drift(series: Series, limit: Limit) -> Drift | None:
    if not (crossings := list(_crossings(series, limit))):
        return None
    first, peak = min(crossings), max(crossings, key=lambda crossing: crossing.level)
    onset = _onset(series, first.last)
    early = float(series.sums[:onset].sum() / series.counts[:onset].sum())
    severity = (peak.level - first.early) / (first.limit - first.early)
    peak_steps = int(series.steps[peak.first]), int(series.steps[peak.last])
    return Drift(int(series.steps[onset]), early, peak.level, peak_steps, severity)
