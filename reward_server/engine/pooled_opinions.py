"""A second opinion's sample is small, so replicas pool theirs through the store."""

import contextlib
import time
import uuid

from pydantic import BaseModel, ConfigDict, ValidationError

from reward_server.oversight.history import History
from reward_server.oversight.opinions import SampledGroup
from reward_server.oversight.runs import Run
from reward_server.oversight.steps import SIZE
from reward_server.state.breaker import CircuitBreaker, StoreError
from reward_server.state.stores import Update

# Replicas hear of one step at slightly different times, and no trainer restarts this quickly.
_RESTART_SECONDS = 30.0
_SHARED_SECONDS = 14 * 86_400


class _SharedRows(BaseModel):
    """One process's over-credit on one history, by pair of judges."""

    model_config = ConfigDict(allow_inf_nan=False)

    format_version: int = 1
    written_at: float
    rows: dict[str, list[SampledGroup]]


class PooledOpinions:
    """This process's page in each history's shared table."""

    def __init__(self, breaker: CircuitBreaker | None) -> None:
        self._breaker, self._name = breaker, uuid.uuid4().hex[:12]

    async def exchange(self, run: Run) -> None:
        """Windows cannot be pooled, as each replica counts its own."""
        for key, history in run.histories.items():
            if self._breaker and history.over_credit and not key.windowed:
                resumes = [(one.step, one.time) for one, keys in run.resumes if key in keys]
                first = min(history.counts(SIZE), default=0), run.began_at
                with contextlib.suppress(StoreError):
                    await self._exchange(self._breaker, history, *max([first, *resumes], key=lambda pair: pair[1]))

    async def _exchange(self, breaker: CircuitBreaker, history: History, step: int, began_at: float) -> None:
        """This attempt at the run began here at that step and time."""
        rows = {judges: table.rows() for judges, table in history.over_credit.items()}
        own = Update({self._name: _SharedRows(written_at=time.time(), rows=rows).model_dump_json()}, _SHARED_SECONDS)
        pages = []
        for writer, raw in (await breaker.table(f"over_credit:{history.key.stored_name}", own)).items():
            with contextlib.suppress(ValidationError):
                pages += [_SharedRows.model_validate_json(raw)] if writer != self._name else []
        for judges, table in history.over_credit.items():
            # What an abandoned attempt wrote about later steps is left out.
            table.elsewhere = [
                row
                for page in pages
                for row in page.rows.get(judges, ())
                if row[0] < step or page.written_at > began_at - _RESTART_SECONDS
            ]
