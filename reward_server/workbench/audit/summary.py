"""An audit, and its form as JSON."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from reward_server.common.errors import UserError
from reward_server.core.types import Status
from reward_server.journal.records import JournalReader, Record
from reward_server.workbench.audit.findings import Track, findings_in, tracks_of
from reward_server.workbench.audit.signals import ADVICE
from reward_server.workbench.audit.streams import Stream, read_streams

_EXCERPT_CHARS = 600


@dataclass(frozen=True)
class Audit:
    journal: JournalReader
    streams: list[Stream]
    tracks: list[Track]
    findings: list[Track]
    invalid: int

    @classmethod
    def of(cls, journal: JournalReader) -> "Audit":
        streams, invalid = read_streams(journal)
        if not streams:
            raise UserError("There is no rollout to audit. Give the folder that `serve --journal` wrote to.")
        tracks = [track for stream in streams for track in tracks_of(stream, journal)]
        return cls(journal, streams, tracks, findings_in(tracks), invalid)

    def to_json(self) -> dict[str, Any]:
        places = [[finding.stream.places[row] for row in finding.example_rows()] for finding in self.findings]
        records = {record.place: record for record in self.journal.at(place for own in places for place in own)}
        return {
            "findings": [
                describe_finding(finding) | {"examples": [_example(records[place]) for place in own]}
                for finding, own in zip(self.findings, places, strict=True)
            ],
            "streams": [describe_stream(stream) for stream in self.streams],
            "invalid": self.invalid,
        }


def describe_stream(stream: Stream) -> dict[str, Any]:
    steps, rewards = np.unique(stream["step"]), stream["reward"]
    return stream.key._asdict() | {
        "n": len(stream.places),
        "steps": len(steps),
        "first_step": int(steps[0]),
        "last_step": int(steps[-1]),
        "mean_reward": float(np.nanmean(rewards)) if stream.statuses[Status.SCORED] else None,
        "statuses": dict(stream.statuses),
        **{name: sorted(getattr(stream, name)) for name in ("profiles", "prompts", "models")},
    }


def describe_finding(finding: Track) -> dict[str, Any]:
    drift, measure = finding.drift, finding.measure
    assert drift
    return {
        "signal": measure.signal,
        "step": drift.step,
        **finding.stream.key._asdict(),
        "before": drift.early,
        "after": drift.peak,
        "severity": drift.severity,
        "detail": f"{finding.title} rose from {measure.show(drift.early)} to {measure.show(drift.peak)}.",
        "advice": ADVICE[measure.signal],
    }


def _example(record: Record) -> dict[str, Any]:
    result, response = record.result, record.rollout.response if record.rollout else ""
    names = {"step": record.origin.step, "group": result.group, "id": result.id}
    return names | {"status": result.status, "reward": result.reward, "response": response[-_EXCERPT_CHARS:]}
