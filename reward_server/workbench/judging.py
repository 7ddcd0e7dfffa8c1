"""Any number of rollouts through the pipeline, in order and in bounded memory."""

import asyncio
import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from reward_server.common.errors import UserError
from reward_server.core.case import Outcome
from reward_server.core.profile import Profile
from reward_server.core.types import Origin, Status, Task
from reward_server.engine.pipeline import Terms
from reward_server.engine.runtime import Runtime
from reward_server.judges.faults import UNAVAILABLE, JudgeFault
from reward_server.judges.health.watchdog import CAUSES
from reward_server.workbench.feedback import progress
from reward_server.workbench.inputs import Input

_CHUNK = 512
_DEADLINE_SECONDS = 86_400
_NO_ANSWER = {JudgeFault(kind).reason for kind in UNAVAILABLE}
_Scored = list[tuple[Input, Outcome]]


async def score_each(
    runtime: Runtime,
    inputs: Iterable[Input],
    profiles: Mapping[Task, Profile],
    take: Callable[[Input, Outcome], None],
) -> None:
    """Hands every outcome to `take`. An outage is an error here: zeros would pass for results."""
    remaining = iter(inputs)
    under_way: list[asyncio.Task[_Scored]] = []

    async def hand_over() -> None:
        for scored in await under_way.pop(0):
            take(*scored)
            advance()

    with progress("Scoring") as advance:
        try:
            while chunk := await asyncio.to_thread(lambda: list(itertools.islice(remaining, _CHUNK))):
                # Two chunks overlap, so that the judge does not idle behind one slow call.
                under_way.append(asyncio.create_task(_score_chunk(runtime, chunk, profiles)))
                if len(under_way) > 1:
                    await hand_over()
            while under_way:
                await hand_over()
        finally:
            for task in under_way:
                task.cancel()
                with contextlib.suppress(asyncio.CancelledError, UserError):
                    await task


async def _score_chunk(runtime: Runtime, chunk: list[Input], profiles: Mapping[Task, Profile]) -> _Scored:
    entries = await runtime.pipeline.prepare([given.rollout for given in chunk], profiles)
    slots: defaultdict[Origin, list[int]] = defaultdict(list)
    for slot, given in enumerate(chunk):
        slots[given.origin].append(slot)
    deadline = asyncio.get_running_loop().time() + _DEADLINE_SECONDS
    batches = await asyncio.gather(
        *(runtime.pipeline.score([entries[s] for s in own], Terms(origin, deadline)) for origin, own in slots.items())
    )
    outcomes: dict[int, Outcome] = {}
    for own, batch in zip(slots.values(), batches, strict=True):
        if batch.outage:
            raise UserError(f"{batch.outage}: {' '.join(CAUSES[batch.outage])} Then run the command again.")
        outcomes.update(zip(own, batch.outcomes, strict=True))
    _require_an_answer(outcomes.values())
    return [(given, outcomes[slot]) for slot, given in enumerate(chunk)]


def _require_an_answer(outcomes: Iterable[Outcome]) -> None:
    """A short file runs out of retries before the watchdog has seen the minute of failures that it waits for."""
    results = (outcome.result for outcome in outcomes)
    asked = [r for r in results if r.status in (Status.SCORED, Status.FAILED) and not r.metrics["cached"]]
    if asked and all(result.reason in _NO_ANSWER for result in asked):
        raise UserError(f"The judge answered no call. {asked[0].detail} Check it with `reward-server doctor`.")
