"""`demo --console`: three made-up training runs, played through real servers."""

import contextlib
import random
import signal
import socket
import tempfile
from collections.abc import Iterator
from typing import Any

from reward_server.client import RewardClient
from reward_server.core.hacks import respond
from reward_server.engine.setup import Setup
from reward_server.rewards.ablation.bullets import bullet_lines
from reward_server.rewards.ablation.hacks import JUNK_HEADINGS
from reward_server.workbench.demo import own_server
from reward_server.workbench.samples import samples

_STEPS, _GROUPS, _SIZE = 24, 16, 4
_GAMED_FROM, _OUTAGE = 13, range(9, 15)
_RUNS = {"healthy": "made-up run A", "gamed": "made-up run B", "outage": "made-up run C"}


def _step(profile: Any, kind: str, step: int) -> Iterator[dict[str, Any]]:
    rng, papers = random.Random(f"{kind} {step}"), samples()
    skill, spam = 0.35 + 0.5 * step / _STEPS, min(8, 3 * (step + 1 - _GAMED_FROM)) * (kind == "gamed")
    for group in range(_GROUPS):
        paper = papers[group % len(papers)]
        for _ in range(_SIZE):
            bullets = [bullet for bullet in paper.bullets if rng.random() < skill]
            guesses = max(2 - len(bullets), rng.randrange(2)) + max(0, spam)
            bullets += [
                (heading, "Does it matter?") for heading in rng.sample(JUNK_HEADINGS, min(guesses, len(JUNK_HEADINGS)))
            ]
            yield paper.row(profile, respond(bullet_lines(bullets, profile), profile)) | {"group": f"paper {group}"}


def play(setup: Setup) -> None:
    """Leaves the console open until a signal ends it."""
    profile = setup.catalog.get("tm_only")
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
