import asyncio
import contextlib

import pytest

from reward_server.engine import replicas
from reward_server.state.breaker import StoreError
from tests.support.in_process import scorer
from tests.support.processes import Redis


async def soon(condition):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def delivered(*replicas):
    await asyncio.gather(*(queue.join() for one in replicas for _, queue in one.runtime.alerts._queues))


def kill(score):
    """From now on Redis hears nothing of it."""

    async def fail(*_):
        await asyncio.sleep(0.01)
        raise StoreError

    score.runtime.router.services.breaker._in_time = fail


@pytest.fixture
def store():
    with Redis() as running:
        yield running


@pytest.fixture
async def start(judge, store, monkeypatch):
    """Starts replicas in this process, on one real Redis."""
    monkeypatch.setattr(replicas, "TICK_SECONDS", 0.15)
    async with contextlib.AsyncExitStack() as stack:

        async def start(count=2, **variables):
            variables |= {"REDIS_URL": store.url, "REWARD_ALERT_WEBHOOK_URL": f"{judge.url}/hook"}
            started = [await stack.enter_async_context(scorer(judge, "main", **variables)) for _ in range(count)]
            await soon(lambda: all(len(one.runtime.replicas.roster.others) >= count - 1 for one in started))
            return started

        yield start
