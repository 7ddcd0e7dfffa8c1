"""TRL: `GRPOTrainer(reward_funcs=RewardFunction(), ...)`."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any

from reward_server.client import OnOutage
from reward_server.trainers._columns import ColumnScorer

__all__ = ["RewardFunction"]


class RewardFunction:
    """Reads each completion's reference from the data set's columns."""

    def __init__(
        self,
        url: str | None = None,
        *,
        on_outage: OnOutage | None = None,
        run: str | None = None,
        profile: str | None = None,
        group_size: int | None = None,
        columns: Sequence[str] = (),
    ) -> None:
        self.__name__ = "reward_server"
        self._scorer = ColumnScorer(url, on_outage, run, profile, group_size, tuple(columns))

    def __call__(
        self,
        prompts: Sequence[Any],
        completions: Sequence[Any],
        trainer_state: Any = None,
        log_metric: Callable[[str, float], None] | None = None,
        **columns: Any,
    ) -> list[float | None]:
        """An invalid rollout gets None, which TRL leaves out of its group."""
        asked = {"prompt": prompts} if prompts is not None and len(prompts) == len(completions) else {}
        results = self._scorer.score(completions, columns | asked | {"trainer_state": trainer_state}).results
        if log_metric and results:
            for name in results[0].metrics:
                log_metric(f"reward_server/{name}", statistics.fmean(result.metrics[name] for result in results))
        return [None if result.status == "invalid" else result.reward for result in results]
