import asyncio

import pytest

from reward_server.telemetry.alerts import Alert
from tests.engine.replicas.conftest import delivered, kill, soon
from tests.support.builders import A, answer, rollout

pytestmark = pytest.mark.anyio


async def test_an_outage_that_every_replica_meets_alerts_once_and_resolves_once(start, judge):
    replicas = await start(3, JUDGE_PROBE_INTERVAL=0.1)
    usual, judge.script = judge.script, lambda _: (401, {"error": {"message": "Wrong key"}})
    await asyncio.gather(*(one(rollout(answer(A))) for one in replicas))
    await delivered(*replicas)
    assert all(one.firing for one in replicas) and judge.states_of("judge_rejected") == ["firing"]
    judge.script = usual
    await soon(lambda: not any(one.firing for one in replicas))
    await delivered(*replicas)
    assert judge.states_of("judge_rejected") == ["firing", "resolved"]


async def test_an_alert_that_a_dead_replica_raised_hides_no_later_one(start, judge):
    one, other = await start()
    one.runtime.alerts.fire(Alert.FAILING, "First.")
    await delivered(one)
    kill(one)
    await soon(lambda: not other.runtime.replicas.roster.others)
    other.runtime.alerts.fire(Alert.FAILING, "Second.")
    await delivered(other)
    assert judge.states_of("judge_failing") == ["firing"] * 2
