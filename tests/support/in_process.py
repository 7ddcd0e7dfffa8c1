"""The engine without a server around it, still calling the fake judge over HTTP."""

import asyncio
import contextlib

from reward_server.engine import config
from reward_server.engine.job import RequestOptions
from reward_server.engine.runtime import running


class Scorer:
    def __init__(self, runtime):
        self.runtime = runtime

    async def batch(self, *rows, seconds=30, key=None, **options):
        with self.runtime.job(RequestOptions(**options), asyncio.get_running_loop().time() + seconds, key=key) as job:
            batch = await self.runtime.pipeline.score(rows, job)
        self.runtime.record(job, batch, 0)
        return batch

    async def __call__(self, *rows, **options):
        return (await self.batch(*rows, **options)).reply().results

    @property
    def firing(self):
        return sorted(self.runtime.alerts.active)


@contextlib.asynccontextmanager
async def scorer(judge, **variables):
    environment = judge.variables | {name: str(value) for name, value in variables.items()}
    async with running(config.load(environment=environment), live=True) as runtime:
        yield Scorer(runtime)


def score_once(judge, *rows, profile=None, **variables):
    async def work():
        async with scorer(judge, **variables) as score:
            return await score(*rows, profile=profile)

    return asyncio.run(work())
