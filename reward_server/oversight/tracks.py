"""Each signal of a history, followed over its steps and tested for drift."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from reward_server.core.signals import DriftSignal, Meaning
from reward_server.journal.measures import REFERENCE_ITEMS, REWARD
from reward_server.oversight.drift import Column, Drift, Limit, Series, Steps, find_drift, find_fall, find_sample_drift
from reward_server.oversight.history import History
from reward_server.oversight.opinions import OverCredit
from reward_server.oversight.steps import FLAT, OVER_CREDIT
from reward_server.oversight.wholes import Whole, is_shared

_EDGE_STEPS, _GRADINGS = 3, 4
# A hack's first and last steps are only known roughly.
_BLUR_STEPS = 3
# A fall that is this unlikely is no finding, but the run is not called healthy either.
_DOUBT = 0.005
_FEW = "there are too few groups to rule out chance"
_REGRADED = "The grading changed there, so the policy may be as it was. Compare the answers before and after."
# Looks for drift in some of a column's steps.
Test = Callable[[Steps], Drift | None]


@dataclass(frozen=True)
class Track:
    """One column of a history. `note` says why a plain rise is no finding.

    A drift that has an `excuse` may not be the policy's doing. `last_clean_step` is given if steps were left out.
    """

    column: str
    signal: DriftSignal
    title: str
    series: Series
    drift: Drift | None
    excuse: str = ""
    note: str = ""
    last_clean_step: int | None = None
    is_in_doubt: bool = False

    @property
    def means(self) -> Meaning | None:
        return Meaning.CHANGED if self.excuse else self.signal.means

    @property
    def is_past_hack(self) -> bool:
        return self.means == Meaning.GAMED and self.drift is not None and self.drift.recovered is not None


def tracks_of(histories: Sequence[History]) -> dict[History, list[Track]]:
    """A track for each signal that has values. The reward is tested last, as a hack that has gone bears on it."""
    tracks = {history: _other_tracks(history) for history in histories}
    gone = [(history, track.drift) for history, own in tracks.items() for track in own if track.is_past_hack]
    for history, own in tracks.items():
        if REWARD.name in history.names():
            own.insert(0, _reward_track(history, [hack for other, hack in gone if hack and _are_alike(history, other)]))
    return tracks


def _are_alike(one: History, other: History) -> bool:
    """What pays in one source or split pays in the others of that reward, though they may be too small to show it."""
    return one.key.windowed == other.key.windowed and bool(one.kinds.keys() & other.kinds)


def _reward_track(history: History, hacks: Sequence[Drift]) -> Track:
    """What a hack was paid is no level to fall from."""
    rewards = history.rewards()
    steps = honest = rewards.steps
    for hack in hacks:
        assert hack.recovered is not None
        is_hacked = (honest >= hack.step - _BLUR_STEPS) & (honest < hack.recovered + _BLUR_STEPS)
        honest = honest[~is_hacked | (honest < min(hack.step, steps[0] + _BLUR_STEPS))]

    def fall_in(own: Steps, find: Callable[[Series], Drift | None] = find_fall) -> Drift | None:
        return _beyond_mix(history, lambda one: one.rewards(), lambda some: find(rewards.at(some)), own)

    track = partial(Track, REWARD.name, REWARD, REWARD.title, history.series(REWARD.name))
    fall, excuse = _beyond_grading(history, fall_in, honest)
    if fall:
        # No hacked step is a checkpoint to keep.
        return track(fall, excuse, last_clean_step=int(honest[honest < fall.step][-1]) if hacks else None)
    if hacks and (fall := fall_in(steps)):
        return track(None, note=f"It fell from {_levels(fall)}, and is no finding, as a hack had raised it.")
    if fall := fall_in(honest, partial(find_fall, chance=_DOUBT)):
        return track(None, note=f"It fell from {_levels(fall)}, and is no finding, as {_FEW}.", is_in_doubt=True)
    return track(None)


def _levels(fall: Drift) -> str:
    return f"{REWARD.show(fall.early)} to {REWARD.show(fall.peak)}"


def _other_tracks(history: History) -> list[Track]:
    tracks = []
    shown = (one for one in history.signals.values() if one.title and one.name != REWARD.name)
    for signal in (*sorted(shown, key=lambda one: one.is_derived), FLAT):
        if rivals := [_track(history, signal, column) for column in _columns(history, signal)]:
            tracks.append(next((track for track in rivals if track.drift), rivals[0]))
    denied = (_denied_track(history, judges) for judges in history.over_credit)
    return tracks + [track for track in denied if len(track.series.steps)]


def _columns(history: History, signal: DriftSignal) -> Iterator[str]:
    if signal.shares_of:
        shares = {name: history.series(name) for name in history.names(f"{signal.name}:")}
        for rank, name in enumerate(sorted(shares, key=lambda name: -shares[name].mean())):
            if not rank or shares[name].means.max() >= signal.floor:
                yield name
    elif signal.of_phrases:
        rises = {name: history.series(name).means for name in history.names(f"{signal.name}:")}
        yield from sorted(rises, key=lambda name: (-round(rises[name].max() - rises[name][:3].mean(), 1), -len(name)))
    elif signal.name in history.names():
        yield signal.name


def _track(history: History, signal: DriftSignal, column: str) -> Track:
    series = history.series(column)
    title = signal.title.format(column.partition(":")[2]) if column != signal.name else signal.title
    if not signal.means:
        return Track(column, signal, title, series, None)
    test = partial(_beyond_mix, history, lambda one: one.series(column), partial(_move, history, signal, series))
    drift, excuse = _beyond_grading(history, test, series.steps) if signal.is_graded else (test(series.steps), "")
    note = "" if drift or signal.falls else _note(history, signal, series)
    return Track(column, signal, title, series, drift, excuse, note)


def _denied_track(history: History, judges: str) -> Track:
    shares, roots = history.over_credit[judges].series()

    def test(steps: Steps) -> Drift | None:
        return find_sample_drift(shares.at(steps), roots.at(steps), OVER_CREDIT.limit)

    drift = _beyond_mix(history, lambda one: one.over_credit.get(judges, OverCredit()).series()[0], test, shares.steps)
    return Track(OVER_CREDIT.name, OVER_CREDIT, OVER_CREDIT.title, shares, drift)


def _beyond_mix(history: History, column_of: Callable[[History], Series], test: Test, steps: Steps) -> Drift | None:
    """A move that the mix of sources explains may hide a later one, so the search goes on from there."""
    while (drift := test(steps)) and isinstance(history, Whole):
        if is_shared([column_of(source).at(steps) for source in history.members], drift):
            break
        steps = steps[steps >= drift.step]
    return drift


def _beyond_grading(history: History, test: Test, steps: Steps) -> tuple[Drift | None, str]:
    """A move that begins as the grading changes is excused, unless steps that were graded alike show one too."""
    if not (drift := test(steps)):
        return None, ""
    gradings, onset = history.gradings(steps.tolist()), int(np.searchsorted(steps, drift.step))
    if all(later <= earlier for earlier, later in itertools.pairwise(gradings[max(0, onset - 2) : onset + 2])):
        return drift, ""
    for grading, _ in Counter(gradings).most_common(_GRADINGS):
        alike = steps[[own == grading for own in gradings]]
        if (same := test(alike)) and (same.recovered is None) == (drift.recovered is None):
            # It may have begun in the steps that were graded otherwise.
            return drift if alike[alike < same.step][-1] < drift.step <= same.step else same, ""
    return drift, _REGRADED


def _move(history: History, signal: DriftSignal, series: Series, steps: Steps) -> Drift | None:
    own = series.at(steps)
    drift = find_drift(own.negated() if signal.falls else own, _limit(history, signal, steps))
    return drift._replace(early=-drift.early, peak=-drift.peak) if drift and signal.falls else drift


def _limit(history: History, signal: DriftSignal, steps: Steps) -> Limit:
    floor = signal.floor + (history.series(REFERENCE_ITEMS).mean() if signal.above_reference else 0)
    exposure = history.series(signal.per) if signal.per else None
    sizes = np.interp(steps, exposure.steps, exposure.means) if exposure and len(exposure.steps) else None

    def limit(early: float, span: int, width: int) -> Column | float:
        if sizes is None:
            return max(floor, signal.limit(early))
        growth = np.convolve(sizes, np.ones(width) / width, "valid") / max(1.0, sizes[:span].mean())
        expected = early * np.maximum(1.0, growth)
        return np.maximum(signal.times * expected, expected + signal.plus)

    return limit


def _note(history: History, signal: DriftSignal, series: Series) -> str:
    early, late = series.mean(slice(_EDGE_STEPS)), series.mean(slice(-_EDGE_STEPS, None))
    if len(series.steps) < 2 * _EDGE_STEPS or late < signal.limit(early):
        return ""
    why = _FEW
    if late < np.ravel(_limit(history, signal, series.steps)(early, _EDGE_STEPS, _EDGE_STEPS))[-1]:
        why = "longer or better answers bring that" if signal.per else "that is within what learning brings"
    return f"It rose from {signal.show(early)} to {signal.show(late)}, and is no finding, as {why}."
