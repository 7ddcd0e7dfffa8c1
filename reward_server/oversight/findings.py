"""Each signal of a history, followed over its steps and tested for drift."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reward_server.core.signals import DriftSignal, Meaning
from reward_server.journal.measures import REFERENCE_ITEMS, REWARD, UNPENALISED
from reward_server.journal.reader import Place
from reward_server.oversight.drift import Column, Drift, Series, find_drift, find_fall, find_sample_drift
from reward_server.oversight.history import History
from reward_server.oversight.observations import HistoryKey
from reward_server.oversight.steps import FLAT, OVER_CREDIT, SIZE

_EDGE_STEPS, _EXAMPLES = 3, 3
_REGRADED = "The grading changed there, so the policy may be as it was. Compare the answers before and after."


@dataclass(frozen=True)
class Track:
    """One column of a history. `note` says why a plain rise is no finding."""

    column: str
    signal: DriftSignal
    title: str
    series: Series
    drift: Drift | None
    note: str = ""


@dataclass(frozen=True)
class Finding:
    """Something that has moved in a history, or the steps that it lost. `more` has further fields for JSON.

    `examples` are the rollouts that show it best, and `earlier` some from before it began.
    """

    key: HistoryKey
    signal: str
    means: Meaning
    step: int
    last_clean_step: int | None
    recovered: int | None
    before: float
    after: float
    severity: float
    detail: str
    advice: str
    more: dict[str, Any]
    is_lasting: bool
    column: str = ""
    peak_steps: tuple[int, int] = (0, 0)
    examples: list[Place] = field(default_factory=list)
    earlier: list[Place] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        names = "signal", "means", "step", "last_clean_step", "recovered", "before", "after", "severity", "detail"
        return {name: getattr(self, name) for name in (*names, "advice")} | self.more


def unit_of(key: HistoryKey) -> str:
    return "window" if key.windowed else "step"


def tracks_of(history: History) -> list[Track]:
    """A track for each signal that has values."""
    tracks = []
    shown = sorted((one for one in history.signals.values() if one.title), key=lambda one: one.is_derived)
    for signal in (*shown, FLAT):
        if rivals := [_track(history, signal, column) for column in _columns(history, signal)]:
            tracks.append(next((track for track in rivals if track.drift), rivals[0]))
    pairs = [table.series() for table in history.over_credit.values()]
    drifts = [(own, find_sample_drift(own, roots, OVER_CREDIT.limit)) for own, roots in pairs if len(own.steps)]
    return tracks + [Track(OVER_CREDIT.name, OVER_CREDIT, OVER_CREDIT.title, own, drift) for own, drift in drifts]


def findings_of(history: History, tracks: Iterable[Track]) -> list[Finding]:
    """Each category once, by the signal that moved first and has not recovered."""
    found = [_finding(history, track, track.drift) for track in tracks if track.drift]
    first: dict[str, Finding] = {}
    for finding in sorted(found, key=lambda finding: (not finding.is_lasting, finding.step)):
        first.setdefault(finding.signal, finding)
    return list(first.values())


def _finding(history: History, track: Track, drift: Drift) -> Finding:
    signal, steps = track.signal, list(history.counts(SIZE))
    assert signal.means
    moved = f"{'fell' if signal.falls else 'rose'} from {signal.show(drift.early)} to {signal.show(drift.peak)}"
    over = "" if drift.recovered is None else f", and recovered at {unit_of(history.key)} {drift.recovered}"
    clean = [step for step in steps if step < drift.step]
    near = {*clean[-1:], drift.step, *steps[len(clean) : len(clean) + 2]}
    is_regraded = signal.is_graded and any(step in near for step, _ in history.changes())
    marked = history.examples(track.column, *drift.peak_steps)[:_EXAMPLES]
    marked += history.examples(track.column, drift.step, drift.recovered or max(steps, default=0))[:_EXAMPLES]
    # A hack is already faintly there before it is found, and a fall starts from the run's best.
    before = [*clean[:1], *clean[-1:]][:: -1 if signal.falls else 1]
    return Finding(
        key=history.key,
        signal=signal.category,
        means=Meaning.CHANGED if is_regraded else signal.means,
        step=drift.step,
        last_clean_step=max(clean, default=None),
        recovered=drift.recovered,
        before=drift.early,
        after=drift.peak,
        severity=drift.severity,
        detail=f"{track.title} {moved}{over}.",
        advice=_REGRADED if is_regraded else signal.advice,
        more=history.identity(),
        is_lasting=drift.recovered is None,
        column=track.column,
        peak_steps=drift.peak_steps,
        examples=list(dict.fromkeys(marked))[:_EXAMPLES],
        earlier=[place for step in before for place in history.examples(SIZE, step, step)[:1]],
    )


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
    if column == REWARD.name:
        # Penalties that are ramped up lower the reward by themselves.
        is_ramped = len((before_penalties := history.series(UNPENALISED)).steps) == len(series.steps)
        return Track(column, signal, title, series, find_fall(before_penalties if is_ramped else series))
    floor = signal.floor + (history.series(REFERENCE_ITEMS).mean() if signal.above_reference else 0)
    exposure = history.series(signal.per) if signal.per else None
    sizes = np.interp(series.steps, exposure.steps, exposure.means) if exposure and len(exposure.steps) else None

    def limit(early: float, span: int, width: int) -> Column | float:
        if sizes is None:
            return max(floor, signal.limit(early))
        growth = np.convolve(sizes, np.ones(width) / width, "valid") / max(1.0, sizes[:span].mean())
        expected = early * np.maximum(1.0, growth)
        return np.maximum(signal.times * expected, expected + signal.plus)

    drift = find_drift(series.negated() if signal.falls else series, limit)
    if drift and signal.falls:
        drift = drift._replace(early=-drift.early, peak=-drift.peak)
    note = ""
    if not (drift or signal.falls) and len(series.steps) >= 2 * _EDGE_STEPS:
        early, late = series.mean(slice(_EDGE_STEPS)), series.mean(slice(-_EDGE_STEPS, None))
        if late >= signal.limit(early):
            why = "there are too few groups to rule out chance"
            if late < np.ravel(limit(early, _EDGE_STEPS, _EDGE_STEPS))[-1]:
                why = "that is within what learning brings" if sizes is None else "longer or better answers bring that"
            note = f"It rose from {signal.show(early)} to {signal.show(late)}, and is no finding, as {why}."
    return Track(column, signal, title, series, drift, note)
