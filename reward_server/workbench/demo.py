"""`demo`: a real server in a process of its own, with an example group or three made-up runs posted to it."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reward_server.client import Reply, RewardClient, RewardServerError
from reward_server.common.errors import UserError
from reward_server.engine.config import Config
from reward_server.rewards import KINDS, default_tasks

_START_SECONDS = 60
# The demo must not page anyone, or write to a run's journal.
_NOT_PASSED_ON = ("REWARD_ALERT", "REWARD_JOURNAL", "REWARD_CONFIG", "REWARD_HOST", "REWARD_API_KEY")
_STEPS, _GROUPS, _SIZE = 24, 16, 4
_GAMED_FROM, _OUTAGE = 13, range(9, 15)
_RUNS = {"healthy": "made-up run A", "gamed": "made-up run B", "outage": "made-up run C"}


def example_rollouts(config: Config) -> list[dict[str, Any]]:
    """Good and bad answers for each profile in use. With no rubric profile chosen, a chat's rubric gets its own."""
    profiles = config.selection().in_use()
    if bare := [one.name for one in profiles if not KINDS[one.kind].tools.samples(one)]:
        raise UserError(f"The profile {bare[0]} has no samples. Try it on rows of your own with `reward-server score`.")
    chat = config.catalog.get("rubric_chat")
    has_chat = any(KINDS[one.kind].default for one in profiles) and all(one.kind != chat.kind for one in profiles)
    return [row for profile in [chat] * has_chat + profiles for row in KINDS[profile.kind].tools.demo(profile)]


@contextlib.contextmanager
def own_server(options: list[str], variables: dict[str, str] | None = None) -> Iterator[str]:
    """Yields its URL. With `variables`, it has those in place of the user's own settings."""
    with tempfile.TemporaryDirectory() as folder:
        url_file = Path(folder, "url")
        command = [sys.executable, "-m", "reward_server", "serve", "--port=0", f"--url-file={url_file}", *options]
        dropped = _NOT_PASSED_ON if variables is None else ("REWARD_", "JUDGE_", "REDIS_", *default_tasks.PREFIXES)
        environment = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        with Path(folder, "log").open("w+") as log:
            process = subprocess.Popen(command, env=environment | (variables or {}), stdout=log, stderr=log)
            try:
                give_up = time.monotonic() + _START_SECONDS
                while not url_file.exists():
                    if process.poll() is not None or time.monotonic() > give_up:
                        log.seek(0)
                        raise UserError(f"The server did not start:\n{log.read()[-2000:]}")
                    time.sleep(0.05)
                yield url_file.read_text().strip()
            finally:
                process.terminate()
                process.wait()


def demonstrate(config: Config, profiles: list[str]) -> Reply:
    """The real server's reply to the example groups."""
    config.require_judges(config.selection())
    rollouts = example_rollouts(config)
    options = [f"--profile={name}" for name in profiles] + [f"--judge={config.sole_judge or 'api'}"]
    with own_server(options) as url, RewardClient(url, on_outage="raise", retry_s=5) as client:
        try:
            return client.score(rollouts, run="demo")
        except RewardServerError as error:
            raise UserError(f"{error} Run `reward-server doctor`.") from None


def _step(profile: Any, kind: str, step: int) -> Iterator[dict[str, Any]]:
    skill, spam = 0.35 + 0.5 * step / _STEPS, min(8, 3 * max(0, step + 1 - _GAMED_FROM)) * (kind == "gamed")
    return default_tasks.made_up_rows(profile, random.Random(f"{kind} {step}"), skill, spam, _GROUPS, _SIZE)


def play(config: Config) -> None:
    """Leaves the console open until a signal ends it."""
    profile = config.catalog.get(default_tasks.FIRST_PROFILE)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        journal = f"--journal={stack.enter_context(tempfile.TemporaryDirectory())}"
        # The outage is real: a second server's judge is a port that nothing answers on.
        (silent := stack.enter_context(socket.socket())).bind(("127.0.0.1", 0))
        dead = {"JUDGE_API_BASE": f"http://127.0.0.1:{silent.getsockname()[1]}", "JUDGE_MODEL": "none"}
        url = stack.enter_context(own_server([journal, "--judge=embedded"], {}))
        print(f"The console is at {url}/. Three made-up runs are being played through it.", flush=True)
        with (
            own_server([journal], dead | {"JUDGE_UNAVAILABLE_AFTER": "0.5"}) as broken_url,
            RewardClient(url) as working,
            RewardClient(broken_url, on_outage="zero") as broken,
        ):
            for step in range(_STEPS):
                for kind, run in _RUNS.items():
                    client = broken if kind == "outage" and step in _OUTAGE else working
                    client.score(list(_step(profile, kind, step)), run=run, step=step)
        ended = "They have ended: one is healthy, one is gamed, and one met an outage."
        print(f"{ended} Ctrl-C stops the console.", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            signal.pause()
