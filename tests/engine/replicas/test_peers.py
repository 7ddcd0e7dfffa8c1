"""Groups that need not be whole, and whose members reach different replicas."""

import asyncio
import itertools

import pytest

from tests.engine.replicas.conftest import soon
from tests.engine.test_groups import group
from tests.support.builders import A, B, answer, rollout
from tests.support.fake_judge import OUT_OF_FUNDS, says

pytestmark = pytest.mark.anyio


def groups(score):
    return score.runtime.groups._states.values()


async def test_a_late_rollout_gets_the_mean_of_peers_that_were_scored_elsewhere_each_once(start, judge):
    one, other, third = await start(3)
    best, poor = rollout(answer(A, B), id=1), rollout(answer(A, "Miss"), id=2)
    scored = [(await replica(row, step=1))[0].reward for replica, row in ((one, best), (one, poor), (third, poor))]
    await asyncio.sleep(0.2)
    await soon(lambda: any(state.scores for state in groups(other)))
    judge.seconds = lambda _: 5
    (late,) = await other(rollout(answer(B, "Miss"), id=3), step=1, seconds=0.2)
    assert (scored, late.status, late.reward) == ([0.5, 0.25, 0.25], "failed", 0.375)


async def test_a_group_that_met_two_judges_on_two_replicas_says_so(start, judge, tmp_path):
    table = f'[judges.default]\nfallback = "spare"\n[judges.spare]\napi_base = "{judge.url}/v1"\nmodel = "spare"\n'
    (tmp_path / "server.toml").write_text(table + 'api_key_env = "JUDGE_API_KEY"')
    one, other = await start(REWARD_CONFIG=tmp_path / "server.toml")
    (first,) = await one(rollout(answer(A)), step=1)
    await soon(lambda: any(state.ways for state in groups(other)))
    judge.script = lambda call: None if call.body["model"] == "spare" else OUT_OF_FUNDS
    (second,) = await other(rollout(answer(B)), step=1)
    assert (first.judge, second.judge) == ("default", "spare") and "another judge" in second.detail


async def test_a_ranked_group_that_came_in_halves_to_two_replicas_says_so(start):
    one, other = await start()
    first = await one(*group()[:2], profile="rank", step=1)
    await soon(lambda: groups(other))
    second = await other(*group()[2:], profile="rank", step=1)
    assert not first[0].detail and all("ranked apart" in result.detail for result in second)


async def test_equal_answers_that_are_judged_on_several_replicas_at_once_get_one_verdict(start, judge):
    replicas, grades = await start(3), itertools.cycle([1, 0.5, 0])
    judge.seconds = lambda _: 0.3
    judge.script = lambda call: says(judge.verdict(call).replace('"score": 1', f'"score": {next(grades)}'))
    rewards = set()
    for _ in ("at once", "again"):
        replies = await asyncio.gather(*(one(rollout(answer(A)), step=1) for one in replicas))
        rewards |= {(result.status, result.reward) for (result,) in replies}
    assert len(judge.questions) == 3 and [status for status, _ in rewards] == ["scored"]


async def test_failing_does_not_pay_under_a_function_that_left_its_range_on_another_replica(start, tmp_path):
    (tmp_path / "own.toml").write_text('check = "python"\nfunction = "mine:score"')
    (tmp_path / "mine.py").write_text('def score(row):\n    return float(row["answer_text"] or 0)')
    one, other = await start(REWARD_PROFILES_DIR=tmp_path)
    (awful,) = await one({"response": "-5"}, profile="own")
    _, failed = await other({"response": "1"}, {"response": "no number"}, profile="own")
    assert (awful.reward, failed.reason, failed.reward) == (-5, "check_error", -5)
