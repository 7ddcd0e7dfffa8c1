from pytest import approx

from tests.support.builders import NORWAY, outcomes
from tests.support.fake_judge import says
from tests.support.in_process import score_once
from tests.support.processes import Server


def test_parts_add_up_a_shut_gate_calls_no_judge_and_replay_tries_other_weights(judge, folder, command):
    rows = [NORWAY | {"response": text} for text in ("Oslo.", "Bergen")] + [NORWAY | {"response": "Oslo", "scores": {}}]
    results = score_once(judge, *rows, profile="mixed", REWARD_PROFILES_DIR=folder, REWARD_JOURNAL=folder / "j")
    assert outcomes(results) == [("scored", approx(0.8)), ("scored", 0), ("invalid", 0)] and len(judge.calls) == 1
    assert results[0].parts == {"correct": 1, "tests": 0.5, "clarity": 0.5} and "scores.tests" in results[2].detail
    assert len({tuple(result.metrics) for result in results}) == 1 and results[0].metrics["part/clarity"] == 0.5
    report = command("replay", folder / "j", "--profile", folder / "reweighed.toml", "--json").json()
    assert (report["n"], report["mean_after"], len(judge.calls)) == (2, approx(0.2), 1)


def test_a_part_that_the_judge_fails_on_counts_at_its_worst_also_in_a_replay(judge, folder, command):
    judge.script = lambda call: call.plan and "OSLO" in call.plan and says("No.")
    rows = [NORWAY | {"response": text} for text in ("Oslo", "oslo", "OSLO", "Oslo" * 30)]
    variables = {"REWARD_PROFILES_DIR": folder, "REWARD_JOURNAL": folder / "j", "REWARD_MAX_CHARS": 100}
    results = score_once(judge, *rows, profile="mixed", **variables)
    assert outcomes(results) == [("scored", 0.8), ("scored", 0.65), ("failed", 0.35), ("gated", 0)]
    same = command("replay", folder / "j", "--profile", folder / "mixed.toml", "--json").json()
    other = command("replay", folder / "j", "--profile", folder / "reweighed.toml", "--json").json()
    assert (same["n"], same["changed"], other["mean_after"]) == (4, 0, approx((0.4 + 0.25 - 0.05 - 0.1) / 4))


def test_parts_serve_on_the_lane_without_penalties(judge, folder):
    with Server(judge, "--lane", "no_penalty", "--profile", folder / "mixed.toml") as server:
        assert server.score(NORWAY | {"response": "Oslo"})["rewards"] == [0.8]
        assert server.http.get("/status").json()["profiles"]["mixed"]["settings"]["rule_penalties"] is False


def test_replay_leaves_out_the_rollouts_that_lack_a_score_of_the_new_profile(judge, folder, command):
    (folder / "plain.toml").write_text('parts = [{ name = "correct", check = "exact" }]')
    for profile in ("mixed", "plain"):
        variables = {"REWARD_PROFILES_DIR": folder, "REWARD_JOURNAL": folder / "j"}
        score_once(judge, NORWAY | {"response": "Oslo"}, profile=profile, **variables)
    report = command("replay", folder / "j", "--profile", folder / "reweighed.toml", "--json").json()
    assert (report["n"], report["left_out"]) == (1, {"no_reference": 1})
