"""The Python API."""

import logging
import resource
import signal
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

from reward_server.client import JudgeOutageError, RewardClient, RewardServerError
from reward_server.engine import Engine
from tests.support.builders import FOCUSES, A, B, C, answer, plan, rollout
from tests.support.fake_judge import OUT_OF_FUNDS

pytestmark = pytest.mark.anyio

GOOD = rollout(answer(A, B))


@pytest.fixture(autouse=True)
def _with_the_judge(judge, monkeypatch):
    for name, value in judge.variables.items():
        monkeypatch.setenv(name, value)


def process_state():
    root = logging.getLogger()
    return resource.getrlimit(resource.RLIMIT_NOFILE), signal.getsignal(signal.SIGTERM), root.level, list(root.handlers)


async def test_it_gives_the_servers_reply_and_leaves_the_process_as_it_was(server):
    rows = [rollout(answer(A, C), id="engine"), rollout(plan("c1"), rubric=["c1", "engine"]), rollout("no tags"), None]
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1000, hard))
    try:
        before = process_state()
        async with Engine() as engine:
            await engine.score(rows)
            reply = await engine.score(rows, run="first", step=1)
        assert process_state() == before
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    server.score(*rows)
    assert asdict(reply) == asdict(RewardClient(server.url).score(rows)) and reply.rewards == [0.5, 0.5, 0, 0]


async def test_rows_from_pandas_and_numpy_are_read_with_every_missing_value():
    frame = pd.DataFrame(
        [GOOD | {"focuses": np.array(FOCUSES), "rubric": gap, "group": gap} for gap in (pd.NA, pd.NaT, np.nan)]
    )
    async with Engine(judge="embedded") as engine:
        for rows in (frame, [row for _, row in frame.iterrows()], frame.to_records(index=False)):
            assert [(r.reward, r.group) for r in (await engine.score(rows)).results] == [(0.5, None)] * 3


async def test_its_errors_are_the_clients(judge, monkeypatch):
    judge.script = lambda call: OUT_OF_FUNDS
    async with Engine(on_outage="raise") as engine:
        with pytest.raises(JudgeOutageError):
            await engine.score([GOOD])
        for options, named in (({"profile": "v99"}, "tm_only"), ({"step": -1}, "step")):
            with pytest.raises(RewardServerError, match=named):
                await engine.score([GOOD], **options)
    monkeypatch.delenv("JUDGE_MODEL")
    with pytest.raises(RewardServerError, match="JUDGE_MODEL"):
        await Engine().__aenter__()
