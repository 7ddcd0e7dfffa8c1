import json

import pyarrow.parquet
import pytest

from tests.support.builders import write_rows
from tests.support.fake_judge import OUT_OF_FUNDS, FakeJudge
from tests.support.processes import Server


def group(question, *texts):
    return [{"prompt": question, "rubric": ["[a]", "[b]"], "response": text, "id": text or 0} for text in texts]


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    folder = tmp_path_factory.mktemp("journal")
    with FakeJudge() as judge, Server(judge, "--journal", folder) as server:
        server.score(*group("Q1", "[a] [b]", "[a]", "none"), *group("Q2", "[a] x", "[a] y"), run="r", step=3)
        server.score(*group("Q3", "[b]", ""), run="other", step=3)
        judge.script = lambda _: OUT_OF_FUNDS
        server.score(*group("Q2", "[a] zeroed"), run="r", step=3)
    return folder


def lines(done):
    return [json.loads(line) for line in done.out.splitlines()]


def test_pairs_and_best_answers_come_only_from_earned_rewards(journal, command):
    (pair,) = lines(command("export", journal, "--as", "pairs", "--run", "r"))
    assert [pair[key][-1]["content"] for key in ("prompt", "chosen", "rejected")] == ["Q1", "[a] [b]", "none"]
    best = lines(command("export", journal, "--as", "best", "--run", "r"))
    assert [[message["role"] for message in row["messages"]] for row in best] == [["user", "assistant"]] * 2


def test_rows_score_again_to_the_same_rewards(journal, command, tmp_path):
    rows = lines(command("export", journal, "--status", "scored"))
    again = lines(command("score", write_rows(tmp_path / "rows", rows)))
    assert [result["reward"] for result in again] == [row["reward"] for row in rows] == [1, 0.5, 0, 0.5, 0.5, 0.5]
    assert [row["id"] for row in lines(command("export", journal, "--run", "r", "--worst", 1))] == ["none"]
    assert "Check --run" in command("export", journal, "--step", 4).err


@pytest.mark.parametrize(("form", "count"), [("rows", 8), ("pairs", 2), ("best", 3)])
def test_parquet(journal, command, tmp_path, form, count):
    assert not command("export", journal, "--as", form, "--out", tmp_path / "out.parquet").status
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").num_rows == count


def test_a_row_keeps_the_call_of_a_lone_message(judge, command, tmp_path):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "search", "arguments": "[a]"}}]}
    with Server(judge, "--journal", tmp_path / "journal") as server:
        assert server.score(group("Q", "x")[0] | {"response": [call]})["rewards"] == [0.5]
    rows = write_rows(tmp_path / "rows", lines(command("export", tmp_path / "journal")))
    assert lines(command("score", rows))[0]["reward"] == 0.5


def test_an_answer_of_which_only_the_start_was_kept_is_in_no_pair(judge, command, tmp_path):
    with Server(judge, "--journal", tmp_path, REWARD_MAX_CHARS=1000) as server:
        server.score(*group("Q", "[a] [b]", "[a]"), group("Q", "long")[0] | {"response": "x" * 2000})
    (pair,) = lines(command("export", tmp_path, "--as", "pairs"))
    assert pair["rejected"][-1]["content"] == "[a]"
