"""A trainer's data set columns, turned into rollouts."""

from collections.abc import Mapping, Sequence
from typing import Any

from reward_server.client import OnOutage, Reply, RewardClient

# Other columns stay behind: they may be large, or not JSON at all.
_FIELDS = {
    *("id", "group", "split", "task", "data_source", "extra_info", "ground_truth"),
    *("focuses", "candidates", "rubric", "goal", "paper_context", "content"),
}


def rollout_fields(row: Mapping[Any, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in row.items() if isinstance(key, str) and key.strip().lower() in _FIELDS}
    if isinstance(kept.get("extra_info"), Mapping):
        kept["extra_info"] = rollout_fields(kept["extra_info"])
    return kept


class ColumnScorer:
    """Holds no connection, so that it can be pickled, and called from any process or event loop."""

    def __init__(self, url: str | None, on_outage: OnOutage | None, run: str | None, profile: str | None) -> None:
        self._url, self._on_outage, self._run, self._profile = url, on_outage, run, profile

    def score(self, completions: Sequence[Any], columns: Mapping[str, Any]) -> Reply:
        kept = {name: column for name, column in rollout_fields(columns).items() if column is not None}
        for name, column in kept.items():
            if isinstance(column, str | Mapping) or len(column) != len(completions):
                raise ValueError(f"The column `{name}` must have one entry for each of {len(completions)} completions.")
        rollouts = [
            rollout_fields({name: column[index] for name, column in kept.items()}) | {"response": completion}
            for index, completion in enumerate(completions)
        ]
        step = getattr(columns.get("trainer_state"), "global_step", None)
        with RewardClient(self._url, on_outage=self._on_outage) as client:
            return client.score(rollouts, run=self._run, step=step, profile=self._profile)
