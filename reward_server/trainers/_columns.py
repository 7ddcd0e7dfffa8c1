"""A trainer's data set columns, turned into rollouts."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reward_server.client import OnOutage, Reply, RewardClient

# Other columns stay behind: they may be large, or not JSON at all.
_FIELDS = {
    *("id", "group", "split", "task", "data_source", "extra_info", "ground_truth"),
    *("focuses", "candidates", "rubric", "rubrics", "goal", "paper_context", "content", "reward_model", "scores"),
    *("prompt", "question", "problem", "messages", "answer", "solution", "prompt_id", "uid", "title"),
}


def rollout_fields(row: Mapping[Any, Any], columns: Collection[str] = ()) -> dict[str, Any]:
    """Those that the server reads, and any further `columns`."""

    def is_wanted(key: str) -> bool:
        return key in columns or key.strip().lower() in _FIELDS or key.startswith("scores.")

    kept = {key: value for key, value in row.items() if isinstance(key, str) and is_wanted(key)}
    if isinstance(kept.get("extra_info"), Mapping):
        kept["extra_info"] = rollout_fields(kept["extra_info"], columns)
    return kept


@dataclass(frozen=True)
class ColumnScorer:
    """Holds no connection, so that it can be pickled, and called from any process or event loop."""

    url: str | None
    on_outage: OnOutage | None
    run: str | None
    profile: str | None
    group_size: int | None = None
    columns: Collection[str] = ()

    def score(self, completions: Sequence[Any], columns: Mapping[str, Any]) -> Reply:
        """Each column has an entry per completion."""
        kept = {name: column for name, column in rollout_fields(columns, self.columns).items() if column is not None}
        for name, column in kept.items():
            if isinstance(column, str | Mapping) or len(column) != len(completions):
                raise ValueError(f"The column `{name}` must have one entry for each of {len(completions)} completions.")
        rollouts = [
            rollout_fields({name: column[index] for name, column in kept.items()}, self.columns)
            | {"response": completion}
            for index, completion in enumerate(completions)
        ]
        step = getattr(columns.get("trainer_state"), "global_step", None)
        with RewardClient(self.url, on_outage=self.on_outage) as client:
            return client.score(rollouts, run=self.run, step=step, profile=self.profile, group_size=self.group_size)
