"""Starting, guarding and stopping the server."""

import json
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.builders import NAMES, A, B, C, answer, rollout
from tests.support.fake_judge import HANG
from tests.support.in_process import score_once
from tests.support.processes import COMMAND, Process, Server, free_port, run_command, until

GOOD = rollout(answer(A, B))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ([], "JUDGE_API_BASE and JUDGE_MODEL"),
        (["--judge", "embedded", "--host", "0.0.0.0"], "--no-auth"),
        (["--judge", "embedded", "--lane", "fast"], "no_penalty"),
        (["--judge", "embedded", "--profile", "v99"], "tm_only"),
    ],
)
def test_a_start_that_cannot_be_right_is_refused(options, named):
    done = run_command("serve", *options)
    assert done.returncode == 2 and named in done.stderr and "Traceback" not in done.stderr


def test_lanes_have_their_own_penalties_and_metrics_and_share_one_cache(judge, tmp_path):
    main, plain = free_port(), free_port()
    (config := tmp_path / "lanes.toml").write_text(
        f"[lanes.main]\nport = {main}\n[lanes.plain]\nport = {plain}\npenalties = false"
    )
    with (
        Process([*COMMAND, "serve", "--config", config], plain, **judge.variables) as server,
        httpx.Client(trust_env=False) as http,
    ):
        body = {"rollouts": [rollout(answer(*NAMES[:7]))]}
        rewards = [http.post(f"http://127.0.0.1:{port}/reward", json=body).json()["rewards"] for port in (main, plain)]
        assert (rewards, len(judge.calls)) == ([[0.98], [1]], 1)
        assert 'reward_batches_total{lane="plain",status="ok"} 1.0' in http.get(f"{server.url}/metrics").text
        assert re.search(r"Lane plain .*tm_only@\w{8}, penalties OFF", server.log)


def test_the_key_guards_every_route_but_health_and_metrics():
    with Server(REWARD_API_KEY="open-sesame") as server:
        codes = [
            server.http.get(path).status_code for path in ("/health", "/metrics", "/status", "/docs", "/openapi.json")
        ]
        assert codes == [200, 200, 401, 401, 401]
        offers = [
            {},
            {"auth": ("x", "wrong")},
            {"auth": ("x", "open-sesame")},
            {"headers": {"Authorization": "Bearer open-sesame"}},
        ]
        codes = [server.http.post("/reward", json={"rollouts": []}, **offer).status_code for offer in offers]
        assert codes == [401, 401, 200, 200] and "open-sesame" not in server.log


def test_a_body_over_the_limit_is_refused_before_it_is_sent(server):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"POST /reward HTTP/1.1\r\nHost: x\r\nContent-Length: 300000000\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_full_server_says_when_to_come_back(judge):
    judge.script = lambda call: HANG
    with Server(judge, REWARD_MAX_HELD_ROLLOUTS=2) as server, ThreadPoolExecutor() as pool:
        held = pool.submit(server.score, GOOD, GOOD, deadline_s=1.5)
        until(lambda: judge.calls)
        reply = server.http.post("/reward", json={"rollouts": [GOOD]})
        assert (reply.status_code, "Retry-After" in reply.headers) == (503, True)
        held.result()
        assert server.score(rollout(""))["status"] == "ok"


def test_a_call_outlives_a_caller_that_hangs_up(judge):
    judge.seconds = lambda _: 1
    with Server(judge) as server:
        with pytest.raises(httpx.ReadTimeout):
            server.http.post("/reward", json={"rollouts": [GOOD]}, timeout=0.3)
        assert (server.score(GOOD)["rewards"], len(judge.calls)) == ([0.5], 1)


def test_sigterm_finishes_what_it_can_refuses_the_rest_and_flushes(judge, tmp_path):
    judge.seconds = lambda _: 0.5
    judge.script = lambda call: HANG if C in call.bullets else None
    kept = {"REWARD_CACHE_FILE": tmp_path / "cache", "REWARD_JOURNAL": tmp_path / "journal"}
    with Server(judge, REWARD_SHUTDOWN_GRACE=2, **kept) as server, ThreadPoolExecutor() as pool:
        replies = [
            pool.submit(server.http.post, "/reward", json={"rollouts": [r]}) for r in (GOOD, rollout(answer(A, C)))
        ]
        until(lambda: len(judge.calls) == 2)
        assert server.stop() == 0
        assert [reply.result().status_code for reply in replies] == [200, 503]
    assert score_once(judge, GOOD, REWARD_CACHE_FILE=kept["REWARD_CACHE_FILE"])[0].metrics["cached"] == 1
    assert json.loads(run_command("replay", kept["REWARD_JOURNAL"], "--json").stdout)["n"] == 1


def test_a_journal_that_cannot_be_written_alerts_and_scoring_goes_on(judge, tmp_path):
    with Server(judge, "--journal", tmp_path / "journal") as server:
        subprocess.run(["rm", "-r", tmp_path / "journal"], check=True)
        (tmp_path / "journal").touch()
        assert server.score(GOOD)["rewards"] == [0.5]
        until(lambda: judge.states_of("journal_failing") == ["firing"])
        assert server.metric("reward_journal_dropped_total") == 1
        (tmp_path / "journal").unlink()
        server.score(GOOD)
        until(lambda: judge.states_of("journal_failing") == ["firing", "resolved"])


def test_it_listens_on_each_port_that_a_launch_script_names(judge):
    ports = {"COMBINED_REWARD_PORT": free_port(), "TASK2_REWARD_PORT": free_port()}
    with Process([*COMMAND, "serve"], ports["COMBINED_REWARD_PORT"], **judge.variables, **ports):
        for port in ports.values():
            reply = httpx.post(f"http://127.0.0.1:{port}/get_reward", json={"rollouts": [GOOD]}, trust_env=False)
            assert reply.json()["rewards"] == [0.5]
