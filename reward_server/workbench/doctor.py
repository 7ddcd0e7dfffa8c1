"""`doctor`: one real try of everything that a run depends on."""

import contextlib
import itertools
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Literal, NamedTuple, cast

import httpx

from reward_server.common.errors import UserError, quoted
from reward_server.common.tasks import Changes
from reward_server.common.urls import origin
from reward_server.core.rows import Reading
from reward_server.core.types import Rollout, Status, Text
from reward_server.engine.checking import Checking, checks_of
from reward_server.engine.runtime import Runtime, open_store
from reward_server.engine.setup import Setup
from reward_server.journal.writer import JournalFile
from reward_server.judges.balance import BalanceError, balance_url, fetch_balance, in_words
from reward_server.judges.budgets import LOW_SHARE
from reward_server.judges.judge import Judge
from reward_server.judges.ledger import Ledger
from reward_server.judges.options import DEFAULT
from reward_server.rewards import KINDS, default_tasks
from reward_server.settings import Settings
from reward_server.state.breaker import CircuitBreaker, StoreError
from reward_server.telemetry.alerts import Alerts, DeliveryError, Notice
from reward_server.telemetry.metrics import Metrics
from reward_server.telemetry.sinks import configured_sinks
from reward_server.workbench.inputs import Input
from reward_server.workbench.judging import judging, score_all

# A tiny call can succeed on an empty account.
_USUAL_CONTEXT_CHARS = 15_000


State = Literal["ok", "warning", "failed", "skipped"]


class Check(NamedTuple):
    """One line of the report."""

    name: str
    state: State
    detail: str


async def examine(setup: Setup, test_alert: bool) -> list[Check]:
    """Every check, whether or not an earlier one fails."""
    profiles = ", ".join(
        f"{profile.name} ({profile.prompt_label or profile.kind})" for profile in setup.selection().in_use()
    )
    for lane in setup.settings.lanes:
        setup.selection(lane)
    return [
        Check("settings", "ok", f"Profiles: {profiles}."),
        *[check for name in setup.judges or [setup.sole_judge or DEFAULT] for check in await _judge(setup, name)],
        *await _checks(setup),
        await _cache(setup.settings),
        *await _budgets(setup.settings),
        _journal(setup.settings),
        *[check async for check in _alerts(setup.settings, test_alert)],
    ]


async def _checks(setup: Setup) -> list[Check]:
    """Imports each check, as a server does at its start, and repeats what loading a profile warns of."""
    reachable = (profile for lane in setup.settings.lanes for profile in setup.selection(lane).reachable())
    profiles = list({profile.name: profile for profile in (*setup.catalog.own, *reachable)}.values())
    found = [Check("profiles", "warning", f"{p.name}: {text}") for p in profiles for text in p.warnings()]
    if samples := checks_of(profiles):
        checking = Checking(Alerts(Metrics()), Changes())
        try:
            await checking.require_loadable(samples, setup.catalog.code)
            found.append(Check("checks", "ok", f"Loaded {', '.join(sorted({check.name for _, check in samples}))}."))
        except UserError as error:
            found.append(Check("checks", "failed", str(error)))
        finally:
            await checking.close()
    return found


async def _judge(setup: Setup, name: str) -> list[Check]:
    """Each address and key by itself, with no cache, retry or fallback to hide a fault."""
    suffix = "" if name == DEFAULT or setup.embedded else f" {name}"
    no_balance = Check(
        f"balance{suffix}", "skipped", "No balance route is known, so nothing warns before the money ends."
    )
    if setup.embedded:
        return [Check("judge", "warning", "The embedded judge is for trying things out, not for training."), no_balance]
    try:
        setup.require_judge(name)
    except UserError as error:
        return [Check(f"judge{suffix}", "failed", str(error)), no_balance]
    options, checks, balances = setup.judges[name], [], []
    ways = list(itertools.product(options.api_base, enumerate(options.api_keys, 1)))
    for address, (number, key) in ways:
        alone: dict[str, object] = {"api_base": (address,), "api_keys": (key,), "fallback": None, "pooling": "rollout"}
        alone |= {"max_retries": 1, "validation_retries": 0}
        uncached = setup.with_settings(
            redis_url=None, reward_cache_file=None, reward_budget=None, reward_run_budget=None
        )
        where = f"{origin(address)}, key {number}: " if len(ways) > 1 else ""
        try:
            async with judging(
                replace(uncached, judges={name: options.model_copy(update=alone)}, sole_judge=name)
            ) as runtime:
                state, detail = await _one_call(runtime)
                if address == options.api_base[0] and (url := balance_url(options)):
                    state_of_balance, amount = await _balance(runtime.router.judges[name], url)
                    balances.append(Check(f"balance{suffix}", state_of_balance, where + amount))
        except UserError as error:
            state, detail = "failed", str(error)
        checks.append(Check(f"judge{suffix}", state, where + detail))
    return checks + (balances or [no_balance])


async def _one_call(runtime: Runtime) -> tuple[State, str]:
    selection = runtime.setup.selection(None, default_tasks.FIRST_PROFILE)
    assert selection.named
    row = KINDS[selection.named.kind].tools.samples(selection.named)[0]
    sample = cast(Rollout, selection.read(row, Reading()))
    context = "\n".join([sample.context.text] * (_USUAL_CONTEXT_CHARS // len(sample.context.text)))
    rollout = replace(sample, context=Text.of(context))
    started = time.monotonic()
    try:
        (outcome,) = await score_all(runtime, [Input(rollout)])
    except UserError as error:
        return "failed", str(error).replace(" with `reward-server doctor`", "").removesuffix(
            " Then run the command again."
        )
    if outcome.result.status != Status.SCORED:
        return "failed", outcome.result.detail or outcome.result.reason
    (verdict,) = outcome.verdicts
    said = f"{quoted(verdict.model or runtime.model)} gave a usable verdict in {time.monotonic() - started:.1f} s."
    if verdict.shortened:
        advice = "Raise its context, as with OLLAMA_CONTEXT_LENGTH, `llama-server -c` or `--max-model-len`."
        return "failed", f"{said} But it cuts or refuses a question of usual length. {advice}"
    if not any(verdict.grades):
        return "warning", f"{said} It missed three word-for-word matches, so try `calibrate`."
    return "ok", said


async def _balance(judge: Judge, url: str) -> tuple[State, str]:
    try:
        amounts = await fetch_balance([endpoint.backend for endpoint in judge.endpoints.all], url)
    except BalanceError as error:
        return "failed", f"Could not read it: {error}. Check JUDGE_BALANCE_URL."
    if amounts and max(amounts.values()) < judge.options.balance_low:
        return "warning", f"{in_words(amounts)}, under {judge.options.balance_low:g}. Top it up."
    return "ok", f"{in_words(amounts) or 'The key has no cap'}."


async def _cache(settings: Settings) -> Check:
    try:
        store = open_store(settings)
    except UserError as error:
        return Check("cache", "failed", str(error))
    if not store:
        return Check("cache", "ok", "In process. Set REDIS_URL or REWARD_CACHE_FILE to keep verdicts over a restart.")
    breaker = CircuitBreaker(store, Alerts(Metrics()))
    try:
        await breaker.check()
    except StoreError as error:
        return Check("cache", "failed", f"{store.name} takes no write ({error}). Start it, or mend its setting.")
    finally:
        await breaker.close()
    return Check("cache", "ok", f"{store.name} takes writes.")


async def _budgets(settings: Settings) -> list[Check]:
    total, per_run = settings.reward_budget, settings.reward_run_budget
    if total is None and per_run is None:
        return []
    try:
        if not (store := open_store(settings)):
            return [Check("budget", "warning", "A restart forgets the spend. Set REDIS_URL or REWARD_CACHE_FILE.")]
        ledger = Ledger(breaker := CircuitBreaker(store, Alerts(Metrics())))
        try:
            await ledger.sync()
        finally:
            await breaker.close()
    except (UserError, StoreError):
        return [Check("budget", "failed", "The ledger cannot be read, so nothing may be spent. Mend the cache.")]
    fullest = max(ledger.runs(), key=ledger.spent, default=None)
    used = [
        ("All runs have", ledger.spent(None), total),
        (f"The run {quoted(fullest)} has", ledger.spent(fullest), per_run if fullest else None),
    ]
    checks = [
        Check("budget", "ok" if spent < LOW_SHARE * limit else "warning", f"{who} spent {spent:.4g} of {limit:g}.")
        for who, spent, limit in used
        if limit is not None
    ]
    return checks or [Check("budget", "ok", "Nothing is spent yet.")]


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
