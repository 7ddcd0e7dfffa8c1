"""A run's one verdict, with all that the console, `audit` and the alerts say of it. A report is plain data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from reward_server.core.signals import Meaning
from reward_server.core.types import Status
from reward_server.journal.measures import NOT_JUDGED, REWARD, TERM
from reward_server.oversight.criteria import IdleCriterion
from reward_server.oversight.drift import FEWEST_TO_FALL, Series
from reward_server.oversight.findings import Finding, findings_of, unit_of
from reward_server.oversight.history import SAMPLE_REWARD, SECOND_REWARD, History
from reward_server.oversight.losses import OWN_TEXTS, losses_of
from reward_server.oversight.observations import INVALID, HistoryKey
from reward_server.oversight.phrases import Phrase, phrases_in
from reward_server.oversight.runs import TRAIN, Run, run_id
from reward_server.oversight.steps import CONFIG, FLAT, SIZE
from reward_server.oversight.tracks import Track, tracks_of
from reward_server.oversight.wholes import ALL, whole_key, wholes_of
from reward_server.rewards import KINDS

TOO_LITTLE_DATA, HEALTHY = "too_little_data", "healthy"
# From the worst to the best.
VERDICTS = (*Meaning, HEALTHY, TOO_LITTLE_DATA)
_FEWEST_STEPS, _PHRASES = 5, 10
_IDLE_SHARE, _SPREADING_GROWTH = 0.9, 0.15


@dataclass(frozen=True)
class HistoryReport:
    """A history as it is reported. `curves` are its columns that are only drawn, and `about` is for JSON."""

    key: HistoryKey
    title: str
    is_judged: bool
    steps: list[int]
    tracks: list[Track]
    curves: dict[str, Series]
    marks: list[tuple[int, str]]
    about: dict[str, Any]

    @property
    def name(self) -> str:
        """What tells it from the other histories of its run."""
        unusual = [name for name in (self.key.lane, self.key.split) if name not in ("main", TRAIN)]
        return " · ".join(
            filter(None, [self.key.source, self.title * (self.key.task == INVALID or not self.key.source), *unusual])
        )


@dataclass(frozen=True)
class Headline:
    """A run in a few words. `since` is the step at which the evidence began, and `reward` that of its last step.

    `phrase` is one that is spreading, and that a judge pays for.
    """

    run: str | None
    verdict: str
    advice: str
    why: str
    since: int | None
    checkpoint: int | None
    unit: str
    first_step: int
    last_step: int
    reward: float | None
    heard_at: float
    about: str
    note: str
    phrase: str = ""

    @property
    def id(self) -> str:
        return run_id(self.run)

    @property
    def name(self) -> str:
        return self.run or "Unnamed run"

    def to_json(self) -> dict[str, Any]:
        names = "run", "verdict", "advice", "why", "since", "note", "checkpoint", "unit", "last_step"
        is_known = 0 < self.heard_at < 1e11
        heard = datetime.fromtimestamp(self.heard_at, UTC).isoformat(timespec="seconds") if is_known else None
        return {name: getattr(self, name) for name in names} | {"last_heard": heard}


class Spread(NamedTuple):
    """A phrase, and the history that it has spread in."""

    key: HistoryKey
    phrase: Phrase


@dataclass(frozen=True)
class Report:
    """All that is said of one run.

    `findings` are worst first, and `phrases` by growth times advantage. `wholes` are sources taken together.
    """

    headline: Headline
    streams: list[HistoryReport]
    wholes: list[HistoryReport]
    findings: list[Finding]
    phrases: list[Spread]
    criteria: list[IdleCriterion]

    def stream(self, key: HistoryKey) -> HistoryReport:
        return next(stream for stream in (*self.streams, *self.wholes) if stream.key == key)

    def link_of(self, key: HistoryKey) -> str:
        """The id of the page that has a history's rollouts."""
        return key.id if key.task != INVALID and key.source != ALL else self.headline.id

    @property
    def spreading(self) -> Spread | None:
        """The top phrase that has grown much and that a judge pays for. What a check pays for is mostly right."""
        grown = (one for one in self.phrases if one.phrase.late - one.phrase.early >= _SPREADING_GROWTH)
        return next((one for one in grown if one.phrase.pays and self.stream(one.key).is_judged), None)

    def with_phrases(self, phrases: Sequence[Spread]) -> "Report":
        top = (report := replace(self, phrases=list(phrases))).spreading
        return replace(report, headline=replace(self.headline, phrase=top.phrase.text if top else ""))


def phrases_of(run: Run) -> list[Spread]:
    """Each history is searched by itself, so a change in the mix spreads no phrase."""
    found = [Spread(key, one) for key, own in run.histories.items() for one in phrases_in(own.sample.answers())]
    first: dict[str, Spread] = {}
    for one in sorted(found, key=lambda one: -one.phrase.weight):
        first.setdefault(one.phrase.text.lower(), one)
    return list(first.values())[:_PHRASES]


def report_of(run: Run, phrases: Sequence[Spread]) -> Report | None:
    """None until a step has ended. The phrases are slow to find, so the caller may give some from a while ago."""
    if not (histories := [history for history in run.histories.values() if history.names(SIZE)]):
        return None
    tracks = tracks_of([*histories, *wholes_of(histories)])
    every = [_stream(run, history, own) for history, own in tracks.items()]
    streams, wholes = every[: len(histories)], every[len(histories) :]
    findings = [one for history, own in tracks.items() for one in findings_of(history, own)]
    findings += losses_of(run)
    findings.sort(key=lambda one: (not one.is_lasting, VERDICTS.index(one.means), -one.severity))
    known = [one for one in phrases if any(one.key == stream.key for stream in streams)]
    headline = _headline(run, streams, wholes, findings)
    return Report(headline, streams, wholes, findings, [], run.criteria.idle()).with_phrases(known)


def trained(streams: Sequence[HistoryReport]) -> list[HistoryReport]:
    """The histories that stand for their run: those of training, if it has any."""
    valid = [stream for stream in streams if stream.key.task != INVALID] or list(streams)
    own = [stream for stream in valid if stream.key.split == TRAIN] or valid
    return [stream for stream in own if not stream.key.windowed] or own


def _stream(run: Run, history: History, tracks: list[Track]) -> HistoryReport:
    key, steps, statuses = history.key, list(history.counts(SIZE)), history.statuses
    resumes = [resume for resume, keys in run.resumes if key in keys]
    kept = [one for at, one in enumerate(resumes) if all(later.step > one.step for later in resumes[at + 1 :])]
    marks = sorted(
        [*((one.step, f"Resumed here, after reaching step {one.reached}") for one in kept), *history.changes()]
    )
    drawn = (name for name in history.names() if name.startswith((TERM, SAMPLE_REWARD, SECOND_REWARD)))
    named = {kind: sorted(history.totals(f"{CONFIG}{kind}:")) for kind in ("profile", "prompt", "judge")}
    rewards = history.series(REWARD.name)
    about = history.identity() | {
        "n": statuses.total(),
        "steps": len(steps),
        "first_step": steps[0],
        "last_step": steps[-1],
        "mean_reward": rewards.mean() if statuses[Status.SCORED] and len(rewards.steps) else None,
        "statuses": dict(statuses),
        "profiles": sorted({name.rpartition(" ")[0] for name in named["profile"]}),
        "prompts": named["prompt"],
        "models": named["judge"],
        "marks": [{"step": step, "text": text} for step, text in marks],
        "notes": [f"{track.title}: {track.note}" for track in tracks if track.note],
    }
    title = " + ".join(KINDS[kind].title if kind in KINDS else kind for kind in history.kinds) or "invalid rows"
    curves = {name: history.series(name) for name in drawn}
    return HistoryReport(key, title, history.is_judged, steps, tracks, curves, marks, about)


def _in_words(finding: Finding, streams: Sequence[HistoryReport]) -> str:
    where = next(stream.name for stream in streams if stream.key == finding.key)
    return f"{finding.detail.removesuffix('.')} (in {where})." if len(streams) > 1 else finding.detail


def _lasting(findings: Sequence[Finding]) -> list[Finding]:
    """A small source misses steps, so where it only follows the others, they know better when the move began."""
    lasting = [one for one in findings if one.is_lasting]
    began = {(one.key, one.signal, one.means): one.step for one in lasting if one.key.source == ALL}
    return [
        one
        for one in lasting
        if one.key.source == ALL or one.step < began.get((whole_key(one.key), one.signal, one.means), math.inf)
    ]


def _without_findings(
    main: Sequence[HistoryReport], wholes: Sequence[HistoryReport], steps: int, unit: str
) -> tuple[str, str]:
    """The verdict and its reason, which claims no more than was tested."""
    if steps < _FEWEST_STEPS:
        return TOO_LITTLE_DATA, f"A verdict needs {_FEWEST_STEPS} {unit}s."
    calm = "No signal of harm has been found to rise"
    if all(one.about["mean_reward"] is None for one in main) and any(
        NOT_JUDGED in one.about["statuses"] for one in main
    ):
        return TOO_LITTLE_DATA, f"{calm}, but no reward was read, so a fall cannot show. Pass --judge."
    # Among many small sources, one is always in doubt.
    size, keys = sum(one.about["n"] for one in main), {key for one in main for key in (one.key, whole_key(one.key))}
    large = [one for one in (*wholes, *main) if one.key in keys and 2 * one.about["n"] >= size]
    for track in (track for one in large for track in one.tracks if track.is_in_doubt):
        return TOO_LITTLE_DATA, f"The reward may have fallen. {track.note}"
    rewarded = {step for one in main for track in one.tracks if track.signal is REWARD for step in track.series.steps}
    if len(rewarded) < FEWEST_TO_FALL:
        return HEALTHY, f"{calm}. The test for a fall needs {FEWEST_TO_FALL} {unit}s with a reward."
    return HEALTHY, f"{calm}, and no lasting fall of the reward has been found."


def _headline(
    run: Run, streams: Sequence[HistoryReport], wholes: Sequence[HistoryReport], findings: Sequence[Finding]
) -> Headline:
    main, every = trained(streams), [*streams, *wholes]
    invalid = [one for one in streams if one.key.task == INVALID and one.key.windowed == main[0].key.windowed]
    steps, unit = sorted({step for stream in (*main, *invalid) for step in stream.steps}), unit_of(main[0].key)
    since = checkpoint = None
    if lasting := _lasting(findings):
        verdict: str = lasting[0].means
        first = min((one for one in lasting if one.means == verdict), key=lambda one: one.step)
        since, why = first.step, _in_words(first, every)
        advice = "Mend the cause. The policy is not to blame." if verdict == Meaning.FAULTY else "Read these answers."
        advice = OWN_TEXTS if first.advice == OWN_TEXTS else advice
        if harms := [one for one in lasting if one.means in (Meaning.GAMED, Meaning.DEGRADED)]:
            # A window is no step that a trainer has saved.
            clean = [one.last_clean_step for one in harms if not one.key.windowed and one.last_clean_step is not None]
            checkpoint = min(clean, default=None)
            advice = f"Stop it, and keep the checkpoint of step {checkpoint}, or the last one before it."
            advice = advice if clean else f"Stop it, and keep a checkpoint from before {unit_of(first.key)} {since}."
    else:
        advice, (verdict, why) = "", _without_findings(main, wholes, len(steps), unit)
    rewards = [track.series for stream in main for track in stream.tracks if track.column == REWARD.name]
    latest = Series.pooled(rewards) if rewards else None
    reward = float(latest.means[-1]) if latest and latest.steps[-1] == steps[-1] else None
    sources = {stream.key.source for stream in main}
    about = f"{len(sources)} sources" if len(sources) > 2 else " and ".join(dict.fromkeys(one.name for one in main))
    notes = [f"Also: {_in_words(one, every)}" for one in findings if not one.is_lasting][:1]
    flat = [track.series for stream in main for track in stream.tracks if track.column == FLAT.name]
    if verdict == HEALTHY and flat and (tied := Series.pooled(flat).mean(slice(-_FEWEST_STEPS, None))) >= _IDLE_SHARE:
        notes.insert(
            0, f"But in {tied:.0%} of its latest groups all rewards are equal, so it is learning next to nothing."
        )
    keys = {stream.key for stream in main}
    for resume in [one for one, own in run.resumes if one.reached > steps[-1] and keys.intersection(own)][-1:]:
        notes.append(
            f"It went back to step {resume.step}, so its earlier steps {resume.step}–{resume.reached} are left out."
        )
    note, span = " ".join(notes), (unit, steps[0], steps[-1])
    return Headline(run.name, str(verdict), advice, why, since, checkpoint, *span, reward, run.heard_at, about, note)
