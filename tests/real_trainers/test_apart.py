"""Trainers whose dependencies clash with the others'. Each gets an environment of its own, made by uv."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import ROOT


@pytest.mark.parametrize(
    ("script", "package", "python"),
    [
        ("verifiers_task", "verifiers==0.4.0", "3.11"),
        ("art_group", "openpipe-art==0.5.23", "3.12"),
        ("nemo_gym_run", "nemo-gym==0.7.0", ">=3.13.14,<3.14"),
    ],
)
def test_its_own_code_gets_the_reward(server, script, package, python):
    uv = [sys.executable, "-m", "uv", "run", "--no-project", "--isolated", "--python", python, "--with", package]
    command = [
        *uv,
        "--with",
        ROOT / "packaging/client",
        "--refresh-package=reward-server-client",
        "python",
        Path(__file__).with_name("apart") / f"{script}.py",
    ]
    variables = os.environ | {"REWARD_SERVER_URL": server.url}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.stdout.split()[-1:] == ["0.5"], done.stderr[-3000:]
