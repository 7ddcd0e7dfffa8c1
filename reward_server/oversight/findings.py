"""What has moved in a history, in words and with examples."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from reward_server.core.signals import Meaning
from reward_server.journal.reader import Place
from reward_server.oversight.drift import Drift
from reward_server.oversight.history import History
from reward_server.oversight.observations import HistoryKey
from reward_server.oversight.steps import SIZE
from reward_server.oversight.tracks import Track

_EXAMPLES = 3


@dataclass(frozen=True)
class Finding:
    """Something that has moved in a history, or the steps that it lost. `more` has further fields for JSON.

    `examples` are the rollouts that show it best, and `earlier` some from before it began.
    """

    key: HistoryKey
    signal: str
    means: Meaning
    step: int
    last_clean_step: int | None
    recovered: int | None
    before: float
    after: float
    severity: float
    detail: str
    advice: str
    more: dict[str, Any]
    is_lasting: bool
    column: str = ""
    peak_steps: tuple[int, int] = (0, 0)
    examples: list[Place] = field(default_factory=list)
    earlier: list[Place] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        names = "signal", "means", "step", "last_clean_step", "recovered", "before", "after", "severity", "detail"
        return {name: getattr(self, name) for name in (*names, "advice")} | self.more


def unit_of(key: HistoryKey) -> str:
    return "window" if key.windowed else "step"


def findings_of(history: History, tracks: Iterable[Track]) -> list[Finding]:
    """Each category once, by the signal that moved first and has not recovered."""
    found = [_finding(history, track, track.drift) for track in tracks if track.drift]
    first: dict[str, Finding] = {}
    for finding in sorted(found, key=lambda finding: (not finding.is_lasting, finding.step)):
        first.setdefault(finding.signal, finding)
    return list(first.values())


def _finding(history: History, track: Track, drift: Drift) -> Finding:
    signal, steps = track.signal, list(history.counts(SIZE))
    assert track.means
    moved = f"{'fell' if signal.falls else 'rose'} from {signal.show(drift.early)} to {signal.show(drift.peak)}"
    over = "" if drift.recovered is None else f", and recovered at {unit_of(history.key)} {drift.recovered}"
    last_clean = drift.step - 1 if track.last_clean_step is None else track.last_clean_step
    clean = [step for step in steps if step <= last_clean]
    marked = history.examples(track.column, *drift.peak_steps)[:_EXAMPLES]
    marked += history.examples(track.column, drift.step, drift.recovered or max(steps, default=0))[:_EXAMPLES]
    # A hack is already faintly there before it is found, and a fall starts from the run's best.
    before = [*clean[:1], *clean[-1:]][:: -1 if signal.falls else 1]
    return Finding(
        key=history.key,
        signal=signal.category,
        means=track.means,
        step=drift.step,
        last_clean_step=max(clean, default=None),
        recovered=drift.recovered,
        before=drift.early,
        after=drift.peak,
        severity=drift.severity,
        detail=f"{track.title} {moved}{over}.",
        advice=track.excuse or signal.advice,
        more=history.identity(),
        is_lasting=drift.recovered is None,
        column=track.column,
        peak_steps=drift.peak_steps,
        examples=list(dict.fromkeys(marked))[:_EXAMPLES],
        earlier=[place for step in before for place in history.examples(SIZE, step, step)[:1]],
    )
