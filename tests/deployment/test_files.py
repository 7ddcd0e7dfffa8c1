"""The compose files and the examples."""

import json
import os
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.builders import A, B, answer, rollout
from tests.support.processes import ROOT, environment, listens, program, run_command


@pytest.mark.parametrize("files", [["compose.yaml"], ["compose.yaml", "compose.replicas.yaml"]])
def test_the_compose_files_are_valid_publish_on_loopback_and_mount_files_that_exist(files):
    command = [program("docker-compose"), *(f"--file={name}" for name in files), "config", "--format=json"]
    variables = environment(JUDGE_API_BASE="http://127.0.0.1:1", JUDGE_MODEL="m")
    done = subprocess.run(command, cwd=ROOT / "docker", env=variables, capture_output=True, check=True)
    services = json.loads(done.stdout)["services"].values()
    ports = [port for service in services for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert sorted(int(port["published"]) for port in ports) == [3000, 6013, 6014, 6015, 9090, 9093]
    assert "host-gateway" in str(json.loads(done.stdout)["services"]["reward-server"]["extra_hosts"])
    mounts = [v["source"] for service in services for v in service.get("volumes", ()) if v["type"] == "bind"]
    assert mounts and all(Path(mount).exists() for mount in mounts)


def test_the_image_installs_the_extra_that_the_math_profile_needs():
    (install,) = [line for line in (ROOT / "docker/Dockerfile").read_text().splitlines() if "pip install" in line]
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    named = shlex.split(install)[-1].strip(".[]").split(",")
    assert any(needed.startswith("math-verify") for name in named for needed in extras.get(name, ()))


def test_the_slurm_script_serves_its_trainer_and_then_stops_the_server(judge, tmp_path):
    trainer = (
        "import os, sys; from reward_server.client import RewardClient\n"
        f"print(RewardClient().score([{rollout(answer(A, B))}]).rewards, os.environ['REWARD_ON_OUTAGE']); sys.exit(7)"
    )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = environment(**judge.variables, PATH=path, SLURM_JOB_ID=41)
    command = ["bash", ROOT / "examples/slurm.sbatch", sys.executable, "-c", trainer]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (7, "[0.5] wait"), done.stderr
    assert not listens(int((tmp_path / "reward-state/url-41").read_text().rpartition(":")[2]))


def test_the_slurm_script_opens_the_server_to_a_job_of_many_nodes_with_a_key_of_its_own(judge, tmp_path):
    # Tests keep to loopback, so this notes the host that the script asks for, and listens on another.
    real = Path(sys.executable).with_name("reward-server")
    (command := tmp_path / "reward-server").write_text(
        f'#!/bin/sh\necho "$REWARD_HOST" >host\nREWARD_HOST=127.0.0.1 exec {shlex.quote(str(real))} "$@"\n'
    )
    command.chmod(0o755)
    task = (
        "import httpx, json, os; url = httpx.URL(os.environ['REWARD_SERVER_URL'])\n"
        f"body = {{'rollouts': [{rollout(answer(A, B))}]}}\n"
        "replies = [httpx.post(one, json=body) for one in (url, url.copy_with(userinfo=b''))]\n"
        "print(json.dumps([[reply.status_code for reply in replies], dict(os.environ)]))"
    )
    given = {"SLURM_JOB_ID": 41, "SLURM_JOB_NUM_NODES": 2, "SLURM_EXPORT_ENV": "NONE", "NO_PROXY": "localhost"}
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    variables = environment(**judge.variables, **given, REWARD_API_KEY="lasting", PATH=path)
    script = ["bash", ROOT / "examples/slurm.sbatch", sys.executable, "-c", task]
    done = subprocess.run(script, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    *log, last = done.stdout.splitlines()
    statuses, seen = json.loads(last)
    assert (statuses, (tmp_path / "host").read_text()) == ([200, 401], "0.0.0.0\n")
    assert (seen["no_proxy"], seen["SLURM_EXPORT_ENV"]) == ("localhost,127.0.0.1", "ALL")
    key, kept = seen["REWARD_API_KEY"], tmp_path / "reward-state/key-41"
    assert len(key) == 48 and key not in str(log) + done.stderr
    assert (kept.read_text().strip(), kept.stat().st_mode & 0o077) == (key, 0)


def test_a_new_task_needs_only_a_profile_and_a_prompt(judge):
    task = ROOT / "examples/review_task"
    options = ["--profile", task / "profiles/code_review.toml"]
    done = run_command(
        "score", task / "rollouts.jsonl", *options, REWARD_PROMPTS_DIR=task / "prompts", **judge.variables
    )
    assert [json.loads(line)["metrics"]["n_pairs"] for line in done.stdout.splitlines()] == [2, 2]
    assert judge.calls[0].body["messages"][0]["content"].startswith("You compare a code review")
