"""The pipeline without a server around it, still calling the fake judge over HTTP."""

import asyncio
import contextlib

from reward_server import settings
from reward_server.core.types import Origin
from reward_server.engine.pipeline import Terms
from reward_server.engine.runtime import rollout_reader, running


class Scorer:
    def __init__(self, runtime):
        self.runtime = runtime

    async def __call__(self, *rows, step=None, seconds=30, profile=None):
        setup, pipeline = self.runtime.setup, self.runtime.pipeline
        entries = await pipeline.prepare(
            map(rollout_reader(setup.settings).read, rows), setup.profiles([profile] if profile else [])
        )
        batch = await pipeline.score(entries, Terms(Origin(step=step), asyncio.get_running_loop().time() + seconds))
        return [outcome.result for outcome in batch.outcomes]


@contextlib.asynccontextmanager
async def scorer(judge, **variables):
    environment = judge.variables | {name: str(value) for name, value in variables.items()}
    async with running(settings.load(environment=environment)) as runtime:
        yield Scorer(runtime)


def score_once(judge, *rows, **variables):
    async def work():
        async with scorer(judge, **variables) as score:
            return await score(*rows)

    return asyncio.run(work())
