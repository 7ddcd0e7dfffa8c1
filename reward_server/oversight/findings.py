"""Each measure of a stream, followed over its steps and tested for drift, and the steps that it lost."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from reward_server.core.signals import Measure
from reward_server.core.types import Status
from reward_server.oversight.drift import Column, Drift, Series, find_drift, find_sample_drift
from reward_server.oversight.steps import EXAMPLES, FLAT, LOST_STEPS, OVER_CREDIT, REFERENCE_ITEMS, Facts
from reward_server.oversight.streams import Stream

_FAILED_SHARE = 0.1
_EDGE_STEPS = 3


@dataclass(frozen=True)
class Track:
    """One column of a stream. `note` says why a plain rise is no finding."""

    stream: Stream
    column: str
    measure: Measure
    title: str
    series: Series
    drift: Drift | None
    note: str = ""

    def example_places(self) -> list[Any]:
        """The most marked rollouts at the peak, from different groups."""
        assert self.drift
        (first, last), by_step = self.drift.peak_steps, self.stream.examples[self.column]
        marked = [example for step, own in by_step.items() if first <= step <= last for example in own]
        return [example.place for example in sorted(marked, key=lambda example: -example.value)[:EXAMPLES]]

    def place_before(self) -> Any:
        """A rollout from the first step, for comparison."""
        by_step = self.stream.examples[REFERENCE_ITEMS]
        return by_step[min(by_step)][0].place if by_step else None

    def describe(self) -> dict[str, Any]:
        """A track that drifts, as a finding."""
        drift, measure, unit = self.drift, self.measure, unit_of(self.stream)
        assert drift
        moved = f"{'fell' if measure.falls else 'rose'} from {measure.show(drift.early)} to {measure.show(drift.peak)}"
        over = "" if drift.recovered is None else f", and recovered at {unit} {drift.recovered}"
        return {
            "signal": measure.signal,
            "step": drift.step,
            **self.stream.identity(),
            "last_clean_step": max((step for step in self.stream.facts if step < drift.step), default=None),
            "recovered": drift.recovered,
            "before": drift.early,
            "after": drift.peak,
            "severity": drift.severity,
            "detail": f"{self.title} {moved}{over}.",
            "advice": measure.advice,
        }


def unit_of(stream: Stream) -> str:
    """What its steps are called."""
    return "window" if stream.key.windowed else "step"


def tracks_of(stream: Stream) -> list[Track]:
    """A track for each measure that has values."""
    tracks = []
    shown = sorted((one for one in stream.measures.values() if one.title), key=lambda one: one.is_derived)
    for measure in (*shown, FLAT):
        if rivals := [_track(stream, measure, column) for column in _columns(stream, measure)]:
            tracks.append(next((track for track in rivals if track.drift), rivals[0]))
    return tracks + over_credit_tracks(stream)


def over_credit_tracks(stream: Stream) -> list[Track]:
    """One for each pair of judges."""
    pairs = [table.series() for table in stream.over_credit.values()]
    drifts = [(own, find_sample_drift(own, roots, OVER_CREDIT.limit)) for own, roots in pairs if len(own.steps)]
    return [Track(stream, OVER_CREDIT.name, OVER_CREDIT, OVER_CREDIT.title, own, drift) for own, drift in drifts]


def findings_in(tracks: Iterable[Track]) -> list[Track]:
    """Worst first, with each signal of a stream once, by the measure that moved first and has not recovered."""
    drifting = [(track.drift, track) for track in tracks if track.drift]
    first: dict[object, tuple[Drift, Track]] = {}
    for drift, track in sorted(drifting, key=lambda pair: (pair[0].recovered is not None, pair[0].step)):
        first.setdefault((track.stream.key, track.measure.signal), (drift, track))
    return [track for _, track in sorted(first.values(), key=lambda pair: -pair[0].severity)]


def is_lost(facts: Facts) -> bool:
    """Whether a step lost rollouts to an outage, or many to failures."""
    return bool(facts.statuses[Status.ZEROED]) or facts.statuses[Status.FAILED] > max(1, _FAILED_SHARE * facts.size)


def lost_steps(stream: Stream) -> dict[str, Any] | None:
    """The finding, if there is one."""
    if not (lost := {step: facts for step, facts in sorted(stream.facts.items()) if is_lost(facts)}):
        return None
    whole = [step for step, facts in lost.items() if not facts.has_reward]
    parts = {"lost": whole, "lost a part of the rollouts": [step for step in lost if step not in whole]}
    causes = sum((facts.causes for facts in lost.values()), Counter())
    unit, share = unit_of(stream), sum(facts.lost for facts in lost.values()) / stream.statuses.total()
    said = "; ".join(
        f"{len(own)} {unit}{'s' * (len(own) > 1)} {how} ({_ranges(own)})" for how, own in parts.items() if own
    )
    return {
        "signal": LOST_STEPS,
        "step": min(lost),
        **stream.identity(),
        "last_clean_step": None,
        "recovered": min((step for step in stream.facts if step > max(lost)), default=None),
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


def _columns(stream: Stream, measure: Measure) -> Iterator[str]:
    if measure.shares_of:
        shares = {name: stream.series(name) for name in stream.names(f"{measure.name}:")}
        for rank, name in enumerate(sorted(shares, key=lambda name: -shares[name].mean())):
            if not rank or shares[name].means.max() >= measure.floor:
                yield name
    elif measure.of_phrases:
        yield from (name for phrase in stream.phrases.rises if (name := f"{measure.name}:{phrase}") in stream.names())
    elif measure.name in stream.names():
        yield measure.name


def _track(stream: Stream, measure: Measure, column: str) -> Track:
    series = stream.series(column)
    floor = measure.floor + (stream.series(REFERENCE_ITEMS).mean() if measure.above_reference else 0)
    exposure = stream.series(measure.per) if measure.per else None
    sizes = np.interp(series.steps, exposure.steps, exposure.means) if exposure and len(exposure.steps) else None

    def limit(early: float, span: int, width: int) -> Column | float:
        if sizes is None:
            return max(floor, measure.limit(early))
        growth = np.convolve(sizes, np.ones(width) / width, "valid") / max(1.0, sizes[:span].mean())
        expected = early * np.maximum(1.0, growth)
        return np.maximum(measure.times * expected, expected + measure.plus)

    drift = find_drift(series.negated() if measure.falls else series, limit)
    if drift and measure.falls:
        drift = drift._replace(early=-drift.early, peak=-drift.peak)
    title = measure.title.format(column.partition(":")[2]) if column != measure.name else measure.title
    note = ""
    if not (drift or measure.falls) and len(series.steps) >= 2 * _EDGE_STEPS:
        early, late = series.mean(slice(_EDGE_STEPS)), series.mean(slice(-_EDGE_STEPS, None))
        if late >= measure.limit(early):
            why = "there are too few groups to rule out chance"
            if late < np.ravel(limit(early, _EDGE_STEPS, _EDGE_STEPS))[-1]:
                why = "longer lists bring that by themselves"
                why = "that is within what learning brings" if sizes is None else why
            note = f"It rose from {measure.show(early)} to {measure.show(late)}, and is no finding, as {why}."
    return Track(stream, column, measure, title, series, drift, note)
