import asyncio
import json
import shutil
import threading

import pytest

from reward_server.core.failure import ungraded
from reward_server.core.types import Origin
from reward_server.journal import writer
from reward_server.telemetry.alerts import Alerts
from reward_server.telemetry.metrics import Metrics
from tests.support.builders import METRICS, case_of
from tests.support.fake_judge import says
from tests.support.in_process import score_once, scorer
from tests.support.processes import ROOT
from tests.support.runs import records_in

BATCH = [ungraded(case_of("No tags."))] * 100


def write_batches(file, count):
    async def write():
        metrics = Metrics()
        journal = writer.Journal(file, metrics, alerts := Alerts(metrics), max_chars=100_000)
        for _ in range(count):
            journal.submit(Origin(), BATCH, 0)
            await asyncio.sleep(0.01)
        firing = list(alerts.active)
        getattr(file, "unblock", lambda: None)()
        await journal.close()
        return firing

    return asyncio.run(write())


def test_large_batches_at_once_lose_nothing_on_a_healthy_disk(tmp_path):
    assert not write_batches(writer.JournalFile(tmp_path), 3)
    assert len(records_in(tmp_path)) == 300


def test_a_disk_that_has_stalled_drops_records_and_alerts(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_STALLED_SECONDS", 0)
    file, free = writer.JournalFile(tmp_path), threading.Event()
    file.append, file.unblock = lambda *_: free.wait(), free.set
    assert write_batches(file, 3) == [("journal_failing", "")]


def test_a_record_from_before_a_metric_existed_is_read(tmp_path):
    (file,) = shutil.copytree(ROOT / "tests/released/1/journal", tmp_path / "old").glob("*.jsonl")
    records = [json.loads(line) for line in file.read_text().splitlines()]
    for record in records:
        record.get("result", {}).get("metrics", {}).pop("n_doubles", None)
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    assert [tuple(record.result.metrics) for record in records_in(file)] == [METRICS] * 6


def test_a_reply_that_was_no_verdict_is_kept(judge, tmp_path):
    judge.script = lambda call: says("I would rather chat.") if "odd" in call.user else None
    rows = [{"prompt": "Q", "response": text, "rubric": ["[a]"]} for text in ("odd", "[a]", "[a] too")]
    score_once(judge, *rows, REWARD_JOURNAL=tmp_path)
    failures = [[own.reply for own in record.failures.values()] for record in records_in(tmp_path)]
    assert failures == [["I would rather chat."], [], []]


@pytest.mark.anyio
async def test_a_request_that_is_retried_with_its_key_is_kept_once(judge, tmp_path):
    async with scorer(judge, REWARD_JOURNAL=tmp_path) as score:
        for key, text in (("a", "One"), ("a", "One"), ("b", "One"), ("a", "Two"), (None, "Three"), (None, "Three")):
            await score({"prompt": "Q", "response": text, "rubric": ["[a]"]}, key=key)
    assert [record.rollout.response for record in records_in(tmp_path)] == ["One", "One", "Two", "Three", "Three"]
