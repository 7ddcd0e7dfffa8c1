"""How far a figure can be trusted."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_VALUES_AT_ONCE = 2_000_000


def interval(
    values: Sequence[float], statistic: Callable[..., Any] = np.mean, resamples: int = 2000
) -> list[float] | None:
    """The seeded 95% percentile bootstrap interval of a statistic. Draws for which it is NaN are left out."""
    # Imported here, as it takes half a second that other commands need not pay.
    from scipy.stats import DegenerateDataWarning, bootstrap

    if len(values) < 2:
        return None
    with warnings.catch_warnings(action="ignore", category=DegenerateDataWarning):
        # Sorted, so that the order of a file's rows cannot move the interval.
        drawn = bootstrap(
            (np.sort(values),),
            statistic,
            n_resamples=resamples,
            batch=max(1, _VALUES_AT_ONCE // len(values)),
            method="percentile",
            random_state=np.random.default_rng(0),
        ).bootstrap_distribution
    return None if np.isnan(drawn).all() else np.nanpercentile(drawn, [2.5, 97.5]).tolist()


def of_pairs(
    pairs: Sequence[tuple[float, float]], statistic: Callable[[NDArray[np.float64]], float]
) -> list[float] | None:
    """The interval of a statistic of rows that each have two numbers."""
    rows = np.array(sorted(pairs), dtype=float)
    with np.errstate(all="ignore"):
        return interval(range(len(rows)), lambda drawn: statistic(rows[drawn]), resamples=1000)
