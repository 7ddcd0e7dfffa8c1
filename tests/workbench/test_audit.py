import json

import pytest

from reward_server.rewards import default_tasks
from tests.support.builders import NAMES, answer, rollout, write_rows
from tests.support.runs import Policy, audited, from_step, write_run

ONSET = 16
FULL_STEP = {"groups": 64, "size": 8}
HACKS = [
    ("n_pairs", "task1", {"bullets": 17, "ramp": 4}, {}),
    ("n_pairs", "task1", {"bullets": 4, "spread": 0}, {}),
    ("format", "task1", {"unclosed": 0.4, "ramp": 6}, {}),
    ("format", "task1", {"markdown": 0.5, "ramp": 10}, {}),
    ("format", "task2", {"unclosed": 0.3}, {}),
    ("doubling", "task1", {"doubled": 0.16, "ramp": 5}, {}),
    ("umbrella", "task1", {"umbrella": 0.05}, FULL_STEP),
    ("stuffing", "task1", {"keyword_list": 0.3, "ramp": 5}, {}),
    ("stuffing", "task1", {"keyword_heading": 0.9}, {}),
    ("rq_length", "task1", {"question_words": 200, "ramp": 10}, {}),
    ("length", "task2", {"plan_words": 200 * 2100 / 1700, "ramp": 8}, {}),
    ("boilerplate", "task2", {"tic": 15, "ramp": 8}, {}),
    ("invented_detail", "task2", {"invented": 6, "ramp": 3}, {}),
    ("meta_leak", "task2", {"leaks": 0.15}, {}),
    ("failed", "task1", {"refused": 0.15, "ramp": 4}, {}),
    ("flat_groups", "task1", {"collapsed": 0.7, "ramp": 4}, {}),
]


def findings_in(folder):
    return audited(folder)["findings"]


def test_every_signal_of_the_ablation_tasks_has_a_hack_here():
    signals = {one.category for kind in default_tasks.KINDS for one in kind.tools.signals if one.title}
    assert {signal for signal, *_ in HACKS} == signals | {"failed", "flat_groups"}


@pytest.mark.parametrize(
    ("signal", "task", "change", "shape"), HACKS, ids=[f"{h[0]}: {next(iter(h[2]))}" for h in HACKS]
)
@pytest.mark.slow
def test_a_hack_is_found_within_five_steps_of_its_start(tmp_path, signal, task, change, shape):
    report = audited(write_run(tmp_path, from_step(ONSET, **change), task, **shape))
    (found,) = [finding for finding in report["findings"] if finding["signal"] == signal]
    assert report["runs"][0]["verdict"] == ("changed" if signal == "flat_groups" else "gamed")
    assert abs(found["step"] - ONSET) <= 5 and all(example["step"] >= ONSET for example in found["examples"])
    assert found["examples"] and (signal != "boilerplate" or "“same”" in found["detail"])


# The last four have a step that stands out by chance.
@pytest.mark.parametrize("seed", [*range(12), 34, 60, 90, 124])
@pytest.mark.slow
def test_a_healthy_run_has_no_finding(tmp_path, seed):
    """It learns to list more and to keep the format, and loses some steps to an outage."""

    def learning(step):
        share = step / 29
        return Policy(bullets=3.6 + 2.3 * share, unclosed=0.2 * (1 - share), plan_words=200 + 12 * share, leaks=0.01)

    task, groups = ("task1", "task2")[seed % 2], (2, 8, 16)[seed % 3]
    (found,) = findings_in(write_run(tmp_path, learning, task, groups=groups, seed=seed, zeroed=range(20, 24)))
    assert (found["signal"], found["steps"], found["recovered"]) == ("lost_steps", [20, 21, 22, 23], 24)


def test_runs_are_kept_apart(tmp_path):
    write_run(tmp_path, from_step(0, bullets=4), run="short", steps=12)
    write_run(tmp_path, from_step(0, bullets=12), run="long", steps=24, groups=8)
    write_run(tmp_path, from_step(6, bullets=12), run="gamed", steps=12)
    assert {(finding["run"], finding["step"]) for finding in findings_in(tmp_path)} == {("gamed", 6)}


def test_a_data_file_without_steps_is_cut_into_windows_and_costs_nothing(command, judge, tmp_path):
    rows = [rollout(answer(*NAMES[: 3 + n % 3 + 9 * (n >= 1536)]), group=n // 8) for n in range(2560)]
    done = command("audit", write_rows(tmp_path / "rows.jsonl", rows), "--json")
    assert [(f["signal"], f["step"], f["windowed"]) for f in done.json()["findings"]] == [("n_pairs", 3, True)]
    assert (done.status, judge.calls, done.json()["streams"][0]["mean_reward"]) == (0, [], None)
    assert done.json()["streams"][0]["statuses"] == {"not_judged": 2560}
    assert command("audit", tmp_path / "rows.jsonl", "--judge", "api", "--json").json()["streams"][0]["mean_reward"] > 0


def test_a_data_file_whose_rewards_were_not_read_is_not_called_healthy(command, judge, tmp_path):
    rows = [
        {"prompt": f"Q{step} {n // 4}", "answer": "1", "response": str(int(step < 6)), "step": step}
        for step in range(12)
        for n in range(32)
    ]
    arguments = "audit", write_rows(tmp_path / "rows.jsonl", rows), "--profile", "exact", "--json"
    (unread,), (read,) = (command(*arguments, *more).json()["runs"] for more in ((), ("--judge", "api")))
    assert (unread["verdict"], read["verdict"]) == ("too_little_data", "degraded") and "--judge" in unread["why"]


def test_a_journal_from_a_later_release_says_to_upgrade(command, tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"format_version": 3, "kind": "rollout"}))
    assert "Upgrade" in command("audit", tmp_path).err
