import asyncio

import pytest

from tests.support.builders import NAMES, A, B, C, answer, rollout
from tests.support.fake_judge import says
from tests.support.in_process import score_once, scorer

pytestmark = pytest.mark.anyio
GROUP = [rollout(answer(*NAMES[n : n + 3], f"{A} in part", f"Overall {n}")) for n in range(8)]


def test_a_group_is_one_call_and_gets_the_same_rewards(judge):
    alone = score_once(judge, *GROUP)
    pooled = score_once(judge, *GROUP, JUDGE_POOLING="group")
    assert [result.reward for result in pooled] == [result.reward for result in alone]
    assert len(judge.calls) == 8 + 1 and len({result.reward for result in pooled}) > 2


async def test_rollouts_that_arrive_one_by_one_are_gathered_and_grades_are_kept_per_bullet(judge):
    async with scorer(judge, JUDGE_POOLING="group") as score:
        await asyncio.gather(*map(score, GROUP))
        assert (await score(rollout(answer(A, NAMES[9]))))[0].metrics["cached"] == 1
        await score(rollout(answer(A, "New")))
    assert [len(call.bullets) for call in judge.calls] == [10 + 1 + 8, 1]


def test_a_pool_is_split_beyond_64_bullets(judge):
    score_once(
        judge, *(rollout(answer(*(f"Part {n}.{m}" for m in range(30)))) for n in range(3)), JUDGE_POOLING="group"
    )
    sizes = [len(call.bullets) for call in judge.calls]
    assert (len(sizes), sum(sizes)) == (2, 90) and max(sizes) <= 64


def test_one_rollout_that_derails_the_judge_does_not_fail_its_group(judge):
    judge.script = lambda call: says("I refuse.") if "Poison" in call.bullets else None
    results = score_once(judge, rollout(answer(A, B)), rollout(answer(C, "Poison")), JUDGE_POOLING="group")
    assert [result.status for result in results] == ["scored", "failed"]


@pytest.mark.parametrize("pooling", ["rollout", "group"])
def test_abforge_multiplies_by_specificity_and_has_its_own_count_penalty(judge, pooling, tmp_path):
    lists = [rollout(answer(*NAMES[:n], question="Why?"), focuses=NAMES[:3]) for n in (2, 7, 8)]
    for cached in (0, 1):
        results = score_once(judge, *lists, profile="abforge", JUDGE_POOLING=pooling, REWARD_CACHE_FILE=tmp_path / "c")
        assert [result.reward for result in results] == pytest.approx([0.5, 2.5 / 3 - 0.015, 2.5 / 3 - 0.065])
        assert results[0].metrics["cached"] == cached
    changed = score_once(judge, lists[2], profile="abforge", TASK1_COUNT_HARD_THRESHOLD=5, TASK1_COUNT_FREE_EXTRA=0)
    assert changed[0].metrics["count_penalty"] == pytest.approx(2 * 0.005 + 3 * 0.05)
