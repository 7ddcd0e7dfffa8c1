import shutil

import pytest
from pytest import approx

from tests.support.builders import NAMES, A, B, answer, plan, rollout
from tests.support.fake_judge import FakeJudge, says
from tests.support.in_process import score_once
from tests.support.processes import Server


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    """Under v15, a tied group whose second answer has six bullets."""
    folder = tmp_path_factory.mktemp("journal")
    group = [rollout(answer(*NAMES[:n], question="Why?"), id=n) for n in (4, 6)]
    with FakeJudge() as judge, Server(judge, "--journal", folder, "--profile", "v15") as server:
        server.score(*group, rollout(plan(), rubric=["c"]), {}, run="r", step=1)
        server.score(rollout(answer(A, B, question="Why?") + "x" * 300), rollout(""), run="other")
    return folder


def test_a_tiny_penalty_in_a_tied_group_is_a_full_size_advantage(command, judge, journal):
    report = command("replay", journal, "--profile", "v16", "--run", "r", "--json").json()
    assert [report[name] for name in ("n", "changed", "mean_before", "mean_after")] == [2, 1, 1, 0.975]
    assert report["terms"] == {"count_penalty": {"rollouts": 1, "mean_change": 0.05}}
    assert (report["advantages"]["ties_broken"], report["advantages"]["largest_move"]) == (1, approx(0.707, abs=1e-3))
    assert (report["worst"][0]["id"], report["left_out"]) == (6, {"other_task": 1, "invalid": 1, "not_selected": 2})
    assert not judge.calls and "count_penalty" in command("replay", journal, "--profile", "v16").out


def test_the_same_profiles_move_nothing(command, journal):
    report = command("replay", journal, "--profile", "v15", "--profile", "rubric_v2", "--json").json()
    assert (report["n"], report["changed"]) == (5, 0)


def test_another_prompt_needs_rejudge_which_sends_the_stored_paper(command, judge, journal):
    refused = command("replay", journal, "--profile", "tm_only_hardened")
    assert refused.status == 2 and "--rejudge" in refused.err and not judge.calls
    report = command("replay", journal, "--profile", "tm_only_hardened", "--rejudge", "--json").json()
    assert (report["n"], report["terms"]["gate"]["rollouts"]) == (4, 2)
    assert len(judge.calls) == 2 and "The paper." in judge.calls[0].user


def test_a_verdict_on_another_question_is_not_reused(command, journal, tmp_path):
    (profile := tmp_path / "strict.toml").write_text(
        'extends = "rubric_v2"\nstanding_fault = { criterion = "x", share = 0.1 }'
    )
    done = command("replay", journal, "--profile", profile)
    assert done.status == 2 and "1 needs_rejudge" in done.err


def test_a_torn_file_opens_up_to_its_last_whole_record(command, journal, tmp_path):
    (file,) = shutil.copytree(journal, tmp_path / "copy").glob("*.jsonl")
    file.write_bytes(file.read_bytes()[:-30])
    done = command("replay", file.parent, "--profile", "v15", "--json")
    assert (done.json()["n"], done.json()["bad_lines"]) == (3, 1) and "cut off" in done.err


def test_rejudge_asks_a_judge_that_has_changed_and_no_other(command, judge, monkeypatch, tmp_path):
    score_once(judge, rollout(answer(A, B)), REWARD_JOURNAL=tmp_path)
    assert (command("replay", tmp_path, "--rejudge", "--json").json()["changed"], len(judge.calls)) == (0, 1)
    monkeypatch.setenv("JUDGE_MODEL", "cheaper")
    judge.script = lambda call: says(judge.verdict(call).replace('"score": 1', '"score": 0.5'))
    assert command("replay", tmp_path, "--rejudge", "--json").json()["mean_after"] == 0.25


@pytest.mark.parametrize(("model", "second", "calls"), [("big", "big", 0), ("bigger", "big", 2), ("big", "default", 2)])
def test_rejudge_sees_a_change_in_any_parts_judge(command, judge, tmp_path, model, second, calls):
    def configured(model, second):
        big = f'api_base = "{judge.url}/v1"\nmodel = "{model}"\napi_key_env = ["JUDGE_API_KEY"]'
        (tmp_path / "server.toml").write_text(f"[judges.big]\n{big}")
        (tmp_path / "strict.toml").write_text(f'extends = "reference"\njudge = "{second}"')
        parts = '{ name = "style", profile = "rubric_chat" }, { name = "right", profile = "strict" }'
        (tmp_path / "both.toml").write_text(f"parts = [{parts}]")
        return "--config", tmp_path / "server.toml", "--profile", tmp_path / "both.toml"

    row = {"prompt": "Q", "rubric": ["Oslo"], "reference": "Oslo", "response": "Oslo"}
    with Server(judge, *configured("big", "big"), "--journal", tmp_path / "journal") as server:
        assert server.score(row)["results"][0]["status"] == "scored"
    assert command("replay", tmp_path / "journal", "--rejudge", *configured(model, second), "--json").json()["n"] == 1
    assert len(judge.calls) == 2 + calls


def test_one_functions_failure_is_not_anothers(command, judge, tmp_path):
    (tmp_path / "own.py").write_text(
        "def broken(row):\n    return int(row['answer_text'])\nmended = lambda row: 1\nalike = broken"
    )
    for name in ("broken", "mended", "alike"):
        (tmp_path / f"{name}.toml").write_text(f'check = "python"\nfunction = "own:{name}"')
    with Server(judge, "--profile", tmp_path / "broken.toml", "--journal", tmp_path / "journal") as server:
        assert server.score({"response": "1"}, {"response": "one"})["rewards"] == [1, 0]
    moved = [
        command("replay", tmp_path / "journal", "--profile", tmp_path / f"{name}.toml", "--rejudge", "--json").json()
        for name in ("broken", "mended", "alike")
    ]
    assert [(one["n"], one["changed"]) for one in moved] == [(2, 0), (2, 1), (2, 0)]
    assert list(moved[1]["terms"]) == ["score"]


def test_a_profile_that_names_another_judge_needs_rejudge(command, journal, tmp_path):
    (config := tmp_path / "server.toml").write_text('[judges.big]\napi_base = "http://127.0.0.1:9/v1"\nmodel = "big"')
    (own := tmp_path / "own.toml").write_text('extends = "v15"\njudge = "big"')
    done = command("replay", journal, "--profile", own, "--config", config, "--json")
    assert done.json()["left_out"]["needs_rejudge"] == 3


def test_a_judge_that_is_given_without_rejudge_is_said_to_be_unused(command, journal):
    done = command("replay", journal, "--profile", "v15", "--judge", "embedded")
    assert done.status == 0 and "--judge has no effect without --rejudge" in done.err
