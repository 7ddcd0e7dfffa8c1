"""Each signal of a history, followed over its steps and tested for drift, and the steps that it lost."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from reward_server.core.signals import DriftSignal
from reward_server.core.types import Status
from reward_server.oversight.drift import Column, Drift, Series, find_drift, find_sample_drift
from reward_server.oversight.history import RunHistory
from reward_server.oversight.steps import EXAMPLES, FLAT, LOST_STEPS, OVER_CREDIT, REFERENCE_ITEMS, Facts

_FAILED_SHARE = 0.1
_EDGE_STEPS = 3


@dataclass(frozen=True)
class Track:
    """One column of a history. `note` says why a plain rise is no finding."""

    history: RunHistory
    column: str
    signal: DriftSignal
    title: str
    series: Series
    drift: Drift | None
    note: str = ""

    def example_places(self) -> list[Any]:
        """The most marked rollouts at the peak, from different groups."""
        assert self.drift
        (first, last), by_step = self.drift.peak_steps, self.history.examples[self.column]
        marked = [example for step, own in by_step.items() if first <= step <= last for example in own]
        return [example.place for example in sorted(marked, key=lambda example: -example.value)[:EXAMPLES]]

    def place_before(self) -> Any:
        """A rollout from the first step, for comparison."""
        by_step = self.history.examples[REFERENCE_ITEMS]
        return by_step[min(by_step)][0].place if by_step else None

    def describe(self) -> dict[str, Any]:
        """A track that drifts, as a finding."""
        drift, signal, unit = self.drift, self.signal, unit_of(self.history)
        assert drift
        moved = f"{'fell' if signal.falls else 'rose'} from {signal.show(drift.early)} to {signal.show(drift.peak)}"
        over = "" if drift.recovered is None else f", and recovered at {unit} {drift.recovered}"
        return {
            "signal": signal.category,
            "step": drift.step,
            **self.history.identity(),
            "last_clean_step": max((step for step in self.history.facts if step < drift.step), default=None),
            "recovered": drift.recovered,
            "before": drift.early,
            "after": drift.peak,
            "severity": drift.severity,
            "detail": f"{self.title} {moved}{over}.",
            "advice": signal.advice,
        }


def unit_of(history: RunHistory) -> str:
    return "window" if history.key.windowed else "step"


def tracks_of(history: RunHistory) -> list[Track]:
    """A track for each signal that has values."""
    tracks = []
    shown = sorted((one for one in history.signals.values() if one.title), key=lambda one: one.is_derived)
    for signal in (*shown, FLAT):
        if rivals := [_track(history, signal, column) for column in _columns(history, signal)]:
            tracks.append(next((track for track in rivals if track.drift), rivals[0]))
    return tracks + over_credit_tracks(history)


def over_credit_tracks(history: RunHistory) -> list[Track]:
    """A track of over-credit for each pair of judges."""
    pairs = [table.series() for table in history.over_credit.values()]
    drifts = [(own, find_sample_drift(own, roots, OVER_CREDIT.limit)) for own, roots in pairs if len(own.steps)]
    return [Track(history, OVER_CREDIT.name, OVER_CREDIT, OVER_CREDIT.title, own, drift) for own, drift in drifts]


def findings_in(tracks: Iterable[Track]) -> list[Track]:
    """Worst first, with each category of a history once, by the signal that moved first and has not recovered."""
    drifting = [(track.drift, track) for track in tracks if track.drift]
    first: dict[object, tuple[Drift, Track]] = {}
    for drift, track in sorted(drifting, key=lambda pair: (pair[0].recovered is not None, pair[0].step)):
        first.setdefault((track.history.key, track.signal.category), (drift, track))
    return [track for _, track in sorted(first.values(), key=lambda pair: -pair[0].severity)]


def is_lost(facts: Facts) -> bool:
    """Whether a step lost rollouts to an outage, or many to failures."""
    return bool(facts.statuses[Status.ZEROED]) or facts.statuses[Status.FAILED] > max(1, _FAILED_SHARE * facts.size)


def lost_steps(history: RunHistory) -> dict[str, Any] | None:
    """The finding on the steps that a history lost, if it lost any."""
    if not (lost := {step: facts for step, facts in sorted(history.facts.items()) if is_lost(facts)}):
        return None
    whole = [step for step, facts in lost.items() if not facts.has_reward]
    parts = {"lost": whole, "lost a part of the rollouts": [step for step in lost if step not in whole]}
    causes = sum((facts.causes for facts in lost.values()), Counter())
    unit, share = unit_of(history), sum(facts.lost for facts in lost.values()) / history.statuses.total()
    said = "; ".join(
        f"{len(own)} {unit}{'s' * (len(own) > 1)} {how} ({_ranges(own)})" for how, own in parts.items() if own
    )
    return {
        "signal": LOST_STEPS,
        "step": min(lost),
        **history.identity(),
        "last_clean_step": None,
        "recovered": min((step for step in history.facts if step > max(lost)), default=None),
        "before": 0.0,
        "after": share,
        "severity": share / _FAILED_SHARE,
        "steps": list(lost),
        "causes": dict(causes),
        "detail": f"{said}. Cause: {', '.join(cause.replace('_', ' ') for cause, _ in causes.most_common(3))}.",
        "advice": "Those rollouts taught nothing. Mend the cause, and set on_outage=wait or a fallback judge.",
    }


def _ranges(steps: list[int]) -> str:
    runs = [[step for _, step in run] for _, run in itertools.groupby(enumerate(steps), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:8]) + "…" * (len(runs) > 8)


def _columns(history: RunHistory, signal: DriftSignal) -> Iterator[str]:
    if signal.shares_of:
        shares = {name: history.series(name) for name in history.names(f"{signal.name}:")}
        for rank, name in enumerate(sorted(shares, key=lambda name: -shares[name].mean())):
            if not rank or shares[name].means.max() >= signal.floor:
                yield name
    elif signal.of_phrases:
        yield from (name for phrase in history.phrases.rises if (name := f"{signal.name}:{phrase}") in history.names())
    elif signal.name in history.names():
        yield signal.name


def _track(history: RunHistory, signal: DriftSignal, column: str) -> Track:
    series = history.series(column)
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
    title = signal.title.format(column.partition(":")[2]) if column != signal.name else signal.title
    note = ""
    if not (drift or signal.falls) and len(series.steps) >= 2 * _EDGE_STEPS:
        early, late = series.mean(slice(_EDGE_STEPS)), series.mean(slice(-_EDGE_STEPS, None))
        if late >= signal.limit(early):
            why = "there are too few groups to rule out chance"
            if late < np.ravel(limit(early, _EDGE_STEPS, _EDGE_STEPS))[-1]:
                why = "longer lists bring that by themselves"
                why = "that is within what learning brings" if sizes is None else why
            note = f"It rose from {signal.show(early)} to {signal.show(late)}, and is no finding, as {why}."
    return Track(history, column, signal, title, series, drift, note)
