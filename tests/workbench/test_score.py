"""`score`, and the reading of data files that all commands share."""

import csv
import gzip
import io
import json
import signal
import subprocess

import pyarrow
import pyarrow.parquet
import pytest

from tests.support.builders import FOCUSES, A, B, C, answer, plan, rollout, write_rows
from tests.support.fake_judge import DROP, HANG, OUT_OF_FUNDS
from tests.support.processes import COMMAND, environment, until

ROWS = [rollout(answer(A, B), id="é"), rollout(answer(A, B, C), id="line\u2028break")]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def results_of(done):
    return [json.loads(line) for line in done.out.splitlines()]


def as_parquet():
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), sink := pyarrow.BufferOutputStream())
    return sink.getvalue().to_pybytes()


SAVED = {
    "Windows": ("\n" + LINES + "\n \n").replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": LINES.encode("utf-16"),
    "no last line end": LINES.rstrip().encode(),
    "gzip": gzip.compress(LINES.encode()),
    "array": json.dumps(ROWS).encode(),
    "indented array": json.dumps(ROWS, indent=2).encode("utf-16"),
    "jq": "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
    "Parquet": as_parquet(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_gives_the_same_results_however_it_was_saved(command, tmp_path, how):
    (path := tmp_path / "rows").write_bytes(SAVED[how])
    assert [(r["id"], r["reward"]) for r in results_of(command("score", path))] == [
        ("é", 0.5),
        ("line\u2028break", 0.75),
    ]


def as_table(delimiter, write=json.dumps, title=""):
    writer = csv.DictWriter(text := io.StringIO(), list(ROWS[0]), delimiter=delimiter)
    writer.writeheader()
    writer.writerows(row | {"focuses": write(row["focuses"])} for row in ROWS)
    return title + text.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.csv", as_table(",").encode()),
        ("rows.CSV", as_table(";", title="sep=;\nExported rollouts\n\n").encode("utf-8-sig")),
        ("rows.tsv", as_table("\t").encode("utf-16")),
        ("rows.csv.gz", gzip.compress(as_table(",", write=repr).encode())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_table_gives_the_same_results(command, tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content)
    assert [(r["id"], r["reward"]) for r in results_of(command("score", path))] == [
        ("é", 0.5),
        ("line\u2028break", 0.75),
    ]


@pytest.mark.parametrize("write", [json.dumps, repr])
def test_a_table_keeps_a_list_of_right_answers_and_an_interval(command, tmp_path, write):
    rows = [("NYC", write(["New York", "NYC"])), ("[0, 1]", "[0, 1]"), ("0", "[0, 1]"), ("x", write({"answer": "x"}))]
    with (path := tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("response", "ground_truth"), *rows])
    assert [result["reward"] for result in results_of(command("score", path, "--profile", "exact"))] == [1, 1, 0, 1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,b,c", "3 cells for 2 columns"),
        ("", "a header and a line per row"),
        ("x,['a' 'b']", "list of strings"),
        ('"open,x', "line 2: not valid CSV"),
    ],
)
def test_a_table_that_could_be_misread_says_why(command, tmp_path, row, message):
    (path := tmp_path / "rows.csv").write_text(f"response,focuses\n{row}\n")
    assert message in command("score", path).err


def test_a_bad_row_keeps_its_place_and_is_named_by_line(command, tmp_path):
    good = json.dumps(ROWS[0]).encode()
    (path := tmp_path / "rows").write_bytes(b"\n".join([good, b"", b'{"cut', b'{"id": "caf\xe9"}', b"7", b"{}", good]))
    done = command("score", path)
    assert [result["status"] for result in results_of(done)] == ["scored", *["invalid"] * 4, "scored"]
    assert all(f"line {number}:" in done.err for number in (3, 4, 5, 6)) and "4 invalid" in done.err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no rows"),
        (b"response,focuses\na,b\n", "no usable row"),
        (b"// exported\n" + SAVED["array"], "remove the comment"),
        (SAVED["array"][:-9], "cut off"),
        (b'[\n{"a": 1},\n\n{"a" 2}\n]', "line 4"),
        (SAVED["Parquet"][:-9], "damaged"),
        (b"PK\x03\x04", "zip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_used_says_why(command, tmp_path, content, message):
    (path := tmp_path / "rows").write_bytes(content)
    done = command("score", path)
    assert done.status == 2 and message in done.err


def test_abforge_names_tell_the_task_by_the_response(command, tmp_path):
    row = {"meta": {"title": "T"}, "gt_Candidates": FOCUSES, "Goal": "g", "gt_Rubric": ["c1", "c2", "c3", "c4"]}
    rows = [row | {"infer_task1_response": answer(A, B)}, row | {"infer_task2_response": plan("c1")}]
    results = results_of(command("score", write_rows(tmp_path / "rows", rows)))
    assert [(r["id"], r["profile"], r["reward"]) for r in results] == [("T", "tm_only", 0.5), ("T", "rubric_v2", 0.25)]


def test_order_holds_across_chunks_and_steps(command, tmp_path):
    rows = [rollout(answer(A, B) if n % 3 else "", id=n, step=n % 2) for n in range(1100)]
    results = results_of(command("score", write_rows(tmp_path / "rows", rows)))
    assert [(result["id"], result["reward"]) for result in results] == [(n, 0.5 if n % 3 else 0) for n in range(1100)]


@pytest.mark.parametrize("name", ["score", "eval", "probe"])
@pytest.mark.parametrize("fault", [OUT_OF_FUNDS, DROP], ids=["402", "unreachable"])
def test_an_outage_is_an_error_and_not_zeros(command, judge, tmp_path, monkeypatch, name, fault):
    monkeypatch.setenv("JUDGE_MAX_RETRIES", "1")
    judge.script = lambda call: fault
    done = command(name, write_rows(tmp_path / "rows", [*ROWS, rollout("gated")]))
    assert (done.status, done.out) == (2, "") and "judge" in done.err


def test_ctrl_c_loses_no_verdict_that_was_paid_for(command, judge, tmp_path, request):
    # A shell's background job ignores SIGINT, and the command would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    arguments = ["eval", write_rows(tmp_path / "rows", ROWS), "--out", tmp_path / "out"]
    judge.script = lambda call: HANG if C in call.bullets else None
    # With one call at a time, the second call proves that the first verdict has arrived.
    variables = environment(**judge.variables, JUDGE_MAX_CONCURRENT=1)
    with subprocess.Popen([*COMMAND, *arguments], env=variables, stderr=subprocess.PIPE, text=True) as process:
        until(lambda: len(judge.calls) == 2)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=30)[1] and process.returncode == 130
    judge.script = lambda call: None
    assert (command(*arguments).status, len(judge.calls)) == (0, 3)


def test_a_json_answer_in_a_table_is_no_chat_though_it_has_a_role(command, tmp_path):
    staff, chat = '[{"name": "Ada", "role": "admin"}]', '[{"role": "assistant", "content": "[]"}]'
    with (path := tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("response", "schema"), *((one, '{"minItems": 1}') for one in (staff, chat))])
    results = map(json.loads, command("score", path, "--profile", "json").out.splitlines())
    assert [(one["status"], one["reward"]) for one in results] == [("scored", 1), ("scored", 0)]
