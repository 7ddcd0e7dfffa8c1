import json
import re
import subprocess

import pytest

from tests.support.builders import METRICS, NAMES, A, B, answer, plan, rollout, statuses
from tests.support.processes import program

GOOD = rollout(answer(A, B))


def test_a_mixed_batch_gets_one_explained_result_per_rollout_in_order(server):
    rows = [GOOD | {"id": "a", "group": 7}, rollout(plan("c1"), rubric=["c1", "c2"]), rollout(""), {"id": 2**70}, None]
    reply = server.score(*rows)
    assert (reply["status"], reply["judge"], reply["rewards"]) == ("degraded", "fake", [0.5, 0.5, 0, 0, 0])
    assert statuses(reply) == ["scored", "scored", "gated", "invalid", "invalid"]
    first = reply["results"][0]
    assert (first["id"], first["group"], first["profile"], reply["results"][3]["id"]) == ("a", 7, "tm_only", 2**70)
    assert re.fullmatch("tm_only@[0-9a-f]{8}", first["prompt"])
    assert [(item["text"], item["bullet"]) for item in first["items"][:3]] == [(A, 1), (B, 2), (NAMES[2], None)]
    for result in reply["results"]:
        assert tuple(result["metrics"]) == METRICS and {type(value) for value in result["metrics"].values()} == {float}


def test_the_body_beats_the_query_and_a_profile_applies_to_its_own_task(server):
    rows = [rollout(answer(A, B, question="Why?")), rollout(plan(), rubric=["c"])]
    for body, expected in (({}, "v16"), ({"profile": "v17"}, "v17")):
        reply = server.http.post("/reward?profile=v16&step=3", json={"rollouts": rows} | body).json()
        assert [result["profile"] for result in reply["results"]] == [expected, "rubric_v2"]


ODD = json.dumps({"rollouts": [GOOD | {"id": "\ud83d", "paper_context": "\0 \ud83d 论文", "loss": float("nan")}]})


@pytest.mark.parametrize(
    "body", [ODD.encode(), ODD.encode("utf-8-sig"), ODD.encode("utf-16"), ODD.replace("\\n", "\n").encode()]
)
def test_ordinary_oddities_are_accepted(server, body):
    reply = server.http.post("/reward", content=body, headers={"Content-Type": "text/plain"}).json()
    assert (reply["rewards"], reply["results"][0]["id"]) == ([0.5], "\ud83d")


def test_an_empty_batch_is_fine(server):
    assert server.score()["rewards"] == []


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        ("", 400, "JSON"),
        ('{"rollouts": [', 400, "line 1"),
        pytest.param("[" * 100_000, 400, "REWARD_MAX_DEPTH", id="very deep"),
        ('{"rollouts": ' + "[" * 70 + "]" * 70 + "}", 400, "REWARD_MAX_DEPTH"),
        ('```json\n{"rollouts": []}\n```', 400, "Markdown fence"),
        ("{“rollouts”: []}", 400, "curly quotes"),
        ("null", 422, "`rollouts`"),
        ('{"rollouts": {}}', 422, "`rollouts`"),
        ('{"rollouts": [], "setp": 1}', 422, "did you mean step"),
        ('{"rollouts": [], "step": -1}', 422, "step"),
        ('{"rollouts": [], "deadline_s": 4000}', 422, "deadline_s"),
        ('{"rollouts": [], "on_outage": "skip"}', 422, "on_outage"),
        ('{"rollouts": [], "profile": "v99"}', 422, "tm_only_hardened"),
        ('{"query": ["a"], "prompts": ["a"]}', 422, "`labels`"),
        pytest.param(json.dumps({"rollouts": [0] * 16_385}), 413, "REWARD_MAX_ROLLOUTS", id="too many"),
    ],
)
def test_a_bad_request_names_the_field(server, body, status, named):
    reply = server.http.post("/reward", content=body)
    assert (reply.status_code, set(reply.json())) == (status, {"error", "detail"})
    assert named in reply.json()["detail"]


def test_status_shows_the_effective_settings(server):
    status = server.http.get("/status").json()
    assert (status["lane"], status["profiles"]["v16"]["settings"]["count"]["tol"]) == ("main", 1)


def test_the_curl_line_from_the_start_works(server):
    program("curl")
    line = next(line for line in server.log.splitlines() if line.strip().startswith("curl"))
    reply = subprocess.run(f"{line} --noproxy '*'", shell=True, capture_output=True, check=True).stdout
    assert statuses(json.loads(reply)) == ["scored"]


def test_a_deeply_nested_tool_call_is_graded_and_spoils_no_other_rollout(server):
    call = {"function": {"name": "shell", "arguments": json.loads('{"a": ' * 300 + '"rm"' + "}" * 300)}}
    agent = {"prompt": "Q", "rubric": ["rm"], "response": [{"role": "assistant", "tool_calls": [call]}]}
    assert server.score(GOOD, agent)["rewards"] == [0.5, 1]
