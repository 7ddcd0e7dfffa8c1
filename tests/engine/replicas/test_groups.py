"""Ranked groups whose pieces reach different replicas."""

import asyncio
import json

import pytest
import redis

from reward_server.server import nemo_gym
from tests.engine.replicas.conftest import kill, soon
from tests.engine.test_groups import REWARDS, group, send
from tests.support.builders import A, B, answer, rollout
from tests.support.fake_judge import OUT_OF_FUNDS
from tests.support.in_process import scorer
from tests.support.processes import Redis

pytestmark = pytest.mark.anyio
RANKED = {"profile": "rank", "group_size": 4, "step": 1}


def spread(replicas, rows, **options):
    return [send(replicas[n % len(replicas)], row, **options) for n, row in enumerate(rows)]


async def rewards(sent):
    return [reward for own in await asyncio.gather(*sent) for reward in own]


def journalled(folder):
    lines = [json.loads(line) for path in folder.glob("*.jsonl") for line in path.read_text().splitlines()]
    return sorted(line["result"]["reward"] for line in lines if "result" in line)


def held(score):
    return sum(gathering.count for gathering in score.runtime.groups._held)


async def test_a_group_is_judged_and_journalled_once_wherever_its_pieces_come(start, judge, tmp_path):
    replicas = await start(3, REWARD_JOURNAL=tmp_path)
    rows = [row for question in "PQR" for row in group(question=question)]
    assert await rewards(spread(replicas, rows)) == REWARDS * 3 and len(judge.questions) == 3
    await soon(lambda: len(journalled(tmp_path)) >= 12)
    assert journalled(tmp_path) == sorted(REWARDS * 3)


async def test_an_owner_that_stops_has_journalled_what_it_answered(start, judge, store, tmp_path):
    (other,) = await start(1)
    async with scorer(judge, "main", REDIS_URL=store.url, REWARD_JOURNAL=tmp_path) as owner:
        first = send(owner, *group()[:3])
        await soon(lambda: held(owner))
        last = send(other, group()[3], {"prompt": "Never whole", "response": "A"})
        await first
        await soon(lambda: any(guest.answer for guest in owner.runtime.replicas._host._guests.values()))
    last.cancel()
    assert journalled(tmp_path) == sorted(REWARDS)


async def test_a_request_with_pieces_whole_groups_and_invalid_rows_keeps_its_order(start):
    one, other = await start()
    pieces, odd = group(question="Odd \ud83d", id="\ud83d"), [{"prompt": "P", "response": 5}]
    first = send(one, pieces[0], *group(question="Whole"), *odd, pieces[1])
    second = send(other, *group(question="P")[:3], *pieces[2:])
    assert await first == [0.4, *REWARDS, 0, 0.3] and await second == [*REWARDS[:3], 0.2, 0.1]


async def test_nemo_gym_gets_a_passed_on_pieces_reward_by_its_parts(start, tmp_path):
    parts = '[[parts]]\nname = "ranked"\nprofile = "rank"\n[[parts]]\nname = "best"\ncheck = "regex"\npattern = "Best"'
    (tmp_path / "own.toml").write_text(parts)
    one, other = await start(REWARD_PROFILES_DIR=tmp_path)
    sent = spread([one], group()[1:], profile="own")
    await soon(lambda: held(one) == 3)
    batch = await other.batch(group()[0], **RANKED | {"profile": "own"})
    assert nemo_gym.reply(batch)["reward_components"].items() >= {"ranked": 0.4, "best": 1}.items()
    assert await rewards(sent) == REWARDS[1:]


async def test_a_retry_at_another_replica_gets_the_same_reward_and_no_new_call(start, judge):
    one, other = await start()
    assert await rewards([send(one, row, key=str(n)) for n, row in enumerate(group())]) == REWARDS
    assert await send(other, group()[0], key="0", seconds=5) == [0.4] and len(judge.questions) == 1


@pytest.mark.parametrize("alone_first", [False, True])
async def test_a_member_of_a_whole_group_that_also_comes_alone_to_another_replica_is_the_same(start, alone_first):
    one, other = await start()
    rows = [row | {"id": n} for n, row in enumerate(group())]
    alone = send(other, rows[0], seconds=3) if alone_first else None
    await soon(lambda: held(other) == alone_first)
    assert await send(one, *rows) == REWARDS
    assert await (alone or send(other, rows[0], seconds=3)) == [0.4]


async def test_a_short_group_names_a_replica_that_has_fallen_silent(start):
    one, frozen = await start()
    kill(frozen)
    await soon(lambda: not one.runtime.replicas.roster.others)
    (short,) = await one(group()[0], seconds=0.3, **RANKED)
    assert short.reason == "group_incomplete" and "fallen silent" in short.detail


async def test_a_piece_whose_caller_hangs_up_counts_only_when_it_comes_again(start):
    one, other = await start()
    sent = spread([one], group()[:2])
    await soon(lambda: held(one) == 2)
    left = send(other, group()[2])
    await soon(lambda: held(one) == 3)
    left.cancel()
    await soon(lambda: held(one) == 2)
    assert await rewards([*sent, *spread([other, one], group()[2:])]) == REWARDS


@pytest.mark.parametrize("early", ["", 5], ids=["gated", "invalid"])
async def test_the_next_owner_counts_the_members_that_a_dead_one_had_answered(start, early):
    one, other = await start()
    assert await send(one, {"prompt": "Q", "response": early}) == [0]
    waiting = send(other, group()[0])
    await soon(lambda: held(one))
    kill(one)
    assert await rewards([waiting, *spread([other], group()[1:3])]) == REWARDS[:3]


async def test_the_next_owner_has_the_results_of_a_dead_one(start, judge):
    one, other = await start()
    assert await rewards([send(one, row, key=str(n)) for n, row in enumerate(group())]) == REWARDS
    kill(one)
    assert await send(other, group()[1], key="1", seconds=8) == [0.3] and len(judge.questions) == 1


async def test_a_piece_with_no_key_that_a_proxy_sends_again_after_a_death_is_one_member(start):
    owner, doomed = await start()
    sent = spread([owner], group()[:2])
    await soon(lambda: held(owner) == 2)
    lost = send(doomed, group()[2])
    await soon(lambda: held(owner) == 3)
    kill(doomed)
    lost.cancel()
    sent.append(send(owner, group()[2]))
    await asyncio.sleep(0.2)
    assert await rewards([*sent, send(owner, group()[3], seconds=10)]) == REWARDS


async def test_without_redis_all_else_goes_on_and_split_groups_are_joined_when_it_returns(start, store):
    one, other = await start()
    store.kill()
    assert await send(other, {"prompt": "Q", "response": ""}) == [0]
    sent = spread([one, other], group()[:3])
    assert await rewards(spread([one], group(question="On one replica"))) == REWARDS
    assert await send(other, *group(question="Whole")) == REWARDS
    assert [result.reward for result in await one(rollout(answer(A, B)))] == [0.5]
    (short,) = await one(group(question="Short")[0], seconds=0.3, **RANKED)
    assert short.reason == "group_incomplete" and "Redis is down" in short.detail
    with Redis(store.port):
        assert await rewards(sent) == REWARDS[:3]


async def test_an_outage_at_an_owner_zeroes_the_whole_request(start, judge):
    one, other = await start()
    sent = spread([one], group()[:3])
    await soon(lambda: held(one) == 3)
    judge.script = lambda _: OUT_OF_FUNDS
    results = await other(group()[3], {"prompt": "P", "response": ""}, **RANKED)
    assert [result.status for result in results] == ["zeroed"] * 2 and await rewards(sent) == [0] * 3


async def test_servers_with_different_configs_share_no_group_and_say_so(start):
    (one,), (other,) = await start(1), await start(1, JUDGE_MODEL="another")
    await soon(lambda: one.runtime.replicas.roster.cards)
    halves = one(*group()[:2], seconds=0.5, **RANKED), other(*group()[2:], seconds=0.5, **RANKED)
    results = [result for half in await asyncio.gather(*halves) for result in half]
    assert all(result.reason == "group_incomplete" and "another config" in result.detail for result in results)


async def test_an_answered_member_still_counts_after_redis_has_lost_it(start, store):
    one, other = await start()
    assert await send(one, {"prompt": "Q", "response": ""}) == [0]
    (place,) = one.runtime.replicas._host._places.values()
    await soon(lambda: all(record.saved == record.due for record in place.desk._records.values()))
    await asyncio.sleep(0.05)
    # While the owner is held up, the other replica is the first to claim the group in the empty store.
    async with place.desk._saving:
        await asyncio.sleep(0.3)
        redis.Redis(port=store.port).flushall()
        sent = [send(other, row, seconds=5) for row in group()[:3]]
        await soon(lambda: held(other) == 3)
    assert await rewards(sent) == REWARDS[:3]
