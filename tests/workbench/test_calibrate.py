from pytest import approx

from tests.support.builders import A, B, C, answer, rollout, write_rows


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
