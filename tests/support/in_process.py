"""The engine without a server around it, still calling the fake judge over HTTP."""

import asyncio
import contextlib

from reward_server.engine import config
from reward_server.engine.job import RequestOptions
from reward_server.engine.runtime import running


class Scorer:
    def __init__(self, runtime, lane=None):
        self.runtime, self.lane = runtime, lane

    async def batch(self, *rows, seconds=30, key=None, **options):
        deadline = asyncio.get_running_loop().time() + seconds
        with self.runtime.job(RequestOptions(**options), deadline, self.lane, key) as job:
            batch = await self.runtime.score(rows, job)
        self.runtime.record(job, batch, 0)
        return batch

    async def __call__(self, *rows, **options):
        return (await self.batch(*rows, **options)).reply().results

    @property
    def firing(self):
        return sorted(self.runtime.alerts.active)


@contextlib.asynccontextmanager
async def scorer(judge, lane=None, **variables):
    """With a lane and Redis, it is a replica."""
    environment = judge.variables | {name: str(value) for name, value in variables.items()}
    async with running(config.load(environment=environment), live=True, lanes=[lane]) as runtime:
        yield Scorer(runtime, lane)


def score_once(judge, *rows, profile=None, **variables):
    async def work():
        async with scorer(judge, **variables) as score:
            return await score(*rows, profile=profile)

    return asyncio.run(work())
