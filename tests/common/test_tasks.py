import asyncio

from reward_server.common.tasks import Background, PriorityGate
from tests.support.clock import on_fake_clock


@on_fake_clock
async def test_a_loop_that_dies_is_logged_and_started_again(caplog):
    starts, background = [], Background()

    async def loop():
        starts.append(1)
        await asyncio.sleep(1 / (len(starts) - 1) + 100)

    background.keep(loop)
    await asyncio.sleep(5)
    await background.stop()
    assert len(starts) == 2 and "ZeroDivisionError" in caplog.text


@on_fake_clock
async def test_turns_go_by_rank_and_a_task_that_left_holds_up_none():
    turns, started = PriorityGate(per_pass=2), []

    async def start(rank):
        await turns.wait(rank)
        started.append(rank)

    tasks = [asyncio.create_task(start(rank)) for rank in (1, 2, 3, 4, 5)]
    await asyncio.sleep(0)
    tasks[3].cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    await start(9)
    assert started == [5, 3, 2, 1, 9]
