from pytest import approx

from tests.support.builders import A, B, C, answer, rollout, write_rows
from tests.support.fake_judge import FakeJudge, says


def labelled(response, *matches):
    return rollout(response, matches=[dict(zip(("focus", "bullet", "score"), match, strict=True)) for match in matches])


def test_pairs_are_compared_before_the_assignment(command, tmp_path):
    rows = [
        labelled(answer(B, A, f"{A} in part", "Unrelated"), (2, 1, 1), (1, 2, 1), (3, 4, 0.5), (4, 4, 0.5)),
        labelled(answer("Other", C)),
        labelled(answer(A, B), (1, 3, 1)),
        rollout(answer(A, B)),
    ]
    done = command("calibrate", write_rows(tmp_path / "rows", rows), "--json")
    (run,) = done.json()["runs"]
    assert [run[name] for name in ("n", "precision", "recall", "f1", "half_share")] == [2, 2 / 4, 2 / 4, 0.5, 1 / 4]
    assert run["reward_correlation"] == approx(1) and run["tokens"]["input"] > 0
    assert done.json()["bad_rows"] == 2 and "line 3" in done.err and "line 4" in done.err


def test_prompts_and_pooling_modes_stand_side_by_side(command, tmp_path):
    rows = write_rows(tmp_path / "rows", [labelled(answer(A, other, question="Why?"), (1, 1, 1)) for other in "xyz"])
    options = "--prompt", "v15", "--prompt", "tm_only", "--pooling", "rollout", "--pooling", "group"
    runs = command("calibrate", rows, *options, "--json").json()["runs"]
    assert [(run["prompt"][:3], run["f1"]) for run in runs] == [("v15", 1)] * 2 + [("tm_", 1)] * 2
    assert runs[0]["tokens"]["input"] > 2 * runs[1]["tokens"]["input"]
    assert "reward_correlation" in command("calibrate", rows).out


def test_rubric_labels_give_accuracy_f1_and_kappa(command, tmp_path):
    said = ("[a]", ["1", "0"]), ("[b]", [True, True]), ("[a] [b]", [1, None]), ("none", [0, 0]), ("[a]", [1])
    rows = [{"prompt": "Q", "rubric": ["[a]", "[b]"], "response": text, "labels": labels} for text, labels in said]
    done = command("calibrate", write_rows(tmp_path / "rows", rows), "--json")
    (run,) = done.json()["runs"]
    assert [run[name] for name in ("n", "accuracy", "macro_f1", "kappa")] == approx([4, 6 / 7, 6 / 7, 0.72])
    assert run["profile"] == "rubric_chat" and "list of 2 grades" in done.err


def test_preferences_count_a_tie_as_half(command, tmp_path):
    rows = [{"prompt": "Q", "chosen": chosen, "rejected": "Fair!"} for chosen in ("Good!!", "Good!!!", "Same!", "Poor")]
    (run,) = command("calibrate", write_rows(tmp_path / "rows", rows), "--json").json()["runs"]
    assert (run["profile"], run["accuracy"], run["ties"]) == ("rank", 2.5 / 4, 0.25)


def test_profiles_are_compared_with_intervals_cost_and_the_worst_rows(command, judge, tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_PRICE_INPUT", "1")
    (apart := tmp_path / "apart.toml").write_text('extends = "rubric_chat"\ncriteria_per_call = 1\nsamples = 2')
    rows = [{"prompt": "Q", "rubric": ["[a]", "[b]"], "response": f"[a] {n}", "labels": [1, n < 2]} for n in range(10)]
    arguments = "calibrate", write_rows(tmp_path / "rows", rows), "--profile", "rubric_chat", "--profile", apart
    whole, split = command(*arguments, "--json").json()["runs"]
    assert [(run["accuracy"], run["calls"]) for run in (whole, split)] == [(0.9, 10), (0.9, 60)]
    assert split["intervals"]["accuracy"] == [0.75, 1] and split["cost"] > 4 * whole["cost"] > 0
    assert [(one["where"][-6:], one["reward"], one["labelled"], one["item"]) for one in split["worst"]] == [
        *[("line 1", 0.5, 1, "[b]"), ("line 2", 0.5, 1, "[b]")]
    ]
    assert "0.900 [0.750, 1.000]" in command(*arguments).out


def test_a_half_is_counted_both_ways_against_yes_and_no(command, judge, tmp_path):
    judge.script = lambda call: says(FakeJudge.verdict(None, call).replace('"score": 1', '"score": 0.5'))
    rows = [{"prompt": "Q", "rubric": ["[a]"], "response": f"[a] {n}", "labels": [n > 0]} for n in range(4)]
    (run,) = command("calibrate", write_rows(tmp_path / "rows", rows), "--json").json()["runs"]
    assert (run["accuracy"], run["accuracy_half_met"], run["half_share"]) == (0.25, 0.75, 1)


def test_a_label_on_the_whole_answer_measures_any_profile(command, tmp_path):
    shared = '[[parts]]\nname = "p"\ncheck = "regex"\npattern = "."'
    (mix := tmp_path / "mix.toml").write_text(f'routes."*" = "reference"\n{shared}')
    said = ("Oslo", True), ("It is Oslo.", "yes"), ("Bergen", 0), (":", "False"), ("Oslo", "maybe")
    rows = [{"question": "Q", "answer": "Oslo", "response": text, "acceptable": label} for text, label in said]
    options = "--profile", "exact", "--profile", "reference", "--profile", mix, "--json"
    report = command("calibrate", write_rows(tmp_path / "rows", rows), *options).json()
    assert [(run["profile"], run["accuracy"]) for run in report["runs"]] == [
        ("exact", 0.75),
        ("reference", 1),
        ("mix", 1),
    ]
    assert report["bad_rows"] == 1 and report["runs"][0]["worst"][0]["item"] == "It is Oslo."


def test_a_mix_names_every_judge_that_it_used(command, judge, tmp_path):
    (config := tmp_path / "server.toml").write_text(
        f'[judges.big]\napi_base = "{judge.url}/v1"\nmodel = "big"\napi_key_env = ["JUDGE_API_KEY"]'
    )
    (tmp_path / "strict.toml").write_text('extends = "reference"\njudge = "big"')
    (mix := tmp_path / "mix.toml").write_text('routes = { easy = "reference", hard = "strict" }')
    row = {"question": "Q", "answer": "Oslo", "response": "Oslo", "label": 1}
    rows = write_rows(tmp_path / "rows", [row | {"data_source": source} for source in ("easy", "hard")])
    (run,) = command("calibrate", rows, "--profile", mix, "--config", config, "--json").json()["runs"]
    assert run["calls"] == 2 and run["judge"] == "fake, big"


def test_a_check_that_only_takes_away_is_right_where_it_takes_nothing(command, tmp_path):
    (tmp_path / "own.py").write_text("def score(row):\n    return -('rude' in row['answer_text'])")
    (own := tmp_path / "own.toml").write_text(
        'check = "python"\nfunction = "own:score"\nlowest_score = -1\nhighest_score = 0'
    )
    rows = write_rows(tmp_path / "rows", [{"response": "kind", "label": 1}, {"response": "rude", "label": 0}])
    assert command("calibrate", rows, "--profile", own, "--json").json()["runs"][0]["accuracy"] == 1
