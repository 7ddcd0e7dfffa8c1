"""The ways to one judge, each an address with a key. The judge is in an outage only when all of them are."""

import asyncio
import logging
import time
from collections.abc import Hashable
from functools import partial
from typing import Any

from cachetools import TTLCache

from reward_server.common.tasks import Background
from reward_server.common.urls import origin
from reward_server.core.faults import Kind
from reward_server.judges.client.endpoint import Endpoint
from reward_server.judges.client.usage import Usage
from reward_server.judges.health.balance import Balance
from reward_server.judges.health.limiter import Limiter
from reward_server.judges.health.replicas import Replicas
from reward_server.judges.health.stragglers import Stragglers
from reward_server.judges.health.watchdog import State, Watchdog
from reward_server.judges.options import JudgeOptions
from reward_server.judges.surroundings import Surroundings
from reward_server.telemetry.alerts import Alert, Topic, first_hit

log = logging.getLogger(__name__)

_CAUSES = {
    Alert.OUT_OF_FUNDS: "The judge's account is out of funds. Top it up.",
    Alert.REJECTED: "The judge rejects every call. Check JUDGE_API_KEY, JUDGE_MODEL and JUDGE_API_BASE with "
    "`reward-server doctor`, and the account's standing and region.",
    Alert.UNAVAILABLE: "The judge keeps failing or throttling, with no success. "
    "Check the provider's status and the network.",
}
_TOO_SLOW = (
    "The judge answers no call within JUDGE_REQUEST_TIMEOUT. "
    "Raise that if the judge is slow, as on a CPU, or else check the provider's status."
)
# A command whose judge has never answered should say so soon.
_COMMANDS_PATIENCE_SECONDS = 2.0
_LEAST_SILENCE_SECONDS = 1.0
_STICKY_SECONDS = 60.0
_STICKY_TOPICS = 50_000


class Route:
    """One address with one key: its client, its limit and its health."""

    def __init__(self, routes: "Routes", name: str, address: str, key: str) -> None:
        options, around = routes.options, routes.around
        self.name, self.address = name, address
        self.endpoint = Endpoint(options, address, key, routes.metrics, routes.usage)
        self.limiter = Limiter(options.max_concurrent, options.request_timeout)
        self.watchdog = Watchdog(
            self.endpoint.probe,
            partial(routes.moved, self),
            options.probe_interval,
            options.unavailable_after,
            None if around.serving else _COMMANDS_PATIENCE_SECONDS,
        )
        self.replicas = None
        if around.serving and around.breaker and around.breaker.store.is_remote:
            self.replicas = Replicas(around.breaker, address, key, options.probe_interval)

    @property
    def load(self) -> float:
        """With one more call, over what it can take."""
        return (self.limiter.active + self.limiter.queued + 1) / self.limiter.limit

    @property
    def silence(self) -> float:
        """The seconds for which it has answered neither a probe nor anything else."""
        return min(self.watchdog.silence, max(0.0, asyncio.get_running_loop().time() - self.endpoint.probe_held_until))

    @property
    def trouble(self) -> str:
        """The cause of its outage, and the remedy."""
        outage, fault = self.watchdog.outage or Alert.UNAVAILABLE, self.watchdog.last_fault
        return _TOO_SLOW if outage is Alert.UNAVAILABLE and fault and fault.kind is Kind.TIMEOUT else _CAUSES[outage]


class Routes:
    """Picks a route for each call, and turns the routes' states into the judge's alerts."""

    def __init__(self, options: JudgeOptions, around: Surroundings, usage: Usage) -> None:
        self.options, self.around, self.usage = options, around, usage
        self.metrics = around.metrics.of_judge(options.name)
        self.all: list[Route] = []
        for address in options.api_base:
            for number, key in enumerate(options.api_keys, 1):
                name = origin(address) + f" with key {number}" * (len(options.api_keys) > 1)
                twins = sum(route.name.startswith(name) for route in self.all)
                self.all.append(Route(self, f"{name} ({twins + 1})" if twins else name, address, key))
        self.outage: Alert | None = None
        self.alerts = Topic(around.alerts, options.subject, options.advises)
        self.balance = Balance(options, self.metrics, self.alerts)
        self.stragglers = Stragglers(options.hedge)
        self._alerting: Alert | None = None
        self._sticky: TTLCache[Hashable, Route] = TTLCache(_STICKY_TOPICS, _STICKY_SECONDS, time.monotonic)
        self._background = Background()
        for route in self.all:
            self._background.keep(route.watchdog.watch)
            if route.replicas:
                self._background.keep(partial(route.replicas.follow, route.watchdog))
        if around.serving:
            self._background.keep(partial(self.balance.watch, [route.endpoint for route in self.all]))

    @property
    def works(self) -> bool:
        """Whether calls are expected to succeed on some route."""
        return any(route.watchdog.works for route in self.all)

    @property
    def silent(self) -> bool:
        """Whether a probe has failed on every route, with no success since."""
        return not any(route.watchdog.works or route.watchdog.failing_since is None for route in self.all)

    @property
    def trouble(self) -> str:
        """The cause of the outage, and the remedy."""
        return self.all[0].trouble

    def pick(self, topic: Hashable) -> Route:
        """The least loaded route. A topic stays on its route, for the prefix cache, unless that is far busier."""
        if len(self.all) == 1:
            return self.all[0]
        usable = [route for route in self.all if route.watchdog.works]
        best = min(usable or self.all, key=lambda route: (bool(route.watchdog.outage), route.load))
        usual = self._sticky.get(topic)
        if usual and usual in usable and usual.load <= 2 * best.load + 2:
            return usual
        self._sticky[topic] = best
        return best

    def check_on(self, patience: float) -> None:
        """For a request that has waited so long. An address that is silent as long again loses its calls."""
        silent = [route for route in self.all if route.silence >= max(patience, _LEAST_SILENCE_SECONDS)]
        has_other = any(route.watchdog.works and route.silence < patience / 2 for route in self.all)
        for route in self.all:
            route.watchdog.check_on(patience / 2)
            if route in silent and has_other and route.watchdog.works:
                route.watchdog.give_up()
                route.limiter.time_out_all()

    def moved(self, route: Route) -> None:
        """Hears from a route's watchdog."""
        watchdog = route.watchdog
        if watchdog.outage or (not watchdog.works and self.works):
            route.limiter.drop_queued()
        outages = [other.watchdog.outage for other in self.all]
        before, self.outage = self.outage, outages[0] if all(outages) else None
        self.around.changes.notify()
        if self.alerts.is_muted:
            return
        self.metrics.outage.set(bool(self.outage))
        self.metrics.out_of_funds.set(self.outage is Alert.OUT_OF_FUNDS)
        if len(self.all) > 1:
            self._report_route(route)
        if self.outage:
            self._report_outage(self.outage, route)
        elif before:
            log.warning("The judge%s answered a probe, so scoring resumes.", self.alerts.aside)
        elif self._alerting and watchdog.state is State.HEALTHY:
            self.alerts.resolve(self._alerting)
            self._alerting = None

    def retire(self) -> None:
        """Resolves its alerts, and fires none from now on."""
        self.metrics.outage.set(0)
        self.metrics.out_of_funds.set(0)
        for alert in (*_CAUSES, Alert.BALANCE_LOW):
            self.around.alerts.resolve(alert, self.alerts.subject, "A reload has changed the judge.")
        for route in self.all:
            self._topic_of(route).resolve(Alert.ADDRESS_DOWN)
        self.alerts.is_muted = True

    def total(self, kind: str) -> float:
        """The sum of the limiters' `limit`, `active` or `queued`."""
        return float(sum(getattr(route.limiter, kind) for route in self.all))

    def describe(self) -> list[dict[str, Any]]:
        """For `/status`."""
        now = asyncio.get_running_loop().time()
        return [
            {"address": route.name, "state": route.watchdog.state, "outage": route.watchdog.outage}
            | {"limit": int(route.limiter.limit), "active": route.limiter.active, "queued": route.limiter.queued}
            | {"seconds_since_success": None if (at := route.watchdog.last_success) is None else round(now - at, 1)}
            for route in self.all
        ]

    async def close(self) -> None:
        """Stops probing, and closes the connections."""
        await self._background.stop()
        for route in self.all:
            await route.endpoint.close()

    def _topic_of(self, route: Route) -> Topic:
        return Topic(self.around.alerts, f"{self.options.name} at {route.name}")

    def _report_route(self, route: Route) -> None:
        about = self._topic_of(route)
        if route.watchdog.outage and not self.outage:
            about.fire(Alert.ADDRESS_DOWN, f"{route.trouble} Its other addresses and keys take the calls meanwhile.")
        elif route.watchdog.works:
            about.resolve(Alert.ADDRESS_DOWN)

    def _report_outage(self, outage: Alert, last: Route) -> None:
        if self._alerting and self._alerting is not outage:
            self.alerts.resolve(self._alerting)
        self._alerting = outage
        effect = "Rewards are zeroed, or held under on_outage=wait."
        if self.options.fallback:
            effect = f"The judge {self.options.fallback} takes over."
        elif self.options.advises:
            effect = "There is no second opinion meanwhile, and rewards go on."
        text = (
            f"{self.trouble}{first_hit(last.watchdog.first_hit)} {effect} It is taken back by itself when it answers."
        )
        replicas = self.all[0].replicas if outage is Alert.OUT_OF_FUNDS else None
        self.alerts.fire(outage, text, replicas.claim if replicas else None)
