"""A step for every journal record."""

from collections import Counter
from collections.abc import Hashable

from reward_server.journal.records import Record
from reward_server.oversight.streams import WINDOW


class Steps:
    """Where the trainer sent no step, each window of a run's rollouts stands in for one."""

    def __init__(self) -> None:
        self._seen: Counter[Hashable] = Counter()

    def of(self, record: Record) -> int:
        """Call once for each record, in order."""
        if record.origin.step is not None:
            return record.origin.step
        key = record.origin, record.rollout and record.rollout.split
        self._seen[key] += 1
        return (self._seen[key] - 1) // WINDOW
