"""The limiter and the shared calls, on a fake clock."""

import asyncio
import random

import pytest

from reward_server.common.tasks import SingleFlight
from reward_server.core.faults import Fault
from reward_server.judges.endpoints import Limiter
from tests.support.clock import now, on_fake_clock


async def call(limiter, work, owner="run"):
    """When the call ended, or None if it timed out."""
    try:
        async with limiter.slot(owner) as slot:
            await work()
            limiter.succeeded(slot)
    except Fault:
        limiter.overloaded(slot)
        return None
    return round(now(), 3)


def taking(seconds):
    return lambda: asyncio.sleep(seconds)


@on_fake_clock
async def test_no_more_calls_run_than_the_limit_and_a_cancelled_one_keeps_no_slot():
    limiter = Limiter(2, 120)
    calls = [asyncio.create_task(call(limiter, taking(1))) for _ in range(6)]
    await asyncio.sleep(0.5)
    calls.pop(2).cancel()
    assert (await asyncio.gather(*calls), limiter.active, limiter.queued) == ([1, 1, 2, 2, 3], 0, 0)


@on_fake_clock
async def test_a_small_request_does_not_wait_behind_another_runs_batch():
    limiter = Limiter(2, 120)
    *_, small = await asyncio.gather(*(call(limiter, taking(1)) for _ in range(40)), call(limiter, taking(1), "small"))
    assert small == 2


@on_fake_clock
async def test_429s_lower_the_limit_to_what_is_admitted_and_successes_raise_it_again():
    limiter, admitted = Limiter(512, 120), []

    async def work(number):
        await asyncio.sleep(0.01 if number >= 32 else 1)
        if number >= 32:
            limiter.throttled()
        admitted.append(limiter.limit)

    async def attempt(number):
        async with limiter.slot("run"):
            await work(number)

    await asyncio.gather(*map(attempt, range(512)))
    assert admitted[-1] == 32
    await asyncio.gather(*(call(limiter, taking(1)) for _ in range(600)))
    assert limiter.limit == 512


@on_fake_clock
async def test_a_queue_that_moves_times_nothing_out_and_its_depth_is_learnt():
    limiter, slots = Limiter(512, 30), asyncio.Semaphore(4)

    async def queued():
        async with slots:
            await asyncio.sleep(2)

    ends = await asyncio.gather(*(call(limiter, queued) for _ in range(400)))
    assert max(ends) == 200 and 4 <= limiter.limit < 50 and limiter.strained


@pytest.mark.parametrize("spread", [0, 0.25, 0.6])
@on_fake_clock
async def test_a_judge_that_is_slow_but_does_not_queue_keeps_its_limit(spread):
    limiter, rng = Limiter(512, 120), random.Random(0)
    for _ in range(10):
        await asyncio.gather(*(call(limiter, taking(15 * rng.lognormvariate(0, spread))) for _ in range(512)))
    assert limiter.limit == 512 and not limiter.strained


@pytest.mark.parametrize(("hanging", "limit"), [(20, 512), (400, 100)])
@on_fake_clock
async def test_a_wave_of_timeouts_lowers_the_limit_and_a_few_hanging_calls_do_not(hanging, limit):
    limiter = Limiter(512, 30)
    ends = await asyncio.gather(*(call(limiter, taking(999 if n < hanging else 1)) for n in range(400)))
    assert (ends.count(None), limiter.limit) == (hanging, limit) and now() < 32


@on_fake_clock
async def test_a_shared_call_lasts_until_the_last_callers_deadline_and_no_longer():
    flights = SingleFlight()
    alone, shared = (flights.start(key, 10, lambda _: asyncio.sleep(20, "verdict")) for key in "ab")
    endless = flights.start("c", 10, lambda _: asyncio.sleep(999))
    assert (flights.join("b", 30), flights.join("c", 30), flights.join("c", 5)) == (shared, endless, endless)
    await asyncio.wait([alone.task, shared.task, endless.task])
    assert (alone.task.cancelled(), shared.task.result(), round(now())) == (True, "verdict", 30)
    assert not flights.join("c", 60)
