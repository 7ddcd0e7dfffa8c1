"""The watchdog, on a fake clock."""

import asyncio
import contextlib

import pytest

from reward_server.core.faults import Fault, FaultKind
from reward_server.judges.watchdog import Watchdog
from tests.support.clock import now, on_fake_clock


class Watched:
    def __init__(self, fault):
        self.fault, self.probes, self.states = fault, [], []
        self.dog = Watchdog(self._probe, lambda: self.states.append(self.dog.state), interval=30, patience=60)

    async def _probe(self):
        self.probes.append(now())
        await asyncio.sleep(1)
        if self.fault:
            raise Fault(self.fault)

    def fail(self, kind=FaultKind.SERVER_ERROR):
        self.dog.failed(ticket := self.dog.begin(), Fault(kind))
        return ticket


@contextlib.asynccontextmanager
async def watched(probes_fail_with=None):
    one = Watched(probes_fail_with)
    task = asyncio.create_task(one.dog.watch())
    yield one
    task.cancel()


@on_fake_clock
async def test_a_question_is_to_blame_when_the_probe_passes_and_that_is_never_an_outage():
    async with watched() as judge:
        for _ in range(5):
            assert await judge.dog.answers_others(judge.fail(FaultKind.TIMEOUT))
            await asyncio.sleep(120)
    assert (judge.states, len(judge.probes)) == ([], 5)


@on_fake_clock
async def test_only_a_call_begun_after_the_failure_can_clear_the_judge():
    async with watched(FaultKind.SERVER_ERROR) as judge:
        earlier = judge.dog.begin()
        doubt = asyncio.create_task(judge.dog.answers_others(judge.fail()))
        await asyncio.sleep(0.5)
        judge.dog.succeeded(earlier)
        assert not await doubt


@on_fake_clock
async def test_a_blip_blames_no_question_and_ends_with_no_outage():
    async with watched(FaultKind.SERVER_ERROR) as judge:
        assert not await judge.dog.answers_others(ticket := judge.fail())
        await asyncio.sleep(10)
        judge.fault = None
        await asyncio.sleep(10)
        assert not await judge.dog.answers_others(ticket)
    assert judge.states == ["failing", "healthy"]


@pytest.mark.parametrize("kind", [FaultKind.SERVER_ERROR, FaultKind.INCOMPLETE, FaultKind.TIMEOUT, FaultKind.THROTTLED])
@on_fake_clock
async def test_failed_probes_become_an_outage_after_the_patience_though_no_more_calls_come(kind):
    async with watched(kind) as judge:
        judge.fail(kind)
        await asyncio.sleep(59)
        assert not judge.dog.outage
        await asyncio.sleep(8)
        assert judge.dog.outage == "judge_unavailable"


@pytest.mark.parametrize("kind", [FaultKind.BAD_REQUEST, FaultKind.REJECTED, FaultKind.REFUSED])
@on_fake_clock
async def test_a_refused_probe_is_an_outage_at_once(kind):
    async with watched(kind) as judge:
        assert not await judge.dog.answers_others(judge.fail(kind))
        assert (judge.dog.outage, round(now())) == ("judge_rejected", 1)


@on_fake_clock
async def test_an_empty_account_is_probed_at_the_interval_and_its_alert_outlasts_one_good_probe():
    async with watched(FaultKind.OUT_OF_FUNDS) as judge:
        judge.fail(FaultKind.OUT_OF_FUNDS)
        await asyncio.sleep(70)
        judge.fault = None
        await asyncio.sleep(30)
        assert ([round(at) for at in judge.probes], judge.states) == ([30, 61, 92], ["outage", "recovering"])
        await asyncio.sleep(30)
    assert judge.states[-1] == "healthy"


@on_fake_clock
async def test_news_from_before_a_recovery_moves_nothing():
    async with watched() as judge:
        slow_failure, slow_success = judge.dog.begin(), judge.dog.begin()
        judge.fail(FaultKind.OUT_OF_FUNDS)
        await asyncio.sleep(35)
        judge.dog.failed(slow_failure, Fault(FaultKind.OUT_OF_FUNDS))
        judge.dog.succeeded(slow_success)
    assert judge.states == ["outage", "recovering"]
