"""ms-swift: in a plugin file, `orms["reward_server"] = RewardORM`."""

from collections.abc import Sequence
from typing import Any

from reward_server.client import OnOutage
from reward_server.trainers._columns import ColumnScorer

__all__ = ["RewardORM"]


class RewardORM:
    """Reads each completion's reference from the data set's columns. ms-swift passes its own settings as `args`."""

    def __init__(
        self,
        args: Any = None,
        *,
        url: str | None = None,
        on_outage: OnOutage | None = None,
        run: str | None = None,
        profile: str | None = None,
        group_size: int | None = None,
        columns: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        self._scorer = ColumnScorer(url, on_outage, run, profile, group_size, tuple(columns))

    def __call__(self, completions: Sequence[Any], **kwargs: Any) -> list[float]:
        return self._scorer.score(completions, kwargs | {"group": kwargs.get("prompt_id", kwargs.get("group"))}).rewards
