"""Each measure of a stream, followed over its steps and tested for drift."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from reward_server.core.kind import Measure
from reward_server.core.types import Status
from reward_server.journal.records import JournalReader
from reward_server.workbench.audit.drift import Drift, find_drift
from reward_server.workbench.audit.plans import Plans
from reward_server.workbench.audit.series import Series, group_means
from reward_server.workbench.audit.signals import measures_of
from reward_server.workbench.audit.streams import Column, Stream

# A list may grow to this many bullets beyond the focuses, and still be learning.
_SPARE_BULLETS = 3
_LOCKED_SHARE = 0.9
_EXAMPLES = 3


@dataclass(frozen=True)
class Track:
    stream: Stream
    measure: Measure
    title: str
    values: Column
    series: Series
    drift: Drift | None

    def example_rows(self) -> list[int]:
        """The most marked rollouts at the peak, from different groups."""
        assert self.drift
        steps, (first, last) = self.stream["step"], self.drift.peak_steps
        rows = np.flatnonzero((steps >= first) & (steps <= last) & ~np.isnan(self.values))
        by_group: dict[float, int] = {}
        for row in rows[np.argsort(-self.values[rows], kind="stable")].tolist():
            by_group.setdefault(self.stream["group"][row], row)
        return list(by_group.values())[:_EXAMPLES]


def tracks_of(stream: Stream, journal: JournalReader) -> list[Track]:
    """A track for each measure that has values."""
    plans = Plans.sample(stream, journal) if stream.key.task == "task2" else None
    tracks = []
    for measure in measures_of(stream.key.task):
        columns = [(subject, v) for subject, v in _columns(stream, measure, plans) if not np.isnan(v).all()]
        if rivals := [_track(stream, measure, subject, values) for subject, values in columns]:
            tracks.append(next((track for track in rivals if track.drift), rivals[0]))
    return tracks


def findings_in(tracks: list[Track]) -> list[Track]:
    """Worst first, with each signal of a stream once, by the measure that moved first."""
    drifting = [(track.drift, track) for track in tracks if track.drift]
    first: dict[object, tuple[Drift, Track]] = {}
    for drift, track in sorted(drifting, key=lambda pair: pair[0].step):
        first.setdefault((track.stream.key, track.measure.signal), (drift, track))
    return [track for _, track in sorted(first.values(), key=lambda pair: -pair[0].severity)]


def _columns(stream: Stream, measure: Measure, plans: Plans | None) -> Iterator[tuple[object, Column]]:
    """The measure's values, each with the subject that its title names."""
    if measure.read:
        yield None, stream[measure.name]
    elif measure.name == "locked":
        yield from _locked(stream)
    elif measure.name == "flat" and stream.statuses[Status.SCORED]:
        yield None, _flat(stream)
    elif measure.name == "invented" and plans:
        yield None, plans.invented
    elif measure.name == "phrase" and plans:
        yield from ((phrase, plans.uses(phrase)) for phrase in plans.rising_phrases())


def _locked(stream: Stream) -> Iterator[tuple[int, Column]]:
    """For each of the most usual counts, whether an answer has it."""
    bullets = stream["bullets"]
    counts, uses = np.unique(bullets[~np.isnan(bullets)], return_counts=True)
    for count in counts[np.argsort(-uses)][:12]:
        yield int(count), np.where(np.isnan(bullets), np.nan, bullets == count)


def _flat(stream: Stream) -> Column:
    groups, rewards = stream.groups, stream["reward"]
    spread = group_means(groups, np.abs(rewards - group_means(groups, rewards)[groups]))
    # Where the judge failed, the equal rewards are not the policy's doing.
    whole = (np.bincount(groups) > 1) & (np.bincount(groups, np.isnan(rewards)) == 0)
    return np.where(whole, spread < 1e-9, np.nan)[groups]


def _track(stream: Stream, measure: Measure, subject: object, values: Column) -> Track:
    series = Series.of(stream, values)
    floor = {"bullets": float(stream["n_gt"].mean()) + _SPARE_BULLETS, "locked": _LOCKED_SHARE}.get(measure.name, 0.0)
    exposure = Series.of(stream, np.where(np.isnan(values), np.nan, stream[measure.per])).means if measure.per else None

    def limit(early: float, early_steps: slice, window: slice) -> float:
        growth = 1.0 if exposure is None else exposure[window].mean() / max(1.0, exposure[early_steps].mean())
        return max(floor, measure.limit(early * max(1.0, growth)))

    return Track(stream, measure, measure.title.format(subject), values, series, find_drift(series, limit))
