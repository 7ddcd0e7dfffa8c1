"""A run's sources taken together, since each of many may be too small to show what has happened to them all."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import stdtr

from reward_server.oversight.drift import Column, Drift, Series
from reward_server.oversight.history import History
from reward_server.oversight.observations import INVALID, HistoryKey
from reward_server.oversight.opinions import OverCredit

ALL = "all sources"
# The move is already sure, so this is one test and not thousands.
_CHANCE = 1e-5


def whole_key(key: HistoryKey) -> HistoryKey:
    return key._replace(source=ALL)


class Whole(History):
    """A view of histories that differ only by their source. It has the signals that mean the same in all of them."""

    def __init__(self, members: Sequence[History]) -> None:
        super().__init__(whole_key(members[0].key))
        self.members, self.is_judged = members, any(one.is_judged for one in members)
        self.kinds = {kind: None for one in members for kind in one.kinds}
        signals = [signal for one in members for signal in one.signals.values() if not signal.is_derived]
        self.signals = {signal.name: signal for signal in signals}
        for name in {signal.name for signal in signals if signal != self.signals[signal.name]}:
            del self.signals[name]
        for judges, table in (pair for one in members for pair in one.over_credit.items()):
            self.over_credit.setdefault(judges, OverCredit()).elsewhere += [*table.rows(), *table.elsewhere]

    def names(self, prefix: str = "") -> list[str]:
        return list(dict.fromkeys(name for one in self.members for name in one.names(prefix)))

    def rewards(self) -> Series:
        return Series.pooled([one.rewards() for one in self.members])

    def changes(self) -> Iterator[tuple[int, str]]:
        """Sources may have profiles of their own, which come and go with them."""
        return (change for one in self.members for change in one.changes())

    def gradings(self, steps: Sequence[int]) -> list[frozenset[str]]:
        return [
            frozenset[str]().union(*own) for own in zip(*(one.gradings(steps) for one in self.members), strict=True)
        ]

    def _table(self, name: str) -> Column:
        return np.vstack([one._table(name) for one in self.members])


def wholes_of(histories: Sequence[History]) -> list[Whole]:
    alike = defaultdict(list)
    for history in (history for history in histories if history.key.task != INVALID):
        alike[whole_key(history.key)].append(history)
    return [Whole(members) for members in alike.values() if len(members) > 1]


def is_shared(sources: Sequence[Series], drift: Drift) -> bool:
    """Whether the sources have moved from their own levels, as they have not if only the mix has changed."""
    before = _sums(sources, drift.early_from, drift.step - 1)
    since = drift.step, np.inf if drift.recovered is None else drift.recovered - 1
    return any(_have_moved(before, _sums(sources, *span), drift) for span in (drift.peak_steps, since))


def _sums(sources: Sequence[Series], first: float, last: float) -> Column:
    """A row for each source: its groups, and the sum and the squares of their means."""
    parts = (one.at(one.steps[(one.steps >= first) & (one.steps <= last)]) for one in sources)
    return np.array([[one.counts.sum(), one.sums.sum(), one.squares.sum()] for one in parts])


def _have_moved(before: Column, after: Column, drift: Drift) -> bool:
    """A t-test with the sources as strata."""
    counts, sums, squares = np.stack([before, after], 1)[(before[:, 0] > 0) & (after[:, 0] > 0)].T
    if counts.shape[1] < 2:
        return False
    moves = np.diff(sums / counts, axis=0)[0] * np.sign(drift.peak - drift.early)
    weights = 1 / (1 / counts).sum(0)
    # One source's trouble is its own finding, so the source that has moved most is left out.
    weights[np.argmax(weights * moves)] = 0
    move, freedom = weights @ moves / weights.sum(), np.maximum(1, (counts - 1).sum(1))
    variance = max(*((squares - sums**2 / counts).sum(1) / freedom), (drift.margin / 2) ** 2)
    return bool(move >= drift.margin and stdtr(freedom.sum(), -move * np.sqrt(weights.sum() / variance)) < _CHANCE)
