"""`serve run reward_server.ray:app` on two real nodes."""

import asyncio
import contextlib
import itertools
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

from reward_server.client import RewardClient
from tests.support.builders import NAMES, A, B, answer, rollout
from tests.support.fake_judge import KEY
from tests.support.processes import ROOT, Redis, Server, free_port, until
from tests.support.runs import records_in

GOOD, SPAMMY = rollout(answer(A, B)), rollout(answer(*NAMES))
# It is 127.0.0.1 to a socket, and the server takes it for a host that other machines can reach.
OPEN_HOST = "127.1"


@contextlib.contextmanager
def held_back(judge):
    """The judge takes calls, and answers none until the block ends."""
    released = threading.Event()

    class Gate(contextlib.AbstractAsyncContextManager):
        async def __aenter__(self):
            while not released.is_set():  # noqa: ASYNC110
                await asyncio.sleep(0.05)

        async def __aexit__(self, *_):
            pass

    judge.slots = Gate()
    try:
        yield
    finally:
        released.set()


def rewards(url, *rows, key=None, **options):
    with RewardClient(url, api_key=key) as client:
        return client.score(rows, **options).rewards


def test_a_step_loses_no_reward_when_a_replica_is_killed_and_then_a_node(serve, cluster, judge, tmp_path):
    def step(number, kill):
        """At the kill, 16 single rollouts and 8 ranked groups are with the judge, and 8 groups lack a member."""
        expected = {}

        def send(row, reward, **options):
            expected[pool.submit(rewards, served.url, row, run="r", step=number, deadline_s=240, **options)] = [reward]

        def send_pieces(groups, members):
            for group, member in itertools.product(groups, members):
                row = {"prompt": f"Question {number}.{group}", "response": "a" + "!" * member}
                send(row, member / 10, profile="rank", group_size=4)

        judge.calls.clear()
        with ThreadPoolExecutor(80) as pool:
            with held_back(judge):
                send_pieces(range(8), (1, 2, 3))
                send_pieces(range(8, 16), (1, 2, 3, 4))
                for n in range(16):
                    send(rollout(answer(*NAMES[: n % 3 + 2]), paper_context=f"{number}.{n}"), (n % 3 + 2) / 4)
                until(lambda: len({call.user for call in judge.questions}) >= 24, 120)
                asked = len(judge.questions)
                kill()
            send_pieces(range(8), (4,))
            assert [reply.result(300) for reply in expected] == list(expected.values())
        assert len(judge.questions) > asked + 8, "what was killed had no request under way"

    with Redis() as store:
        served = serve("replicas=2", REDIS_URL=store.url, REWARD_JOURNAL="journal").ready()
        (doomed,) = cluster.replicas(on_second_node=True)
        step(1, doomed.kill)
        # Only the new replica has used no tokens.
        until(lambda: not any(served.http.get("/status").json()["usage"]["tokens"].values()), 240)
        try:
            step(2, cluster.kill_second_node)
        finally:
            cluster.add_node()
        served.stop()
    assert "no Redis" not in served.output + served.replica_output
    assert len(records_in(tmp_path / "journal")) == 160


def test_each_replica_has_the_settings_and_files_of_the_launch_and_every_lane(serve, judge, tmp_path):
    (tmp_path / "server.toml").write_text('[judges.default]\napi_key_env = ["OWN_KEY"]\n')
    variables = {"JUDGE_API_KEY": "", "OWN_KEY": KEY, "TASK1_COUNT_CAP": 0.1, "REWARD_JOURNAL": "journal"}
    served = serve("replicas=2", "config=server.toml", **variables, REWARD_PORT=1).ready()
    assert f"{served.url}/lanes/control/reward" in served.http.get("/lanes/control").text
    with Server(judge, TASK1_COUNT_CAP=0.1) as alone:
        (expected,) = alone.score(SPAMMY)["rewards"]
    assert expected < 1
    for lane, reward in [("", expected), ("/lanes/control", expected), ("/lanes/no_penalty", 1)]:
        assert [rewards(served.url + lane, SPAMMY, run=f"run{n}", step=1) for n in range(4)] == [[reward]] * 4
    assert len(judge.questions) == 3, "each replica asks once, as did the server alone"
    assert served.http.get("/lanes/control/status").json()["lane"] == "control"
    assert served.http.post("/lanes/controls/reward").status_code == 404
    assert served.http.get("/lanes/control/", headers={"Host": "other.example"}).status_code == 403
    for _ in range(2):
        until(lambda: all(f"run{n}" in served.http.get("/").text for n in range(4)), 120)
    assert "2 replicas have no Redis" in served.output and "REWARD_PORT has no effect" in served.output
    assert "own TASK1_DISABLE_RULE_PENALTY has no effect" in served.replica_output


def test_a_caller_may_hang_up_and_held_pieces_never_block_one_another(serve, judge):
    served, groups = serve(REWARD_MAX_HELD_ROLLOUTS=200).ready(), 200

    def piece(group, text):
        row = {"prompt": f"Q{group}", "response": text}
        return rewards(served.url, row, profile="rank", group_size=2, step=1, deadline_s=300)

    def is_full():
        return served.http.post("/reward", json={"rollouts": [rollout("")]}).status_code == 503

    with held_back(judge):
        with contextlib.closing(HTTPConnection(served.url.removeprefix("http://"))) as leaving:
            leaving.request("POST", "/reward", json.dumps({"rollouts": [GOOD] * groups}))
            until(lambda: judge.questions and is_full())
        until(lambda: not is_full())
    assert (rewards(served.url, GOOD), len(judge.questions)) == ([0.5], 1)

    with ThreadPoolExecutor(2 * groups) as pool:
        replies = [pool.submit(piece, group, "a!") for group in range(groups)]
        until(is_full, 120)
        replies += [pool.submit(piece, group, "b!!") for group in range(groups)]
        assert [reply.result(300) for reply in replies] == [[0.1]] * groups + [[0.2]] * groups


def test_checks_run_in_a_replica_and_a_stop_finishes_what_is_under_way(serve, cluster, judge, tmp_path):
    served = serve(REWARD_JOURNAL="journal").ready()
    sums = [{"response": rf"\boxed{{{text}}}", "ground_truth": r"\sqrt{8}"} for text in (r"2\sqrt{2}", r"\sqrt{7}")]
    assert rewards(served.url, *sums, profile="math") == [1, 0]
    programs = [{"tests": ["assert f() == 3"], "response": f"```python\ndef f(): return {n}\n```"} for n in (3, 4)]
    assert rewards(served.url, *programs, profile="code") == [1, 0]
    (replica,) = cluster.replicas()
    workers = replica.children(recursive=True)
    assert workers
    with ThreadPoolExecutor() as pool:
        with held_back(judge):
            reply = pool.submit(served.http.post, "/reward", json={"rollouts": [GOOD]})
            until(lambda: judge.questions)
            stopped = pool.submit(cluster.run, "serve.delete('default')")
            until(lambda: "ongoing requests" in served.replica_output, 60)
        assert reply.result().json()["rewards"] == [0.5]
        stopped.result()
    assert len(records_in(tmp_path / "journal")) == 5
    until(lambda: not any(worker.is_running() for worker in workers))


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["replica=2"], {}, '"replica": unknown key'),
        (["profile=v99"], {}, "v99"),
        ([], {"JUDGE_MODEL": ""}, "Set JUDGE_MODEL"),
    ],
)
def test_a_bad_config_is_refused_before_a_replica_starts(serve, arguments, variables, message):
    served = serve(*arguments, port=0, **variables)
    assert message in served.refusal().splitlines()[-1] and served.process.returncode


def test_the_documented_config_file_scales_warns_of_no_redis_and_stops_cleanly(serve, judge, tmp_path):
    text, port = re.search(r"(?s)```yaml\n(.*?)```", (ROOT / "docs/reference/clusters.md").read_text())[1], free_port()
    (tmp_path / "server.toml").write_text('reward_journal = "journal"')
    text = text.replace("6013", str(port)).replace("/shared", str(tmp_path))
    (tmp_path / "serve.yaml").write_text(f"{text}    runtime_env: {json.dumps({'env_vars': judge.variables})}\n")
    served = serve(target="serve.yaml", port=port)
    until(lambda: served.replica_output.count("Lane main") == 2, 240)
    until(lambda: served.http.get("/health").is_success, 120)
    assert rewards(served.url, GOOD) == [0.5] and "2 replicas have no Redis" in served.replica_output
    assert len(list(tmp_path.glob("journal/*.jsonl"))) == 2
    served.stop()
    assert len(list(tmp_path.glob("journal/*.jsonl"))) == 1, "a journal that is closed leaves no empty file"


def test_an_open_host_needs_the_key(serve):
    assert "Set REWARD_API_KEY, or pass no_auth=true" in serve(host=OPEN_HOST).refusal()
    served = serve(host=OPEN_HOST, REWARD_API_KEY="secret").ready()
    assert served.http.post("/lanes/control/reward", json={"rollouts": [GOOD]}).status_code == 401
    assert served.http.get("/lanes/control/health").status_code == 200
    assert rewards(served.url, GOOD, key="secret") == [0.5]
