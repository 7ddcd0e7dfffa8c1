"""Builds the running parts from a config, and takes them down with nothing left unwritten."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import httpx
from cachetools import LRUCache

from reward_server.common.errors import UserError
from reward_server.common.tasks import Changes
from reward_server.core.types import EARNED, Origin
from reward_server.engine.checking import Checking, checks_of
from reward_server.engine.config import Config, runs_programs
from reward_server.engine.grading import Shared
from reward_server.engine.groups import Groups, GroupState
from reward_server.engine.job import Batch, Job, RequestOptions
from reward_server.engine.pipeline import Pipeline
from reward_server.engine.reloading import Reloaded, Snapshots, fingerprint, load_again
from reward_server.engine.replicas import Replicas
from reward_server.engine.second_opinion import SecondOpinion
from reward_server.engine.watching import Watcher
from reward_server.journal.lines import SECOND_OPINION
from reward_server.journal.retention import segment_bytes
from reward_server.journal.writer import Journal, JournalFile
from reward_server.judges.backend import Services
from reward_server.judges.budgets import Budgets
from reward_server.judges.judge import Judge, Router
from reward_server.judges.ledger import Ledger
from reward_server.oversight.keeping import tidy
from reward_server.oversight.opinions import Opinion
from reward_server.settings import Settings
from reward_server.state.breaker import CircuitBreaker
from reward_server.state.stores import RedisStore, SqliteStore, Store
from reward_server.telemetry.alerts import Alert, Alerts
from reward_server.telemetry.metrics import Metrics
from reward_server.telemetry.rewards import Health, RewardMetrics
from reward_server.telemetry.sinks import configured_sinks

log = logging.getLogger(__name__)


_WATCH_SECONDS = 0.5
_KNOWN_REQUESTS = 65_536


class Runtime:
    """The judges, the pipeline, and all that hears of a scored batch."""

    def __init__(self, config: Config, router: Router, journal: Journal | None, lanes: Sequence[str | None]) -> None:
        self.router, self._journal, self._lanes = router, journal, lanes
        services = router.services
        self.metrics, self.alerts, self.budgets = services.metrics, services.alerts, services.budgets
        self.snapshots, self._reloading = Snapshots(config), asyncio.Lock()
        self.reward_metrics = RewardMetrics(self.metrics)
        self.groups = Groups(self.alerts, lambda old: self.reward_metrics.count_group(old.group, old.rewards))
        self.shared = Shared(router, Checking(self.alerts, services.changes), self.groups)
        self.pipeline = Pipeline(self.shared)
        self.health = Health(self.metrics, self.alerts)
        self.watcher = Watcher(services, self.shared.background, config.settings.reward_drift_alerts)
        self._recorded: LRUCache[int, bool] = LRUCache(_KNOWN_REQUESTS)
        self.second_opinion = SecondOpinion(self.pipeline, self.shared, self._hear)
        self.replicas: Replicas | None = None

    @property
    def config(self) -> Config:
        """The config as it was last loaded."""
        return self.snapshots.newest

    @property
    def judge(self) -> Judge | None:
        """The judge that the default profiles ask, if there is one."""
        judges = {name: judge for name, judge in self.router.judges.items() if not judge.is_sandbox}
        return judges.get(self.config.sole_judge or "") or next(iter(judges.values()), None)

    @property
    def model(self) -> str:
        """That judge's model, for reports."""
        return self.judge.model if self.judge else "none"

    @property
    def may_be_holding(self) -> bool:
        """Whether a group may be waiting for members, here or on a replica."""
        return self.groups.is_holding or bool(self.replicas and self.replicas.roster.others)

    @contextlib.contextmanager
    def job(
        self, options: RequestOptions, deadline: float, lane: str | None = None, key: str | None = None
    ) -> Iterator[Job]:
        """A request's snapshot of the config. Raises UserError for an unknown profile."""
        origin = Origin(lane or Origin().lane, options.run, options.step)
        with self.snapshots.held(origin) as held:
            config = held if options.profile is None or options.profile in held.catalog.profiles else self.config
            waits = (options.on_outage or config.settings.reward_on_outage) == "wait"
            yield Job(config, config.selection(lane, options.profile), origin, deadline, waits, options.group_size, key)

    async def score(self, rows: Iterable[Any], job: Job, admit: Callable[[bool], None] | None = None) -> Batch:
        """As `Pipeline.score`, with the help of any replicas."""
        return await (self.replicas.relay if self.replicas else self.pipeline).score(rows, job, admit)

    async def require_checks(self, config: Config) -> None:
        """Raises UserError unless every check that a request could reach can be imported, and any code can be run."""
        profiles = [profile for lane in self._lanes for profile in config.selection(lane).reachable()]
        profiles += config.catalog.own if self.router.services.serving else []
        await self.shared.checking.require_loadable(checks_of(profiles), config.catalog.code)
        if runs_programs(profiles):
            config.require_packages(profiles)
            await self.router.open_sandbox(config.sandbox)

    async def reload(self, alone: bool = False) -> Reloaded:
        """Takes up changed files, as the replicas then do. Raises UserError if one is broken, and changes nothing."""
        async with self._reloading:
            found = await asyncio.to_thread(load_again, self.config, self._lanes)
            await self.require_checks(found.config)
            self.shared.checking.retire(self.config.catalog.code)
            self.router.update(found.config.judges)
            self.snapshots.replace(found.config)
            self.budgets.set_limits(found.config.settings.reward_budget, found.config.settings.reward_run_budget)
        self.alerts.resolve(Alert.RELOAD_FAILED)
        later = f" These need a restart: {', '.join(found.needs_restart)}." if found.needs_restart else ""
        log.warning("Reloaded. Changed: %s.%s", ", ".join(found.changed) or "nothing", later)
        if self._journal and found.changed:
            self._journal.note("reload", {"changed": found.changed})
        if self.replicas and not alone and (behind := await self.replicas.reloads.lead()):
            log.error("These replicas have not taken up the same files: %s. Read their logs.", ", ".join(behind))
            return found._replace(left_behind=behind)
        return found

    async def reload_or_alert(self, alone: bool = False) -> None:
        """A reload that no caller is waiting for."""
        try:
            await self.reload(alone)
        except UserError as error:
            log.error("%s", error)
            self.alerts.fire(Alert.RELOAD_FAILED, f"{error} The earlier files stay in effect.")

    async def watch(self) -> None:
        """Reloads whenever the files have changed and then stayed as they are for a moment."""
        loaded = last = await asyncio.to_thread(fingerprint, self.config)
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            before, last = last, await asyncio.to_thread(fingerprint, self.config)
            if last == before != loaded:
                loaded = last
                await self.reload_or_alert()

    def record(self, job: Job, batch: Batch, seconds: float | None) -> None:
        """Counts and journals a batch that its caller has got. A piece that was part of a request has no `seconds`."""
        origin, settings, now = job.origin, self.config.settings, time.time()
        outcomes = [outcome for slot, outcome in enumerate(batch.outcomes) if slot not in batch.repeats]
        if seconds is not None:
            self.reward_metrics.count_request(origin, batch.status, seconds)
        self.reward_metrics.observe(origin, outcomes)
        self._count_groups(batch)
        self.health.observe(origin, outcomes)
        if self._is_retry(job, batch):
            return
        if self._journal:
            self._journal.submit(origin, outcomes, now)
        if self.router.services.serving and (settings.reward_drift_alerts or settings.second_opinion):
            (self.replicas.drift if self.replicas else self.watcher).observe([(now, origin, one) for one in outcomes])
            self.second_opinion.offer(self.config, origin, outcomes, now)

    def _is_retry(self, job: Job, batch: Batch) -> bool:
        """A request that came again with its key, and got the same, would make its step look like a resumed one."""
        if job.key is None:
            return False
        said = (
            (one.case and one.case.rollout.response, one.result.status, one.result.reward) for one in batch.outcomes
        )
        is_known = (name := hash((job.key, job.origin, *said))) in self._recorded
        self._recorded[name] = True
        return is_known

    def _count_groups(self, batch: Batch) -> None:
        """A group that comes one rollout at a time is counted when the registry forgets it."""
        earned: defaultdict[GroupState, list[float]] = defaultdict(list)
        for slot, (state, outcome) in enumerate(zip(batch.groups, batch.outcomes, strict=True)):
            if state and outcome.is_for_training and outcome.result.status in EARNED and slot not in batch.repeats:
                earned[state].append(outcome.result.reward)
        for state, own in earned.items():
            if len(own) > 1:
                self.reward_metrics.count_group(state.group, own)
            else:
                state.rewards = (min(both), max(both)) if len(both := (*state.rewards, *own)) > 1 else both

    def _hear(self, opinion: Opinion) -> None:
        self.metrics.over_credit.labels("credited").inc(opinion.credited)
        self.metrics.over_credit.labels("denied").inc(opinion.denied)
        (self.replicas.drift if self.replicas else self.watcher).hear(opinion)
        if self._journal:
            self._journal.note(SECOND_OPINION, opinion.model_dump())


def open_store(settings: Settings) -> Store | None:
    """Redis or the cache file, if either is set. Raises UserError."""
    if settings.redis_url:
        if settings.reward_cache_file:
            log.warning("REDIS_URL and REWARD_CACHE_FILE are both set. Redis is used, and the file is not.")
        return RedisStore(settings.redis_url)
    return SqliteStore(settings.reward_cache_file) if settings.reward_cache_file else None


@contextlib.asynccontextmanager
async def running(config: Config, live: bool = False, lanes: Sequence[str | None] = (None,)) -> AsyncIterator[Runtime]:
    """Starts a runtime. Only a `live` one, which a run may train on, sends alerts, journals and heeds replicas."""
    for lane in lanes:
        config.require_judges(config.selection(lane))
    settings, metrics = config.settings, Metrics()
    async with contextlib.AsyncExitStack() as stack:
        sinks = configured_sinks(settings, await stack.enter_async_context(httpx.AsyncClient())) if live else []
        alerts = Alerts(metrics, sinks)
        store = open_store(settings)
        breaker = CircuitBreaker(store, alerts) if store else None
        if breaker:
            stack.push_async_callback(breaker.close)
        stack.push_async_callback(alerts.close)
        budgets = Budgets(Ledger(breaker), metrics, alerts, changes := Changes())
        stack.push_async_callback(budgets.close)
        await budgets.open(settings.reward_budget, settings.reward_run_budget)
        router = Router(config.judges, Services(metrics, alerts, changes, budgets, breaker, live))
        stack.push_async_callback(router.close)
        journal = None
        if live and (folder := settings.reward_journal):
            limit = settings.reward_journal_max_bytes
            file = JournalFile(folder, segment_bytes(limit))
            journal = Journal(file, metrics, alerts, partial(tidy, folder, limit))
            stack.push_async_callback(journal.close)
        runtime = Runtime(config, router, journal, lanes)
        stack.callback(runtime.health.close)
        stack.callback(runtime.groups.close)
        stack.push_async_callback(runtime.shared.checking.close)
        stack.push_async_callback(runtime.shared.background.stop)
        await runtime.require_checks(config)
        if live and breaker and breaker.store.is_remote and any(lanes):
            runtime.replicas = Replicas(runtime, breaker)
            stack.push_async_callback(runtime.replicas.leave)
            await runtime.replicas.join()
        yield runtime
