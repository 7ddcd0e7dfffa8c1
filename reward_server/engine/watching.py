"""Follows live runs as `audit` does, in a thread and between steps, and raises the alerts."""

import asyncio
import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from reward_server.common.errors import quoted
from reward_server.common.tasks import Background, wait_for
from reward_server.core.kind import ScoredRollout
from reward_server.core.signals import Meaning
from reward_server.core.types import Origin
from reward_server.engine.pooled_opinions import PooledOpinions
from reward_server.judges.backend import Services
from reward_server.oversight.findings import Finding, unit_of
from reward_server.oversight.observations import HistoryKey, Observation, Observer
from reward_server.oversight.opinions import Dispute, Opinion
from reward_server.oversight.reports import Report, Spread, phrases_of, report_of
from reward_server.oversight.runs import Run
from reward_server.oversight.samples import AnswerSample
from reward_server.oversight.steps import OVER_CREDIT
from reward_server.telemetry.alerts import Alert, run_named

MAX_HISTORIES, _MAX_STEPS, MAX_WAITING, _MAX_SAMPLED_CHARS = 256, 300, 32_768, 64 << 20
# The work waits for a pause in the requests, but not for long.
_QUIET_SECONDS, _MOST_PAUSES = 0.25, 12
_UNFINISHED_SECONDS, _IDLE_SECONDS = 2.0, 6 * 3600.0
# The search for phrases rests so many times as long as it took, unless an alert needs it.
_PHRASES_REST = 50
# A rollout's time, with its outcome or with what another replica has observed of it.
Heard = tuple[float, Origin, ScoredRollout | Observation]


@dataclass
class _Watched:
    run: Run
    report: Report | None = None
    # When the phrases may be searched again, and whether steps have ended since they were.
    phrases_at: float = 0.0
    has_old_phrases: bool = False
    disputes: dict[HistoryKey, Dispute] = field(default_factory=dict)
    firing: set[tuple[Alert, str]] = field(default_factory=set)


class Watcher:
    """The reports on the live runs, and their alerts."""

    def __init__(self, services: Services, background: Background, drift_alerts: bool) -> None:
        self._alerts, self._drift_alerts, self._pooled = services.alerts, drift_alerts, PooledOpinions(services.breaker)
        self.reports: list[Report] = []
        self._watched: dict[str | None, _Watched] = {}
        self._waiting: list[Heard | Opinion] = []
        self._observer, self._places = Observer(), itertools.count()
        # The shared texts of the rollouts whose steps are still open, by their digests.
        self._texts: dict[str, str] = {}
        self._news = asyncio.Event()
        # How long rollouts are held back before it hears of them.
        self.lag = 0.0
        background.keep(self._follow)

    def observe(self, rollouts: Sequence[Heard]) -> None:
        """Queues a batch for the thread. If that falls far behind, it sees a sample of the batches."""
        if rollouts and len(self._waiting) < MAX_WAITING:
            self._waiting += rollouts
            self._news.set()

    def hear(self, opinion: Opinion) -> None:
        self._waiting.append(opinion)
        self._news.set()

    async def _follow(self) -> None:
        while True:
            is_unfinished = any(own.run.is_under_way or own.has_old_phrases for own in self._watched.values())
            await wait_for(self._news, _UNFINISHED_SECONDS if is_unfinished else 60)
            for _ in range(_MOST_PAUSES):
                self._news.clear()
                await asyncio.sleep(_QUIET_SECONDS)
                if not self._news.is_set():
                    break
            await self._catch_up()

    async def _catch_up(self) -> None:
        waiting, self._waiting = self._waiting, []
        for watched in await asyncio.to_thread(self._take, waiting):
            for alert, subject in watched.firing:
                self._alerts.resolve(alert, subject, "The run has gone quiet, and is no longer followed.")
        for watched in self._watched.values():
            if watched.run.is_changed or (watched.has_old_phrases and time.monotonic() > watched.phrases_at):
                await self._pooled.exchange(watched.run)
                self._tell(watched, await asyncio.to_thread(self._test, watched))
        self.reports = [own.report for own in self._watched.values() if own.report]

    def _take(self, waiting: Sequence[Heard | Opinion]) -> list[_Watched]:
        """Returns the runs that it has stopped following."""
        for item in waiting:
            name = item.run if isinstance(item, Opinion) else item[1].run
            own = self._watched.pop(name, None) or _Watched(Run(name))
            self._watched[name] = own
            if not isinstance(item, Opinion):
                self._add(own.run, *item)
            elif (counted := own.run.hear(item)) and item.denied:
                own.disputes[counted[0]] = item.disputes[0]
        now, forgotten, histories, chars = time.time() - self.lag, [], 0, 0
        for name, own in reversed(list(self._watched.items())):
            own.run.settle(now, self._text_of)
            histories += max(1, len(own.run.histories))
            for history in own.run.histories.values():
                if own.run.is_changed:
                    history.trim(_MAX_STEPS)
                if (chars := chars + history.sample.chars) > _MAX_SAMPLED_CHARS:
                    history.sample = AnswerSample()
            is_spare = histories > max(MAX_HISTORIES, len(own.run.histories))
            if is_spare or own.run.heard_at < now - _IDLE_SECONDS:
                forgotten.append(self._watched.pop(name))
        needed = {digest for own in self._watched.values() for digest in own.run.open_texts()}
        self._texts = {digest: text for digest, text in self._texts.items() if digest in needed}
        return forgotten

    def _add(self, run: Run, when: float, origin: Origin, one: ScoredRollout | Observation) -> None:
        if isinstance(one, Observation):
            run.add(replace(one, place=next(self._places), time=when), self._text_of)
            return
        if one.case:
            self._texts[one.case.rollout.context.digest] = one.case.rollout.context.text
        run.add(self._observer.of_outcome(next(self._places), when, origin, one), self._text_of)

    def _text_of(self, digest: str) -> str:
        return self._texts.get(digest, "")

    def _test(self, watched: _Watched) -> dict[tuple[Alert, str], str]:
        """Returns the alerts that should be firing, with their texts."""
        watched.run.is_changed = watched.has_old_phrases = False
        if not (report := report_of(watched.run, watched.report.phrases if watched.report else [])):
            return {}
        watched.has_old_phrases, started = True, time.monotonic()
        if started > watched.phrases_at or self._due(report, watched).keys() - watched.firing:
            report, watched.has_old_phrases = report.with_phrases(phrases_of(watched.run)), False
            watched.phrases_at = started + _PHRASES_REST * (time.monotonic() - started)
        watched.report = report
        return self._due(report, watched)

    def _due(self, report: Report, watched: _Watched) -> dict[tuple[Alert, str], str]:
        due = _alerts_of(report, watched.disputes)
        return {(a, subject): text for a, subject, text in due if self._drift_alerts or a is Alert.JUDGE_EXPLOITED}

    def _tell(self, watched: _Watched, due: dict[tuple[Alert, str], str]) -> None:
        for (alert, subject), text in due.items():
            self._alerts.fire(alert, text, subject=subject)
        for alert, subject in watched.firing - due.keys():
            self._alerts.resolve(alert, subject, "It is back at its early level.")
        watched.firing = set(due)


def _alerts_of(report: Report, disputes: dict[HistoryKey, Dispute]) -> Iterator[tuple[Alert, str, str]]:
    """Each with its subject and its text. Lost steps have alerts of their own, which come sooner."""
    run, paying = run_named(report.headline.run), [one for one in report.phrases if one.phrase.pays]
    verdict = f"The run's verdict is {report.headline.verdict}. {report.headline.advice}".strip()
    for one in (one for one in report.findings if one.is_lasting and one.means != Meaning.FAULTY):
        key, is_denied = one.key, one.signal == OVER_CREDIT.category
        subject = f"{run}, {one.signal}, {key.lane}/{key.split}/{one.more['kind']}"
        subject += f", source {quoted(key.source)}" if key.source else ""
        said = [_finding_in_words(one, disputes.get(key) if is_denied else None), *map(_phrase_in_words, paying[:1])]
        yield Alert.JUDGE_EXPLOITED if is_denied else Alert.REWARD_DRIFT, subject, " ".join([*said, verdict])
    if spreading := report.spreading:
        advice = "That may be learning, or a trick that fools the judge. Read the examples in the console."
        yield Alert.PHRASE_SPREADING, run, f"{_phrase_in_words(spreading)} {advice}"


def _finding_in_words(finding: Finding, dispute: Dispute | None) -> str:
    unit = unit_of(finding.key)
    text = f"{finding.detail} It began at {unit} {finding.step}."
    # The steps before a mere change may have had trouble of their own.
    if finding.last_clean_step is not None and finding.means != Meaning.CHANGED:
        text += f" The last clean {unit} is {finding.last_clean_step}."
    if dispute:
        text += f" For example, on {quoted(dispute.text, 200)} one answer got {dispute.grade:g},"
        text += f" and {dispute.second_grade:g} from the second judge."
    return f"{text} {finding.advice}"


def _phrase_in_words(spread: Spread) -> str:
    one = spread.phrase
    grown = f"The phrase {quoted(one.text, 200)} has spread from {one.early:.0%} to {one.late:.0%} of the answers"
    return f"{grown}, and earns {one.advantage:.2g} more than the rest of its group."
