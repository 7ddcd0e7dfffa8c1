"""A journal as columns of numbers, one table per run, lane, split and task."""

import math
from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from reward_server.core.types import EARNED
from reward_server.journal.records import JournalReader, Place, Record
from reward_server.workbench.audit.signals import NOT_JUDGED, measures_of
from reward_server.workbench.feedback import progress
from reward_server.workbench.steps import Steps

Column = NDArray[np.float64]
Rows = NDArray[np.intp]


class StreamKey(NamedTuple):
    run: str | None
    lane: str
    split: str
    task: str
    windowed: bool


@dataclass
class Stream:
    """A row per rollout. NaN marks a value that does not apply."""

    key: StreamKey
    places: list[Place] = field(default_factory=list)
    statuses: Counter[str] = field(default_factory=Counter)
    profiles: set[str] = field(default_factory=set)
    prompts: set[str] = field(default_factory=set)
    models: set[str] = field(default_factory=set)
    _columns: defaultdict[str, "array[float]"] = field(default_factory=lambda: defaultdict(lambda: array("d")))
    _groups: dict[tuple[int, int], int] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Column:
        return np.frombuffer(self._columns[name])

    @property
    def groups(self) -> Rows:
        """Each rollout's group. The same prompt at another step is another group."""
        return self["group"].astype(np.intp)

    def add(self, record: Record, step: int) -> None:
        outcome = record.outcome()
        assert outcome.case
        rollout, profile, answer, result = (
            outcome.case.rollout,
            outcome.case.profile,
            outcome.case.answer,
            record.result,
        )
        self.places.append(record.place)
        self.statuses[NOT_JUDGED if result.reason == NOT_JUDGED else result.status] += 1
        self.profiles.add(profile.name)
        self.prompts.add(profile.prompt_label)
        self.models.update(verdict.model for verdict in outcome.verdicts if verdict.model)
        bullets = result.metrics["n_pairs"]
        values = {
            "step": step,
            "group": self._groups.setdefault((step, hash(rollout.group_key)), len(self._groups)),
            "reward": result.reward if result.status in EARNED else None,
            "n_gt": len(rollout.reference),
            "pairs": bullets * (bullets - 1) / 2 if bullets else None,
            **{m.name: m.read(answer, outcome) for m in measures_of(profile.task) if m.read},
        }
        for name, value in values.items():
            self._columns[name].append(math.nan if value is None else value)


def read_streams(journal: JournalReader) -> tuple[list[Stream], int]:
    """The streams, and the number of rollouts that were invalid and so belong to none."""
    streams: dict[StreamKey, Stream] = {}
    steps, invalid = Steps(), 0
    with progress("Auditing") as advance:
        for record in journal:
            advance()
            if not (rollout := record.rollout):
                invalid += 1
                continue
            origin = record.origin
            key = StreamKey(origin.run, origin.lane, rollout.split, rollout.profile.task, origin.step is None)
            if key not in streams:
                streams[key] = Stream(key)
            streams[key].add(record, steps.of(record))
    return list(streams.values()), invalid
