"""`doctor`: one real try of everything that a run depends on."""

import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Literal, NamedTuple

import httpx

from reward_server.common.errors import UserError, quoted
from reward_server.core.case import Outcome
from reward_server.core.types import Status, Task
from reward_server.engine.runtime import open_store, rollout_reader, running
from reward_server.journal.writer import JournalFile
from reward_server.judges.cache.breaker import Breaker, StoreError
from reward_server.judges.client.endpoint import Endpoint
from reward_server.judges.client.usage import Usage
from reward_server.judges.health.balance import BalanceError, balance_url, fetch_balance, in_words
from reward_server.settings import Settings, Setup
from reward_server.telemetry.alerts import Alerts, DeliveryError, Notice
from reward_server.telemetry.metrics import Metrics
from reward_server.telemetry.sinks import configured_sinks
from reward_server.workbench.inputs import Input
from reward_server.workbench.judging import score_each
from reward_server.workbench.samples import samples

# A tiny call can succeed on an empty account.
_USUAL_PAPER_CHARS = 15_000
_ONE_UNCACHED_CALL = {
    **{"judge_max_retries": 1, "judge_validation_retries": 0, "judge_pooling": "rollout"},
    **{"redis_url": None, "reward_cache_file": None},
}


class Check(NamedTuple):
    name: str
    state: Literal["ok", "warning", "failed", "skipped"]
    detail: str


async def examine(setup: Setup, test_alert: bool) -> list[Check]:
    profiles = ", ".join(f"{profile.name} ({profile.prompt_label})" for profile in setup.profiles().values())
    for lane in setup.settings.lanes.values():
        setup.profiles(lane.profiles)
    return [
        Check("settings", "ok", f"Profiles: {profiles}."),
        await _judge(setup),
        await _balance(setup),
        await _cache(setup.settings),
        _journal(setup.settings),
        *[check async for check in _alerts(setup.settings, test_alert)],
    ]


async def _judge(setup: Setup) -> Check:
    if setup.embedded:
        return Check("judge", "warning", "The embedded judge is for trying things out, not for training.")
    sample, profiles, outcomes = samples()[0], setup.profiles(), list[Outcome]()
    paper = "\n".join([sample.text] * (_USUAL_PAPER_CHARS // len(sample.text)))
    rollout = rollout_reader(setup.settings).read(sample.row(profiles[Task.FOCUSES]) | {"paper_context": paper})
    started = time.monotonic()
    try:
        async with running(replace(setup, settings=setup.settings.model_copy(update=_ONE_UNCACHED_CALL))) as runtime:
            await score_each(runtime, [Input(rollout)], profiles, lambda _, outcome: outcomes.append(outcome))
    except UserError as error:
        return Check("judge", "failed", str(error).replace(" Check it with `reward-server doctor`.", ""))
    result, verdict = outcomes[0].result, outcomes[0].verdict
    if result.status is not Status.SCORED or not verdict:
        return Check("judge", "failed", result.detail or result.reason)
    said = f"{quoted(verdict.model or runtime.judge_name)} gave a usable verdict in {time.monotonic() - started:.1f} s."
    if not verdict.matches:
        return Check("judge", "warning", f"{said} It missed three word-for-word matches, so try `calibrate`.")
    return Check("judge", "ok", said)


async def _balance(setup: Setup) -> Check:
    settings, metrics = setup.settings, Metrics()
    if setup.embedded or not settings.judge_api_base or not (url := balance_url(settings)):
        return Check("balance", "skipped", "No balance route is known, so nothing warns before the money ends.")
    try:
        endpoint = Endpoint(settings, metrics, Usage(settings, metrics))
        try:
            amounts = await fetch_balance(endpoint, url)
        finally:
            await endpoint.close()
    except (BalanceError, UserError) as error:
        return Check("balance", "failed", f"Could not read it: {error}. Check JUDGE_BALANCE_URL.")
    if amounts and max(amounts.values()) < settings.judge_balance_low:
        return Check("balance", "warning", f"{in_words(amounts)}, under {settings.judge_balance_low:g}. Top it up.")
    return Check("balance", "ok", f"{in_words(amounts) or 'The key has no cap'}.")


async def _cache(settings: Settings) -> Check:
    try:
        store = open_store(settings)
    except UserError as error:
        return Check("cache", "failed", str(error))
    if not store:
        return Check("cache", "ok", "In process. Set REDIS_URL or REWARD_CACHE_FILE to keep verdicts over a restart.")
    breaker = Breaker(store, Alerts(Metrics()))
    try:
        await breaker.check()
    except StoreError as error:
        return Check("cache", "failed", f"{store.name} takes no write ({error}). Start it, or mend its setting.")
    finally:
        await breaker.close()
    return Check("cache", "ok", f"{store.name} takes writes.")


def _journal(settings: Settings) -> Check:
    if not settings.reward_journal:
        return Check("journal", "skipped", "REWARD_JOURNAL is unset. `audit` and `replay` need a journal.")
    try:
        with contextlib.closing(JournalFile(settings.reward_journal)):
            return Check("journal", "ok", f"{settings.reward_journal} takes writes.")
    except UserError as error:
        return Check("journal", "failed", str(error))


async def _alerts(settings: Settings, send: bool) -> AsyncIterator[Check]:
    async with httpx.AsyncClient() as http:
        if not (sinks := configured_sinks(settings, http)):
            advice = "Alerts reach only the log and the metrics. Set REWARD_ALERT_WEBHOOK_URL."
            yield Check("alerts", "failed" if send else "warning", advice)
        for sink in sinks:
            if not send:
                yield Check("alerts", "skipped", f"Pass --test-alert to try {sink.name}.")
                continue
            try:
                await sink.send(Notice("test", "reward-server test: alerts reach you here. Nothing to do."))
                yield Check("alerts", "ok", f"Sent to {sink.name}.")
            except DeliveryError as error:
                yield Check("alerts", "failed", f"Could not deliver to {sink.name}: {error}.")
