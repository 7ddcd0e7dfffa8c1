"""The audit as one HTML page, with no script and nothing to fetch."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from reward_server.core.types import Status
from reward_server.workbench.audit import charts
from reward_server.workbench.audit.cards import chosen_groups, group_anchor
from reward_server.workbench.audit.findings import Track
from reward_server.workbench.audit.series import Series
from reward_server.workbench.audit.streams import Stream
from reward_server.workbench.audit.summary import Audit, describe_finding, describe_stream


def _track_chart(track: Track) -> charts.Chart:
    onset = track.drift.step if track.drift else None
    return charts.chart(track.stream, track.series, track.title, track.measure.signal, track.measure.show, onset)


def _stream_charts(audit: Audit, stream: Stream) -> list[charts.Chart]:
    own = [_track_chart(track) for track in audit.tracks if track.stream is stream]
    if not stream.statuses[Status.SCORED]:
        return own
    rewards = Series.of(stream, stream["reward"])
    return [charts.chart(stream, rewards, "Mean reward", "reward", lambda value: f"{value:.2f}"), *own]


def render(audit: Audit, name: str) -> str:
    groups = chosen_groups(audit)
    shown = {group.anchor for group in groups}
    findings = [
        describe_finding(finding)
        | {
            "chart": _track_chart(finding),
            "examples": [
                a for row in finding.example_rows() if (a := group_anchor(audit, finding.stream, row)) in shown
            ],
        }
        for finding in audit.findings
    ]
    streams = [describe_stream(stream) | {"charts": _stream_charts(audit, stream)} for stream in audit.streams]
    templates = Environment(
        loader=PackageLoader("reward_server.workbench.audit"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html")
    return page.render(name=name, findings=findings, streams=streams, groups=groups, invalid=audit.invalid, box=charts)
