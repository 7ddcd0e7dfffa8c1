"""The trainers that take only a URL."""

import json

import pytest

from tests.support.builders import FOCUSES, METRICS, A, B, C, answer, plan
from tests.support.processes import Server, until

PROMPT = f"<|im_start|>user\nAnswer like this:\n{answer(A, B, C)}\nNow go.<|im_end|>\n<|im_start|>assistant\n"
RESPONSE = answer(A, B) + "<|im_end|>"
MARKUP = "".join(f"<Investigation_Focus>{focus}</Investigation_Focus>" for focus in FOCUSES)


@pytest.mark.parametrize("route", ["/reward", "/get_reward", "/get_reward_task1", "/get_reward_task2"])
@pytest.mark.parametrize(
    "texts",
    [
        {"response_str": RESPONSE, "solution_str": PROMPT},
        {"solution_str": PROMPT + RESPONSE, "prompt_str": PROMPT},
        {"solution_str": RESPONSE},
    ],
)
def test_a_verl_fork_gets_the_flat_metrics(server, route, texts):
    body = {"data_source": "abforge_task1", "ground_truth": "", "extra_info": {"candidates": MARKUP}} | texts
    reply = server.http.post(route, json=body).json()
    assert (tuple(reply), reply["score"]) == (METRICS, 0.5)


@pytest.mark.parametrize(
    "prompt_part", [PROMPT, PROMPT[40:], PROMPT.replace("\n", " \n "), "<s>" + PROMPT.replace("<|im_end|>", "")]
)
def test_openrlhf_is_scored_on_what_follows_the_prompt(server, prompt_part):
    labels = [{"focuses": FOCUSES}, json.dumps({"focuses": FOCUSES}), MARKUP]
    queries = [prompt_part + RESPONSE, prompt_part + RESPONSE, prompt_part + "I cannot."]
    reply = server.http.post("/reward", json={"query": queries, "prompts": [PROMPT] * 3, "labels": labels}).json()
    assert reply["rewards"] == reply["scores"] == [0.5, 0.5, 0]
    assert (tuple(reply["extra_logs"]), reply["extra_logs"]["gated"]) == (METRICS, [0, 0, 1])


def test_slime_gets_a_bare_number(server):
    body = {"prompt": PROMPT, "response": plan("c1"), "label": {"rubric": ["c1", "c2"], "goal": "g"}}
    assert server.http.post("/reward", json=body).json() == 0.5


def test_what_a_trainer_would_hide_is_loud_on_the_server(judge):
    with Server(judge) as server:
        body = {"query": [answer(A, B, C)], "prompts": ["Another prompt altogether."], "labels": [MARKUP]}
        assert server.http.post("/reward", json=body).json()["extra_logs"]["invalid"] == [1]
        server.http.post("/get_reward_task3", json={})
        until(lambda: judge.states_of("requests_invalid") == ["firing"])
        assert server.metric("reward_rollouts_total", status="invalid") == 1
        assert server.metric("reward_requests_rejected_total", code="404") == 1
        assert "`prompts`" in server.log
