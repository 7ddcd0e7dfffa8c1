"""`doctor`: one real try of everything that a run depends on."""

import contextlib
import itertools
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

import httpx

from reward_server.common.errors import UserError, quoted
from reward_server.common.tasks import Changes
from reward_server.common.urls import origin
from reward_server.core.faults import Fault
from reward_server.core.profile import Api, Profile
from reward_server.core.rows import Reading
from reward_server.core.types import Rollout, Status, Text
from reward_server.engine.checking import Checking, checks_of
from reward_server.engine.config import Config, runs_programs
from reward_server.engine.runtime import Runtime, open_store
from reward_server.journal.writer import JournalFile
from reward_server.judges.balance import BalanceError, balance_url, fetch_balance, in_words
from reward_server.judges.budgets import LOW_SHARE
from reward_server.judges.judge import Judge
from reward_server.judges.ledger import Ledger
from reward_server.judges.options import DEFAULT
from reward_server.profiles.selection import Selection
from reward_server.rewards import KINDS, default_tasks
from reward_server.settings import Settings
from reward_server.state.breaker import CircuitBreaker, StoreError
from reward_server.telemetry.alerts import Alerts, DeliveryError, Notice
from reward_server.telemetry.metrics import Metrics
from reward_server.telemetry.sinks import configured_sinks
from reward_server.workbench import priming
from reward_server.workbench.inputs import Input
from reward_server.workbench.judging import judging, score_all
from reward_server.workbench.rehearsal import Rehearsal

# A tiny call can succeed on an empty account.
_USUAL_CONTEXT_CHARS = 15_000


Severity = Literal["ok", "warning", "failed", "skipped"]
_NO_BALANCE = "No balance route is known, so nothing warns before the money ends."
_ALONE = {"fallback": None, "pooling": "rollout", "max_retries": 1, "validation_retries": 0}


class Diagnosis(NamedTuple):
    """One line of the report."""

    name: str
    state: Severity
    detail: str


async def diagnose(config: Config, path: Path | None, test_alert: bool) -> dict[str, Any]:
    """A diagnosis of each part, whether or not an earlier one fails, and of a data set by source."""
    in_use = config.selection().in_use()
    lanes = [profile for lane in config.settings.lanes for profile in config.selection(lane).in_use()]
    names = dict.fromkeys([*config.judges, *config.judges_of(*in_use, *lanes)])
    judges = [found for name in names for found in await _judge(config, name, [*in_use, *lanes])]
    checks = [
        Diagnosis("settings", "ok", f"Profiles: {', '.join(f'{one.name} ({one.about})' for one in in_use)}."),
        *(judges or [Diagnosis("judge", "skipped", "No profile in use needs one.")]),
        *await _checks(config),
        *await _sandbox(config, [*in_use, *lanes, *config.catalog.own]),
        *await _store(config.settings),
        _journal(config.settings),
        *[found async for found in _alerts(config.settings, test_alert)],
    ]
    if not path:
        return {"checks": [check._asdict() for check in checks]}
    has_judges = not any(one.state == "failed" for one in judges if one.name.startswith("judge"))
    rows, sources = await _rows(config, path, has_judges)
    return {"checks": [check._asdict() for check in (*checks, rows)], "sources": sources}


async def _rows(config: Config, path: Path, has_judges: bool) -> tuple[Diagnosis, list[dict[str, Any]]]:
    try:
        sources = await Rehearsal(config, path).report(has_judges)
    except UserError as error:
        return Diagnosis("rows", "failed", str(error)), []
    rows, unusable, failed = (sum(source[name] for source in sources) for name in ("rows", "unusable", "failed"))
    detail = f"Rows read: {rows:,}. Unusable: {unusable:,}. Wrongly graded when tried: {failed:,}."
    detail += "" if has_judges else " No judge was tried on them."
    return Diagnosis("rows", "failed" if unusable or failed else "ok", detail), sources


async def _checks(config: Config) -> list[Diagnosis]:
    """Imports each check, as a server does at its start, and repeats what loading a profile warns of."""
    reachable = (profile for lane in config.settings.lanes for profile in config.selection(lane).reachable())
    profiles = list({profile.name: profile for profile in (*config.catalog.own, *reachable)}.values())
    found = [Diagnosis("profiles", "warning", f"{p.name}: {text}") for p in profiles for text in p.warnings()]
    if samples := checks_of(profiles):
        checking = Checking(Alerts(Metrics()), Changes())
        try:
            await checking.require_loadable(samples, config.catalog.code)
            found.append(Diagnosis("checks", "ok", f"Loaded {', '.join(sorted({one.name for _, one in samples}))}."))
        except UserError as error:
            found.append(Diagnosis("checks", "failed", str(error)))
        finally:
            await checking.close()
    return found


async def _sandbox(config: Config, profiles: list[Profile]) -> list[Diagnosis]:
    if not runs_programs(profiles):
        return []
    try:
        config.require_packages(profiles)
        async with judging(config.with_settings(redis_url=None, reward_cache_file=None), False) as runtime:
            await runtime.router.open_sandbox(config.sandbox)
            state, detail = await _probe(runtime, config.sandbox.name)
    except UserError as error:
        return [Diagnosis("sandbox", "failed", str(error))]
    return [Diagnosis("sandbox", state, f"{config.sandbox.model}: {detail}")]


async def _judge(config: Config, name: str, in_use: list[Profile]) -> list[Diagnosis]:
    """Tries each address and key by itself, with no cache, retry or fallback to hide a fault."""
    suffix = "" if name == DEFAULT or config.embedded else f" {name}"
    of_judge, of_balance = partial(Diagnosis, f"judge{suffix}"), partial(Diagnosis, f"balance{suffix}")
    no_balance = of_balance("skipped", _NO_BALANCE)
    if config.embedded:
        return [of_judge("warning", "The embedded judge is for trying things out, not for training."), no_balance]
    try:
        config.require_judge(name)
    except UserError as error:
        return [of_judge("failed", str(error)), no_balance]
    options, found, balances, primings = config.judges[name], [], [], []
    uncached = config.with_settings(redis_url=None, reward_cache_file=None, reward_budget=None, reward_run_budget=None)
    asking = [one for whole in in_use for one in whole.with_parts() if one.api and name in config.judges_of(one)]
    # A judge that was trained for one prompt of its own may be able to answer no other.
    own = asking[0] if asking and not any(one.prompt for one in asking) else None
    ways = list(itertools.product(options.api_base, enumerate(options.api_keys, 1)))
    for address, (number, key) in ways:
        alone = options.model_copy(update={**_ALONE, "api_base": (address,), "api_keys": (key,)})
        where = f"{origin(address)}, key {number}: " if len(ways) > 1 else ""
        own_config = replace(uncached, judges={name: alone}, sole_judge=name)
        try:
            async with judging(own_config, False) as runtime:
                state, detail = await (_one_call(runtime, own) if options.api == Api.CHAT else _probe(runtime, name))
                if address == options.api_base[0] and (url := balance_url(options)):
                    state_of_balance, amount = await _balance(runtime.router.judges[name], url)
                    balances.append(of_balance(state_of_balance, where + amount))
        except UserError as error:
            state, detail = "failed", str(error)
        found.append(of_judge(state, where + detail))
        if options.primes and state != "failed" and number == 1:
            state, detail = await _priming(own_config)
            primings.append(Diagnosis(f"priming{suffix}", state, where + detail))
    return found + primings + (balances or [no_balance])


async def _priming(config: Config) -> tuple[Severity, str]:
    try:
        pays, detail = await priming.measure(config, _sample(config, None))
    except Fault as fault:
        return "warning", f"It could not be measured. {fault}"
    return "ok" if pays else "warning", detail


def _sample(config: Config, own: Profile | None) -> Rollout:
    """A rollout of usual length, under this profile or else the default one."""
    selection = Selection(config.catalog, named=own) if own else config.selection(None, default_tasks.FIRST_PROFILE)
    assert selection.named
    row = KINDS[selection.named.kind].tools.samples(selection.named)[0]
    rollout = cast(Rollout, selection.read(row, Reading()))
    if text := rollout.context.text:
        rollout = replace(rollout, context=Text.of("\n".join([text] * (_USUAL_CONTEXT_CHARS // len(text)))))
    return rollout


async def _one_call(runtime: Runtime, own: Profile | None) -> tuple[Severity, str]:
    rollout, started = _sample(runtime.config, own), time.monotonic()
    try:
        (outcome,) = await score_all(runtime, [Input(rollout)])
    except UserError as error:
        said = str(error).removesuffix(" Then run the command again.")
        return "failed", said.replace(" with `reward-server doctor`", "")
    if outcome.result.status != Status.SCORED:
        return "failed", outcome.result.detail or outcome.result.reason
    verdict = outcome.verdicts[0]
    said = f"{quoted(verdict.model or runtime.model)} gave a usable verdict in {time.monotonic() - started:.1f} s."
    if verdict.shortened:
        advice = "Raise its context, as with OLLAMA_CONTEXT_LENGTH, `llama-server -c` or `--max-model-len`."
        return "failed", f"{said} But it cuts or refuses a question of usual length. {advice}"
    if not (own or any(verdict.grades)):
        return "warning", f"{said} It missed three word-for-word matches, so try `calibrate`."
    return "ok", said


async def _probe(runtime: Runtime, name: str) -> tuple[Severity, str]:
    """For a judge that takes no question in words."""
    (endpoint,), started = runtime.router.judges[name].endpoints.all, time.monotonic()
    try:
        await endpoint.backend.probe()
    except Fault as fault:
        return "failed", f"{fault} Check its address, and that it is running."
    return "ok", f"It answered in {time.monotonic() - started:.1f} s."


async def _balance(judge: Judge, url: str) -> tuple[Severity, str]:
    try:
        amounts = await fetch_balance([endpoint.backend for endpoint in judge.endpoints.all], url)
    except BalanceError as error:
        return "failed", f"Could not read it: {error}. Check JUDGE_BALANCE_URL."
    if amounts and max(amounts.values()) < judge.options.balance_low:
        return "warning", f"{in_words(amounts)}, under {judge.options.balance_low:g}. Top it up."
    return "ok", f"{in_words(amounts) or 'The key has no cap'}."


async def _store(settings: Settings) -> list[Diagnosis]:
    """The cache, and the ledger if there is a budget."""
    ledger, is_broken = None, False
    cache = Diagnosis("cache", "ok", "In process. Set REDIS_URL or REWARD_CACHE_FILE to keep verdicts over a restart.")
    try:
        if store := open_store(settings):
            breaker = CircuitBreaker(store, Alerts(Metrics()))
            try:
                await breaker.check()
                await (ledger := Ledger(breaker)).sync()
                cache = Diagnosis("cache", "ok", f"{store.name} takes writes.")
            except StoreError as error:
                raise UserError(f"{store.name} takes no write ({error}). Start it, or mend its setting.") from None
            finally:
                await breaker.close()
    except UserError as error:
        cache, is_broken = Diagnosis("cache", "failed", str(error)), True
    if settings.reward_budget is None and settings.reward_run_budget is None:
        return [cache]
    return [cache, *(Diagnosis("budget", *found) for found in _budgets(settings, ledger, is_broken))]


def _budgets(settings: Settings, ledger: Ledger | None, is_broken: bool) -> list[tuple[Severity, str]]:
    if is_broken:
        return [("failed", "The ledger's store is failing, so nothing may be spent. Mend the cache.")]
    if not ledger:
        return [("warning", "A restart forgets the spend. Set REDIS_URL or REWARD_CACHE_FILE.")]
    used = [("All runs have", ledger.spent(None), settings.reward_budget)]
    if fullest := max(ledger.runs(), key=ledger.spent, default=None):
        used.append((f"The run {quoted(fullest)} has", ledger.spent(fullest), settings.reward_run_budget))
    return [
        ("ok" if spent < LOW_SHARE * limit else "warning", f"{who} spent {spent:.4g} of {limit:g}.")
        for who, spent, limit in used
        if limit is not None
    ] or [("ok", "Nothing is spent yet.")]


def _journal(settings: Settings) -> Diagnosis:
    if not settings.reward_journal:
        return Diagnosis("journal", "skipped", "REWARD_JOURNAL is unset. `audit` and `replay` need a journal.")
    try:
        with contextlib.closing(JournalFile(settings.reward_journal)):
            return Diagnosis("journal", "ok", f"{settings.reward_journal} takes writes.")
    except UserError as error:
        return Diagnosis("journal", "failed", str(error))


async def _alerts(settings: Settings, send: bool) -> AsyncIterator[Diagnosis]:
    async with httpx.AsyncClient() as http:
        if not (sinks := configured_sinks(settings, http)):
            advice = "Alerts reach only the log and the metrics. Set REWARD_ALERT_WEBHOOK_URL."
            yield Diagnosis("alerts", "failed" if send else "warning", advice)
        for sink in sinks:
            if not send:
                yield Diagnosis("alerts", "skipped", f"Pass --test-alert to try {sink.name}.")
                continue
            try:
                await sink.send(Notice("test", "reward-server test: alerts reach you here. Nothing to do."))
                yield Diagnosis("alerts", "ok", f"Sent to {sink.name}.")
            except DeliveryError as error:
                yield Diagnosis("alerts", "failed", f"Could not deliver to {sink.name}: {error}.")
