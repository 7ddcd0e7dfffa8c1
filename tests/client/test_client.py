"""The client and the adapters, against a real server."""

import asyncio
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from reward_server.client import AsyncRewardClient, JudgeOutageError, RewardClient, RewardServerError
from reward_server.server.wire import RequestError
from reward_server.trainers import areal, swift, trl, verl
from tests.support.builders import FOCUSES, METRICS, A, B, C, answer, rollout
from tests.support.fake_judge import HANG, OUT_OF_FUNDS
from tests.support.processes import Server, free_port, until

GOOD = rollout(answer(A, B))


def test_they_import_nothing_heavy():
    code = "import sys; from reward_server.trainers import swift, trl, verl; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "httpx" in loaded and not {"fastapi", "scipy", "numpy", "redis", "pydantic"} & set(loaded)


def test_the_url_variable_keeps_its_query(server, monkeypatch):
    monkeypatch.setenv("REWARD_SERVER_URL", f"{server.url}/reward?profile=tm_only_hardened")
    with RewardClient() as client:
        (result,) = client.score([GOOD | {"id": np.int64(4), "focuses": np.array(FOCUSES)}], step=np.int32(1)).results
    assert (result.id, result.reward, result.profile, result.items[0].bullet) == (4, 0.5, "tm_only_hardened", 1)


def test_their_own_errors_are_raised_and_never_become_zeros(server):
    with pytest.raises(RewardServerError, match=r"422.*v99"), RewardClient(server.url) as client:
        client.score([GOOD], profile="v99")
    with pytest.raises(RewardServerError, match="Start the server"):
        RewardClient(f"http://127.0.0.1:{free_port()}", retry_s=0.1).score([GOOD])


def test_both_clients_ride_out_a_restart(judge):
    async def score(url):
        async with AsyncRewardClient(url) as client:
            return await client.score([rollout(answer(A, B, C))])

    judge.script = lambda call: HANG
    with Server(judge) as first, ThreadPoolExecutor() as pool, RewardClient(first.url) as client:
        replies = [pool.submit(client.score, [GOOD]), pool.submit(asyncio.run, score(first.url))]
        until(lambda: len(judge.calls) == 2)
        first.kill()
        judge.script = lambda call: None
        with Server(judge, port=first.port):
            assert [reply.result().rewards for reply in replies] == [[0.5], [0.75]]


def test_a_proxys_500_is_tried_again_and_the_servers_own_is_raised(server, monkeypatch):
    send, bug = httpx.Client.send, RequestError(500, "bug", "The server has a bug.").response()
    replies = [
        httpx.Response(500, headers=bug.headers, content=bug.body),
        httpx.Response(500, text="Internal Server Error"),
    ]
    monkeypatch.setattr(httpx.Client, "send", lambda *given: replies.pop(0) if replies else send(*given))
    with RewardClient(server.url) as client:
        with pytest.raises(RewardServerError, match="has a bug"):
            client.score([GOOD])
        assert client.score([GOOD]).rewards == [0.5]


def test_an_outage_warns_raises_or_waits_beyond_any_deadline(judge, caplog):
    judge.script = lambda call: OUT_OF_FUNDS
    with Server(judge, JUDGE_PROBE_INTERVAL=0.2) as server, ThreadPoolExecutor() as pool:
        assert RewardClient(server.url).score([GOOD]).rewards == [0] and "EVERY REWARD IS 0" in caplog.text
        with pytest.raises(JudgeOutageError):
            RewardClient(server.url, on_outage="raise").score([GOOD])
        waiting = pool.submit(RewardClient(server.url, on_outage="wait").score, [GOOD], deadline_s=0.2)
        until(lambda: server.metric("reward_batches_total", status="zeroed") >= 4)
        judge.script = lambda call: None
        assert waiting.result().rewards == [0.5]


def test_verl_keeps_up_with_512_calls_at_once(server):
    async def step():
        extra = {"candidates": np.array(FOCUSES), "global_steps": np.int64(3), "tools": object()}
        texts = [answer(A, B), "no tags"] * 256
        return await asyncio.gather(
            *(verl.compute_score("abforge_task1", t, None, extra, url=server.url) for t in texts)
        )

    results = asyncio.run(step())
    assert [result["score"] for result in results] == [0.5, 0] * 256
    assert {tuple(result) for result in results} == {METRICS}


def test_trl_gets_none_for_an_invalid_rollout_and_the_means_of_the_metrics(server):
    logged = {}
    function = pickle.loads(pickle.dumps(trl.RewardFunction(server.url)))
    completions = [answer(A, B), [{"role": "assistant", "content": answer(A, B, C)}], answer(A)]
    columns = {"focuses": [FOCUSES, FOCUSES, None], "completion_ids": [[1]] * 3, "log_extra": print}
    rewards = function(["p"] * 3, completions, SimpleNamespace(global_step=2), logged.__setitem__, **columns)
    assert (rewards, logged["reward_server/invalid"]) == ([0.5, 0.75, None], pytest.approx(1 / 3))


def test_swift_never_gets_none(server):
    orm = swift.RewardORM(url=server.url)
    assert orm([answer(A, B)] * 2, focuses=[FOCUSES, None], prompt_id=["p1", "p2"], trainer_state=None) == [0.5, 0]


def test_swift_sends_every_turn_of_the_policy_and_none_of_the_prompts(server):
    said = [("assistant", "soup"), ("user", "Q"), ("assistant", "water"), ("tool", "t"), ("assistant", "sleep")]
    messages = [{"role": role, "content": text} for role, text in said]
    columns = {"messages": [messages] * 2, "rubric": [["sleep", "water", "soup", "tea"]] * 2}
    orm = swift.RewardORM(url=server.url)
    assert orm(["sleep"] * 2, response_token_ids=[[[1], [2]], [[2]]], **columns) == [0.5, 0.25]


def test_every_adapter_passes_on_the_prompt_and_the_columns_as_they_are(judge):
    asked, rubrics = (
        [{"role": "user", "content": "A cold?"}],
        [{"criterion": "rest", "points": 3}, {"criterion": "x", "points": 1}],
    )
    with Server(judge) as server:
        chat = [*asked, {"role": "assistant", "content": "GOLD"}]
        assert trl.RewardFunction(server.url)([asked], ["rest 1"], rubrics=[rubrics]) == [0.75]
        assert swift.RewardORM(url=server.url)(["rest 2"], messages=[chat], reward_model=[{"rubrics": rubrics}]) == [
            0.75
        ]
        extra = {"question": "A cold?", "rubrics": rubrics}
        assert asyncio.run(verl.compute_score("", "rest 3", None, extra, url=server.url))["score"] == 0.75
        templated, label = "<|im_start|>user\nA cold?<|im_end|>\n<|im_start|>assistant\n", {"rubrics": rubrics}
        server.http.post("/reward", json={"prompt": asked, "response": "rest 4", "label": label})
        server.http.post("/reward", json={"query": [templated + "rest 5"], "prompts": [templated], "labels": [label]})
        server.http.post("/reward", json={"prompt_str": templated, "response_str": "rest 6", "extra_info": label})
    assert [call.user.partition("\n")[0] for call in judge.calls] == [
        '<conversation><message role="user">A cold?</message></conversation>'
    ] * 6


@pytest.mark.anyio
async def test_verls_sync_function_works_inside_an_event_loop(server):
    assert verl.compute_score_sync("", answer(A, B), None, {"focuses": FOCUSES}, url=server.url)["score"] == 0.5


@pytest.mark.anyio
async def test_areals_function_is_picklable_and_its_workflow_waits(server):
    reward, row = pickle.loads(pickle.dumps(areal.RewardFunction(server.url))), {"rubric": ["sleep", "water"]}
    workflow = areal.WithoutTimeout()
    workflow.reward_fn, workflow.tokenizer = reward, SimpleNamespace(decode="".join)
    assert reward("Why rest?", "sleep", [], [], prompt="a column", **row) == 0.5
    assert await workflow._compute_rewards(SimpleNamespace(output_tokens="sleep"), "Why rest?", row) == 0.5
