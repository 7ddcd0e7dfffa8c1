"""Trainers whose dependencies clash with the others'. Each gets an environment of its own, made by uv."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import ROOT, Server
from tests.support.runs import records_in

TORCH = "torch==2.13.0"


def output_of(script, python, *packages, url):
    uv = [sys.executable, "-m", "uv", "run", "--no-project", "--isolated", "--python", python]
    wanted = [f"--with={package}" for package in (*packages, ROOT / "packaging/client")]
    path = Path(__file__).with_name("apart") / f"{script}.py"
    command = [*uv, *wanted, "--refresh-package=reward-server-client", "python", path]
    done = subprocess.run(command, env=os.environ | {"REWARD_SERVER_URL": url}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize(
    ("script", "package", "python"),
    [
        ("art_group", "openpipe-art==0.5.23", "3.12"),
        ("nemo_gym_run", "nemo-gym==0.7.0", ">=3.13.14,<3.14"),
    ],
)
def test_its_own_code_gets_the_reward(server, script, package, python):
    assert output_of(script, python, package, url=server.url).split()[-1:] == ["0.5"]


def test_ms_swifts_trainer_trains_and_evaluates_on_several_turns(judge, tmp_path):
    with Server(judge, "--journal", tmp_path) as server:
        output_of("swift_run", "3.11", "ms-swift==4.6.0", "msgspec", TORCH, url=server.url)
    records = records_in(tmp_path)
    assert [(one.rollout.split, one.result.reward) for one in records] == [("train", 0.5)] * 2 + [("eval", 0.5)] * 2
    shown = re.findall(r"<(turn|tool_result)>(.*?)</", judge.questions[0].user)
    assert [text for _, text in shown] == ["water", "Page 1.", "Once more.", "Page 2.", "sleep"]
    assert [tag for tag, _ in shown] == ["turn", "tool_result"] * 2 + ["turn"]


def test_every_branch_of_a_verifiers_trace_is_graded_once(judge):
    with Server(judge) as server:
        assert output_of("verifiers_task", "3.11", "verifiers==0.4.0", url=server.url).split()[-1] == "0.5"
    shown = re.findall(r">([^<>\n]+)</", judge.questions[0].user.partition("<answer>")[2])
    assert shown == ["water", "Page.", "Once more.", "Summary.", "Tidy up.", "Tidied.", "sleep"]


def test_skyrls_generator_takes_options_and_refuses_to_rank_one_at_a_time(judge):
    packages = "skyrl==0.4.0", "skyrl-gym==0.4.0", "loguru", "omegaconf", "orjson", "pybase64", "pydantic", TORCH
    with Server(judge) as server:
        output = output_of("skyrl_run", "3.12", *packages, url=server.url)
        assert server.metric("reward_rollouts_total", status="scored") == 6
    graded, batched, ranked, *refusals = json.loads(output.splitlines()[-1])
    assert graded == batched == [0.5, 1] and ranked == [0.1, 0.2]
    assert ["generator.batched=false" in refusal for refusal in refusals] == [True, True]
