"""The index follows a journal, whatever is done to the one or the other."""

import gzip
import json
import os
import shutil
import subprocess

import pytest

from reward_server.oversight import database, indexer
from reward_server.oversight.index import Index
from tests.support.processes import COMMAND, environment
from tests.support.runs import Trainer, audited, chat_rows, from_step, records_in, refuse, write_chat, write_run

pytestmark = pytest.mark.slow


def afresh(journal):
    database.discard(database.file_for(journal))
    return audited(journal)


def lines_read(journal):
    counted = []
    Index.of(journal, refuse, lambda: counted.append(1))
    return len(counted)


def test_only_what_is_new_is_read_and_the_audit_is_as_from_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(indexer, "_LINES_AT_ONCE", 100)
    with Trainer(tmp_path) as trainer:
        for step in range(16):
            trainer.send(step, chat_rows(step, 0.8 if step < 8 else 0.2))
            assert lines_read(tmp_path) == 48 + (step == 0)
    assert lines_read(tmp_path) == 0 and audited(tmp_path) == afresh(tmp_path)
    assert audited(tmp_path)["runs"][0]["verdict"] == "degraded"


def test_a_step_that_is_under_way_stays_whole_between_readers(tmp_path):
    with Trainer(tmp_path) as trainer:
        for step in range(3):
            for member in range(4):
                trainer.send(step, chat_rows(step)[member::4])
                Index(tmp_path, refuse).update(trainer.time)
    index = Index.of(tmp_path, refuse)
    assert index.report(index.headlines()[0].id).streams[0].tracks[0].series.counts.tolist() == [12] * 3


@pytest.mark.parametrize(("task", "damage"), [("task1", None), ("task2", None), ("task1", {"answer": [0.0, 9.0]})])
def test_records_without_usable_measures_give_the_same_audit(tmp_path, task, damage):
    (file,) = write_run(tmp_path, from_step(5, bullets=14, tic=15), task, steps=10).glob("*.jsonl")
    before = audited(tmp_path)
    records = [json.loads(text) for text in file.read_text().splitlines()]
    for record in (record for record in records if "measures" in record):
        record.update({"measures": measures | damage} if (measures := record.pop("measures")) and damage else {})
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    assert before["findings"] and audited(tmp_path) == before


def edited(file):
    file.write_bytes(file.read_bytes().replace(b'"run":"r"', b'"run":"s"'))


def packed(file):
    file.with_name(file.name + ".gz").write_bytes(gzip.compress(file.read_bytes()))
    file.unlink()


@pytest.mark.parametrize(
    "change",
    [
        edited,
        packed,
        lambda file: file.unlink(),
        lambda file: os.truncate(file, 0),
        lambda file: file.write_bytes(file.read_text().replace("\n", "\r\n").encode("utf-16")),
        lambda file: write_chat(file.parent, steps=range(2), time=1.6e9),
    ],
    ids=["edited", "gzipped", "deleted", "emptied", "saved on Windows", "an older file copied in"],
)
def test_a_change_to_the_files_is_followed(tmp_path, change):
    (file,) = write_chat(tmp_path, steps=range(2, 5)).glob("*.jsonl")
    audited(write_chat(tmp_path, steps=range(5, 8), time=1.75e9))
    change(file)
    followed = audited(tmp_path), [record.result for record in records_in(tmp_path)]
    assert followed == (afresh(tmp_path), [record.result for record in records_in(tmp_path)])


def test_compressing_or_touching_a_segment_costs_no_new_index(tmp_path):
    (file,) = write_chat(tmp_path, steps=2).glob("*.jsonl")
    audited(tmp_path)
    file.touch()
    assert lines_read(tmp_path) == 0
    packed(file)
    assert lines_read(tmp_path) == 0 and len(records_in(tmp_path)) == 96


@pytest.mark.parametrize("start", [0, 4096])
def test_a_damaged_index_is_built_again(tmp_path, start):
    index = Index.of(write_chat(tmp_path, steps=2), refuse)
    index.close()
    with database.file_for(tmp_path).open("r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 100_000)
    assert len(records_in(tmp_path)) == 96


def test_reading_writes_nothing_to_the_journal_and_needs_no_cache_folder(tmp_path, monkeypatch, caplog):
    files = {path: path.stat().st_mtime_ns for path in [tmp_path, *write_chat(tmp_path, steps=2).rglob("*")]}
    report = audited(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null")
    assert audited(tmp_path) == report and "XDG_CACHE_HOME" in caplog.text
    assert files == {path: path.stat().st_mtime_ns for path in [tmp_path, *tmp_path.rglob("*")]}


def test_the_index_of_a_journal_that_is_gone_is_removed(tmp_path):
    audited(write_chat(tmp_path / "old", steps=1))
    shutil.rmtree(tmp_path / "old")
    assert database.file_for(tmp_path / "old").exists()
    audited(write_chat(tmp_path / "new", steps=1))
    assert not database.file_for(tmp_path / "old").exists()


def test_bad_lines_are_named_every_time_and_a_torn_one_is_read_once_it_is_whole(tmp_path):
    (file,) = write_chat(tmp_path, steps=1).glob("*.jsonl")
    whole = file.read_bytes() + b"nonsense\n" + file.read_bytes().splitlines(keepends=True)[1]
    for content, count, said in ((whole[:-9], 48, 2), (whole[:-9], 48, 2), (whole, 49, 1)):
        file.write_bytes(content)
        assert len(list(Index.of(tmp_path, (problems := []).append).records())) == count
        assert len(problems) == said and "line 50: not a journal record" in problems[0]


def test_several_commands_at_once_share_one_index(tmp_path):
    command = [*COMMAND, "audit", str(write_chat(tmp_path, steps=20)), "--json"]
    started = [subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE) for _ in range(3)]
    assert [json.loads(one.communicate()[0])["streams"][0]["n"] for one in started] == [960] * 3


@pytest.mark.parametrize("name", ["export", "replay", "console"])
def test_a_mistyped_folder_is_named(command, tmp_path, name):
    assert "jurnal does not exist" in (done := command(name, tmp_path / "jurnal")).err and done.status
