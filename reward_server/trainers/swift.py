"""ms-swift: in a plugin file, `orms["reward_server"] = RewardORM`."""

from collections.abc import Sequence
from typing import Any

from reward_server.client import OnOutage
from reward_server.trainers._adapter import Adapter

__all__ = ["RewardORM"]


class RewardORM(Adapter):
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
        super().__init__(url, on_outage=on_outage, run=run, profile=profile, group_size=group_size, columns=columns)

    def __call__(self, completions: Sequence[Any], **kwargs: Any) -> list[float]:
        rows = self._rows(kwargs | {"group": kwargs.get("prompt_id", kwargs.get("group"))}, len(completions))
        samples = [(row, None, completion) for row, completion in zip(rows, completions, strict=True)]
        step = getattr(kwargs.get("trainer_state"), "global_step", None)
        return [result.reward for result in self._score(*samples, step=step)]
