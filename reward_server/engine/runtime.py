"""Builds the running parts from a setup, and takes them down with nothing left unwritten."""

import contextlib
import logging
from collections.abc import AsyncIterator, Iterator, Sequence

import httpx

from reward_server.core.types import Origin
from reward_server.engine.job import Batch, Job, Options
from reward_server.engine.pipeline import Pipeline
from reward_server.engine.setup import Setup
from reward_server.journal.writer import Journal, JournalFile
from reward_server.judges.cache.breaker import Breaker
from reward_server.judges.cache.stores import RedisStore, SqliteStore, Store
from reward_server.judges.judge import Judge
from reward_server.judges.router import Router
from reward_server.judges.surroundings import Surroundings
from reward_server.settings import Settings
from reward_server.telemetry.alerts import Alerts
from reward_server.telemetry.health import Health
from reward_server.telemetry.metrics import Metrics
from reward_server.telemetry.rewards import RewardMetrics
from reward_server.telemetry.sinks import configured_sinks

log = logging.getLogger(__name__)


class Runtime:
    """The judges, the pipeline, and all that hears of a scored batch."""

    def __init__(self, setup: Setup, router: Router, journal: Journal | None) -> None:
        self.setup, self.router, self._journal = setup, router, journal
        self.metrics, self.alerts = router.around.metrics, router.around.alerts
        self.pipeline = Pipeline(router)
        self.reward_metrics = RewardMetrics(self.metrics)
        self.health = Health(self.metrics, self.alerts)

    @property
    def judge(self) -> Judge | None:
        """The judge that the default profiles ask, if there is one."""
        judges = self.router.judges
        return judges.get(self.setup.sole_judge or "") or next(iter(judges.values()), None)

    @property
    def model(self) -> str:
        """That judge's model, for reports."""
        return self.judge.model if self.judge else "none"

    @contextlib.contextmanager
    def job(self, options: Options, deadline: float, lane: str | None = None) -> Iterator[Job]:
        """A request's snapshot of the setup. Raises UserError for an unknown profile."""
        setup, origin = self.setup, Origin(lane or Origin().lane, options.run, options.step)
        waits = (options.on_outage or setup.settings.reward_on_outage) == "wait"
        yield Job(setup, setup.selection(lane, options.profile), origin, deadline, waits, options.group_size)

    def record(self, origin: Origin, batch: Batch, seconds: float) -> None:
        """Counts and journals a batch that its caller has got."""
        self.reward_metrics.observe(origin, batch.status, batch.outcomes, seconds)
        self.health.observe(origin, batch.outcomes)
        if self._journal:
            self._journal.submit(origin, batch.outcomes)


def open_store(settings: Settings) -> Store | None:
    """Redis or the cache file, if either is set. Raises UserError."""
    if settings.redis_url:
        if settings.reward_cache_file:
            log.warning("REDIS_URL and REWARD_CACHE_FILE are both set. Redis is used, and the file is not.")
        return RedisStore(settings.redis_url)
    return SqliteStore(settings.reward_cache_file) if settings.reward_cache_file else None


@contextlib.asynccontextmanager
async def running(setup: Setup, live: bool = False, lanes: Sequence[str | None] = (None,)) -> AsyncIterator[Runtime]:
    """Only a `live` runtime, which a run may train on, sends alerts, keeps the journal and heeds its replicas."""
    for lane in lanes:
        setup.require_judges(setup.selection(lane))
    settings, metrics = setup.settings, Metrics()
    async with contextlib.AsyncExitStack() as stack:
        sinks = configured_sinks(settings, await stack.enter_async_context(httpx.AsyncClient())) if live else []
        alerts = Alerts(metrics, sinks)
        store = open_store(settings)
        breaker = Breaker(store, alerts) if store else None
        if breaker:
            stack.push_async_callback(breaker.close)
        stack.push_async_callback(alerts.close)
        router = Router(setup.judges, Surroundings(metrics, alerts, breaker, live))
        stack.push_async_callback(router.close)
        journal = None
        if live and settings.reward_journal:
            journal = Journal(JournalFile(settings.reward_journal), metrics, alerts)
            stack.push_async_callback(journal.close)
        runtime = Runtime(setup, router, journal)
        stack.callback(runtime.health.close)
        stack.push_async_callback(runtime.pipeline.workers.close)
        yield runtime
