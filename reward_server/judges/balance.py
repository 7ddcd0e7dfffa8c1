"""The warning before the money ends."""

import asyncio
import math
import re
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import urlsplit

from reward_server.common.logs import SparingLog
from reward_server.common.urls import origin
from reward_server.core.faults import Fault
from reward_server.judges.backend import Backend
from reward_server.judges.backends.chat.errors import LOW_BALANCE_HINT
from reward_server.judges.backends.http import HttpBackend
from reward_server.judges.options import JudgeOptions
from reward_server.telemetry.alerts import Alert, Topic
from reward_server.telemetry.metrics import JudgeMetrics

POLL_SECONDS = 60.0
NIGHT_HOURS = 12.0
# A firing forecast needs this much room to resolve, or a rate near the limit would flap.
_RELIEF_HOURS = 18.0
_SAMPLES = 60
# Judge calls come in a burst per step, so a shorter span would overstate the rate.
_SHORTEST_SPAN_SECONDS = 300.0
_HINT_SECONDS = 600.0
_KNOWN_PATHS = {"api.deepseek.com": "/user/balance", "openrouter.ai": "/api/v1/key"}


class BalanceError(Exception):
    """The balance could not be read. The message is safe to show."""


def balance_url(options: JudgeOptions) -> str | None:
    """The stated one, or the one that the provider is known to have."""
    base = options.api_base[0] if options.api_base else ""
    path = _KNOWN_PATHS.get(urlsplit(base).hostname or "")
    return options.balance_url or (path and origin(base) + path)


def read_balance(body: Any) -> dict[str, float]:
    """Amounts by currency, from DeepSeek's shape or OpenRouter's. Empty for a key that has no cap."""
    try:
        if "balance_infos" in body:
            amounts = {info["currency"]: float(info["total_balance"]) for info in body["balance_infos"]}
        else:
            remaining = body["data"]["limit_remaining"]
            amounts = {} if remaining is None else {"USD": float(remaining)}
        if all(re.fullmatch("[A-Za-z]{1,8}", name) and math.isfinite(amount) for name, amount in amounts.items()):
            return amounts
    except (TypeError, KeyError, ValueError, OverflowError):
        pass
    raise BalanceError("its reply has neither DeepSeek's shape nor OpenRouter's")


async def fetch_balance(backends: Sequence[Backend], url: str) -> dict[str, float]:
    """The highest amounts among the keys of the first address: two keys may be one account. Raises BalanceError."""
    first = [one for one in backends if isinstance(one, HttpBackend) and one.address == backends[0].address]
    try:
        replies = [await backend.get(url) for backend in first]
    except Fault as fault:
        raise BalanceError(f"no reply ({fault.kind})") from None
    if refused := [reply.status for reply in replies if reply.status != 200]:
        raise BalanceError(f"it answered HTTP {refused[0]}")
    found = [read_balance(reply.body) for reply in replies]
    return {currency: max(own.get(currency, -math.inf) for own in found) for amounts in found for currency in amounts}


def in_words(amounts: dict[str, float]) -> str:
    return ", ".join(f"{amount:.2f} {currency}" for currency, amount in amounts.items())


class Balance:
    """Follows a judge's balance, and warns when it is low or will not last the night."""

    def __init__(
        self, options: JudgeOptions, metrics: JudgeMetrics, alerts: Topic, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._limit, self._url = options.balance_low, balance_url(options)
        self._metrics, self._alerts, self._clock = metrics, alerts, clock
        self._history: dict[str, deque[tuple[float, float]]] = {}
        self._hinted_until = -math.inf
        self._log = SparingLog(__name__)
        self.amounts: dict[str, float] = {}

    def hear(self, fault: Fault) -> None:
        """Looks for a provider's hint that it throttles because the balance is low."""
        if LOW_BALANCE_HINT in fault.provider_text.lower():
            self._hinted_until = self._clock() + _HINT_SECONDS
            self._review()

    def record(self, amounts: dict[str, float]) -> None:
        """Takes one poll's amounts."""
        for gone in set(self.amounts) - set(amounts):
            self._metrics.forget_balance(gone)
        self.amounts = amounts
        for currency, amount in amounts.items():
            self._metrics.balance(currency).set(amount)
            history = self._history.setdefault(currency, deque(maxlen=_SAMPLES))
            if history and amount > history[-1][1]:
                history.clear()
            history.append((self._clock(), amount))
        self._review()

    async def watch(self, backends: Sequence[Backend]) -> None:
        while True:
            try:
                self.record(await fetch_balance(backends, self._url) if self._url else {})
            except BalanceError as error:
                self._log.warning("poll", f"Could not read the balance at {origin(self._url or '')}: {error}.")
                self._review()
            await asyncio.sleep(POLL_SECONDS)

    def _hours_left(self, currency: str) -> float:
        (then, before), (now, amount) = self._history[currency][0], self._history[currency][-1]
        if now - then < _SHORTEST_SPAN_SECONDS or before <= amount:
            return math.inf
        return amount / (before - amount) * (now - then) / 3600

    def _worry(self) -> str | None:
        if self._clock() < self._hinted_until:
            return "The judge is throttling calls because its balance is low."
        if not self.amounts:
            return None
        funded = [currency for currency, amount in self.amounts.items() if amount >= self._limit and amount > 0]
        if not funded:
            return f"The judge's balance is {in_words(self.amounts)}, under the limit of {self._limit:g}."
        hours = max(map(self._hours_left, funded))
        if hours < (_RELIEF_HOURS if self._alerts.is_firing(Alert.BALANCE_LOW) else NIGHT_HOURS):
            return f"The judge's balance of {in_words(self.amounts)} lasts {hours:.1f} hours at the recent rate."
        return None

    def _review(self) -> None:
        if worry := self._worry():
            self._alerts.fire(Alert.BALANCE_LOW, f"{worry} Top it up before rewards are zeroed.")
        else:
            self._alerts.resolve(Alert.BALANCE_LOW)
