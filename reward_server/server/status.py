"""What the server tells about itself: `/status`, and the lines at start."""

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from reward_server import __version__, rewards
from reward_server.core.profile import Profile
from reward_server.engine.runtime import Runtime
from reward_server.judges.judge import Judge
from reward_server.rewards import KINDS


def status(runtime: Runtime, lane: str) -> dict[str, Any]:
    """The reply of `/status`. Its `judge`, `cache`, `watchdog` and `usage` are about the default judge."""
    selection = runtime.config.selection(lane)
    return {
        "version": __version__,
        "lane": lane,
        **(_of_default(runtime.judge) if runtime.judge else {}),
        "alerts": [notice.to_json() for notice in runtime.alerts.active.values()],
        "judges": {
            name: _of_any(judge) | {"failing_share": runtime.health.failing_share(name)}
            for name, judge in runtime.router.judges.items()
        },
        "budgets": runtime.budgets.describe() if runtime.budgets.is_set else None,
        "runs": runtime.budgets.ledger.runs(),
        "replicas": runtime.replicas.roster.describe() if runtime.replicas else [],
        "default_profiles": {task: profile.name for task, profile in selection.by_task().items()},
        "profiles": {name: _described(selection.adjusted(p)) for name, p in selection.catalog.profiles.items()},
    }


def start_lines(runtime: Runtime, lanes: Mapping[str, str]) -> Iterator[str]:
    """What the server prints at its start. `lanes` are by their URL."""
    config, settings = runtime.config, runtime.config.settings
    for url, lane in lanes.items():
        yield f"Lane {lane} at {url}: {', '.join(map(_in_words, config.selection(lane).in_use()))}"
    for judge in runtime.router.judges.values():
        if judge.is_sandbox:
            where = f" at {judge.endpoints.all[0].name}" if judge.options.api_base else ""
            yield f"Sandbox: {judge.model}{where}, {judge.options.max_concurrent} programs at a time"
        elif not judge.is_embedded:
            where = ", ".join(endpoint.name for endpoint in judge.endpoints.all)
            aside = judge.endpoints.alerts.topic.aside
            yield f"Judge{aside}: {judge.model} at {where}, pooling by {judge.options.pooling}"
        else:
            yield "Judge: embedded. It compares wording, and is for trying the service, NOT for training."
    if runtime.judge:
        yield f"Cache: {runtime.judge.cache.describe()['store']}"
    if runtime.budgets.is_set:
        limits = {"in all": settings.reward_budget, "a run": settings.reward_run_budget}
        caveat = ". Without REDIS_URL or REWARD_CACHE_FILE, a restart forgets the spend"
        amounts = ", ".join(f"{limit:g} {name}" for name, limit in limits.items() if limit is not None)
        yield f"Budget: {amounts}{'' if runtime.budgets.ledger.breaker else caveat}"
    yield f"Console: {next(iter(lanes))}/"
    if settings.reward_journal:
        yield f"Journal: {settings.reward_journal}"
    for variable, value in config.catalog.overrides.values.items():
        if variable.endswith("_DISABLE_RULE_PENALTY") and value and len(set(lanes.values())) > 1:
            yield f"WARNING: {variable} turns penalties off in every lane, not only in no_penalty."
    url, lane = next(iter(lanes.items()))
    first = config.selection(lane).in_use()[0]
    blanks = "" if KINDS[first.kind].tools.samples(first) else ", with your own values in place of the dots"
    yield f"Try it{blanks}:\n  {curl_line(runtime, url, lane)}"


def curl_line(runtime: Runtime, url: str, lane: str, **fields: Any) -> str:
    """A command that posts an example of the lane's first profile, with these further fields."""
    key = ' -H "Authorization: Bearer $REWARD_API_KEY"' if runtime.config.settings.reward_api_key else ""
    first = runtime.config.selection(lane).in_use()[0]
    body = json.dumps({**fields, "rollouts": [{"id": "a"} | KINDS[first.kind].tools.example(first)]})
    return f"curl {shlex.quote(f'{url}/reward')}{key} -d {shlex.quote(body)}"


def for_console(runtime: Runtime, url: str, lane: str) -> dict[str, Any]:
    """What the console's home page shows of the server."""
    return status(runtime, lane) | {"example": curl_line(runtime, url, lane, run="first", step=0)}


def _in_words(profile: Profile) -> str:
    penalties = "on" if profile.rule_penalties else "OFF"
    return f"{profile.name} ({profile.about}, penalties {penalties})"


def _of_default(judge: Judge) -> dict[str, Any]:
    return {
        "judge": judge.describe(),
        "cache": judge.cache.describe(),
        "watchdog": {"outage": judge.outage, "balance": judge.endpoints.alerts.balance.amounts},
        "usage": judge.usage.to_json(),
    }


def _of_any(judge: Judge) -> dict[str, Any]:
    return judge.describe() | {
        "outage": judge.outage,
        "fallback": judge.options.fallback,
        "balance": judge.endpoints.alerts.balance.amounts,
        "addresses": [] if judge.is_embedded else [endpoint.describe() for endpoint in judge.endpoints.all],
        "usage": judge.usage.to_json(),
    }


def _described(profile: Profile) -> dict[str, Any]:
    return {"digest": profile.digest, "prompt": profile.prompt_label, "settings": rewards.with_released_keys(profile)}
