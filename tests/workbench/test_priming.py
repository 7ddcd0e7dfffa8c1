import re

import pytest
from pytest import approx

from reward_server.workbench import priming
from tests.support.builders import A, B, answer, rollout, write_rows
from tests.support.caching_judge import CachingJudge
from tests.support.fake_judge import SERVER_ERROR, says

PRICES = {"JUDGE_PRICE_INPUT": "0.3", "JUDGE_PRICE_CACHED_INPUT": "0.006", "JUDGE_PRICE_OUTPUT": "1.2"}


@pytest.fixture
def judge():
    with CachingJudge() as fake:
        yield fake


@pytest.fixture
def diagnosis(command, monkeypatch):
    def run(**variables):
        for name, value in ({"JUDGE_PRIME_CACHE": "1"} | variables).items():
            monkeypatch.setenv(name, value)
        done = command("doctor", "--json")
        assert done.status == 0
        return next(((one["state"], one["detail"]) for one in done.json()["checks"] if one["name"] == "priming"), None)

    monkeypatch.setattr(priming, "_PAUSE_SECONDS", 0.5)
    return run


@pytest.mark.parametrize(("prices", "measure"), [({}, "the uncached input"), (PRICES, "the bill")])
def test_doctor_measures_what_priming_saves(judge, diagnosis, prices, measure):
    state, detail = diagnosis(**prices)
    assert (state, len(judge.calls)) == ("ok", 1 + 7) and 0.2 < float(
        re.search(f"(\\S+) times {measure}", detail)[1]
    ) < 0.6


def test_doctor_spends_nothing_on_it_unless_it_is_on(judge, diagnosis):
    assert diagnosis(JUDGE_PRIME_CACHE="0") is None and len(judge.calls) == 1


@pytest.mark.parametrize(
    ("change", "prices", "words"),
    [
        ({"delay": 0.5}, {}, "Set JUDGE_PRIME_PAUSE=0.5"),
        ({"end_of_turn": "\0"}, {}, "It does not pay"),
        ({}, PRICES | {"JUDGE_PRICE_CACHED_INPUT": "0.3"}, "It does not pay"),
        ({"script": lambda call: call.is_priming and says("", "length")}, {}, "It does not pay"),
        ({"delay": 1000}, {}, "--enable-cache-report"),
        ({"script": lambda call: call.is_priming and SERVER_ERROR}, {}, "The priming call failed"),
        ({"script": lambda call: len(call.bullets) == 1 and SERVER_ERROR}, {}, "could not be measured"),
    ],
)
def test_doctor_warns_where_priming_does_not_pay(judge, diagnosis, change, prices, words):
    vars(judge).update(change)
    state, detail = diagnosis(**prices)
    assert state == "warning" and words in detail


LONG = "This sentence stands for the long text that a group shares.\n" * 250


@pytest.mark.parametrize(
    ("profile", "row"),
    [
        ('extends = "tm_only"', lambda n: rollout(answer(A, B, f"Miss {n}"), paper_context=LONG)),
        ('extends = "rubric_chat"', lambda n: {"prompt": LONG, "rubric": ["One"], "response": f"One {n}"}),
        ('template = "own.md"\npattern = "(1)"\nrange = [0, 1]', lambda n: {"prompt": LONG, "response": f"{n} " * 900}),
    ],
    ids=["task1", "rubric", "template"],
)
def test_estimate_counts_the_calls_and_tokens_of_a_primed_run(judge, command, monkeypatch, tmp_path, profile, row):
    def estimated(size):
        rows = write_rows(tmp_path / "rows", map(row, range(size)))
        return command("estimate", rows, "--profile", path, "--rollouts", 8, "--json").json()

    (path := tmp_path / "own.toml").write_text(profile)
    (tmp_path / "own.md").write_text("Question: {prompt}\nAnswer: {response}")
    if "template" in profile:
        judge.verdict = lambda call: "1"
    for name, value in PRICES.items():
        monkeypatch.setenv(name, value)
    plain = estimated(8)
    assert "with JUDGE_PRIME_CACHE=1" in command("estimate", tmp_path / "rows", "--profile", path).out
    monkeypatch.setenv("JUDGE_PRIME_CACHE", "1")
    reports = estimated(1), estimated(8)
    assert plain["primed"].items() <= reports[1].items() and (plain["calls"], plain["cached_input_tokens"]) == (8, 0)
    command("score", tmp_path / "rows", "--profile", path)
    for report in reports:
        assert report["calls"] == len(judge.calls) == 9 and report["cost"] < 0.6 * plain["cost"]
        assert report["input_tokens"] == approx(judge.usage["prompt_tokens"], rel=0.15)
        assert report["cached_input_tokens"] == approx(judge.usage["prompt_cache_hit_tokens"], rel=0.02)


@pytest.mark.parametrize(
    ("row", "more"),
    [
        (rollout(None), ()),
        (rollout(None, paper_context=LONG), ("--group-size", 1)),
        ({"prompt": LONG}, ("--profile", "rank")),
    ],
    ids=["short", "alone", "ranked"],
)
def test_estimate_counts_no_priming_where_there_would_be_none(command, tmp_path, row, more):
    report = command("estimate", write_rows(tmp_path / "rows", [row]), "--rollouts", 80, "--json", *more).json()
    assert report["primed"].items() <= report.items() and not report["cached_input_tokens"]
