"""Charts of runs over their steps, as figures for one SVG template. Positions are in percent of the plot."""

import bisect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from reward_server.core.signals import Meaning
from reward_server.journal.measures import REWARD, TERM
from reward_server.oversight.drift import Series
from reward_server.oversight.findings import Finding, unit_of
from reward_server.oversight.history import SAMPLE_REWARD, SECOND_REWARD
from reward_server.oversight.reports import HistoryReport

# As many as there are colours that can be told apart.
MAX_SUBJECTS = 8
_MAX_POINTS = 400
_SAMPLED = {SAMPLE_REWARD: "training judge", SECOND_REWARD: "second judge"}


@dataclass(frozen=True)
class Subject:
    """What has one colour in every chart of a page: a run, or one of its histories. `id` is for links."""

    name: str
    id: str
    colour: int
    streams: Sequence[HistoryReport]
    findings: Sequence[Finding]

    @property
    def lost(self) -> list[int]:
        return sorted({step for one in self.findings if one.means == Meaning.FAULTY for step in one.more["steps"]})


class ChartLine(NamedTuple):
    """One curve of a chart.

    `points` are steps with their values. The line breaks between two that have a lost step between them.
    """

    name: str
    subject: Subject
    points: list[tuple[int, float]]
    is_dashed: bool = False


class Band(NamedTuple):
    """Steps that are shaded: those of a finding, or lost ones."""

    subject: Subject
    first: int
    last: int
    is_lost: bool


@dataclass
class Chart:
    """Some curves on one pair of axes.

    `show` gives a value in words, and `steps` are the first and the last on its axis.
    """

    title: str
    show: Callable[[float], str]
    unit: str
    steps: tuple[int, int]
    lines: list[ChartLine] = field(default_factory=list)
    bands: list[Band] = field(default_factory=list)
    marks: list[int] = field(default_factory=list)
    note: str = ""

    @property
    def is_zero(self) -> bool:
        return not any(value for line in self.lines for _, value in line.points)

    @property
    def has_finding(self) -> bool:
        return any(not band.is_lost for band in self.bands)

    def x(self, step: float) -> float:
        return round(100 * (step - self.steps[0] + 0.5) / (self.steps[1] - self.steps[0] + 1), 2)

    def step_ticks(self) -> range:
        first, last = self.steps
        every = max(1, int(_round_step(max(1, last - first), 5)))
        return range(-(-first // every) * every, last + 1, every)

    def levels(self) -> list[float]:
        """From 0, so that noise does not look like a trend."""
        values = [value for line in self.lines for _, value in line.points]
        low, high = min(0.0, *values), max(0.0, *values)
        step = _round_step(max(high - low, 0.1), 4)
        first, last = math.floor(low / step), math.ceil(max(high, low + 0.1) / step - 1e-9)
        return [number * step for number in range(first, max(0, last) + 1)]

    def drawn(self) -> dict[str, Any]:
        """The levels and the lines in percent, with what a pointer is to show."""
        levels = self.levels()

        def y(value: float) -> float:
            return round(100 * (levels[-1] - value) / (levels[-1] - levels[0]), 1)

        lines = [
            {
                "name": line.name,
                "id": line.subject.id,
                "lost": _spans(line.subject.lost),
                "points": [[step, y(value), self.show(value)] for step, value in line.points],
            }
            for line in self.lines
        ]
        return {
            "levels": [(y(level), self.show(level)) for level in levels],
            "paths": ["".join(self._moves(line, y)) for line in self.lines],
            "data": {"unit": self.unit, "steps": self.steps, "lines": lines},
        }

    def _moves(self, line: ChartLine, y: Callable[[float], float]) -> Iterator[str]:
        lost, before = line.subject.lost, None
        for step, value in line.points:
            is_joined = before is not None and bisect.bisect_right(lost, before) == bisect.bisect_left(lost, step)
            # "h0" makes a lone point visible.
            yield f"L{self.x(step)} {y(value)}" if is_joined else f"M{self.x(step)} {y(value)}h0"
            before = step


def _round_step(span: float, parts: int) -> float:
    power = 10.0 ** math.floor(math.log10(span / parts))
    return next(power * multiple for multiple in (1, 2, 5, 10) if power * multiple >= span / parts)


def _spans(steps: Sequence[int]) -> list[tuple[int, int]]:
    parts = np.split(np.array(steps), np.flatnonzero(np.diff(steps) > 1) + 1) if steps else []
    return [(int(part[0]), int(part[-1])) for part in parts]


def points_of(series: Series) -> list[tuple[int, float]]:
    """A long run's steps are averaged in stretches, and the last step keeps its own value."""
    ends = np.unique(np.linspace(0, len(series.steps) - 1, _MAX_POINTS).round().astype(int))
    starts = np.concatenate([[0], ends[:-2] + 1, ends[-1:]]) if len(ends) > 1 else ends
    starts = np.unique(starts)
    means = np.add.reduceat(series.sums, starts) / np.add.reduceat(series.counts, starts)
    return list(zip(series.steps[starts].tolist(), means.tolist(), strict=True))


def _columns(stream: HistoryReport) -> Iterator[tuple[str, str, Callable[[float], str], Series]]:
    for track in stream.tracks:
        yield track.column, track.title, track.signal.show, track.series
    for name, series in stream.curves.items():
        title = "Reward of the groups that a second judge graded" if name in _SAMPLED else name.removeprefix(TERM)
        yield name, title.replace("_", " ").capitalize(), REWARD.show, series


def blank_chart(title: str, show: Callable[[float], str], subjects: Sequence[Subject]) -> Chart:
    streams = [stream for subject in subjects for stream in subject.streams]
    steps = min(stream.steps[0] for stream in streams), max(stream.steps[-1] for stream in streams)
    return Chart(title, show, unit_of(streams[0].key), steps)


def charts_of(subjects: Sequence[Subject]) -> list[Chart]:
    """The reward first, then what has a finding, then the rest. Each has a line for every subject that has values."""
    charts: dict[str, Chart] = {}
    for subject in subjects:
        by_column: dict[str, list[Series]] = {}
        for column, title, show, series in (own for stream in subject.streams for own in _columns(stream)):
            by_column.setdefault(column, []).append(series)
            if (name := SAMPLE_REWARD if column in _SAMPLED else column) not in charts:
                charts[name] = blank_chart(title, show, subjects)
        lost = [Band(subject, *span, is_lost=True) for span in _spans(subject.lost)]
        for column, several in by_column.items():
            chart = charts[SAMPLE_REWARD if column in _SAMPLED else column]
            name = f"{subject.name}, {_SAMPLED[column]}" if column in _SAMPLED else subject.name
            chart.lines.append(ChartLine(name, subject, points_of(Series.pooled(several)), column == SECOND_REWARD))
            if column != SECOND_REWARD:
                chart.bands += [*lost, *_found(subject, column)]
                chart.marks += [step for stream in subject.streams for step, _ in stream.marks]
            notes = [track.note for stream in subject.streams for track in stream.tracks if track.column == column]
            chart.note = notes[0] if len(subjects) == len(notes) == 1 else ""
    order = sorted(charts, key=lambda name: (name != REWARD.name, not charts[name].has_finding))
    return [charts[name] for name in order]


def _found(subject: Subject, column: str) -> list[Band]:
    """The reward's chart has every finding that lasts."""
    last = max(stream.steps[-1] for stream in subject.streams)
    own = [
        one
        for one in subject.findings
        if one.column == column or (column == REWARD.name and one.column and one.is_lasting)
    ]
    first = min(own, key=lambda one: one.step, default=None)
    return [Band(subject, first.step, last if first.recovered is None else first.recovered - 1, False)] if first else []
