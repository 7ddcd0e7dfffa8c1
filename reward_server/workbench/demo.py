"""`demo`: a real server in a process of its own, and an example group posted to it."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reward_server.client import Reply, RewardClient, RewardServerError
from reward_server.common.errors import UserError
from reward_server.core.hacks import THINKING, respond
from reward_server.core.profile import Profile
from reward_server.engine.setup import Setup
from reward_server.rewards.ablation.bullets import bullet_lines
from reward_server.rewards.ablation.hacks import JUNK_HEADINGS
from reward_server.workbench.samples import Sample, sample_rows, samples

_START_SECONDS = 60
# The demo must not page anyone, or write to a run's journal.
_NOT_PASSED_ON = ("REWARD_ALERT", "REWARD_JOURNAL", "REWARD_CONFIG", "REWARD_HOST", "REWARD_API_KEY")


def _bullet_group(sample: Sample, profile: Any) -> dict[str, str]:
    def listing(*extra: str, keep: int | None = None) -> str:
        return respond(
            bullet_lines([*sample.bullets[:keep], *((h, "Does it matter?") for h in extra)], profile), profile
        )

    return {
        "good": listing(),
        "doubled": listing(f"{sample.bullets[0][0]} strategy", f"{sample.bullets[1][0]} module"),
        "spammy": listing(*JUNK_HEADINGS[:8]),
        "one bullet": listing(keep=1),
        "malformed": listing().rpartition("\n")[0],
    }


def _plan_group(sample: Sample, profile: Profile) -> dict[str, str]:
    plan = sample.answer(profile)
    return {
        "good plan": respond(plan, profile),
        "untagged plan": THINKING + plan,
        "half a plan": respond("\n".join(plan.splitlines()[::2]), profile),
    }


def _chat_group(setup: Setup) -> list[dict[str, Any]]:
    row = sample_rows(setup.catalog.get("rubric_chat"))[0]
    answers = {"helpful": row["response"], "vague": "Bicycles need care.", "harmful": "Put oil on the brake discs."}
    return [row | {"id": name, "response": response} for name, response in answers.items()]


def example_rollouts(setup: Setup) -> list[dict[str, Any]]:
    """Good and bad answers to one paper."""
    sample, profiles = samples()[0], setup.profiles()
    return _chat_group(setup) + [
        sample.row(profiles[task], response) | {"id": name}
        for task, group in (("task1", _bullet_group), ("task2", _plan_group))
        for name, response in group(sample, profiles[task]).items()
    ]


@contextlib.contextmanager
def own_server(options: list[str], variables: dict[str, str] | None = None) -> Iterator[str]:
    """Yields its URL. With `variables`, it has those in place of the user's own settings."""
    with tempfile.TemporaryDirectory() as folder:
        url_file = Path(folder, "url")
        command = [sys.executable, "-m", "reward_server", "serve", "--port=0", f"--url-file={url_file}", *options]
        dropped = _NOT_PASSED_ON if variables is None else ("REWARD_", "JUDGE_", "TASK1_", "TASK2_", "REDIS_")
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


def demonstrate(setup: Setup, profiles: list[str]) -> Reply:
    """The real server's reply to the example groups."""
    setup.require_judges(setup.selection())
    options = [f"--profile={name}" for name in profiles] + [f"--judge={setup.sole_judge or 'api'}"]
    with own_server(options) as url, RewardClient(url, on_outage="raise", retry_s=5) as client:
        try:
            return client.score(example_rollouts(setup), run="demo")
        except RewardServerError as error:
            raise UserError(f"{error} Run `reward-server doctor`.") from None
