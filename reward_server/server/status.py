"""What the server tells about itself: `/status`, and the lines at start."""

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from reward_server import __version__
from reward_server.core.profile import Profile
from reward_server.core.types import Task
from reward_server.engine.runtime import Runtime
from reward_server.server.forms import batch
from reward_server.server.lanes import Lane


def _described(profile: Profile) -> dict[str, Any]:
    return {"digest": profile.digest, "prompt": profile.prompt_label, "settings": profile.model_dump(mode="json")}


def status(runtime: Runtime, lane: Lane) -> dict[str, Any]:
    settings = runtime.setup.settings
    catalog = runtime.setup.catalog.profiles
    return {
        "version": __version__,
        "lane": lane.name,
        "default_profiles": {task: profile.name for task, profile in lane.profiles().items()},
        "profiles": {name: _described(lane.profiles(name)[profile.task]) for name, profile in catalog.items()},
        "judge": {"model": runtime.judge_name, "origin": runtime.judge_origin, "pooling": settings.judge_pooling},
        "cache": runtime.cache.describe(),
        "watchdog": {"outage": runtime.watchdog.outage, "balance": runtime.balance.amounts},
        "usage": runtime.usage.to_json(),
        "alerts": [notice.to_json() for notice in runtime.alerts.active.values()],
    }


def start_lines(runtime: Runtime, lanes: Mapping[str, Lane]) -> Iterator[str]:
    """`lanes` are by their URL."""
    settings = runtime.setup.settings
    for url, lane in lanes.items():
        profiles = (
            f"{p.name} ({p.prompt_label}, penalties {'on' if p.rule_penalties else 'OFF'})"
            for p in lane.profiles().values()
        )
        yield f"Lane {lane.name} at {url}: {', '.join(profiles)}"
    if runtime.setup.embedded:
        yield "Judge: embedded. It compares wording, and is for trying the service, NOT for training."
    else:
        yield f"Judge: {runtime.judge_name} at {runtime.judge_origin}, pooling by {settings.judge_pooling}"
    yield f"Cache: {runtime.cache.describe()['store']}"
    if settings.reward_journal:
        yield f"Journal: {settings.reward_journal}"
    if len(lanes) > 1:
        for task in Task:
            if runtime.setup.catalog.overrides.values.get(variable := f"{task.upper()}_DISABLE_RULE_PENALTY"):
                yield f"WARNING: {variable} turns penalties off in every lane, not only in no_penalty."
    key = ' -H "Authorization: Bearer $REWARD_API_KEY"' if settings.reward_api_key else ""
    body = shlex.quote(json.dumps({"rollouts": batch.FORM.example["rollouts"]}))
    yield f"Try it:\n  curl {next(iter(lanes))}/reward{key} -d {body}"
