import asyncio

import pytest

from tests.support.builders import outcomes
from tests.support.fake_judge import says
from tests.support.in_process import scorer

pytestmark = pytest.mark.anyio


def group(question, *texts):
    return [{"prompt": question, "response": text} for text in texts or ("Good!!!", "Poor", "Fair!", "Good!!!")]


async def test_a_group_is_ranked_in_one_call_whatever_its_order(judge, folder):
    async with scorer(judge, REWARD_PROFILES_DIR=folder) as score:
        for order in (1, -1):
            assert [r.reward for r in await score(*group("Q")[::order], profile="rank")] == [0.3, 0, 0.1, 0.3][::order]
        assert [len(call.items) for call in judge.calls] == [3]
        judge.script = lambda call: says('{"answers": [{"id": 1, "score": 1}, {"id": 2, "score": 0}]}')
        assert [r.reward for r in await score(*group("Q", "a", "b"), profile="both")] == [0.5, 0.5]
        assert judge.calls[-1].user.startswith("<guidance>Be &lt;brief&gt;.</guidance>")


async def test_pieces_are_held_until_the_group_is_whole_and_a_retry_counts_once(judge):
    judge.seconds = lambda _: 0.2
    async with scorer(judge) as score:

        def send(row):
            return asyncio.create_task(score(row, profile="rank", group_size=4))

        rows = group("Q")
        leaves_early = send(rows[0])
        await asyncio.sleep(0.05)
        leaves_early.cancel()
        sent = list(map(send, rows))
        await asyncio.sleep(0.1)
        sent[2].cancel()
        await asyncio.sleep(0)
        sent[2] = send(rows[2])
        assert [results[0].reward for results in await asyncio.gather(*sent)] == [0.3, 0, 0.1, 0.3]
    assert len(judge.calls) == 1


async def test_a_group_that_is_short_or_unranked_gets_equal_rewards_loudly(judge):
    async with scorer(judge) as score:
        short = await asyncio.gather(
            *(
                score(row, profile="rank", group_size=4, seconds=s)
                for row, s in zip(group("Q"), (0.1, 99), strict=False)
            )
        )
        assert outcomes([*short[0], *short[1], *await score(group("Q")[0], profile="rank")]) == [("failed", 0)] * 3
        judge.script = lambda call: says("No.")
        assert outcomes(await score(*group("Q"), profile="rank")) == [("failed", 0)] * 4
        assert [alert for alert, _ in score.firing] == ["judge_failing", "requests_invalid"]
