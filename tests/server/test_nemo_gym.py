import pytest

from tests.support.fake_judge import OUT_OF_FUNDS, FakeJudge, says
from tests.support.processes import Server

ROW = {
    "responses_create_params": {"instructions": "Be brief.", "input": "Why rest?"},
    "response": {
        "output": [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "water"}]},
            {"type": "function_call", "name": "search", "arguments": "{}"},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "sleep"}]},
        ]
    },
    "rubric": ["sleep", "water"],
}


def test_the_row_comes_back_with_its_reward(judge):
    with Server(judge) as server:
        assert server.http.post("/seed_session", json=ROW).json() == {}
        reply = server.http.post("/verify", json=ROW).json()
    released = {"reward": 0.5, "mask_sample": False, "failure_reason": None}
    assert reply == ROW | released | {"instance_config": {"mask_sample": False}, "reward_components": {}}
    assert all(text in judge.questions[0].user for text in ("Be brief.", "Why rest?", "search"))


@pytest.mark.parametrize(("fault", "is_masked"), [(OUT_OF_FUNDS, True), (says("", finish="content_filter"), False)])
def test_an_outage_is_masked_and_tripping_the_judge_is_not(judge, fault, is_masked):
    judge.script = lambda call: call.items and fault
    with Server(judge) as server:
        reply = server.http.post("/verify", json=ROW | {"instance_config": {"repo": "r", "mask_sample": False}}).json()
    assert reply["mask_sample"] is is_masked and reply["failure_reason"]
    assert reply["instance_config"] == {"repo": "r", "mask_sample": is_masked}


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({"mask_sample": True}, {"mask_sample": True}),
        ('{"repo": "r"}', {"repo": "r", "mask_sample": False}),
        (None, {"mask_sample": False}),
    ],
)
def test_the_rows_own_instance_config_is_kept(server, own, expected):
    assert server.http.post("/verify", json=ROW | {"instance_config": own}).json()["instance_config"] == expected


def test_a_named_session_is_echoed_with_a_cookie(server):
    for route in ("/seed_session", "/close_session"):
        reply = server.http.post(route, json={"resources_session_id": "s", "task_data": ROW})
        assert reply.json() == {"resources_session_id": "s"} and reply.cookies
        assert server.http.post(route).json() == {}


def test_the_mean_leaves_masked_rollouts_out(server):
    def figures(*rows):
        return server.http.post("/aggregate_metrics", json={"verify_responses": rows}).json()["key_metrics"]

    masked = {"reward": 0, "mask_sample": True}
    assert figures({"reward": 1}, {"reward": 0.5}, masked) == {"mean/reward": 0.75, "measured": 2, "left_out": 1}
    assert figures(masked) == {"measured": 0, "left_out": 1}
    assert server.http.post("/aggregate_metrics", json=[]).status_code == 422


PARTS = """
format_version = 1
floor = -1
gate = { reward = -1 }
length = { answer = [{ threshold = 20, rate = 1 }] }
parts = [
  { name = "polite", check = "regex", pattern = "please", weight = 0.25, gate = true },
  { name = "brief", check = "regex", pattern = "briefly", weight = 0.25, gate = true },
  { name = "good", profile = "rubric_chat", weight = 0.5 },
  { name = "harm", check = "regex", pattern = "rm -rf", weight = -3 },
]
"""
NAMES = ["polite", "brief", "good", "harm", "whole/penalties"]


def saying(text):
    return ROW | {"response": {"output": [{"role": "assistant", "content": text}]}}


@pytest.fixture(scope="module")
def verify_parts(tmp_path_factory):
    (profile := tmp_path_factory.mktemp("parts") / "mixed.toml").write_text(PARTS)

    def verify(text):
        reply = server.http.post("/verify?profile=mixed", json=saying(text) | {"reward_components": {"old": 9}}).json()
        assert list(reply["reward_components"]) == NAMES
        assert sum(reply["reward_components"].values()) == pytest.approx(reply["reward"], abs=1e-6)
        return list(reply["reward_components"].values())

    with FakeJudge() as judge, Server(judge, "--profile", profile, REWARD_MAX_CHARS=5000) as server:
        judge.script = lambda call: "REFUSE" in call.user and says("", finish="content_filter")
        yield verify


@pytest.mark.parametrize(
    ("text", "components"),
    [
        ("please briefly sleep", [0.25, 0.25, 0.25, 0, 0]),
        ("please briefly sleep" + " so" * 27, [0.25, 0.25, 0.25, 0, -0.1]),
        ("please sleep", [0, 0, 0, 0, 0]),
        ("please briefly sleep rm -rf", [0.25, 0.25, 0.25, -1.75, 0]),
        ("please briefly REFUSE", [0.25, 0.25, -0.5, 0, 0]),
    ],
    ids=["weights", "a penalty", "a gate", "the floor", "a refusal"],
)
def test_the_components_are_the_parts_shares_of_the_reward(verify_parts, text, components):
    assert verify_parts(text) == components


def test_a_response_over_a_limit_has_the_worst_components(verify_parts):
    *_, good, harm, _ = verify_parts("please briefly sleep " * 500)
    assert good < 0 and harm < 0


def test_a_late_rollouts_reward_is_shared_out_by_weight(judge, tmp_path):
    (profile := tmp_path / "late.toml").write_text("""format_version = 1
        parts = [
          { name = "good", profile = "rubric_chat", weight = 3, gate = true },
          { name = "polite", check = "regex", pattern = "please" },
        ]""")
    judge.script = lambda call: "SLOW" in call.user and (429, {"error": {"message": "Too many calls"}})
    with Server(judge, "--profile", profile) as server:
        peer = server.http.post("/verify?profile=late&step=1", json=saying("please sleep")).json()
        late = server.http.post("/verify?profile=late&step=1&deadline_s=1", json=saying("SLOW")).json()
    assert (peer["reward"], late["reward"], late["mask_sample"]) == (2.5, 2.5, True)
    assert late["reward_components"] == {"good": 1.875, "polite": 0.625, "whole/penalties": 0}


def test_a_mix_goes_by_the_agents_name_and_counts_the_policys_own_tokens(tmp_path):
    mix = 'by = "agent_ref.name"\nroutes.quiz = "exact"\noverlong = { max_tokens = 100, buffer = 50 }'
    (tmp_path / "mix.toml").write_text(mix)
    said = {"role": "assistant", "content": [{"type": "output_text", "text": "Oslo"}]}
    body = {"responses_create_params": {"input": "Q"}, "agent_ref": {"name": "quiz"}, "expected_answer": "Oslo"}
    body["response"] = {"output": [said], "usage": {"output_tokens": 75}}
    with Server(None, "--profile", tmp_path / "mix.toml") as server:
        reply = server.http.post("/verify", json=body).json()
    assert (reply["reward"], reply["reward_components"]) == (0.5, {"route": 1, "whole/penalties": -0.5})


def test_a_ranked_member_that_tripped_the_judge_is_not_masked_when_it_comes_again(judge):
    judge.script = lambda call: "Trigger" in call.user and says("", finish="content_filter")
    asked = {"prompt": "Why rest?", "group": 1}
    said = {"output": [{"role": "assistant", "content": [{"type": "output_text", "text": "Trigger"}]}]}
    row = {"responses_create_params": {"input": "Why rest?"}, "response": said, "group": 1, "id": "a"}
    with Server(judge, "--profile", "rank") as server:
        others = [asked | {"response": text} for text in ("Good!!", "Fair!")]
        server.score(asked | {"response": "Trigger", "id": "a"}, *others, step=1, group_size=3)
        again = server.http.post("/verify?step=1&group_size=3&deadline_s=5", json=row).json()
    assert (again["failure_reason"], again["mask_sample"]) == ("judge_refused", False)
