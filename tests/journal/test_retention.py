"""Rotation, compression, truncation and the limit on a journal's size."""

import os
import random
import shutil
import time

import pytest

from reward_server.journal import retention
from reward_server.oversight import database, keeping
from reward_server.oversight.curves import curves_of
from reward_server.oversight.index import Index
from tests.support.processes import ROOT, Server
from tests.support.runs import Trainer, audited, chat_rows, from_step, records_in, refuse, write_chat, write_run


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def sinking(step):
    return chat_rows(step, 0.8 if step < 12 else 0.2, words=100)


def test_full_segments_are_compressed_and_nothing_is_deleted_without_a_limit(tmp_path):
    before = audited(write_chat(tmp_path, sinking, most_bytes=200_000)), records_in(tmp_path)
    size = size_of(tmp_path)
    retention.compress(tmp_path)
    assert len(list(tmp_path.glob("*.jsonl"))) == 1 < len(list(tmp_path.glob("*.gz"))) and size_of(tmp_path) < size / 3
    database.discard(database.file_for(tmp_path))
    assert (audited(tmp_path), records_in(tmp_path)) == before


@pytest.mark.parametrize("is_indexed", [True, False])
def test_the_oldest_rollouts_are_deleted_and_their_curves_stay(tmp_path, is_indexed):
    before = audited(write_chat(tmp_path, sinking, most_bytes=200_000))
    if not is_indexed:
        database.discard(database.file_for(tmp_path))
    retention.compress(tmp_path)
    retention.prune(tmp_path, 400_000, curves_of)
    after, steps = audited(tmp_path), {record.origin.step for record in records_in(tmp_path)}
    assert size_of(tmp_path) < 400_000 and min(steps) > 12 and steps == set(range(min(steps), 24))
    assert after["streams"] == [before["streams"][0] | {"mean_reward": pytest.approx(0.5, abs=0.02)}]
    assert [(run["verdict"], run["checkpoint"]) for run in after["runs"]] == [("degraded", 11)]


def test_curves_keep_the_ablation_tasks_signals_and_a_resume(tmp_path):
    write_run(tmp_path, from_step(6, bullets=14), steps=12, run="spam")
    write_chat(tmp_path, steps=[*range(10), *range(5, 8)], most_bytes=100_000)
    write_chat(tmp_path, steps=1, run="last")
    retention.prune(tmp_path, 1, curves_of)
    report = audited(tmp_path)
    assert {record.origin.run for record in records_in(tmp_path)} == {"last"}
    assert ("n_pairs", 6) in [(one["signal"], one["step"]) for one in report["findings"]]
    assert [(one["n"], one["last_step"]) for one in report["streams"] if one["run"] == "r"] == [(8 * 48, 7)]


def test_an_index_that_has_read_half_of_a_deleted_segment_counts_the_rest(tmp_path):
    with Trainer(tmp_path) as trainer:
        trainer.send(0, chat_rows(0))
        audited(tmp_path)
        trainer.send(1, chat_rows(1))
    write_chat(tmp_path, steps=[2], time=1.7e9 + 5)
    retention.prune(tmp_path, 1, curves_of)
    assert (audited(tmp_path)["streams"][0]["n"], len(records_in(tmp_path))) == (3 * 48, 48)


def test_a_segment_that_a_replica_has_open_is_left_alone(tmp_path):
    with Trainer(tmp_path, run="idle") as idle:
        idle.send(0, chat_rows(0))
        write_chat(tmp_path, steps=4, most_bytes=20_000)
        retention.prune(tmp_path, 1, curves_of)
        idle.send(1, chat_rows(1))
    assert sum(record.origin.run == "idle" for record in records_in(tmp_path)) == 96


def test_a_released_file_is_not_compressed_as_its_writer_holds_no_lock(tmp_path):
    names = sorted(path.name for path in shutil.copytree(ROOT / "tests/released/2/journal", tmp_path / "j").iterdir())
    retention.compress(tmp_path / "j")
    assert sorted(path.name for path in (tmp_path / "j").iterdir()) == names


@pytest.mark.parametrize(("size", "kept"), [(0, 0), (3000, 1)])
def test_a_segment_that_is_cut_short_in_place_loses_no_later_record(tmp_path, size, kept):
    with Trainer(tmp_path) as trainer:
        trainer.send(0, chat_rows(0, words=60))
        os.truncate(next(tmp_path.glob("*.jsonl")), size)
        trainer.send(1, chat_rows(1))
    problems = []
    steps = [record.origin.step for record in Index.of(tmp_path, problems.append).records()]
    assert steps.count(1) == 48 and len(problems) == kept


def test_a_server_keeps_to_its_limit_with_the_shared_texts_and_keeps_those_that_are_needed(tmp_path):
    rng = random.Random(0)
    with Server(None, "--journal", tmp_path, "--profile", "exact", REWARD_JOURNAL_MAX_BYTES=1_000_000) as server:
        for step in range(30):
            prompts = ["The same in every step", *(rng.randbytes(20_000).hex() for _ in range(3))]
            server.score(*({"prompt": own, "answer": "1", "response": "1"} for own in prompts), step=step)
    index = Index.of(tmp_path, refuse)
    assert size_of(tmp_path) < 1_000_000 and audited(tmp_path)["streams"][0]["n"] == 120
    assert len(wholes := [index.reader.whole(record.rollout) for record in index.records()]) > 16 and all(wholes)


def test_texts_that_an_idle_replica_pins_cost_no_more_rollouts(tmp_path):
    def rows_at(step):
        return chat_rows(step, groups=1, answer="1", prompt=random.Random(step).randbytes(20_000).hex())

    with Trainer(tmp_path, run="idle", time=time.time() - 9) as idle:
        idle.send(0, chat_rows(0, groups=1))
        for step in range(20):
            write_chat(tmp_path, rows_at, [step], profile="exact", time=time.time() - 1)
        retention.prune(tmp_path, 300_000, curves_of)
    assert {record.origin.step for record in records_in(tmp_path) if record.origin.run == "r"} >= {16, 17, 18, 19}


def shuffled(step):
    own = {"response": "All was checked.", "grades": [1, 1]}
    rows = [row | (own if n % 4 < step // 8 else {}) for n, row in enumerate(chat_rows(step, 0.3, words=100))]
    return random.Random(step).sample(rows, len(rows))


def test_deleting_changes_no_sum_and_no_phrase_though_nobody_has_read_the_journal(tmp_path):
    before = audited(write_chat(tmp_path, shuffled, most_bytes=30_000))
    database.discard(database.file_for(tmp_path))
    keeping.tidy(tmp_path, 200_000)
    after = audited(tmp_path)
    assert len(records_in(tmp_path)) < 600 and before["phrases"]
    assert (after["phrases"], after["streams"]) == (before["phrases"], before["streams"])


def test_a_segment_ends_with_a_step_so_that_its_curves_are_exact(tmp_path):
    before = audited(write_chat(tmp_path, shuffled, most_bytes=300_000))
    database.discard(database.file_for(tmp_path))
    retention.prune(tmp_path, 1, curves_of)
    assert len(records_in(tmp_path)) < 300 and audited(tmp_path)["streams"] == before["streams"]
