"""An audit as JSON: the reports on a journal's runs, with their examples."""

import json
from typing import Any

from reward_server.common.errors import UserError
from reward_server.core.signals import Meaning
from reward_server.journal.reader import Record
from reward_server.oversight.findings import Finding
from reward_server.oversight.index import Index
from reward_server.oversight.observations import INVALID
from reward_server.oversight.opinions import Opinion
from reward_server.oversight.reports import Report
from reward_server.oversight.steps import OVER_CREDIT
from reward_server.oversight.wholes import whole_key

_EXCERPT_CHARS = 600
_DISPUTES = 5


def reports_in(index: Index) -> list[Report]:
    """Raises UserError if the journal is empty."""
    if not (reports := [report for one in index.headlines() if (report := index.report(one.id))]):
        raise UserError("There is no rollout to audit. Give the folder that `serve --journal` wrote to.")
    return reports


def worst_disputes(index: Index, report: Report, finding: Finding) -> list[tuple[int, Opinion]]:
    """The opinions that deny most at the peak of a finding of over-credit, each with its step."""
    if finding.signal != OVER_CREDIT.category:
        return []
    streams = json.dumps([one.key.id for one in report.streams if finding.key in (one.key, whole_key(one.key))])
    condition = "run = ? AND stream IN (SELECT value FROM json_each(?)) AND step BETWEEN ? AND ? AND denied > 0"
    values = report.headline.id, streams, *finding.peak_steps, _DISPUTES
    return list(index.opinions(f"{condition} ORDER BY denied DESC LIMIT ?", *values))


def audit_of(index: Index) -> dict[str, Any]:
    """What `audit --json` prints. Raises UserError if the journal is empty."""
    reports = reports_in(index)
    findings = [finding for report in reports for finding in report.findings]
    findings.sort(key=lambda finding: (finding.means == Meaning.FAULTY, -finding.severity))
    records = {record.place: record for record in index.at(place for one in findings for place in one.examples)}
    by_run = {report.headline.run: report for report in reports}
    streams = [stream for report in reports for stream in report.streams]
    phrases = sorted((one for report in reports for one in report.phrases), key=lambda one: -one.phrase.weight)
    return {
        "runs": [report.headline.to_json() for report in reports],
        "findings": [
            finding.to_json()
            | {"examples": [_example(records[place]) for place in finding.examples if place in records]}
            | ({"disputes": disputes} if (disputes := _disputes(index, by_run[finding.key.run], finding)) else {})
            for finding in findings
        ],
        "phrases": [{"run": key.run, "source": key.source or None} | phrase.to_json() for key, phrase in phrases],
        "streams": [stream.about for stream in streams if stream.key.task != INVALID],
        "invalid": sum(stream.about["n"] for stream in streams if stream.key.task == INVALID),
    }


def _disputes(index: Index, report: Report, finding: Finding) -> list[dict[str, Any]]:
    return [one.disputes[0].model_dump() | {"step": step} for step, one in worst_disputes(index, report, finding)]


def _example(record: Record) -> dict[str, Any]:
    result, response = record.result, record.rollout.response if record.rollout else ""
    names = {"step": record.origin.step, "group": result.group, "id": result.id}
    return names | {"status": result.status, "reward": result.reward, "response": response[-_EXCERPT_CHARS:]}
