import asyncio

from reward_server.common.tasks import Background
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
