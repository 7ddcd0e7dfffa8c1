import asyncio
import random

import pytest

from reward_server.judges.retry import Size, Stragglers
from tests.support.builders import A, B, answer, rollout
from tests.support.clock import on_fake_clock
from tests.support.fake_judge import HANG, SERVER_ERROR
from tests.support.in_process import scorer


async def simulated_step(seconds, share=0.05, sizes=(4,), stragglers=None):
    """When the step ends, and how many hedges it took."""
    stragglers, loop, hedges = stragglers or Stragglers(share), asyncio.get_running_loop(), []

    async def call(size):
        done = asyncio.Event()

        def start():
            hedges.append(loop.call_later(seconds(size), done.set))
            return True

        start()
        with stragglers.watching(Size("p", size), start):
            await done.wait()

    started = loop.time()
    await asyncio.gather(*(call(sizes[n % len(sizes)]) for n in range(512)))
    return loop.time() - started, len(hedges) - 512


def tailed(rng, share):
    return lambda _: 3 * rng.lognormvariate(0, 0.1) * (rng.uniform(4, 10) if rng.random() < share else 1)


@on_fake_clock
async def test_a_long_tail_is_cut_within_the_share():
    for seed in range(5):
        seconds, hedges = await simulated_step(tailed(random.Random(seed), 0.02))
        assert seconds < 4.6 * 3 and 0 < hedges <= 25
    assert (await simulated_step(tailed(random.Random(0), 0.1)))[1] == 25
    assert (await simulated_step(tailed(random.Random(0), 0.02), share=0))[1] == 0


@on_fake_clock
async def test_no_hedge_for_a_usual_spread_a_larger_question_a_quick_call_or_a_slow_judge():
    rng = random.Random(1)
    assert (await simulated_step(lambda _: 3 * rng.lognormvariate(0, 0.2)))[1] <= 5
    assert (await simulated_step(float, sizes=(2,) * 49 + (20,)))[1] == 0
    assert (await simulated_step(lambda _: 0.9 if rng.random() < 0.02 else 0.05))[1] == 0
    assert (await simulated_step(lambda _: rng.choice([1, 30])))[1] == 0
    await simulated_step(lambda _: 0.3, stragglers=(known := Stragglers(0.05)))
    assert (await simulated_step(lambda _: rng.uniform(3, 4), stragglers=known))[1] == 0


@pytest.mark.anyio
@pytest.mark.parametrize("replies", [(HANG,), (HANG, SERVER_ERROR)])
async def test_the_first_usable_verdict_wins_and_the_loser_is_charged(judge, replies):
    remaining = iter(replies)
    judge.script = lambda call: "Paper 0<" in call.user and next(remaining, None)
    async with scorer(judge, JUDGE_PRICE_INPUT=1) as score:
        results = await score(*[rollout(answer(A, B), paper_context=f"Paper {n}") for n in range(64)], run="r")
        assert {(r.status, r.reward) for r in results} == {("scored", results[-1].reward)}
        assert len(judge.questions) == 64 + len(replies) and not score.runtime.judge.endpoints.total("active")
        assert score.runtime.budgets.ledger.runs()["r"]["calls"] == score.runtime.judge.usage.calls == 65


@pytest.mark.anyio
async def test_no_call_is_hedged_while_the_judge_throttles(judge):
    throttles, hangs = iter([(429, {"error": {"message": "Too many calls at once"}})]), iter([HANG])
    judge.script = lambda call: next(hangs if "Paper 0<" in call.user else throttles, None)
    async with scorer(judge, JUDGE_REQUEST_TIMEOUT=4) as score:
        await score(*[rollout(answer(A, B), paper_context=f"Warm {n}") for n in range(64)])
        await score(*[rollout(answer(A, B), paper_context=f"Paper {n}") for n in range(64)])
        assert b"reward_judge_hedges_total 0.0" in score.runtime.metrics.text()
