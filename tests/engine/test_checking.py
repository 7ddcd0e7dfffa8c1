"""Checks in real processes: their limits, their retries, their outages and their turns."""

import asyncio
import os
import signal
from dataclasses import replace

import psutil
import pytest

from reward_server.common.errors import UserError
from reward_server.rewards.checks.instructions import Followed
from tests.support.in_process import score_once, scorer

pytestmark = pytest.mark.anyio

MODULE = """
import os, pathlib, time
HERE = pathlib.Path(__file__).parent
def right(row):
    text = row["answer_text"]
    if not text:
        return 0
    if (HERE / "down").exists():
        raise ConnectionError
    if (HERE / "kill").exists():
        (HERE / "kill").unlink()
        os.kill(os.getpid(), 9)
    if text.startswith("spin"):
        (HERE / "pid").write_text(str(os.getpid()))
        end = time.process_time() + float(text.split()[1])
        while time.process_time() < end:
            pass
    if text.startswith("sleep") or (HERE / "stuck").exists():
        time.sleep(60)
    if text == "damage":
        pathlib.Path.exists = None
        raise ValueError
    if text.startswith("once"):
        (HERE / text).unlink()
    if text == "fill":
        held = b"x" * (200 << 20)
        time.sleep(5)
    return -3 if text == "awful" else float("42" in text)
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.toml").write_text('check = "python"\nfunction = "mine:right"\ntime_limit = 1\nmemory_limit = 64')
    (tmp_path / "mine.py").write_text(MODULE)
    return {"REWARD_PROFILES_DIR": tmp_path}


async def outcomes(score, *texts, **options):
    return [(r.reason, r.reward) for r in await score(*({"response": t} for t in texts), profile="own", **options)]


async def test_a_worker_that_is_killed_costs_a_right_answer_nothing(judge, own, tmp_path):
    (tmp_path / "kill").touch()
    async with scorer(judge, **own) as score:
        assert await outcomes(score, "42") == [("ok", 1)]


async def test_a_check_that_fills_memory_or_spins_fails_alone(judge, own):
    async with scorer(judge, **own) as score:
        found = await outcomes(score, "fill", "spin 30", "42")
    assert found == [("check_memory", 0), ("check_timeout", 0), ("ok", 1)]


async def test_time_without_a_core_does_not_use_up_the_limit(judge, own, tmp_path):
    async with scorer(judge, **own) as score:
        pending = asyncio.create_task(outcomes(score, "spin 0.3 42"))
        while not ((tmp_path / "pid").exists() and (pid := (tmp_path / "pid").read_text())):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        os.kill(int(pid), signal.SIGSTOP)
        await asyncio.sleep(1.6)
        assert psutil.Process(int(pid)).status() == psutil.STATUS_STOPPED
        os.kill(int(pid), signal.SIGCONT)
        assert await pending == [("ok", 1)]


async def test_a_check_that_fails_on_what_it_passed_before_is_an_outage(judge, own, tmp_path):
    async with scorer(judge, **own) as score:
        await outcomes(score, "42")
        # The last input that worked takes a short cut past what breaks.
        await outcomes(score, "")
        (tmp_path / "down").touch()
        held = asyncio.create_task(outcomes(score, "So 42", "7", on_outage="wait"))
        assert await outcomes(score, "42!", "") == [("check_unavailable", 0)] * 2
        assert score.firing == [("check_unavailable", "mine:right")]
        (tmp_path / "down").unlink()
        assert await held == [("ok", 1), ("ok", 0)]


async def test_one_runs_slow_checks_leave_another_run_a_worker(judge, own):
    async with scorer(judge, **own) as score:
        size = score.runtime.shared.checking.workers.size
        slow = asyncio.create_task(outcomes(score, *(f"spin 30 {n}" for n in range(40 * size)), run="collapsed"))
        await asyncio.sleep(0.2)
        assert set(await outcomes(score, *(f"42 {n}" for n in range(200)), run="healthy", seconds=20)) == {("ok", 1)}
        slow.cancel()


async def test_a_function_that_leaves_its_range_is_warned_of_and_failing_still_does_not_pay(judge, own, caplog):
    async with scorer(judge, **own) as score:
        assert await outcomes(score, "awful", "spin 30") == [("ok", -3), ("check_timeout", -3)]
        assert await outcomes(score, "spin 30", run="other") == [("check_timeout", 0)]
    assert "lowest_score" in caplog.text


@pytest.mark.parametrize("text", ["def right(row)\n", "right = 5", "async def right(row): ...", "import nowhere"])
def test_a_function_that_cannot_be_loaded_stops_the_start(judge, own, tmp_path, text):
    (tmp_path / "mine.py").write_text(text)
    with pytest.raises(UserError, match="profile own cannot load mine:right"):
        score_once(judge, **own)


async def test_a_refused_reload_leaves_the_earlier_code_in_effect_also_for_new_workers(judge, own, tmp_path):
    async with scorer(judge, **own) as score:
        (tmp_path / "mine.py").write_text("def right(row)\n")
        with pytest.raises(UserError, match="SyntaxError"):
            await score.runtime.reload()
        (tmp_path / "kill").touch()
        assert await outcomes(score, "42") == [("ok", 1)]
        (tmp_path / "mine.py").write_text("def right(row): return 0.5")
        assert (await score.runtime.reload()).changed == ["module mine.py"]
        assert await outcomes(score, "42") == [("ok", 0.5)]


async def test_a_check_that_is_down_at_its_first_input_is_given_a_moment(judge, own, tmp_path):
    (tmp_path / "down").touch()
    async with scorer(judge, **own) as score:
        asyncio.get_running_loop().call_later(1.5, (tmp_path / "down").unlink)
        assert await outcomes(score, "42") == [("ok", 1)]


async def test_checks_that_hang_together_until_the_deadline_all_get_the_worst(judge, own, tmp_path):
    (tmp_path / "own.toml").write_text('check = "python"\nfunction = "mine:right"\ntime_limit = 2')
    async with scorer(judge, **own) as score:
        hanging = [f"sleep {n}" for n in range(2 * score.runtime.shared.checking.workers.size)]
        assert [reward for _, reward in await outcomes(score, "42", *hanging, seconds=9)] == [1, *[0] * len(hanging)]


async def test_an_answer_that_damages_its_worker_fails_alone(judge, own):
    async with scorer(judge, **own) as score:
        await outcomes(score, "42")
        assert await outcomes(score, "damage", "42 a", "42 b") == [("check_error", 0), ("ok", 1), ("ok", 1)]


async def test_a_reload_does_not_forget_what_has_worked(judge, own, tmp_path):
    async with scorer(judge, **own) as score:
        await outcomes(score, "42")
        await score.runtime.reload()
        (tmp_path / "down").touch()
        assert await outcomes(score, "So 42") == [("check_unavailable", 0)]


async def test_a_check_that_is_down_from_the_start_is_an_outage_that_new_inputs_end(judge, own, tmp_path):
    (tmp_path / "down").touch()
    async with scorer(judge, **own) as score:
        texts = [f"42 {n}" for n in range(8)]
        assert set(await outcomes(score, *texts)) == {("check_unavailable", 0)}
        (tmp_path / "down").unlink()
        assert set(await outcomes(score, *texts, on_outage="wait")) == {("ok", 1)}


async def test_a_known_input_that_cannot_be_run_again_is_no_outage_for_good(judge, own, tmp_path):
    (tmp_path / "once 42").touch()
    async with scorer(judge, **own) as score:
        await outcomes(score, "once 42")
        assert await outcomes(score, "once missing") == [("check_unavailable", 0)]
        # A probe tries two recent inputs at random, and takes seconds on a busy machine.
        texts = [f"42 {n}" for n in range(30)]
        assert set(await outcomes(score, *texts, on_outage="wait", seconds=120)) == {("ok", 1)}


async def test_a_check_that_hangs_on_what_it_passed_before_blames_nobody_at_the_deadline(judge, own, tmp_path):
    async with scorer(judge, **own) as score:
        await outcomes(score, "42")
        (tmp_path / "stuck").touch()
        assert await outcomes(score, "42 a", "42 b", seconds=5) == [("check_unavailable", 0)] * 2


@pytest.mark.parametrize("seconds", [1.2, 2.5])
async def test_a_deadline_that_comes_before_the_probe_has_ended_blames_nobody(judge, own, tmp_path, seconds):
    async with scorer(judge, **own) as score:
        await outcomes(score, "42")
        (tmp_path / "stuck").touch()
        assert await outcomes(score, "42 a", "42 b", seconds=seconds) == [("check_unavailable", 0)] * 2


async def test_an_input_that_needs_no_worker_is_never_taken_for_a_probe(judge):
    """`instructions` and `choice` send only some of their inputs to a worker."""
    slow = Followed("Rest.", "keywords:existence", {"keywords": ["rest"]}, "", 5, 256)
    async with scorer(judge) as score:
        health = score.runtime.shared.checking.health(slow, score.runtime.config.catalog.code)
        for number in range(8):
            health.failed(replace(slow, answer=str(number)))
        for check in [slow, *[replace(slow, seconds=None)] * 100]:
            health.offer(check)
        await health._probe()
        assert health.has_worked
