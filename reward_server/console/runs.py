"""A run's page: its verdict, the evidence with examples, what the policy is learning, and its charts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from reward_server.console.cards import cards_at
from reward_server.console.charts import MAX_SUBJECTS, Chart, ChartLine, Subject, blank_chart, charts_of, points_of
from reward_server.console.steps import question_of
from reward_server.core.signals import Meaning
from reward_server.core.types import EARNED
from reward_server.journal.reader import Place
from reward_server.oversight.findings import Finding
from reward_server.oversight.index import Index
from reward_server.oversight.observations import INVALID
from reward_server.oversight.opinions import Opinion, rollout_name
from reward_server.oversight.phrases import Phrase
from reward_server.oversight.reports import HistoryReport, Report, trained
from reward_server.workbench.audit.summary import worst_disputes

_FINDINGS, _FINDINGS_WITH_EXAMPLES, _PHRASES, _TIED_PROMPTS = 24, 3, 6, 8
# Ties are counted over so many of a run's latest rollouts.
_RECENT_ROLLOUTS = 50_000
# A disputed rollout is looked for among so many of its prompt's latest.
_SEARCHED = 1024


class Tie(NamedTuple):
    """A prompt whose rollouts all got one reward, each of the `times` that it came. The rest is of the last time."""

    times: int
    place: Place
    reward: float


def ties_of(index: Index, report: Report, streams: Sequence[HistoryReport]) -> tuple[list[Tie], int]:
    """The recent prompts that never told one rollout from another, and the number of all that had several."""
    recent = "SELECT * FROM rollouts WHERE +run = ? AND NOT is_abandoned ORDER BY place DESC LIMIT ?"
    sums = "stream, grp, max(place), min(reward), max(reward) - min(reward)"
    sql = f"SELECT {sums} FROM ({recent}) GROUP BY stream, step, grp HAVING count() > 1 AND min(status IN (?, ?))"
    wanted, groups = {stream.key.id for stream in streams}, defaultdict(list)
    for stream, group, *figures in index.query(sql, report.headline.id, _RECENT_ROLLOUTS, *map(str, EARNED)):
        if stream in wanted:
            groups[stream, group].append(figures)
    tied = [Tie(len(own), *max(own)[:2]) for own in groups.values() if all(gap < 1e-9 for *_, gap in own)]
    return sorted(tied, reverse=True), len(groups)


def subjects_of(report: Report, chosen: HistoryReport | None) -> list[Subject]:
    """A line for each history: those with findings first, and then the largest."""
    troubled = {finding.key for finding in report.findings}
    streams = [chosen] if chosen else [one for one in report.streams if one.key.task != INVALID] or report.streams
    streams = [*(one for one in report.wholes if one.key in troubled and not chosen), *streams]
    shown = sorted(streams, key=lambda one: (one.key not in troubled, -one.about["n"]))[:MAX_SUBJECTS]
    alone = len(streams) == 1
    return [
        Subject(
            report.headline.name if alone and not chosen else stream.name,
            report.headline.id if alone and not chosen else report.link_of(stream.key),
            colour,
            [stream],
            [one for one in report.findings if one.key == stream.key or _is_about(one, stream)],
        )
        for colour, stream in enumerate(stream for stream in streams if any(stream is one for one in shown))
    ]


def _is_about(finding: Finding, stream: HistoryReport) -> bool:
    """Invalid rows have a history of their own, which has no curve."""
    return finding.key.task == INVALID and finding.key.source in ("", stream.key.source)


def comparison(reports: Sequence[Report]) -> dict[str, Any]:
    """Several runs, each as one line over all that it trains on."""
    subjects = [
        Subject(report.headline.name, report.headline.id, colour, trained(report.streams), report.findings)
        for colour, report in enumerate(reports[:MAX_SUBJECTS])
    ]
    compared = list(zip(reports, subjects, strict=False))
    return {"compared": compared, "left_out": reports[MAX_SUBJECTS:], **_charts(subjects)}


def page_of(
    report: Report, chosen: HistoryReport | None, index: Index | None, shows_text: bool = True
) -> dict[str, Any]:
    """All that a run's page shows, or that of one `chosen` history. Without an index it has no rollouts."""
    subjects = subjects_of(report, chosen)
    keys = {stream.key for stream in ([chosen] if chosen else (*report.streams, *report.wholes))}
    findings = [one for one in report.findings if one.key in keys or (chosen and _is_about(one, chosen))]
    phrases = [one for one in report.phrases if one.key in keys and shows_text][:_PHRASES]
    page: dict[str, Any] = {
        "report": report,
        "chosen": chosen,
        "subjects": subjects,
        "findings": [{"finding": one, "before": None, "after": None, "disputes": []} for one in findings[:_FINDINGS]],
        "more_findings": len(findings[_FINDINGS:]),
        "phrases": [(one, _curve(one.phrase, report.stream(one.key), subjects)) for one in phrases],
        "criteria": report.criteria if shows_text else [],
        "marks": sorted({mark for subject in subjects for stream in subject.streams for mark in stream.marks}),
        "marked": [one.phrase.text for one in phrases if one.phrase.pays],
        "cards": {},
        "first_kept": 0,
        "questions": {},
        "ties": None,
        "latest": [],
    }
    return page | _charts(subjects) | (_examples(index, page) if index else {})


def _charts(subjects: Sequence[Subject]) -> dict[str, Any]:
    charts = charts_of(subjects)
    zero = [chart for chart in charts[1:] if chart.is_zero]
    return {"charts": [one for one in charts if one not in zero], "always_zero": [one.title for one in zero]}


def _curve(phrase: Phrase, stream: HistoryReport, subjects: Iterable[Subject]) -> Chart:
    own = next(
        (one for one in subjects if one.streams[0] is stream), Subject(stream.name, stream.key.id, 0, [stream], [])
    )
    chart = blank_chart("Answers with the phrase", "{:.0%}".format, [own])
    chart.lines.append(ChartLine(own.name, own, points_of(phrase.curve)))
    return chart


def _disputed(index: Index, run: str, step: int, opinion: Opinion) -> Place | None:
    """The rollout that an opinion is about, unless it has been deleted. A late one counts in a later window."""
    first = 0 if opinion.step is None else step
    # A group's number starts with the first digits of its name.
    condition = "run = ? AND step BETWEEN ? AND ? AND printf('%07x', grp >> 32) = ? AND NOT is_abandoned"
    entries = index.entries(f"{condition} ORDER BY place DESC LIMIT ?", run, first, step, opinion.group[:7], _SEARCHED)
    records = index.read(sorted(entries))
    return max(
        (one.place for one in records if one.rollout and rollout_name(one.rollout) == opinion.rollout), default=None
    )


def _examples(index: Index, page: dict[str, Any]) -> dict[str, Any]:
    """Every record is read in one pass, as each compressed segment takes a moment to open."""
    report: Report = page["report"]
    streams = [page["chosen"]] if page["chosen"] else trained(report.streams)
    shown = [one for one in page["findings"] if one["finding"].means != Meaning.FAULTY][:_FINDINGS_WITH_EXAMPLES]
    ties, prompts = ties_of(index, report, streams)
    run, ids = report.headline.id, {stream.key.id for stream in streams}
    last = max(stream.steps[-1] for stream in streams)
    ranked = index.entries("run = ? AND step = ? AND NOT is_abandoned ORDER BY reward DESC, place", run, last)
    ends = [entry.place for entry in ranked if entry.stream in ids]
    latest = list(dict.fromkeys([*ends[:1], *ends[-1:]]))
    for one in shown:
        for side, places in (("before", one["finding"].earlier), ("after", one["finding"].examples)):
            kept = {entry.place for entry in index.entries_at(places)}
            one[side] = next((place for place in places if place in kept), None)
        disputes = worst_disputes(index, report, one["finding"])
        one["disputes"] = [(step, opinion, _disputed(index, run, step, opinion)) for step, opinion in disputes]
        one["after"] = next((place for *_, place in one["disputes"] if place is not None), one["after"])
    wanted = [
        *latest,
        *(one[side] for one in shown for side in ("before", "after")),
        *(place for one in shown for *_, place in one["disputes"]),
        *(one.place for one in ties[:_TIED_PROMPTS]),
    ]
    cards = cards_at(index, (place for place in wanted if place is not None))
    questions = {place: question_of(index, card) for place, card in cards.items()}
    tied = [(one, card, questions[one.place]) for one in ties[:_TIED_PROMPTS] if (card := cards.get(one.place))]
    return {
        "cards": cards,
        "first_kept": index.first_step(run),
        "questions": questions,
        "latest": latest,
        "ties": {"shown": tied, "count": len(ties), "of": prompts},
    }
