import asyncio

import pytest

from tests.engine.replicas.conftest import soon
from tests.engine.test_groups import group, send
from tests.support.processes import Redis

pytestmark = pytest.mark.anyio


def pays_for(word, folder):
    folder.mkdir(exist_ok=True)
    (folder / "own.toml").write_text(f'check = "regex"\npattern = "{word}"')
    return folder


async def dog(score, step):
    return (await score({"response": "dog"}, profile="own", step=step))[0].reward


async def test_one_reload_reaches_all_and_a_step_that_any_had_begun_keeps_its_profile(start, tmp_path):
    one, other = await start(REWARD_PROFILES_DIR=pays_for("cat", tmp_path))
    assert await dog(one, step=1) == 0
    pays_for("dog", tmp_path)
    assert not (await one.runtime.reload()).left_behind
    assert [await dog(other, step=1), await dog(other, step=2)] == [0, 1]


async def test_a_group_keeps_its_owner_over_a_reload_so_a_member_that_hung_up_finds_its_ranking(start, judge, tmp_path):
    one, other = await start(REWARD_PROFILES_DIR=pays_for("cat", tmp_path))
    judge.seconds = lambda _: 0.3
    left, *stayed = [send(one, row) for row in group()]
    await soon(lambda: judge.questions)
    left.cancel()
    await asyncio.gather(*stayed)
    pays_for("dog", tmp_path)
    await other.runtime.reload()
    assert await send(other, group()[0], seconds=2) == [0.4]


async def test_a_replica_whose_own_files_are_broken_is_named_and_alerts(start, tmp_path):
    (one,), (other,) = [await start(1, REWARD_PROFILES_DIR=pays_for("cat", tmp_path / name)) for name in "ab"]
    await soon(lambda: one.runtime.replicas.roster.others)
    pays_for("dog", tmp_path / "a"), pays_for("(", tmp_path / "b")
    assert len((await one.runtime.reload()).left_behind) == 1
    assert other.firing == [("reload_failed", "")]
    pays_for("dog", tmp_path / "b")
    assert not (await one.runtime.reload()).left_behind and await dog(other, step=1) == 1


async def test_a_server_that_never_had_the_same_config_is_not_reloaded(start, tmp_path):
    (one,) = await start(1, REWARD_PROFILES_DIR=pays_for("cat", tmp_path / "a"))
    (other,) = await start(1, REWARD_PROFILES_DIR=pays_for("cow", tmp_path / "b"))
    pays_for("dog", tmp_path / "b")
    assert not (await one.runtime.reload()).left_behind
    await soon(lambda: len(other.runtime.replicas.reloads._seen) > 1)
    assert other.runtime.replicas.roster.describe()[0]["same_config"] is False and await dog(other, step=1) == 0


async def test_a_reload_while_redis_is_down_says_so_and_reaches_the_others_later(start, store, tmp_path):
    one, other = await start(REWARD_PROFILES_DIR=pays_for("cat", tmp_path))
    store.kill()
    pays_for("dog", tmp_path)
    assert "Redis" in (await one.runtime.reload()).left_behind[0]
    with Redis(store.port):
        await soon(lambda: other.runtime.config.signature == one.runtime.config.signature)
    assert await dog(other, step=1) == 1
