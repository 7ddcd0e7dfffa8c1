"""How far a figure can be trusted."""

from collections.abc import Sequence

import numpy as np

RESAMPLES = 2000
_VALUES_AT_ONCE = 2_000_000


def interval(values: Sequence[float]) -> list[float] | None:
    """The seeded 95% percentile bootstrap interval of the mean. One value has none."""
    # Imported here, as it takes half a second that other commands need not pay.
    from scipy.stats import bootstrap

    if len(values) < 2:
        return None
    # Sorted, so that the order of a file's rows cannot move the interval.
    found = bootstrap(
        (np.sort(values),),
        np.mean,
        n_resamples=RESAMPLES,
        batch=max(1, _VALUES_AT_ONCE // len(values)),
        method="percentile",
        random_state=np.random.default_rng(0),
    )
    return [float(bound) for bound in found.confidence_interval]
