import asyncio

import pytest

from tests.support.builders import A, B, answer, rollout
from tests.support.fake_judge import says
from tests.support.in_process import scorer

pytestmark = pytest.mark.anyio
NONSENSE = says("Upstream model error, please try again later.")
QUICK = {"JUDGE_UNAVAILABLE_AFTER": 0.5, "JUDGE_PROBE_INTERVAL": 0.1}
STEP = [rollout(answer(A, B), paper_context=f"Trigger {n}") for n in range(12)]


async def test_a_judge_that_turns_to_nonsense_is_an_outage_and_blames_no_rollout(judge):
    async with scorer(judge, **QUICK) as score:
        await score(rollout(answer(A)))
        judge.script = lambda _: NONSENSE
        assert {(result.status, result.reason) for result in await score(*STEP)} == {("zeroed", "judge_unavailable")}
        waiting = asyncio.create_task(score(*STEP, on_outage="wait"))
        await asyncio.sleep(0.3)
        judge.script = lambda _: None
        assert [result.reward for result in await waiting] == [0.5] * 12


async def test_a_policy_whose_every_answer_garbles_the_judge_still_fails(judge):
    async with scorer(judge, **QUICK) as score:
        await score(rollout(answer(A)))
        judge.script = lambda call: NONSENSE if "Trigger" in call.user else None
        assert {(result.status, result.reason) for result in await score(*STEP)} == {("failed", "judge_unusable")}
        assert sum("Trigger" in call.user for call in judge.calls) == 3 * 12
