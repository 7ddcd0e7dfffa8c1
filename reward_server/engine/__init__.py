"""The one path from rollouts to results, and its face for notebooks and scripts."""

import asyncio
import contextlib
import json
import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from reward_server.client import JudgeOutageError, OnOutage, Reply, RewardServerError
from reward_server.client._call import plain_rows, warn_of
from reward_server.common.errors import UserError, explain
from reward_server.engine.config import load
from reward_server.engine.grading import Overloaded
from reward_server.engine.job import RequestOptions
from reward_server.engine.runtime import Runtime, running

__all__ = ["Engine"]

_DEADLINE_SECONDS = 1800.0


class Engine:
    """Scores rollouts in this process, exactly as the server does. Use it with `async with`.

    The environment applies, then the `config` file. `judge` and `profiles` are as the flags `--judge` and `--profile`.
    A bad setting raises RewardServerError. The process's limits, logging and signals are left as they are.
    """

    def __init__(
        self,
        config: str | os.PathLike[str] | None = None,
        *,
        judge: str | None = None,
        profiles: Sequence[str | os.PathLike[str]] = (),
        on_outage: OnOutage | None = None,
    ) -> None:
        named = [profiles] if isinstance(profiles, str | os.PathLike) else profiles
        try:
            self._config = load(config and Path(config), list(map(str, named)), judge, reward_on_outage=on_outage)  # type: ignore[arg-type]
        except UserError as error:
            raise RewardServerError(str(error)) from None
        self._stack = contextlib.AsyncExitStack()
        self._runtime: Runtime | None = None

    async def __aenter__(self) -> Self:
        try:
            self._runtime = await self._stack.enter_async_context(running(self._config, live=True))
        except UserError as error:
            raise RewardServerError(str(error)) from None
        return self

    async def __aexit__(self, *_: object) -> None:
        self._runtime = None
        await self._stack.aclose()

    async def score(
        self,
        rollouts: Iterable[Mapping[str, Any]],
        *,
        run: str | None = None,
        step: int | None = None,
        profile: str | None = None,
        deadline_s: float | None = None,
        group_size: int | None = None,
    ) -> Reply:
        """One reward per rollout, in order, as from the client. Raises RewardServerError rather than making one up."""
        if not (runtime := self._runtime):
            raise RewardServerError("The engine is not running. Use it as: async with Engine() as engine.")
        given = {"run": run, "step": step, "profile": profile, "deadline_s": deadline_s, "group_size": group_size}
        body, clock = json.loads(plain_rows(rollouts, given)), asyncio.get_running_loop().time
        on_outage = self._config.settings.reward_on_outage
        key = uuid.uuid4().hex
        while True:
            started = clock()
            try:
                options = RequestOptions.model_validate(body)
                with runtime.job(options, started + (options.deadline_s or _DEADLINE_SECONDS), key=key) as job:
                    batch = await runtime.pipeline.score(body["rollouts"], job)
            except ValidationError as error:
                raise RewardServerError(f"{explain(error)}.") from None
            except (UserError, Overloaded) as error:
                raise RewardServerError(str(error)) from None
            if not (batch.outage and on_outage == "wait"):
                break
        runtime.record(job, batch, clock() - started)
        if batch.outage and on_outage == "raise":
            raise JudgeOutageError(f"The judge is in an outage ({batch.outage}), so there are no rewards.")
        warn_of(reply := batch.reply())
        return reply
