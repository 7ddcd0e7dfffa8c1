"""The audit as one HTML page, with its charts drawn in, and no script and nothing to fetch."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from reward_server.oversight.drift import Column, Drift, Series
from reward_server.oversight.findings import Track, is_lost
from reward_server.oversight.history import RunHistory
from reward_server.workbench.audit.cards import CardGroup, chosen_groups, shortened
from reward_server.workbench.audit.summary import Audit, describe_history

WIDTH, HEIGHT = 360, 150
LEFT, RIGHT, TOP, BOTTOM = 46, 348, 10, 126
_BOX = {"WIDTH": WIDTH, "HEIGHT": HEIGHT, "TOP": TOP, "BOTTOM": BOTTOM, "LEFT": LEFT, "RIGHT": RIGHT}
_REWARDS = {
    "reward": "Mean reward",
    "sample_reward": "Reward of the sampled groups",
    "second_reward": "Their reward from the second judge",
}


@dataclass(frozen=True)
class Chart:
    """A chart in the units of the view box. `drift` is where a drift starts and ends."""

    title: str
    signal: str
    latest: str
    path: str
    x_ticks: list[tuple[float, int]]
    y_ticks: list[tuple[float, str]]
    lost: list[tuple[float, float]]
    drift: tuple[float, float] | None
    marks: list[float]


def _round_step(span: float, parts: int) -> float:
    rough = span / parts
    power = 10.0 ** math.floor(math.log10(rough))
    return next(power * multiple for multiple in (1, 2, 5, 10) if power * multiple >= rough)


def _levels(values: Column, is_share: bool) -> Column:
    """From 0, so that noise does not look like a trend."""
    low, high = min(0.0, values.min()), max(values.max(), 0.1 if is_share else 0.5)
    step = _round_step(high - low, 4)
    return np.arange(math.floor(low / step), math.ceil(high / step - 1e-9) + 1, dtype=float) * step


def _runs(flags: list[bool]) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff([0, *flags, 0])).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def points_of(history: RunHistory, series: Series) -> Iterator[tuple[int, float, bool]]:
    """Each step with its value, and whether steps are missing before it, going by the series' usual stride."""
    strides = np.diff(series.steps, prepend=series.steps[0])
    is_sample = len(series.steps) > 1 and float(np.median(series.counts)) < 4 and bool(history.over_credit)
    usual = np.inf if is_sample or len(strides) < 2 else np.median(strides[1:])
    gaps = [True, *(strides[1:] > 1.5 * usual).tolist()]
    return zip(series.steps.tolist(), series.means.tolist(), gaps, strict=True)


def chart(
    history: RunHistory,
    series: Series,
    title: str,
    signal: str,
    show: Callable[[float], str],
    drift: Drift | None = None,
) -> Chart:
    """One signal over a history's steps."""
    steps, levels = np.array(sorted(history.facts)), _levels(series.means, show(1.0).endswith("%"))
    first, last = int(steps[0]), max(int(steps[-1]), int(steps[0]) + 1)

    def x(step: float) -> float:
        return round(float(np.interp(step, (first, last), (LEFT, RIGHT))), 1)

    def y(value: float) -> float:
        return round(float(np.interp(value, (levels[0], levels[-1]), (BOTTOM, TOP))), 1)

    # The line breaks at steps that have no value. "h0" makes a lone point visible.
    points = points_of(history, series)
    every = max(1, int(_round_step(last - first, 5)))
    lost = _runs([is_lost(history.facts[step]) for step in steps.tolist()])
    return Chart(
        title,
        signal,
        show(float(series.means[-1])),
        "".join(f"M{x(s)} {y(v)}h0" if gap else f"L{x(s)} {y(v)}" for s, v, gap in points),
        [(x(step), step) for step in range(-(-first // every) * every, last + 1, every)],
        [(y(level), show(level)) for level in levels.tolist()],
        [(x(steps[start] - 0.5), x(steps[end - 1] + 0.5)) for start, end in lost],
        (x(drift.step), x(drift.recovered or last)) if drift else None,
        [x(step) for step, _ in history.marks()],
    )


def _track_chart(track: Track) -> Chart:
    return chart(track.history, track.series, track.title, track.signal.category, track.signal.show, track.drift)


def _history_charts(audit: Audit, history: RunHistory) -> list[Chart]:
    own = [
        chart(history, history.series(name), title, "reward", lambda value: f"{value:.2f}")
        for name, title in _REWARDS.items()
        if name in history.names()
    ]
    return own + [_track_chart(track) for track in audit.tracks[history.key]]


def _finding(audit: Audit, finding: Track, groups: list[CardGroup]) -> dict[str, Any]:
    anchors = {place: group.anchor for group in groups for place in group.places}
    return finding.describe() | {
        "chart": _track_chart(finding),
        "examples": [anchors[place] for place in finding.example_places() if place in anchors],
        "before_anchor": anchors.get(finding.place_before()),
        "disputes": audit.disputes(finding),
    }


@functools.cache
def templates(*packages: str) -> Environment:
    """The report's templates, after those of these packages. They escape every value."""
    loader = ChoiceLoader([PackageLoader(package) for package in (*packages, "reward_server.workbench.audit")])
    found = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    found.filters["shortened"] = shortened
    return found


def render(audit: Audit, name: str) -> str:
    groups = chosen_groups(audit)
    findings = [_finding(audit, finding, groups) for finding in audit.drifts]
    findings += [one | {"chart": None, "examples": [], "before_anchor": None, "disputes": []} for one in audit.losses()]
    histories = [
        describe_history(s, audit.tracks[s.key]) | {"charts": _history_charts(audit, s)} for s in audit.shown()
    ]
    page = templates().get_template("report.html")
    return page.render(name=name, findings=findings, streams=histories, groups=groups, invalid=audit.invalid, box=_BOX)
