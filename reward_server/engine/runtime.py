"""Builds the running parts from the settings, and takes them down with nothing left unwritten."""

import contextlib
import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial

import httpx

from reward_server.common.errors import UserError
from reward_server.common.limits import raise_open_file_limit
from reward_server.common.tasks import Background
from reward_server.common.urls import origin
from reward_server.core.rows import RolloutReader
from reward_server.engine.pipeline import Pipeline
from reward_server.judges import embedded
from reward_server.judges.cache.breaker import Breaker
from reward_server.judges.cache.stores import RedisStore, SqliteStore, Store
from reward_server.judges.cache.verdicts import VerdictCache
from reward_server.judges.client.endpoint import Endpoint
from reward_server.judges.client.inquiry import ApiJudge
from reward_server.judges.client.probe import probe
from reward_server.judges.client.usage import Usage
from reward_server.judges.health.balance import Balance
from reward_server.judges.health.limiter import Limiter
from reward_server.judges.health.replicas import Replicas
from reward_server.judges.health.watchdog import Watchdog
from reward_server.judges.judge import Judge, Source
from reward_server.settings import Settings, Setup
from reward_server.telemetry.alerts import Alerts
from reward_server.telemetry.metrics import Metrics
from reward_server.telemetry.sinks import configured_sinks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Runtime:
    setup: Setup
    pipeline: Pipeline
    metrics: Metrics
    alerts: Alerts
    cache: VerdictCache
    watchdog: Watchdog
    balance: Balance
    usage: Usage

    @property
    def judge_name(self) -> str:
        return embedded.NAME if self.setup.embedded else self.setup.settings.judge_model

    @property
    def judge_origin(self) -> str | None:
        return None if self.setup.embedded else origin(self.setup.settings.judge_api_base or "")


def rollout_reader(settings: Settings) -> RolloutReader:
    return RolloutReader(settings.reward_max_chars, settings.reward_max_items)


def require_judge(setup: Setup) -> None:
    """There is no silent default: a job that lost its environment must not train on the embedded judge."""
    missing = [name.upper() for name in ("judge_api_base", "judge_model") if not getattr(setup.settings, name)]
    if missing and not setup.embedded:
        raise UserError(
            f"Set {' and '.join(missing)} for an OpenAI-compatible judge, and JUDGE_API_KEY if it needs a key. "
            "To try the service without one, pass `--judge embedded`."
        )


def open_store(settings: Settings) -> Store | None:
    if settings.redis_url:
        if settings.reward_cache_file:
            log.warning("REDIS_URL and REWARD_CACHE_FILE are both set. Redis is used, and the file is not.")
        return RedisStore(settings.redis_url)
    return SqliteStore(settings.reward_cache_file) if settings.reward_cache_file else None


@contextlib.asynccontextmanager
async def running(setup: Setup, serving: bool = False) -> AsyncIterator[Runtime]:
    """Only a server sends alerts, polls the balance, and tells its replicas of an outage."""
    require_judge(setup)
    settings, metrics, background = setup.settings, Metrics(), Background()
    raise_open_file_limit()
    async with contextlib.AsyncExitStack() as stack:
        sinks = configured_sinks(settings, await stack.enter_async_context(httpx.AsyncClient())) if serving else []
        alerts = Alerts(metrics, sinks)
        store = open_store(settings)
        breaker = Breaker(store, alerts) if store else None
        if breaker:
            stack.push_async_callback(breaker.close)
        stack.push_async_callback(alerts.close)
        cache = VerdictCache(settings, metrics, breaker)
        stack.push_async_callback(cache.close)

        replicas = None
        if serving and not setup.embedded and breaker and isinstance(store, RedisStore):
            replicas = Replicas(settings, store, breaker)
        limiter, usage = Limiter(settings.judge_max_concurrent), Usage(settings, metrics)
        for kind in ("limit", "active", "queued"):
            metrics.concurrency.labels(kind).set_function(partial(getattr, limiter, kind))
        watchdog, balance = Watchdog(settings, limiter, metrics, alerts, replicas), Balance(settings, metrics, alerts)

        source: Source = embedded.verdict
        address = f"{embedded.NAME}:{embedded.VERSION}"
        if not setup.embedded:
            endpoint = Endpoint(settings, metrics, usage)
            stack.push_async_callback(endpoint.close)
            prompts = {prompt.label: prompt for prompt in setup.prompts.values()}
            source = ApiJudge(settings, prompts, endpoint, limiter, watchdog, balance, metrics).verdict
            address = endpoint.url
            background.start(watchdog.watch(partial(probe, endpoint)))
            if serving:
                background.start(balance.watch(endpoint))
            if replicas:
                background.start(replicas.follow(watchdog.heard_from_replicas))
        stack.push_async_callback(background.stop)
        judge = Judge(source, address, settings, cache, metrics)
        stack.push_async_callback(judge.close)
        pipeline = Pipeline(judge, watchdog, settings.reward_max_bullets)
        yield Runtime(setup, pipeline, metrics, alerts, cache, watchdog, balance, usage)
