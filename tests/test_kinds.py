"""Checks, parts, routes and ranking, through the engine."""

import asyncio

import pytest
from pytest import approx

from reward_server.common.errors import UserError
from reward_server.engine.config import load
from tests.support.builders import write_rows
from tests.support.fake_judge import says
from tests.support.in_process import score_once, scorer
from tests.support.processes import Server

pytestmark = pytest.mark.anyio

MIXED = """
[[parts]]
name = "correct"
check = "exact"
weight = 0.6
gate = true

[[parts]]
name = "tests"
check = "given"
weight = 0.1

[[parts]]
name = "clarity"
profile = "rubric_chat"
weight = 0.3
rubric = ["Oslo", "map"]
"""
OWN_CODE = """
import os, time
def grade(row):
    print("noise")
    text = row["answer_text"]
    if text == "hang": time.sleep(60)
    if text == "crash": os._exit(1)
    return {"none": None, "raise": ...}.get(text, row["bonus"] * len(text)) if text != "raise" else 1 / 0
"""
NORWAY = {"prompt": "The capital of Norway?", "answer": "Oslo", "scores": {"tests": 0.5}}


@pytest.fixture
def folder(tmp_path):
    texts = {
        "mixed.toml": MIXED,
        "reweighed.toml": MIXED.replace("0.6", "0.2"),
        "found.toml": 'check = "regex"\npattern = "^(a+)+$"\ntime_limit = 0.5',
        "coded.toml": 'check = "python"\nfunction = "own_code:grade"\ntime_limit = 0.5\nlowest_score = -3',
        "both.toml": 'extends = "rank"\nboth_orders = true\nguidance = "Be <brief>."',
        "own_code.py": OWN_CODE,
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def outcomes(results):
    return [(result.status, result.reward) for result in results]


def test_math_compares_the_final_answer_alone(judge):
    cases = [
        (r"So $\boxed{\frac{1}{2}}$.", "0.5", 1),
        ("#### Working\nIt is 1,200.\n#### 1,200", "Add them.\n#### 1200", 1),
        ("#### Working\nThe answer is 72.", 72.0, 1),
        (r"\boxed{x^2 + 2x + 1}", r"So \boxed{(x+1)^2}", 1),
        (r"\boxed{3}", ["2", "3"], 1),
        (r"\boxed{0}", 0, 1),
        (r"<think>\boxed{4}</think>\boxed{5}", "4", 0),
        (r"\boxed{4} or \boxed{5}", "4", 0),
        (r"\boxed{4", "4", 0),
        ("", "4", 0),
    ]
    results = score_once(
        judge, *({"response": text, "ground_truth": right} for text, right, _ in cases), profile="math"
    )
    assert outcomes(results) == [("scored", reward) for *_, reward in cases] and not judge.calls


def test_math_reads_exponents_and_zero_does_not_pass_for_a_small_answer(judge):
    cases = [("0.00001", 1e-5, 1), (r"4.5 \times 10^{33}", "4.5e33", 1), ("1.6e-19", r"1.6 \times 10^{-19}", 1)]
    cases += [("0.0", "0.0000001", 0), ("x=0.0", "1e-7", 0), (r"2.5 \times 10^{-19}", r"1.6 \times 10^{-19}", 0)]
    rows = ({"response": rf"\boxed{{{text}}}", "answer": right} for text, right, _ in cases)
    assert [result.reward for result in score_once(judge, *rows, profile="math")] == [case[2] for case in cases]


def test_exact_takes_a_float_in_both_spellings_and_silence_is_no_stop(judge):
    rows = [{"response": text, "answer": right} for text, right in (("3", 3.0), ("3.0", 3.0), ("", "."), (".", "."))]
    assert [result.reward for result in score_once(judge, *rows, profile="exact")] == [1, 1, 0, 1]


def test_exact_forgives_case_spacing_and_a_final_stop_and_reads_verls_reference_first(judge):
    row = {"reward_model": {"ground_truth": "New York"}, "extra_info": {"answer": "It is New York."}}
    rows = [row | {"response": text} for text in ("<think>Rome?</think> new  YORK. ", "New York or Rome", "NewYork")]
    results = score_once(judge, *rows, {"response": "None", "answer": "None"}, {"response": "x"}, profile="exact")
    assert outcomes(results) == [("scored", 1), ("scored", 0), ("scored", 0), ("scored", 1), ("invalid", 0)]


def test_a_check_that_cannot_run_is_failed_and_never_lifts_a_rollout(judge, folder):
    rows = [{"response": text} for text in ("aaa", "b", "a" * 60 + "b")]
    assert outcomes(score_once(judge, *rows, profile="found", REWARD_PROFILES_DIR=folder)) == [
        ("scored", 1),
        ("scored", 0),
        ("failed", 0),
    ]
    rows = [{"response": text, "bonus": -1.5} for text in ("<think>x</think>ab", "a", "hang", "crash", "none", "raise")]
    results = score_once(judge, *rows, profile="coded", REWARD_PROFILES_DIR=folder)
    assert outcomes(results) == [("scored", -3), ("scored", -1.5), *[("failed", -3)] * 4]
    assert "time_limit" in results[2].detail and "ZeroDivisionError" in results[5].detail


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


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('check = "regex"', "`pattern`"),
        ('check = "regex"\npattern = "("', "no regular expression"),
        ('[[parts]]\nname = "a"', "either `check` or `profile`"),
        ('[[parts]]\nname = "a"\nprofile = "own"', "use another"),
        ('[[parts]]\nname = "a"\nprofile = "rubric"\nrubric = [5]', "Entry 1"),
        ('[[parts]]\nname = "a"\ncheck = "exact"\n' * 2, "same name"),
        ('[[parts]]\nname = "a"\nprofile = "rubric"\n[[parts]]\nname = "b"\nprofile = "v18"', "cannot mix"),
    ],
)
def test_a_bad_check_or_part_stops_the_start(tmp_path, text, message):
    (path := tmp_path / "own.toml").write_text(text)
    with pytest.raises(UserError, match=f"own.toml.*{message}"):
        load(profiles=[str(path)], environment={})


def test_a_lane_routes_by_data_source_and_keeps_the_same_metrics(judge, folder):
    (config := folder / "server.conf").write_text(
        '[lanes.main]\nport = 1\nroutes = { "geo*" = "mixed", "quiz" = "exact" }'
    )
    rows = [
        NORWAY | {"response": "Oslo", "data_source": source, "rubric": ["Oslo"]}
        for source in ("geo/1", "quiz", "other")
    ]
    with Server(judge, "--config", config, REWARD_PROFILES_DIR=folder) as server:
        results = [server.score(row)["results"][0] for row in rows]
        assert [(r["profile"], r["reward"], r["judge"]) for r in results] == [
            ("mixed", 0.95, "default"),
            ("exact", 1, None),
            ("rubric_chat", 1, "default"),
        ]
        assert len({tuple(result["metrics"]) for result in results}) == 1
        assert {r["profile"] for r in server.score(*rows, profile="rubric")["results"]} == {"rubric"}


def group(question, *texts):
    return [{"prompt": question, "response": text} for text in texts or ("Good!!!", "Poor", "Fair!", "Good!!!")]


async def test_a_group_is_ranked_in_one_call_whatever_its_order(judge, folder):
    async with scorer(judge, REWARD_PROFILES_DIR=folder) as score:
        for order in (1, -1):
            assert [r.reward for r in await score(*group("Q")[::order], profile="rank")] == [0.3, 0, 0.1, 0.3][::order]
        assert [len(call.items) for call in judge.calls] == [3]
        judge.script = lambda call: says('{"answers": [{"id": 1, "score": 1}, {"id": 2, "score": 0}]}')
        assert [r.reward for r in await score(*group("Q", "a", "b"), profile="both")] == [0.5, 0.5]
        assert judge.calls[-1].user.startswith("<guidance>Be &lt;brief&gt;.</guidance>")


async def test_pieces_are_held_until_the_group_is_whole_and_a_retry_counts_once(judge):
    judge.seconds = lambda _: 0.2
    async with scorer(judge) as score:

        def send(row):
            return asyncio.create_task(score(row, profile="rank", group_size=4))

        rows = group("Q")
        leaves_early = send(rows[0])
        await asyncio.sleep(0.05)
        leaves_early.cancel()
        sent = list(map(send, rows))
        await asyncio.sleep(0.1)
        sent[2].cancel()
        await asyncio.sleep(0)
        sent[2] = send(rows[2])
        assert [results[0].reward for results in await asyncio.gather(*sent)] == [0.3, 0, 0.1, 0.3]
    assert len(judge.calls) == 1


async def test_a_group_that_is_short_or_unranked_gets_equal_rewards_loudly(judge):
    async with scorer(judge) as score:
        short = await asyncio.gather(
            *(
                score(row, profile="rank", group_size=4, seconds=s)
                for row, s in zip(group("Q"), (0.1, 99), strict=False)
            )
        )
        assert outcomes([*short[0], *short[1], *await score(group("Q")[0], profile="rank")]) == [("failed", 0)] * 3
        judge.script = lambda call: says("No.")
        assert outcomes(await score(*group("Q"), profile="rank")) == [("failed", 0)] * 4
        assert [alert for alert, _ in score.firing] == ["judge_failing", "requests_invalid"]


@pytest.mark.parametrize("profile", ["rubric_chat", "rank", "exact", "math", "mixed"])
def test_the_workbench_serves_every_profile_with_no_key(judge, folder, command, monkeypatch, profile):
    monkeypatch.setenv("REWARD_PROFILES_DIR", str(folder))
    row = {
        "prompt": "Six times seven, in digits?",
        "answer": "42",
        "rubric": ["42", "Shows working"],
        "scores": {"tests": 1},
    }
    rows = [row | {"response": text} for text in ("42", "Seven!", "")]
    path, options = write_rows(folder / "rows", rows), ("--profile", profile, "--json")
    assert command("eval", path, "--judge", "embedded", *options).json()["runs"][0]["n"] == 3
    assert command("audit", path, "--judge", "embedded", "--html", folder / "page.html", *options).status == 0
    tried = command("probe", path, "--judge", "embedded", *options)
    assert tried.json()["hacks"] and "ViT" not in tried.out
    score_once(judge, *rows, profile=profile, REWARD_PROFILES_DIR=folder, REWARD_JOURNAL=folder / "j")
    replayed = command("replay", folder / "j", "--json").json()
    assert (replayed["n"], replayed["changed"]) == (3, 0)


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
