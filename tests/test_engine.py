"""The Python API, and the seam for a new kind of reward."""

import asyncio
import json
import logging
import resource
import signal
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
import pytest

from reward_server import rewards
from reward_server.client import JudgeOutageError, RewardClient, RewardServerError
from reward_server.core import questions
from reward_server.core.kind import Answer, Assessment, Reward
from reward_server.core.profile import Profile
from reward_server.core.types import digest
from reward_server.engine import Engine
from tests.support.builders import FOCUSES, A, B, C, answer, plan, rollout
from tests.support.fake_judge import OUT_OF_FUNDS, says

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


@dataclass(frozen=True)
class IsItFunny(questions.Question):
    reply_key, size = "laugh", 1
    prompt: str
    joke: str

    @property
    def digest(self):
        return digest([self.prompt, self.joke])

    def message(self, shortenings=0):
        return questions.tagged("joke", self.joke)

    def schema(self):
        return questions.record_schema(laugh=questions.GRADE)

    def read(self, reply):
        return questions.Verdict.of([questions.read_grade(reply["laugh"])])

    def guess(self):
        return self.read({"laugh": 0})


class JokeProfile(Profile):
    per_groan: float = 0.0


class Jokes(Reward):
    task, profile_type, prompt_keys, score_name, penalties = "jokes", JokeProfile, {}, "laughter", ("groan_penalty",)

    def read(self, row, profile):
        return {"extras": {"groans": row.get("groans")}}

    def parse(self, rollout, profile):
        return Answer.plain(rollout.response, rollout.response)

    def ask(self, group, limits):
        return [(IsItFunny(case.profile.prompt_label, case.answer.text),) for case in group]

    def assess(self, case, verdicts):
        groans = case.profile.per_groan * case.rollout.extras["groans"]
        return Assessment(verdicts[0].grades[0], penalties={"groan_penalty": groans})


def test_a_new_kind_of_reward_is_one_line_and_is_scored_cached_journalled_and_replayed(
    judge, command, monkeypatch, tmp_path
):
    monkeypatch.setitem(rewards.KINDS, "jokes", Jokes())
    judge.script = lambda call: says(json.dumps({"laugh": 1}))
    (tmp_path / "comic.md").write_text("---\ntask: jokes\n---\nReply with json.")
    for name, price in (("club", 0.1), ("strict", 0.2)):
        (tmp_path / f"{name}.toml").write_text(f'task = "jokes"\nprompt = "comic"\nper_groan = {price}')
    for name in ("REWARD_PROMPTS_DIR", "REWARD_PROFILES_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("REWARD_JOURNAL", str(tmp_path / "journal"))

    async def score():
        async with Engine() as engine:
            return await engine.score([{"response": "A pun.", "groans": n} for n in (0, 2)], profile="club")

    reply = asyncio.run(score())
    assert (reply.rewards, reply.results[1].metrics["groan_penalty"], len(judge.calls)) == ([1, 0.8], 0.2, 1)
    assert command("replay", tmp_path / "journal", "--profile", "strict", "--json").json()["mean_after"] == 0.8
    assert command("audit", tmp_path / "journal", "--json").json()["streams"][0]["task"] == "jokes"
