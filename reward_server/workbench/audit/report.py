"""The audit as one HTML page, with no script and nothing to fetch."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from reward_server.oversight.findings import Track
from reward_server.oversight.streams import Stream
from reward_server.workbench.audit import charts
from reward_server.workbench.audit.cards import Group, chosen_groups
from reward_server.workbench.audit.summary import Audit, describe_stream

_REWARDS = {
    "reward": "Mean reward",
    "sample_reward": "Reward of the sampled groups",
    "second_reward": "Their reward from the second judge",
}


def _track_chart(track: Track) -> charts.Chart:
    return charts.chart(track.stream, track.series, track.title, track.measure.signal, track.measure.show, track.drift)


def _stream_charts(audit: Audit, stream: Stream) -> list[charts.Chart]:
    own = [
        charts.chart(stream, stream.series(name), title, "reward", lambda value: f"{value:.2f}")
        for name, title in _REWARDS.items()
        if name in stream.names()
    ]
    return own + [_track_chart(track) for track in audit.tracks[stream.key]]


def _finding(audit: Audit, finding: Track, groups: list[Group]) -> dict[str, Any]:
    anchors = {place: group.anchor for group in groups for place in group.places}
    return finding.describe() | {
        "chart": _track_chart(finding),
        "examples": [anchors[place] for place in finding.example_places() if place in anchors],
        "before_anchor": anchors.get(finding.place_before()),
        "disputes": audit.disputes(finding),
    }


def render(audit: Audit, name: str) -> str:
    """The page."""
    groups = chosen_groups(audit)
    findings = [_finding(audit, finding, groups) for finding in audit.drifts]
    findings += [
        loss | {"chart": None, "examples": [], "before_anchor": None, "disputes": []} for loss in audit.losses()
    ]
    streams = [describe_stream(s, audit.tracks[s.key]) | {"charts": _stream_charts(audit, s)} for s in audit.shown()]
    templates = Environment(
        loader=PackageLoader("reward_server.workbench.audit"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html")
    return page.render(name=name, findings=findings, streams=streams, groups=groups, invalid=audit.invalid, box=charts)
