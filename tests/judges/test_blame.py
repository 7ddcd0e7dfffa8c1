"""Whose fault a failed call is, and what each rollout then gets."""

import asyncio
import contextlib
import json
import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.support.builders import FOCUSES, NAMES, A, B, C, answer, rollout
from tests.support.fake_judge import DROP, HANG, OUT_OF_FUNDS, SERVER_ERROR, says
from tests.support.in_process import score_once, scorer
from tests.support.processes import Redis, Server, until

pytestmark = pytest.mark.anyio

QUICK = {"JUDGE_REQUEST_TIMEOUT": 0.5, "JUDGE_UNAVAILABLE_AFTER": 0.4, "JUDGE_PROBE_INTERVAL": 0.1}
GOOD = rollout(answer(A, B))


def error(status, message):
    return status, {"error": {"message": message}}


def fresh(count):
    return [GOOD | {"paper_context": f"Paper {n}"} for n in range(count)]


@pytest.mark.parametrize(
    ("fault", "outage"),
    [
        (error(403, "Not in this region"), "judge_rejected"),
        (error(400, "That model was retired"), "judge_rejected"),
        (error(451, "No table knows this"), "judge_rejected"),
        (error(400, "Content Exists Risk"), "judge_rejected"),
        (says(""), "judge_unavailable"),
        ((200, "<html>Sign in</html>"), "judge_unavailable"),
        (error(529, "No table knows this"), "judge_unavailable"),
    ],
)
async def test_a_fault_on_every_call_is_an_outage_that_a_waiting_request_outlasts(judge, fault, outage):
    judge.script = lambda call: fault
    async with scorer(judge, **QUICK) as score:
        waiting = asyncio.create_task(score(*fresh(4), on_outage="wait"))
        assert ((await score.batch(*fresh(4))).outage, score.firing) == (outage, [(outage, "")])
        judge.script = lambda call: None
        assert [result.reward for result in await waiting] == [0.5] * 4


@pytest.mark.parametrize("pooling", ["rollout", "group"])
@pytest.mark.parametrize(
    "fault",
    [
        HANG,
        DROP,
        SERVER_ERROR,
        error(404, "Blocked"),
        error(418, "Odd"),
        says("so on " * 50, "length"),
        says("", "SAFETY"),
    ],
)
async def test_a_rollout_that_breaks_the_judge_fails_alone_with_the_worst_reward(judge, fault, pooling):
    judge.script = lambda call: fault if "Trigger" in call.bullets else None
    group = [*(rollout(answer(*NAMES[:n], "Miss")) for n in (4, 3, 1)), rollout(answer("Junk", "Trigger"))]
    async with scorer(judge, JUDGE_MAX_RETRIES=2, JUDGE_POOLING=pooling, **QUICK) as score:
        results = await score(*group, on_outage="wait")
        assert [(r.status, r.reward) for r in results[2:]] == [("scored", 0.25), ("failed", 0)]
        assert (results[0].reward, score.firing) == (1, [])


async def test_a_rollout_that_has_hung_once_gets_the_worst_reward_at_the_deadline(judge):
    judge.script = lambda call: HANG if C in call.bullets else None
    async with scorer(judge, JUDGE_REQUEST_TIMEOUT=0.4) as score:
        *_, late = await score(GOOD, rollout(answer(A, "Miss")), rollout(answer(A, C)), seconds=1.2)
    assert (late.reason, late.reward) == ("judge_deadline", 0)


@pytest.mark.parametrize("attempts", [1, 2, 5])
def test_a_blip_in_mid_step_uses_up_no_attempts(judge, attempts):
    end = time.monotonic() + 1
    judge.script = lambda call: error(503, "No upstream") if len(judge.calls) > 8 and time.monotonic() < end else None
    assert {result.status for result in score_once(judge, *fresh(32), JUDGE_MAX_RETRIES=attempts)} == {"scored"}


async def test_a_blip_that_outlasts_the_deadline_zeroes_the_batch_whole(judge):
    judge.script = lambda call: SERVER_ERROR if len(judge.calls) > 4 else None
    async with scorer(judge) as score:
        assert {result.status for result in await score(*fresh(8), seconds=1)} == {"zeroed"}


def test_a_judge_that_queues_does_no_work_twice(judge):
    judge.slots, judge.seconds = asyncio.Semaphore(2), lambda _: 0.04
    assert {result.status for result in score_once(judge, *fresh(80), JUDGE_REQUEST_TIMEOUT=0.8)} == {"scored"}
    assert len(judge.calls) == 80


async def test_a_judge_that_is_too_slow_names_the_timeout(judge):
    judge.script = lambda call: HANG
    async with scorer(judge, **QUICK) as score:
        await score(GOOD)
        assert "JUDGE_REQUEST_TIMEOUT" in score.runtime.alerts.active["judge_unavailable", ""].text


def test_a_stated_delay_is_kept(judge):
    arrivals = []

    def throttle_once(call):
        arrivals.append(time.monotonic())
        return (429, "", {"Retry-After": "0.8"}) if len(arrivals) == 1 else None

    judge.script = throttle_once
    score_once(judge, GOOD)
    assert arrivals[1] - arrivals[0] >= 0.75


def test_the_limit_on_calls_holds(judge):
    judge.seconds = lambda _: 0.05
    score_once(judge, *fresh(20), JUDGE_MAX_CONCURRENT=3)
    assert judge.most_active == 3


async def test_throttling_lowers_the_limit(judge):
    judge.admits, judge.seconds = 4, lambda _: 0.05
    async with scorer(judge) as score:
        await score(*fresh(40))
        assert score.runtime.judge.endpoints.total("limit") < 40


async def test_an_error_that_echoes_the_data_adapts_nothing_and_a_real_complaint_still_does(judge):
    echoed = rollout(answer(A, "Softmax temperature"))
    judge.script = lambda call: error(400, "Invalid content: 'Softmax temperature'") if "Softmax" in call.user else None
    async with scorer(judge) as score:
        await score(echoed, GOOD)
        assert all(call.body["temperature"] == 0 for call in judge.calls)
        judge.script = lambda call: error(400, "Unsupported: temperature") if "temperature" in call.body else None
        assert (await score(echoed))[0].status == "scored"


def cutting(judge, call):
    """As Ollama does: a prompt beyond the context is cut to half of it, and the bullets are never seen."""
    if sum(len(message["content"]) for message in call.body["messages"]) // 4 > 4096:
        call.bullets = []
        return says(judge.verdict(call), prompt_tokens=2050)
    return None


LONG = GOOD | {"paper_context": "A sentence of a paper. " * 900}


def test_a_verdict_on_a_prompt_that_was_cut_is_not_used(judge, caplog):
    judge.script = lambda call: cutting(judge, call)
    (result,) = score_once(judge, LONG)
    assert result.reward == 0.5 and "shortened" in result.detail and "OLLAMA_CONTEXT_LENGTH" in caplog.text
    assert score_once(judge, LONG, JUDGE_DETECT_CUT_PROMPTS=0)[0].reward == 0


def test_doctor_finds_a_judge_that_cuts_prompts(judge, command):
    judge.script = lambda call: cutting(judge, call)
    done = command("doctor")
    assert done.status == 1 and "OLLAMA_CONTEXT_LENGTH" in done.out


@pytest.mark.parametrize("count", [0, 40, 900])
def test_a_count_that_leaves_out_cached_tokens_is_no_alarm(judge, count):
    judge.script = lambda call: call.items and says(judge.verdict(call), prompt_tokens=count)
    (result,) = score_once(judge, LONG)
    assert (result.reward, result.detail) == (0.5, None)


def test_a_verdict_in_the_place_of_the_thinking_is_read_if_nothing_else_is_there(judge):
    def misplaced(prefix):
        def reply(call):
            status, body = says("")
            body["choices"][0]["message"]["reasoning_content"] = prefix + judge.verdict(call)
            return call.items and (status, body)

        judge.script = reply
        return score_once(judge, GOOD, JUDGE_MAX_RETRIES=1)[0].status

    assert [misplaced(""), misplaced("Perhaps ")] == ["scored", "failed"]


def test_trainers_that_retry_get_a_503_and_a_caller_that_leaves_is_not_counted(judge, tmp_path):
    judge.script, label = lambda call: OUT_OF_FUNDS, {"focuses": FOCUSES}
    with Server(judge, "--journal", tmp_path, REWARD_MAX_HELD_ROLLOUTS=5, REWARD_ON_OUTAGE="wait", **QUICK) as server:
        for body in (
            {"response": answer(A), "label": label},
            {"query": [answer(A)], "prompts": [""], "labels": [label]},
        ):
            reply = server.http.post("/reward?deadline_s=0.2", json=body)
            assert (reply.status_code, "Retry-After" in reply.headers) == (503, True)
        for _ in range(4):
            with pytest.raises(httpx.ReadTimeout):
                server.http.post("/reward", json={"rollouts": fresh(2)}, timeout=0.2)
        judge.script = lambda call: None
        assert server.score(*fresh(2))["rewards"] == [0.5] * 2
        assert server.metric("reward_rollouts_total") == 2 and not judge.states_of("requests_invalid")
    assert (
        sum(
            json.loads(line)["kind"] == "rollout"
            for file in tmp_path.glob("*.jsonl")
            for line in file.read_text().splitlines()
        )
        == 2
    )


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="it needs Linux")
def test_without_file_descriptors_calls_queue_or_the_request_gets_a_503(judge):
    judge.seconds = lambda _: 0.05
    with Server(judge) as server, ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (48, 48))
        idle = [stack.enter_context(socket.create_connection(("127.0.0.1", server.port))) for _ in range(48)]
        # A connection takes a descriptor only once the server has accepted it.
        until(lambda: psutil.Process(server.process.pid).num_fds() >= 48)
        reply = pool.submit(server.http.post, "/reward", json={"rollouts": [GOOD]}).result()
        assert reply.status_code == 503 and "file descriptors" in reply.text
        for connection in idle:
            connection.close()
        time.sleep(0.2)
        assert server.score(*fresh(100))["rewards"] == [0.5] * 100


def test_an_outage_flag_from_before_the_start_is_probed_at_once(judge):
    with Redis() as store:
        judge.script = lambda call: OUT_OF_FUNDS
        with Server(judge, REDIS_URL=store.url) as first, Server(judge, REDIS_URL=store.url) as witness:
            first.score(GOOD)
            until(lambda: witness.metric("reward_judge_out_of_funds"))
        judge.script, calls = lambda call: None, len(judge.calls)
        with Server(judge, REDIS_URL=store.url) as server:
            until(lambda: len(judge.calls) > calls, seconds=10)
            assert server.score(GOOD)["rewards"] == [0.5]
