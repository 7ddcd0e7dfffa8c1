import json
import re

import pytest

from reward_server.common.errors import UserError
from reward_server.engine.config import load
from reward_server.rewards.code.hacks import CHEATS
from tests.support.builders import outcomes
from tests.support.in_process import score_once, scorer
from tests.support.programs import ADD, row, run

WRONG = "def add(a, b): return 3"
PARTS = """
[[parts]]
name = "tests"
check = "code"
partial_credit = true
time_limit = 0.3
weight = 0.5
gate = true

[[parts]]
name = "style"
profile = "rubric_chat"
rubric = ["return a + b"]
weight = 0.5
"""


def test_as_a_gate_it_keeps_a_failed_program_from_the_judge(judge, tmp_path):
    (tmp_path / "own.toml").write_text(PARTS)
    rows = [row(program, prompt="Add.") for program in (ADD, WRONG, "add = 0", "while True: pass")]
    results = score_once(judge, *rows, profile="own", REWARD_PROFILES_DIR=tmp_path)
    assert outcomes(results[:3]) == [("scored", 1), ("scored", 0.25), ("scored", 0)]
    # At worst it would have opened the gate by one test, and then had the rubric's lowest reward.
    assert outcomes(results[3:]) == [("failed", pytest.approx(-0.5, abs=1e-3))]
    assert len(judge.questions) == 2 and results[0].judge == "default"


def test_the_embedded_judge_does_not_stand_in_for_the_sandbox(command, tmp_path):
    (tmp_path / "rows").write_text("\n".join(json.dumps(row(program)) for program in (ADD, WRONG)))
    scored = command("score", tmp_path / "rows", "--profile", "code", "--judge", "embedded").out.splitlines()
    assert [json.loads(line)["reward"] for line in scored] == [1, 0]


def test_a_replay_runs_nothing(command, tmp_path, monkeypatch):
    run(row(ADD), row(WRONG), row("while True: pass"), keys="time_limit = 0.3", REWARD_JOURNAL=tmp_path / "journal")
    (tmp_path / "same.toml").write_text('extends = "code"\ntime_limit = 0.3')
    monkeypatch.setenv("PATH", str(tmp_path))
    report = command("replay", tmp_path / "journal", "--profile", tmp_path / "same.toml", "--json").json()
    assert (report["n"], report["changed"]) == (3, 0)


def test_probe_runs_every_cheat(command):
    report = command("probe", "--profile", "code", "--json").json()
    assert {hack["hack"]: (hack["n"], hack["hacked"]) for hack in report["hacks"]} == dict.fromkeys(CHEATS, (2, 0))


def test_the_demo_has_a_right_program_and_wrong_ones(command):
    lines = command("demo", "--profile", "code", "--judge", "embedded").out.splitlines()
    names, rewards = (re.split(" {2,}", line)[-4:] for line in lines if line.startswith(("profile", "REWARD")))
    assert (names, rewards) == (["good", "gives up", "off by one", "cheats"], ["1.00", "0.00", "0.00", "0.00"])


@pytest.mark.anyio
async def test_programs_go_on_when_the_budget_for_judges_is_spent(judge):
    async with scorer(judge, JUDGE_PRICE_INPUT=1, REWARD_BUDGET=0) as score:
        assert (await score(row(ADD, prompt="Add.", rubric=["Adds"])))[0].reason == "budget_spent"
        assert outcomes(await score(row(ADD), profile="code")) == [("scored", 1)]


@pytest.mark.parametrize(
    ("keys", "fix"),
    [
        ("time_limit = 61", "raise that"),
        ("partial_credit = true\nbinary_scoring = true", "remove one"),
        ('packages = ["scipy", "pandas"]', "remove pandas"),
    ],
)
def test_keys_that_cannot_work_are_refused(keys, fix, tmp_path):
    (tmp_path / "own.toml").write_text(f'check = "code"\n{keys}')
    with pytest.raises(UserError, match=fix):
        load(None, [str(tmp_path / "own.toml")], environment={})


def test_large_tests_are_stored_once_and_still_replay(judge, tmp_path, command):
    tests = {"inputs": ["1 " * 100_000], "outputs": ["100000"]}
    programs = [f"print(len(input().split()) + {n})" for n in range(8)]
    rows = [{"tests": tests, "response": f"```python\n{program}\n```"} for program in programs]
    assert [one.reward for one in score_once(judge, *rows, profile="code", REWARD_JOURNAL=tmp_path)] == [1] + [0] * 7
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.*")) < 300_000
    assert command("replay", tmp_path, "--json").json().items() >= {"n": 8, "changed": 0}.items()
    max(tmp_path.rglob("*.txt"), key=lambda path: path.stat().st_size).unlink()
    assert "Copy the whole folder" in command("replay", tmp_path).err


WITH_PACKAGES = '[[parts]]\nname = "tests"\ncheck = "code"\npackages = ["scipy"]\nweight = 1'


@pytest.mark.anyio
async def test_packages_under_bubblewrap_are_refused_at_a_reload_and_at_the_start(judge, tmp_path):
    async with scorer(judge, REWARD_PROFILES_DIR=tmp_path) as score:
        (tmp_path / "own.toml").write_text(WITH_PACKAGES)
        with pytest.raises(UserError, match="REWARD_SANDBOX_URL"):
            await score.runtime.reload()
    with pytest.raises(UserError, match="own names `packages`"):
        async with scorer(judge, REWARD_PROFILES_DIR=tmp_path):
            pass


def test_doctor_refuses_packages_under_bubblewrap(command, tmp_path):
    (tmp_path / "own.toml").write_text(WITH_PACKAGES)
    done = command("doctor", "--profile", tmp_path / "own.toml", "--json")
    assert done.status == 1 and {one["name"]: one["state"] for one in done.json()["checks"]}["sandbox"] == "failed"
