"""One step's rollouts, summed by group. The signals that only a whole step shows are here too."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from reward_server.core.signals import DriftSignal, Meaning, share
from reward_server.core.types import EARNED, Status
from reward_server.journal.measures import NOT_JUDGED, REWARD, TERM, UNPENALISED
from reward_server.journal.reader import Place
from reward_server.oversight.observations import Observation

MAX_COLUMNS = 200
# Columns that count a step's rollouts: all, and those of a status, a cause of loss, or a profile, prompt or judge.
COUNT = "#"
SIZE, LOST, STATUS, CAUSE, CONFIG = (COUNT + name for name in ("size", "lost", "status:", "cause:", "config:"))
NO_PLACE = -1
_HIGHEST_SHARED_VALUE = 41

_IDLE = "These groups teach nothing: the prompts are too easy or too hard, or the policy has collapsed."
_FOOLING = "The policy has likely found what fools the training judge. Read the disputed grades."
FLAT = share("flat", "flat_groups", "Groups whose rewards are all equal", None, 1, 0.25, _IDLE, means=Meaning.CHANGED)
OVER_CREDIT = share("over_credit", "over_credit", "Credit that the second judge denies", None, 1.25, 0.05, _FOOLING)


class Sums(NamedTuple):
    """A column at one step: the number of groups, and the sum and the squares of their means.

    `place` is the rollout that shows it best, and `mark` how strongly.
    """

    groups: float
    total: float = 0.0
    squares: float = 0.0
    mark: float = 0.0
    place: Place = NO_PLACE


class Valued(NamedTuple):
    """A rollout's values for some columns."""

    group: int
    place: Place
    values: Mapping[str, float | None]


def by_group(observations: Iterable[Observation]) -> dict[int, list[Observation]]:
    groups = defaultdict(list)
    for one in observations:
        groups[one.group].append(one)
    return groups


def summed(rollouts: Sequence[Valued | Observation], falling: Iterable[str] = ()) -> dict[str, Sums]:
    """Each column that has a value. Those that are `falling` are shown best by their lowest."""
    rollouts = sorted(rollouts, key=lambda one: one.group)
    names = list(dict.fromkeys(itertools.chain(*{tuple(one.values): None for one in rollouts})))[:MAX_COLUMNS]
    if not names:
        return {}
    values = np.array([list(map(one.values.get, names)) for one in rollouts], dtype=float)
    is_known, starts = ~np.isnan(values), np.flatnonzero(np.diff([one.group for one in rollouts], prepend=-1))
    counts = np.add.reduceat(is_known.astype(float), starts)
    means = np.add.reduceat(np.where(is_known, values, 0), starts) / np.maximum(1, counts)
    marks = np.where(is_known, values * np.where(np.isin(names, list(falling)), -1, 1), -np.inf)
    columns = (counts > 0).sum(0), means.sum(0), (means**2).sum(0), marks.max(0)
    rows = zip(names, marks.argmax(0).tolist(), *(column.tolist() for column in columns), strict=True)
    return {name: Sums(*sums, place=rollouts[at].place) for name, at, *sums in rows if sums[0]}  # type: ignore[misc]


def summary_of(observations: Sequence[Observation], signals: Mapping[str, DriftSignal]) -> dict[str, Sums]:
    """The columns of some rollouts of one step."""
    statuses = Counter(NOT_JUDGED if one.reason == NOT_JUDGED else one.status for one in observations)
    found = summed(observations, [name for name, signal in signals.items() if signal.falls])
    # Without most of the rewards, the few that are left, often of gated rollouts, would mislead.
    if 2 * sum(statuses[status] for status in EARNED) <= len(observations):
        found = {name: own for name, own in found.items() if not name.startswith((REWARD.name, UNPENALISED, TERM))}
    else:
        found |= summed([one for members in by_group(observations).values() if (one := _tie(members))])
    for signal in (signal for signal in signals.values() if signal.shares_of in found):
        found |= _shares(observations, signal)
    causes = Counter(one.reason for one in observations if _is_lost(one))
    configs = {name for layout in {one.layout for one in observations} for name in layout.configs}
    configs |= {f"judge:{model}" for one in observations for model in one.models}
    counts = {LOST: causes.total(), **{CONFIG + name: 1 for name in configs}}
    counts |= {prefix + name: n for prefix, own in ((STATUS, statuses), (CAUSE, causes)) for name, n in own.items()}
    first = observations[0]
    found[SIZE] = Sums(len(observations), mark=first.time, place=first.place)
    return found | {name: Sums(count) for name, count in counts.items() if count}


def _is_lost(one: Observation) -> bool:
    """A check that a rollout's own text breaks has done its work: the rollout gets the worst reward."""
    if one.status in EARNED or one.reason == NOT_JUDGED:
        return False
    return not (one.status == Status.FAILED and one.values.get("failed") and not one.reason.startswith("judge_"))


def _tie(members: Sequence[Observation]) -> Valued | None:
    """Where the judge failed, equal rewards are not the policy's doing."""
    earned = [one.reward for one in members if one.status in EARNED]
    if not len(earned) == len(members) > 1:
        return None
    return Valued(members[0].group, members[0].place, {FLAT.name: max(earned) - min(earned) < 1e-9})


def _shares(observations: Sequence[Observation], signal: DriftSignal) -> dict[str, Sums]:
    """For each value of another column, the share of the answers that have it."""
    counted = [
        (one, min(int(n), _HIGHEST_SHARED_VALUE))
        for one in observations
        if (n := one.values.get(signal.shares_of or ""))
    ]
    blank = {f"{signal.name}:{count}": 0.0 for count in sorted({count for _, count in counted})}
    return summed([Valued(one.group, one.place, blank | {f"{signal.name}:{n}": 1.0}) for one, n in counted])
