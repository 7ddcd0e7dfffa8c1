"""The two clients."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import httpx

from reward_server.client._call import Exchange, Target
from reward_server.client._types import OnOutage, Reply

if TYPE_CHECKING:
    from typing import Self


def _http_options(target: Target) -> dict[str, Any]:
    # A cluster's proxy cannot reach this machine's loopback. Plain HTTP needs no certificates, which are slow to load.
    return {"trust_env": target.is_secure or not target.is_local, "verify": target.is_secure}


class RewardClient:
    """Defaults come from REWARD_SERVER_URL, REWARD_API_KEY and REWARD_ON_OUTAGE.

    A server that is out of reach or restarting is tried again for `retry_s` seconds. Threads may share a client.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        on_outage: OnOutage | None = None,
        retry_s: float = 300.0,
    ) -> None:
        self._target = Target(url, api_key, on_outage, retry_s)
        # httpx's pool slows with the square of its idle connections, so none are kept.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self._http = httpx.Client(limits=limits, **_http_options(self._target))

    def score(
        self,
        rollouts: Iterable[Mapping[str, Any]],
        *,
        run: str | None = None,
        step: int | None = None,
        profile: str | None = None,
        deadline_s: float | None = None,
        group_size: int | None = None,
    ) -> Reply:
        """One reward per rollout, in order. Raises RewardServerError rather than making one up."""
        call = Exchange(
            self._target, rollouts, run=run, step=step, profile=profile, deadline_s=deadline_s, group_size=group_size
        )
        while True:
            try:
                outcome = call.answered(self._http.send(call.request))
            except httpx.RequestError as error:
                outcome = call.unreachable(type(error).__name__)
            if isinstance(outcome, Reply):
                return outcome
            time.sleep(outcome)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncRewardClient:
    """RewardClient for one event loop, and for hundreds of calls at once."""

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        on_outage: OnOutage | None = None,
        retry_s: float = 300.0,
    ) -> None:
        # Imported here, so that users of the sync client do not wait for them.
        from aiohttp import ClientError
        from httpx_aiohttp import HttpxAiohttpClient

        self._target = Target(url, api_key, on_outage, retry_s)
        self._errors = (httpx.RequestError, ClientError, OSError)
        limits = httpx.Limits(max_connections=None, keepalive_expiry=30)
        self._http = HttpxAiohttpClient(limits=limits, **_http_options(self._target))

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
        """One reward per rollout, in order. Raises RewardServerError rather than making one up."""
        call = Exchange(
            self._target, rollouts, run=run, step=step, profile=profile, deadline_s=deadline_s, group_size=group_size
        )
        while True:
            try:
                outcome = call.answered(await self._http.send(call.request))
            except self._errors as error:
                outcome = call.unreachable(type(error).__name__)
            if isinstance(outcome, Reply):
                return outcome
            await asyncio.sleep(outcome)

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
