import pytest

from reward_server.workbench.rehearsal import JUDGED_ROWS
from tests.support.builders import write_rows
from tests.support.fake_judge import OUT_OF_FUNDS, says

MIX = 'by = "set"\nanswer.tag = "a"\n[routes]\nquiz = "exact"\nsums = "math"\nqa = "reference"\nchat = "rubric_chat"\n'
QUIZ, SUMS = {"set": "quiz", "answer": "Oslo"}, {"set": "sums", "answer": r"\frac{1}{2}"}
QA = [{"set": "qa", "prompt": f"Question {n}?", "reference": "Oslo"} for n in range(30)]
CHAT = {"set": "chat", "prompt": "Q", "rubric": ["Oslo"]}


@pytest.fixture
def doctor(tmp_path, command):
    def run(rows, profile=MIX, *flags):
        (tmp_path / "mix.toml").write_text(profile)
        return command("doctor", write_rows(tmp_path / "rows.jsonl", rows), "--profile", tmp_path / "mix.toml", *flags)

    return run


def by_source(done):
    return {one["source"]: one for one in done.json()["sources"]}


def test_checks_are_tried_on_every_row_and_judges_on_a_sample(doctor, judge, monkeypatch):
    monkeypatch.setenv("JUDGE_PRICE_INPUT", "1")
    done = doctor([*[QUIZ] * 20, SUMS, *QA, CHAT], MIX, "--json")
    found = by_source(done)
    assert done.status == 0 and found["sums"]["profiles"] == ["math"]
    assert [one["right_answers_tried"] for one in found.values()] == [20, 1, JUDGED_ROWS, 0]
    assert [one["calls"] for one in found.values()] == [0, 0, 1000, 1000] and found["qa"]["cost"] > 1
    assert len(judge.calls) == 1 + JUDGED_ROWS + 1


def test_unusable_rows_are_counted_by_cause_with_the_first_ones_line(doctor):
    done = doctor([QUIZ, {"set": "quiz"}, {"set": "quiz"}, {"set": "new\x1b[2J"}, QUIZ | {"set": None}])
    assert done.status == 1 and "Rows read: 5. Unusable: 4." in done.out and "\x1b" not in done.out
    assert any(line.split()[:2] == ["quiz", "2"] and "line 2: Add" in line for line in done.out.splitlines())
    assert "has no route" in done.out and "Add `set`" in done.out


def test_a_right_answer_that_fails_is_a_finding(doctor, judge):
    judge.script = lambda call: says('{"reason": "No.", "score": 0}') if "<reference>" in call.user else None
    done = doctor([QUIZ, QA[0]], MIX, "--json")
    assert done.status == 1 and [one["failed"] for one in by_source(done).values()] == [0, 1]
    assert 'Its right answer "Oslo" gets 0 from reference. No.' in by_source(done)["qa"]["problems"][0]["first"]


def test_an_empty_answer_that_is_paid_is_a_finding(doctor, judge):
    done = doctor([{"prompt": "Q"}], 'check = "regex"\npattern = "^[^,]*$"', "--json")
    assert done.status == 1 and "An empty answer gets 1" in by_source(done)[None]["problems"][0]["first"]


def test_a_check_of_the_users_that_raises_on_a_row_is_a_finding(doctor, tmp_path):
    (tmp_path / "ours.py").write_text("def score(row):\n    return row['level'] * bool(row['answer_text'])")
    done = doctor([{"level": 1}, {"lvl": 1}], 'check = "python"\nfunction = "ours:score"', "--json")
    assert done.status == 1 and "line 2" in by_source(done)[None]["problems"][0]["first"]


def test_checks_need_no_judge_and_are_still_tried_when_it_fails(doctor, judge, monkeypatch):
    judge.script = lambda call: OUT_OF_FUNDS
    done = doctor([QUIZ, QA[0]], MIX, "--json")
    assert done.status == 1 and [one["right_answers_tried"] for one in by_source(done).values()] == [1, 0]
    monkeypatch.delenv("JUDGE_API_BASE")
    assert doctor([QUIZ], 'extends = "exact"\nanswer.thinking = "none"').status == 0


def test_profiles_lists_them_and_shows_one(command, tmp_path):
    listed = {one["name"]: one for one in command("profiles", "--json").json()["profiles"]}
    assert listed["math_judged"]["judges"] == ["default"] and listed["exact"]["about"].startswith("1 if the answer")
    (path := tmp_path / "gentle.toml").write_text('# Ours.\nextends = "tm_only"\ncount.base = 0.25')
    shown = [line.split() for line in command("profiles", path).out.splitlines()]
    assert all(line in shown for line in (["#", "Ours."], ["count.base", "0.25"], ["count.tol", "2"]))
    assert command("profiles", "mathe").status == 2


def test_a_sandbox_that_is_missing_or_down_is_a_finding(command, judge, monkeypatch):
    def sandbox():
        return next(
            one for one in command("doctor", "--profile", "code", "--json").json()["checks"] if one["name"] == "sandbox"
        )

    monkeypatch.setenv("PATH", "")
    assert sandbox()["state"] == "failed" and "apt install bubblewrap" in sandbox()["detail"]
    monkeypatch.setenv("REWARD_SANDBOX_URL", judge.url)
    assert sandbox()["state"] == "failed" and "SandboxFusion" in sandbox()["detail"]


@pytest.mark.parametrize("check", ['check = "regex"\npattern = "source"', 'check = "python"\nfunction = "own:cites"'])
def test_a_shared_bonus_need_not_pay_for_a_bare_right_answer(doctor, tmp_path, check):
    (tmp_path / "own.py").write_text("def cites(row):\n    return 'source' in row['answer_text']")
    done = doctor([QUIZ], f'routes."*" = "exact"\n[[parts]]\nname = "cites"\nweight = 0.1\n{check}')
    assert done.status == 0, done.out
