import asyncio
import json
import signal

import pytest
import redis

from reward_server.core.questions import Verdict
from tests.support.builders import A, B, C, answer, rollout, statuses
from tests.support.in_process import score_once, scorer
from tests.support.processes import Redis, Server, cluster, free_port, run_command, until

pytestmark = pytest.mark.anyio
GOOD = rollout(answer(A, B))


def keys_in(store):
    with redis.Redis.from_url(store.url) as client:
        return client.keys("reward-server:verdict:*")


async def test_order_thinking_weights_and_penalties_do_not_make_a_new_question(judge):
    weighted = [{"focus": focus, "weight": 2} for focus in GOOD["focuses"]]
    async with scorer(judge) as score:
        await score(rollout(answer(A, B, question="Why?")), profile="v15")
        again = rollout(answer(B, A, question="Why?").replace("see", "think"), focuses=weighted)
        assert (await score(again, profile="v16"))[0].metrics["cached"] == 1
    assert len(judge.calls) == 1


async def test_equal_questions_share_a_call_and_a_cancelled_caller_strands_no_other(judge):
    judge.seconds = lambda _: 0.3
    async with scorer(judge) as score:
        first, second = asyncio.create_task(score(GOOD)), asyncio.create_task(score(GOOD, GOOD))
        await asyncio.sleep(0.1)
        first.cancel()
        assert [result.reward for result in await second] == [0.5, 0.5]
    assert len(judge.calls) == 1


@pytest.mark.parametrize(
    ("change", "calls"),
    [
        ({"JUDGE_MAX_CONCURRENT": 3}, 1),
        ({"JUDGE_MODEL": "other"}, 2),
        ({"JUDGE_CACHE_NAMESPACE": "new"}, 2),
        ({"JUDGE_EXTRA_BODY": '{"seed": 1}'}, 2),
        ({"JUDGE_POOLING": "group"}, 2),
    ],
)
def test_a_cache_file_outlives_the_process_and_its_key_covers_the_request(judge, tmp_path, change, calls):
    for variables in ({}, change):
        assert score_once(judge, GOOD, REWARD_CACHE_FILE=tmp_path / "cache", **variables)[0].reward == 0.5
    assert len(judge.calls) == calls


def test_redis_entries_expire_and_an_unreadable_one_is_a_miss(judge):
    with Redis() as store, redis.Redis.from_url(store.url) as client:
        assert [score_once(judge, GOOD, REDIS_URL=store.url)[0].metrics["cached"] for _ in range(2)] == [0, 1]
        (key,) = keys_in(store)
        assert 29 * 86_400 < client.ttl(key) <= 30 * 86_400
        client.set(key, client.get(key).replace(b"1.0", b"7.0"))
        assert score_once(judge, GOOD, REDIS_URL=store.url)[0].reward == 0.5
    assert len(judge.calls) == 2


def test_scoring_goes_on_while_redis_is_dead_and_its_return_is_noticed(judge):
    with Redis() as store, Server(judge, REDIS_URL=store.url) as server:
        server.score(GOOD)
        store.kill()
        assert server.score(GOOD, rollout(answer(A, B, C)))["rewards"] == [0.5, 0.75]
        assert server.metric("reward_judge_cache_total", result="error") > 0
        with Redis(store.port) as restarted:
            until(lambda: judge.states_of("cache_unavailable") == ["firing", "resolved"])
            until(lambda: keys_in(restarted))


def test_scoring_goes_on_while_redis_hangs(judge):
    with Redis() as store, Server(judge, REDIS_URL=store.url) as server:
        store.process.send_signal(signal.SIGSTOP)
        try:
            reply = server.score(*(GOOD | {"paper_context": f"Paper {n}"} for n in range(200)))
            assert set(statuses(reply)) == {"scored"}
            assert not server.http.get("/status").json()["cache"]["available"]
        finally:
            store.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("refusal", [("maxmemory", 1), ("min-replicas-to-write", 1)])
def test_a_redis_that_takes_no_writes_is_still_read(judge, refusal):
    with Redis() as store, redis.Redis.from_url(store.url) as client:
        score_once(judge, GOOD, REDIS_URL=store.url)
        client.config_set(*refusal)
        with Server(judge, REDIS_URL=store.url) as server:
            server.score(rollout(answer(A, C)))
            until(lambda: judge.states_of("cache_unavailable"))
            assert server.score(GOOD)["results"][0]["metrics"]["cached"] == 1


def test_a_redis_cluster_keeps_verdicts(judge, tmp_path):
    rows = [GOOD | {"paper_context": f"Paper {n}"} for n in range(20)]
    with cluster(tmp_path) as url:
        cached = [sum(r.metrics["cached"] for r in score_once(judge, *rows, REDIS_URL=url)) for _ in range(2)]
    assert cached == [0, 20]


@pytest.mark.parametrize("options", ["?ssl=false", "?colour=red", "?socket_timeout=soon"])
def test_an_unusable_redis_url_stops_the_start(judge, options):
    done = run_command("serve", "--port", 0, REDIS_URL=f"redis://127.0.0.1:{free_port()}/0{options}", **judge.variables)
    assert done.returncode == 2 and "REDIS_URL" in done.stderr


@pytest.mark.parametrize("grades", [(7.25, 0.0, -3.0), (0.0,)])
def test_a_grade_may_be_any_number_and_is_stored_whole(grades):
    verdict = Verdict.of(grades)
    assert Verdict.from_json(json.loads(json.dumps(verdict.to_json()))) == verdict
