"""llama.cpp's server as the judge. So small a model grades at random: this tries the protocol and the scheduling."""

import contextlib
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.support.processes import Server, free_port

FOLDER = Path(__file__).parents[2] / ".judge"
SLOTS, CONTEXT = 2, 4096


class Llama:
    def __init__(self):
        self.port = free_port()
        self.variables = {"JUDGE_API_BASE": f"http://127.0.0.1:{self.port}/v1", "JUDGE_MODEL": "small"}

    def start(self):
        sizes = ["--parallel", str(SLOTS), "--ctx-size", str(SLOTS * CONTEXT)]
        command = [FOLDER / "env/bin/llama-server", "--model", FOLDER / "model.gguf", "--port", str(self.port), *sizes]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while self.process.poll() is None and not self.get("health"):
            time.sleep(0.1)

    def get(self, path):
        with contextlib.suppress(httpx.HTTPError):
            return httpx.get(f"http://127.0.0.1:{self.port}/{path}", trust_env=False).raise_for_status().json()

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="module")
def llama():
    llama = Llama()
    llama.start()
    yield llama
    llama.kill()


@pytest.fixture(scope="module")
def server(llama):
    with Server(**llama.variables, JUDGE_RESPONSE_FORMAT="json_schema", JUDGE_PROBE_INTERVAL=1) as server:
        server.http.timeout = 500
        yield server


def rows(count, topic):
    rubric = ["Names a colour.", "Is one sentence."]
    return [{"prompt": f"Describe {topic}.", "response": f"It is blue, {n}.", "rubric": rubric} for n in range(count)]


def statuses(server, rollouts):
    reply = server.http.post("/reward", json={"rollouts": rollouts, "on_outage": "wait", "deadline_s": 450}).json()
    return [(result["status"], result["reason"]) for result in reply["results"]]


def test_more_calls_than_slots_all_get_a_whole_verdict_and_prefix_hits_are_counted(server):
    assert {status for status, _ in statuses(server, rows(4 * SLOTS, "the sky"))} == {"scored"}
    tokens = server.http.get("/status").json()["usage"]["tokens"]
    print(tokens)
    assert tokens["cached_input"] > tokens["input"] / 2


def tokens_of_a_group(llama, priming):
    """No cache can know a topic that starts anew."""
    variables = llama.variables | {"JUDGE_REQUEST_TIMEOUT": 900, "JUDGE_PRIME_CACHE": priming}
    with Server(**variables, JUDGE_RESPONSE_FORMAT="json_schema") as server:
        server.http.timeout = 500
        topic = uuid.uuid4().hex + " the wide grey sea that lies beyond the harbour wall, and" * 80
        assert {status for status, _ in statuses(server, rows(2 * SLOTS, topic))} == {"scored"}
        return server.http.get("/status").json()["usage"]["tokens"]


def test_a_groups_calls_hit_what_the_priming_call_has_read(llama):
    """Each slot has a cache of its own, so the prefix is read once in each, with priming or without."""
    plain, primed = (tokens_of_a_group(llama, priming) for priming in (0, 1))
    print(f"Without priming: {plain}\nWith priming: {primed}")
    more_input, more_hits = (primed[kind] - plain[kind] for kind in ("input", "cached_input"))
    assert more_hits > 0.9 * more_input > 1000


def test_an_answer_beyond_the_context_fails_alone(server):
    short, long = rows(2, "the sea")
    long["response"] = " ".join(f"wave {n}" for n in range(CONTEXT // 2))
    (first, _), second = statuses(server, [short, long])
    assert (first, second) == ("scored", ("failed", "judge_overflow"))


def test_a_kill_and_a_restart_lose_nothing(llama, server):
    with ThreadPoolExecutor() as pool:
        step = pool.submit(statuses, server, rows(2 * SLOTS, "a lake"))
        while not any(slot["is_processing"] for slot in llama.get("slots")):
            time.sleep(0.05)
        llama.kill()
        llama.start()
        assert {status for status, _ in step.result()} == {"scored"}
