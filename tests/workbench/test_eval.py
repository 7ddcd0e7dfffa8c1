import json

from pytest import approx

from tests.support.builders import NAMES, A, B, C, D, answer, plan, rollout, write_rows
from tests.support.fake_judge import says


def test_task1_figures_are_unweighted_means_over_papers(command, judge, tmp_path):
    judge.script = lambda call: says("No.") if "Poison" in call.bullets else None
    weighted = [{"focus": A, "weight": 9}, B, C, D]
    rows = [
        rollout(answer(A), group="p1", focuses=weighted),
        rollout("gated", group="p1"),
        rollout(answer(A, f"{B} in part", *NAMES[4:10]), group="p2"),
        rollout(answer(A, "Poison"), group="p3"),
        {"group": "p4"},
    ]
    (run,) = command("eval", write_rows(tmp_path / "rows", rows), "--json").json()["runs"]
    assert [run[name] for name in ("n", "papers", "failed", "invalid", "design_score")] == [3, 2, 1, 1, None]
    assert run["match_rate"] == approx(((0.25 + 0) / 2 + 1.5 / 4) / 2)
    assert run["adj_score"] == approx(((0.25 + 0) / 2 + 1.5 / 4 - 0.05 * 3) / 2)
    assert run["precision"] == approx(((1 + 0) / 2 + 1.5 / 8) / 2)
    assert (run["full_matches"], run["partial_matches"], run["intervals"]["match_rate"]) == (0.75, 0.5, [0.125, 0.375])
    assert run["format"] == {"single_pair": 1, "no_result_open": 1, "ok": 1}


def test_the_design_score_leaves_penalties_out(command, tmp_path):
    rows = [rollout(plan("c1"), rubric=["c1", "c2"], id=1), rollout("c1 c2", rubric=["c1", "c2"], id=2)]
    (run,) = command("eval", write_rows(tmp_path / "rows", rows), "--json").json()["runs"]
    assert (run["design_score"], run["reward"], run["format"]) == (0.75, 0.5, {"ok": 1, "untagged": 1})


def test_checkpoints_are_paired_on_shared_papers_and_a_rerun_is_free(command, judge, tmp_path):
    def checkpoint(name, **papers):
        return write_rows(
            tmp_path / name / "rows", [rollout(answer(*NAMES[:n]), id=paper) for paper, n in papers.items()]
        )

    arguments = [
        "eval",
        checkpoint("early", a=2, b=3, c=3, d=4),
        checkpoint("late", c=2, b=3, a=4),
        "--out",
        tmp_path / "out",
    ]
    compared = command(*arguments, "--json").json()["comparisons"][0]
    assert [compared[name] for name in ("figure", "papers", "wins", "ties", "losses")] == ["match_rate", 3, 1, 1, 1]
    assert compared["difference"] == approx((0.5 + 0 - 0.25) / 3)
    calls = len(judge.calls)
    assert "+0.083 [" in command(*arguments).out and len(judge.calls) == calls
    kept = (tmp_path / "out/late_rows.papers.jsonl").read_text().splitlines()
    assert [json.loads(line)["match_rate"] for line in kept] == [0.5, 0.75, 1]
