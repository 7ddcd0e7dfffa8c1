"""What the adapters for SkyRL, verifiers, ART and AReaL share."""

from collections.abc import Mapping, Sequence
from typing import Any

from reward_server.client import AsyncRewardClient, OnOutage, Result, RewardClient
from reward_server.trainers._columns import rollout_fields

# A data set's row, with the prompt as the trainer has it, and the response.
Sample = tuple[Mapping[str, Any], Any, Any]


class Adapter:
    """Holds no connection, so that it can be pickled, and called from any process or event loop."""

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
        self._url, self._on_outage, self._columns = url, on_outage, tuple(columns)
        self._options: dict[str, Any] = {"run": run, "profile": profile, "group_size": group_size}

    def _score(self, *samples: Sample) -> list[Result]:
        with RewardClient(self._url, on_outage=self._on_outage) as client:
            return client.score(self._rollouts(samples), **self._options).results

    async def _score_async(self, *samples: Sample) -> list[Result]:
        async with AsyncRewardClient(self._url, on_outage=self._on_outage) as client:
            return (await client.score(self._rollouts(samples), **self._options)).results

    def _rollouts(self, samples: Sequence[Sample]) -> list[dict[str, Any]]:
        return [
            rollout_fields(row, self._columns) | ({"prompt": prompt} if prompt else {}) | {"response": response or ""}
            for row, prompt, response in samples
        ]


def named_metrics(result: Result) -> dict[str, float]:
    """Under names that cannot clash with the trainer's own."""
    return {f"reward_server/{name}": value for name, value in result.metrics.items()}
