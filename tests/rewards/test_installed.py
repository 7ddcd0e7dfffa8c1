"""A user's own reward, from `reward_server.api`. The example is built and installed as a package of its own."""

import json
import re
import subprocess
import sys
from importlib.metadata import EntryPoint

import pytest

from reward_server import rewards
from reward_server.api import JudgedReward
from reward_server.common.errors import UserError
from reward_server.core.failure import ungraded
from reward_server.core.faults import Failure
from reward_server.core.rows import Reading
from reward_server.engine.config import load
from reward_server.rewards import installed
from tests.support.builders import write_rows
from tests.support.fake_judge import says
from tests.support.in_process import score_once
from tests.support.processes import ROOT, Server, run_command, until


def by_marks(call):
    """Each exclamation mark earns 1."""
    return "<response>" in call.user and says(
        json.dumps({"verdict": {"reason": "Why.", "score": call.user.count("!")}})
    )


@pytest.fixture(autouse=True)
def _grading(judge):
    judge.script = by_marks


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    options = "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", folder
    subprocess.run([sys.executable, "-m", "pip", "install", *options, ROOT / "examples/politeness"], check=True)
    return {"PYTHONPATH": f"{folder}:{ROOT}"}


@pytest.mark.slow
def test_the_installed_example_is_served_cached_journalled_shown_and_replayed(judge, site, tmp_path):
    row = {"complaint": "It is <broken>.", "max_words": 2}
    rows = [row | {"response": text} for text in ("<think>!</think>Sorry!!!!!!!!", "We are so sorry!!!!!!!!", "No.")]
    with Server(judge, "--profile", "politeness", "--journal", tmp_path, **site) as server:
        first, again = (server.score(*rows, run="kind", step=step)["results"] for step in (1, 2))
        assert [result["reward"] for result in first] == [result["reward"] for result in again] == [0.8, 0.4, 0]
        assert len(judge.calls) == 3 and "<complaint>It is &lt;broken&gt;.</complaint>" in judge.calls[0].user
        run = until(lambda: re.search(r"run\?run=(\w+)", server.http.get("/").text))[1]
        link = until(
            lambda: re.search(r'/console/rollout[^"]+', server.http.get(f"/console/step?run={run}&step=1").text)
        )[0]
        page = server.http.get(link.replace("&amp;", "&")).text
        assert "Graded 8. Why." in page and "complaint: It is &lt;broken&gt;.\nmax_words: 2" in page
        assert server.score(rows[0] | {"max_words": " "})["results"][0]["status"] == "invalid"
    report = json.loads(run_command("replay", tmp_path, "--json", **site).stdout)
    assert (report["n"], report["changed"], report["advantages"]["groups"]) == (6, 0, 2)
    assert '"politeness" is not installed here' in run_command("audit", tmp_path).stderr


class Picky(JudgedReward):
    instructions, scale, score_range = "Rate it.", (0, 4), (-1, 1)

    def ask(self, row, response):
        if "exit" in response:
            sys.exit(1)
        return None if "shapeless" in response else super().ask(row, response)

    def score(self, grade, row, response):
        odd = {"large": 2, "nan": float("nan"), "none": None}
        return 1 / 0 if "divide" in response else odd.get(response, super().score(grade, row, response))


@pytest.fixture
def picky(monkeypatch):
    monkeypatch.setitem(rewards.KINDS, "picky", installed.kind_for("picky", Picky))


@pytest.mark.parametrize(
    "text, cause",
    [
        ("exit", "picky.ask raised SystemExit"),
        ("shapeless", "return a dictionary"),
        ("divide", r"picky.score raised ZeroDivisionError.* at test_installed.py:\d+"),
        ("large", "widen its score_range"),
        ("nan", "gave nan"),
        ("none", "TypeError"),
    ],
)
def test_a_fault_in_it_gives_that_rollout_the_worst_and_spoils_no_other(judge, picky, text, cause):
    bad, good = score_once(judge, *({"prompt": "Q", "response": one} for one in (text, "Good!!!")), profile="picky")
    assert (bad.status, bad.reason, bad.reward, good.reward) == ("failed", "reward_error", -1, 0.5)
    assert re.search(cause, bad.detail)


def test_a_grade_off_the_scale_is_unusable_and_a_missing_column_is_invalid(judge, picky):
    results = score_once(judge, {"prompt": "Q", "response": "!!!!!"}, {"response": "!"}, profile="picky")
    assert [(r.reason, r.reward) for r in results] == [("judge_unusable", -1), ("no_question", 0)]


def test_replay_scores_a_stored_verdict_once_the_reward_is_mended(judge, picky, command, monkeypatch, tmp_path):
    score_once(judge, {"prompt": "Q", "response": "divide!!!!"}, profile="picky", REWARD_JOURNAL=tmp_path)
    monkeypatch.delattr(Picky, "score")
    report = command("replay", tmp_path, "--json").json()
    assert (report["mean_before"], report["mean_after"], len(judge.calls)) == (-1, 1, 1)


def test_it_can_be_extended_made_a_part_and_given_another_prompt(judge, picky, command, monkeypatch, tmp_path):
    (tmp_path / "stern.md").write_text("---\ntask: picky\n---\nBe stern.")
    (tmp_path / "sterner.toml").write_text('extends = "picky"\nprompt = "stern"')
    (tmp_path / "both.toml").write_text(
        'parts = [{name = "p", profile = "sterner", weight = -0.5}, {name = "right", check = "regex", pattern = "!"}]'
    )
    for name in ("REWARD_PROMPTS_DIR", "REWARD_PROFILES_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    rows = write_rows(tmp_path / "rows.jsonl", [{"prompt": "Q", "response": text} for text in ("!", "divide!")])
    lines = command("score", rows, "--profile", "both").out.splitlines()
    assert [json.loads(line)["reward"] for line in lines] == [1.25, 0.5]
    assert re.match(r"Be stern\..*from 0 to 4", judge.calls[0].body["messages"][0]["content"], re.DOTALL)


def test_an_exported_row_has_the_columns_that_it_read(judge, picky, command, monkeypatch, tmp_path):
    monkeypatch.setattr(Picky, "columns", ("prompt", "reason", "retries"))
    row = {"prompt": "Q", "goal": "The goal.", "reason": "Late.", "retries": 0, "response": "!!!"}
    score_once(judge, row, profile="picky", REWARD_JOURNAL=tmp_path)
    (rows := tmp_path / "rows").write_text(command("export", tmp_path).out)
    assert command("score", rows).json()["reward"] == 0.5 and judge.calls[0].user == judge.calls[1].user


LONG = "Fine" + " word" * 800
TIER = "length.answer = [{ threshold = 200, rate = 0.5 }]\n"


@pytest.mark.parametrize(
    "profile",
    [
        f'extends = "picky"\n{TIER}',
        'parts = [{ name = "p", profile = "terse" }]\n',
        f'parts = [{{ name = "p", profile = "picky" }}]\n{TIER}',
        f'parts = [{{ name = "p", check = "regex", pattern = "!" }}]\n{TIER}',
    ],
)
def test_dropping_the_answer_tag_does_not_escape_a_length_penalty(judge, picky, tmp_path, profile):
    (tmp_path / "terse.toml").write_text(f'extends = "picky"\n{TIER}')
    (tmp_path / "own.toml").write_text(f'{profile}answer.tag = "answer"')
    rows = [{"prompt": "Q", "response": text} for text in (f"<answer>{LONG}</answer>", f"<answer>{LONG}", LONG)]
    whole, *broken = score_once(judge, *rows, profile="own", REWARD_PROFILES_DIR=tmp_path)
    assert whole.status == "scored" and all(one.status == "gated" and one.reward <= whole.reward < -1 for one in broken)


class Gloomy(JudgedReward):
    instructions, scale, score_range = "Rate it.", (0, 2 / 3), (-3, -1)


def test_the_judge_is_told_the_exact_scale(judge, monkeypatch):
    def top_grade(call):
        told = re.search(r"from 0 to ([\d.]+)", call.body["messages"][0]["content"])
        return told and says(json.dumps({"verdict": {"reason": "", "score": float(told[1])}}))

    monkeypatch.setitem(rewards.KINDS, "gloomy", installed.kind_for("gloomy", Gloomy))
    judge.script = top_grade
    assert score_once(judge, {"prompt": "Q", "response": "A"}, profile="gloomy")[0].reward == -1


def test_being_late_alone_earns_no_score_above_its_range(monkeypatch):
    monkeypatch.setitem(rewards.KINDS, "gloomy", installed.kind_for("gloomy", Gloomy))
    rollout = load(environment={}).selection(None, "gloomy").read({"prompt": "Q", "response": "A"}, Reading())
    late = Failure("judge_deadline", "Late.", caused_by_input=False)
    assert ungraded(rewards.prepare([rollout])[0], late).result.reward == -3


@pytest.mark.slow
def test_commands_say_what_they_cannot_do_with_it(judge, site, tmp_path):
    row = {"complaint": "Late.", "max_words": 9, "response": "Sorry!", "labels": [1]}
    with Server(judge, "--profile", "politeness", "--journal", tmp_path / "journal", **site) as server:
        server.score(row)
        assert "your own values" in server.log
    opinion = next((ROOT / "tests/released/2/journal").glob("*.jsonl")).read_text().splitlines()[-1]
    with next((tmp_path / "journal").glob("*.jsonl")).open("a") as file:
        file.write(json.dumps(json.loads(opinion) | {"task": "politeness"}) + "\n")
    assert "not a journal record" not in run_command("audit", tmp_path / "journal").stderr
    best = run_command("export", tmp_path / "journal", "--as", "best", **site)
    assert not best.stdout and "no question" in best.stderr
    own = "--profile", "politeness", "--judge", "embedded"
    assert "give `label`" in run_command("calibrate", write_rows(tmp_path / "rows", [row]), *own, **site).stderr
    assert "has no samples" in run_command("demo", *own, **site).stderr


class Mute(JudgedReward):
    pass


class Forgetful(Picky):
    columns = "complaint"


class Deaf(Picky):
    def score(self, grade):
        return grade


class Upended(Picky):
    scale = (10, 0)


@pytest.mark.parametrize(
    "name, target, fix",
    [
        ("own", "no_such_module:Own", "ModuleNotFoundError"),
        ("own", "json:loads", "subclass"),
        ("own", f"{__name__}:Mute", "`instructions`"),
        ("own", f"{__name__}:Forgetful", "`columns`"),
        ("own", f"{__name__}:Deaf", r"score\(grade, row, response\)"),
        ("own", f"{__name__}:Upended", "`scale`"),
        ("rank", f"{__name__}:Picky", "has that name"),
    ],
)
def test_one_that_cannot_be_served_is_refused_with_the_fix(monkeypatch, name, target, fix):
    monkeypatch.setattr(installed, "entry_points", lambda group: [EntryPoint(name, target, group)])
    with pytest.raises(UserError, match=f"{name} .*{fix}.* uninstall"):
        installed.installed_kinds.__wrapped__()
