"""What is left of a segment whose rollouts are deleted: the sums of its steps, and its second opinions."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import fields
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from reward_server.common.files import check_version
from reward_server.core.signals import DriftSignal
from reward_server.journal.files import Segment
from reward_server.journal.lines import FORMAT_VERSION, SECOND_OPINION, line
from reward_server.journal.reader import NO_RECORD, JournalReader, NotInstalled, Place
from reward_server.journal.scanning import Cursor, scan
from reward_server.oversight.history import History
from reward_server.oversight.observations import HistoryKey, Observer
from reward_server.oversight.runs import Run
from reward_server.oversight.steps import SIZE, Sums

CURVES, STEP = "curves", "step"
_STORED = [field.name for field in fields(DriftSignal) if field.name not in ("read_sample", "floor")]


def curves_of(segment: Segment) -> Iterator[bytes]:
    """The lines that stand for a segment. The first says how long that was. Raises UserError for a later format."""
    reader, observer, cursor = JournalReader(segment.path), Observer(), Cursor(segment)
    runs: dict[str | None, Run] = {}
    timed: list[tuple[float, bytes]] = []
    for place, one in enumerate(scan([cursor])):
        seen = None
        with contextlib.suppress(NotInstalled, FileNotFoundError, *NO_RECORD):
            check_version((data := one.data)["format_version"], FORMAT_VERSION, cursor.where)
            if data["kind"] == "profile":
                reader.take_profile(data["digest"], data["settings"])
            elif data["kind"] == SECOND_OPINION:
                timed.append((one.time, line(SECOND_OPINION, data | {"verdicts": []})))
            elif data["kind"] == "rollout":
                seen = observer.of_record(place, data, reader)
        # A fault from here on is ours, and must keep the segment from being deleted.
        if seen:
            (runs.get(name := seen.key.run) or runs.setdefault(name, Run(name))).add(seen, reader.words)
    for run in runs.values():
        run.settle(math.inf, reader.words)
        timed += [pair for history in run.histories.values() for pair in _lines(history)]
    yield line(CURVES, {"bytes": cursor.position})
    yield from (text for _, text in sorted(timed, key=lambda pair: pair[0]))


def _lines(history: History) -> Iterator[tuple[float, bytes]]:
    signals = [
        {name: getattr(one, name) for name in _STORED} | ({"floor": one.floor} if math.isfinite(one.floor) else {})
        for one in history.signals.values()
    ]
    about = history.key._asdict() | {"kinds": list(history.kinds), "judged": history.is_judged, "signals": signals}
    for step, columns in history.steps():
        time = min((sums.mark for name, sums in columns if name == SIZE), default=0.0)
        yield time, line(STEP, {"time": time, **about, "step": step, "columns": [[n, *s[:4]] for n, s in columns]})


class StoredStep(BaseModel):
    """A `step` line. Each of its `columns` has a name, and `Sums` without a place."""

    model_config = ConfigDict(allow_inf_nan=False)

    run: str | None
    lane: str
    split: str
    task: str
    windowed: bool
    source: str
    step: Annotated[int, Field(ge=0, lt=10**18)]
    kinds: list[str]
    judged: bool
    signals: list[DriftSignal]
    columns: list[tuple[str, Annotated[float, Field(gt=0)], float, float, float]]

    def add_to(self, run: Run, place: Place) -> None:
        key = HistoryKey(self.run, self.lane, self.split, self.task, self.windowed, self.source)
        columns: dict[str, Sums] = {}
        for name, groups, total, squares, mark in self.columns:
            old = columns.get(name, Sums(0))
            columns[name] = Sums(old.groups + groups, old.total + total, old.squares + squares, mark)
        history = run.absorb(place, key, self.step, columns, {signal.name: signal for signal in self.signals})
        history.kinds |= dict.fromkeys(self.kinds)
        history.is_judged |= self.judged
