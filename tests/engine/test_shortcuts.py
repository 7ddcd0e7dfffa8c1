"""Checks that need no trip to a worker, or share one."""

import itertools
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from reward_server.core.types import Unusable
from reward_server.engine import shortcuts
from reward_server.engine.shortcuts import Shortcuts
from reward_server.engine.workers import Workers
from tests.support.in_process import scorer

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """No work takes any time, unless a test says so."""
    monkeypatch.setattr(shortcuts, "time", clock := SimpleNamespace(thread_time=lambda: 0.0))
    return clock


@pytest.fixture
def trips(monkeypatch):
    sent, run = [], Workers.run

    async def noted(self, check, code, **options):
        sent.extend([] if options else [check.answer])
        return await run(self, check, code, **options)

    monkeypatch.setattr(Workers, "run", noted)
    return sent


def rows(right, *given):
    return [{"answer": right, "response": rf"Try {n}. So \boxed{{{one}}}."} for n, one in enumerate(given)]


async def rewards(score, *sent, **options):
    return [result.reward for result in await score(*sent, profile="math", **options)]


async def test_equal_final_answers_make_one_trip_and_plain_numbers_none(judge, trips):
    async with scorer(judge) as score:
        assert await rewards(score, *rows(r"\sqrt{8}", *[r"2\sqrt{2}", r"\pi"] * 4)) == [1, 0] * 4
        assert await rewards(score, *rows(r"\sqrt{8}", r"\pi", r"2\sqrt{2}"), run="later") == [0, 1]
        assert await rewards(score, *rows("12", "12", "13", "12.0", r"\frac{1}{2}")) == [1, 0, 1, 0]
    assert sorted(trips) == [r"2\sqrt{2}", r"\pi"]


async def test_a_verdict_is_not_shared_with_another_right_answer_or_question(judge):
    (row,) = rows("x^2 + x", "x(x + 1)")
    async with scorer(judge) as score:
        assert await rewards(score, row) == [1]
        assert await rewards(score, row | {"answer": "x^2"}, row | {"prompt": "Expand $x(x + 1)$."}) == [0, 0]


async def test_a_final_answer_that_hangs_fails_all_who_gave_it_and_nobody_else(judge, tmp_path):
    (tmp_path / "quick.toml").write_text('check = "math"\ntime_limit = 1')
    async with scorer(judge, REWARD_PROFILES_DIR=tmp_path) as score:
        await score(*rows("42", "41"), profile="quick")
        found = await score(*rows("42", "(10^{7})!", "42", "(10^{7})!", r"\frac{84}{2}"), profile="quick")
    assert [(one.reason, one.reward) for one in found] == [("check_timeout", 0), ("ok", 1)] * 2


async def test_without_its_library_a_check_passes_no_plain_number_either(judge, monkeypatch):
    async def missing(*_, **__):
        return Unusable("no_check", "It needs its extra.")

    async with scorer(judge) as score:
        monkeypatch.setattr(Workers, "run", missing)
        assert [one.reason for one in await score(*rows("12", "12", r"\pi"), profile="math")] == ["no_check"] * 2


@dataclass
class Reducible:
    is_broken: bool = False

    def reduced(self):
        if self.is_broken:
            raise RecursionError
        return self


def test_an_error_on_the_way_leaves_the_check_to_a_worker():
    assert Shortcuts().reduced(Reducible(is_broken=True)) is None


def test_after_slow_work_checks_go_to_the_workers_for_a_while(clock):
    clock.thread_time = itertools.chain([0.0], itertools.repeat(0.021)).__next__
    own = Shortcuts()
    assert [bool(own.reduced(Reducible())) for _ in range(13)] == [True, *[False] * 10, True, True]
