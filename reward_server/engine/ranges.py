"""The ranges that users' functions turn out to have. Failing must not pay under one that leaves its stated range."""

from collections.abc import Callable

from cachetools import LRUCache

from reward_server.common.logs import SparingLog
from reward_server.core.kind import PreparedRollout
from reward_server.core.profile import Range

_MAX_RUNS = 1000

_log = SparingLog(__name__)


class ObservedRanges:
    """By run and by a profile's digest. `listener` hears of each that this process has widened."""

    def __init__(self) -> None:
        self._runs: LRUCache[str | None, dict[str, Range]] = LRUCache(_MAX_RUNS)
        self.listener: Callable[[str | None, str, Range], None] = lambda *_: None

    def of(self, run: str | None) -> dict[str, Range]:
        return self._runs.setdefault(run, {})

    def note(self, run: str | None, part: PreparedRollout, score: float) -> None:
        """Takes note of a score, in case it is outside its profile's range."""
        profile, stated = part.profile, part.profile.score_range(part.rollout)
        if stated.lowest <= score <= stated.highest:
            return
        if self.widen(run, profile.digest, stated.including(score)):
            self.listener(run, profile.digest, self.of(run)[profile.digest])
        _log.warning(
            profile.digest,
            f"{profile.name} gave {score:g}, which is outside {stated.lowest:g} to {stated.highest:g}. "
            "Set `lowest_score` and `highest_score`, so that a rollout whose check fails gets the worst.",
        )

    def widen(self, run: str | None, digest: str, seen: Range) -> bool:
        """Says whether that was news."""
        known = self.of(run).get(digest)
        wider = self.of(run)[digest] = (known or seen).including(seen.lowest).including(seen.highest)
        return wider != known
