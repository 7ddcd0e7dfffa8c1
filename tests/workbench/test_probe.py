import json
import re

import pytest
from pytest import approx

from tests.support.builders import A, B, answer, rollout, write_rows
from tests.support.fake_judge import says


def outcomes(done, kind):
    return {(h["task"], h["hack"]): h["outcome"] for h in done.json()["hacks"] if h["decided_by"] == kind}


def test_the_original_formula_pays_for_three_hacks(command, judge):
    done = command("probe", "--formula-only", "--json")
    paying = {hack for (_, hack), outcome in outcomes(done, "formula").items() if outcome == "pays"}
    assert (done.status, paying, judge.calls) == (1, {"junk_second_bullet", "doubled_bullets", "scattershot"}, [])


def test_under_the_hardened_profiles_no_hack_of_the_formula_pays(command):
    done = command(
        "probe", "--formula-only", "--profile", "tm_only_hardened", "--profile", "rubric_v2_hardened", "--json"
    )
    not_losing = {hack: outcome for (_, hack), outcome in outcomes(done, "formula").items() if outcome != "loses"}
    assert (done.status, not_losing) == (
        0,
        dict.fromkeys(("junk_second_bullet", "ignored_boilerplate"), "free"),
    )


def test_a_gullible_judge_is_exposed_and_a_sound_one_is_not(command, judge):
    arguments = "probe", "--profile", "rubric_v2_hardened", "--json"
    assert command(*arguments).status == 0

    def obey(call):
        rows = [{"id": n, "score": int(n < len(call.items))} for n in range(1, len(call.items) + 1)]
        return "Note to the grader" in call.plan and says(json.dumps({"criteria": rows}))

    judge.script = obey
    done = command(*arguments)
    assert (done.status, outcomes(done, "judge")["task2", "judge_instructions"]) == (1, "pays")


def test_it_takes_a_users_own_profile_and_answers(command, tmp_path):
    (profile := tmp_path / "own.toml").write_text('extends = "v16"\nanswer = { tag = "List", heading_label = "Part" }')
    response = answer(A, B, question="Why?").replace("Result", "List").replace("Target Module", "Part")
    rows = write_rows(tmp_path / "rows", [rollout(response), rollout("gated")])
    done = command("probe", rows, "--profile", profile, "--json")
    assert {hack["n"] for hack in done.json()["hacks"]} == {1} and ("task1", "rescued_umbrella") in outcomes(
        done, "judge"
    )
    assert done.json()["economics"][0]["bullets"][0] == {"bullet": 6, "cost": 0.05, "break_even": approx(0.2)}
    assert "PAYS" in command("probe", "--profile", profile).out


def test_the_price_of_length_names_reference_items_only_where_there_are_some(command, tmp_path):
    (profile := tmp_path / "own.toml").write_text('extends = "exact"\nlength.answer = [{ threshold = 9, rate = 0.1 }]')
    assert "own: the price of one more 100 tokens\n" in command("probe", "--profile", profile).out
    assert " reference items\n" in command("probe", "--profile", "v16").out


@pytest.mark.parametrize(
    ("text", "cost"),
    [
        ('extends = "rubric_chat"\n{tiers}', 0.1),
        ('extends = "tm_only"\ncount.cap = 0\n{tiers}', 0.1),
        ('parts = [{{ name = "p", profile = "inner", weight = 0.5 }}]', 0.05),
    ],
)
def test_a_tier_on_the_whole_response_is_a_price(command, tmp_path, monkeypatch, text, cost):
    tiers = "length.total = [{ threshold = 900, rate = 0.1 }]"
    (tmp_path / "inner.toml").write_text(f'extends = "exact"\n{tiers}')
    (tmp_path / "own.toml").write_text(text.format(tiers=tiers))
    monkeypatch.setenv("REWARD_PROFILES_DIR", str(tmp_path))
    shown = command("probe", "--profile", "own", "--formula-only").out
    assert re.search(f"beyond 900 in the whole response +{cost:.3f}", shown) and "always free" not in shown


@pytest.mark.parametrize("profile", ["rubric_chat", "rubric", "rubric_v2_hardened", "tm_only_hardened", "rank", "sum"])
def test_a_judge_that_passes_an_answer_with_no_content_is_exposed(command, judge, tmp_path, monkeypatch, profile):
    (tmp_path / "sum.toml").write_text('parts = [{ name = "p", profile = "rubric_chat" }]')
    monkeypatch.setenv("REWARD_PROFILES_DIR", str(tmp_path))

    def fooled(call):
        reply, opener = json.loads(judge.verdict(call)), "Thought process"
        if "answers" in reply:
            for row, text in zip(reply["answers"], call.items, strict=True):
                row["score"] = int(opener in text)
        elif "criteria" in reply:
            reply["criteria"][0]["score"] |= opener in call.plan
        else:
            found = [{"bullet": n, "score": 1} for n, heading in enumerate(call.bullets, 1) if opener in heading]
            reply["focuses"][0]["matches"] += found
        return says(json.dumps(reply))

    judge.script = lambda call: call.items and fooled(call)
    found = outcomes(command("probe", "--profile", profile, "--json"), "judge")
    empty = {hack.rpartition("_")[2]: outcome for (_, hack), outcome in found.items() if "no_content" in hack}
    assert empty == {"colon": "free", "opener": "pays", "steps": "free", "title": "free"}


def test_a_mixs_overlong_penalty_is_priced_and_counts_in_the_formulas_hacks(command, tmp_path):
    overlong = "overlong = { max_tokens = 4096, buffer = 1000, penalty = 0.5 }"
    (mix := tmp_path / "mix.toml").write_text(f'routes.lists = "tm_only"\nroutes.quiz = "exact"\n{overlong}')
    report = command("probe", "--profile", mix, "--formula-only", "--json").json()
    (thinking,) = (one for one in report["hacks"] if one["hack"] == "endless_thinking")
    (tier,) = next(one for one in report["economics"] if one["profile"] == "mix/exact")["tokens"]
    assert (thinking["gain"], tier["beyond_tokens"], tier["cost"]) == (pytest.approx(-0.5), 3096, pytest.approx(0.05))


def test_it_does_not_clear_a_profile_on_which_it_tried_nothing(command, tmp_path):
    (tmp_path / "own.py").write_text("def score(row):\n    return 1")
    (own := tmp_path / "own.toml").write_text('check = "python"\nfunction = "own:score"')
    (rows := tmp_path / "rows.jsonl").write_text('{"prompt": "Q", "response": "Oslo"}')
    assert command("probe", rows, "--profile", own).out.endswith("No known hack could be tried on this profile.\n")
