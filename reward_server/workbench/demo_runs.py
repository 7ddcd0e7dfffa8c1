"""`demo --console`: three made-up training runs, played through real servers."""

import contextlib
import random
import signal
import socket
import tempfile
from collections.abc import Iterator
from typing import Any

from reward_server.client import RewardClient
from reward_server.engine.setup import Setup
from reward_server.rewards import default_tasks
from reward_server.workbench.demo import own_server

_STEPS, _GROUPS, _SIZE = 24, 16, 4
_GAMED_FROM, _OUTAGE = 13, range(9, 15)
_RUNS = {"healthy": "made-up run A", "gamed": "made-up run B", "outage": "made-up run C"}


def _step(profile: Any, kind: str, step: int) -> Iterator[dict[str, Any]]:
    skill, spam = 0.35 + 0.5 * step / _STEPS, min(8, 3 * max(0, step + 1 - _GAMED_FROM)) * (kind == "gamed")
    return default_tasks.made_up_rows(profile, random.Random(f"{kind} {step}"), skill, spam, _GROUPS, _SIZE)


def play(setup: Setup) -> None:
    """Leaves the console open until a signal ends it."""
    profile = setup.catalog.get(default_tasks.FIRST_PROFILE)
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
        print(
            "They have ended: one is healthy, one is gamed, and one met an outage. Ctrl-C stops the console.",
            flush=True,
        )
        with contextlib.suppress(KeyboardInterrupt):
            signal.pause()
