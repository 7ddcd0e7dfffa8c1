"""Tokens, spend, and which model answers."""

import contextlib
import logging
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from reward_server.common.errors import quoted
from reward_server.judges.budgets import Budgets, Cost
from reward_server.judges.ledger import Line
from reward_server.judges.options import JudgeKeys, JudgeOptions
from reward_server.telemetry.metrics import JudgeMetrics

log = logging.getLogger(__name__)
_MAX_MODELS = 32


def _count(table: Any, key: str) -> int:
    value = table.get(key) if isinstance(table, dict) else None
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e9 else 0


class Tokens(NamedTuple):
    """What a call is billed for. `cached_input` is a part of `input`."""

    input: int = 0
    cached_input: int = 0
    output: int = 0

    @property
    def read(self) -> int:
        """The whole prompt, also where a provider counts the cached tokens apart."""
        return self.input + self.cached_input * (self.cached_input > self.input)

    def cost(self, prices: JudgeKeys) -> float:
        """At a judge's prices, which are per million."""
        cached_price = prices.price_input if prices.price_cached_input is None else prices.price_cached_input
        fresh = max(0, self.input - self.cached_input)
        return (fresh * prices.price_input + self.cached_input * cached_price + self.output * prices.price_output) / 1e6


def tokens_in(texts: Iterable[str], bytes_per_token: int = 4) -> int:
    """An estimate, where a provider gives no count."""
    return sum(len(text.encode()) for text in texts) // bytes_per_token


class Usage:
    """One judge's totals in this process."""

    def __init__(self, options: JudgeOptions, metrics: JudgeMetrics, budgets: Budgets) -> None:
        self._options, self._metrics, self.budgets = options, metrics, budgets
        self.calls = 0
        self.tokens = dict.fromkeys(Tokens._fields, 0)
        self._counters = [metrics.tokens(kind) for kind in self.tokens]
        self.spend = 0.0
        # The output of recent calls whose thinking was billed beside the completion, where a limit may not hold it.
        self.recent_unlimited: deque[int] = deque(maxlen=256)
        self.models: list[str] = []

    def reserving(
        self, most: Tokens | None, run: str | None, data_tokens: int = 0, optional: bool = False
    ) -> contextlib.AbstractAsyncContextManager[None]:
        """Holds a call's place in the budgets, if there are any. Raises Fault if it has none."""
        if not most:
            return contextlib.nullcontext()
        without_data = most._replace(input=most.input - data_tokens)
        return self.budgets.reserving(run, Cost(most.cost(self._options), without_data.cost(self._options), optional))

    def count(self, body: Any, run: str | None) -> Tokens:
        """Any reply may have been billed, usable or not."""
        usage = body.get("usage") if isinstance(body, dict) else None
        if not isinstance(usage, dict):
            return Tokens()
        cached = _count(usage, "prompt_cache_hit_tokens") or _count(usage.get("prompt_tokens_details"), "cached_tokens")
        read = Tokens(_count(usage, "prompt_tokens"), cached or _count(usage, "cached_tokens"))
        # Gemini and Grok bill their thinking, and count it in the total alone.
        tokens = read._replace(
            output=max(_count(usage, "completion_tokens"), _count(usage, "total_tokens") - read.read)
        )
        if any(tokens):
            self.add(tokens)
            self.recent_unlimited.append(tokens.output * (tokens.output > _count(usage, "completion_tokens")))
            self._book(tokens, tokens, run)
        return tokens

    def add(self, tokens: Tokens) -> None:
        """Adds one call to the totals and the metrics."""
        for kind, counter, count in zip(self.tokens, self._counters, tokens, strict=True):
            self.tokens[kind] += count
            counter.inc(count)
        self.spend += (cost := tokens.cost(self._options))
        self._metrics.spend.inc(cost)
        self.calls += 1

    def presume(self, likely: Tokens, most: Tokens | None, run: str | None) -> None:
        """Books in the ledger alone a call whose bill was not seen. Under a budget it costs all that was reserved."""
        if most or any(likely):
            self._book(likely, most or likely, run)

    def _book(self, tokens: Tokens, billed: Tokens, run: str | None) -> None:
        line = Line(1, *tokens, billed.cost(self._options), not self._options.priced)
        self.budgets.charge(run, self._options.name, line)

    def answered_by(self, model: str) -> None:
        """Warns when a name has come to mean another model."""
        if not model or model in self.models or len(self.models) >= _MAX_MODELS:
            return
        if self.models:
            log.warning(
                "The judge's model changed from %s to %s, so rewards before and after may not be comparable. "
                "Set a new JUDGE_CACHE_NAMESPACE to leave the old verdicts behind.",
                quoted(self.models[-1]),
                quoted(model),
            )
        self.models.append(model)

    def to_json(self) -> dict[str, Any]:
        """For `/status`."""
        return {
            "tokens": dict(self.tokens),
            "spend": self.spend,
            "priced": self._options.priced,
            "models": list(self.models),
        }
