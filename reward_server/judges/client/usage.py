"""Tokens, spend, and which model answers."""

import logging
from typing import Any

from reward_server.common.errors import quoted
from reward_server.judges.options import JudgeSettings
from reward_server.telemetry.metrics import Metrics

log = logging.getLogger(__name__)
_MAX_MODELS = 32


def _count(table: Any, key: str) -> int:
    value = table.get(key) if isinstance(table, dict) else None
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e9 else 0


class Usage:
    def __init__(self, settings: JudgeSettings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self.tokens = {"input": 0, "cached_input": 0, "output": 0}
        self._counters = {kind: metrics.tokens.labels(kind) for kind in self.tokens}
        self.spend = 0.0
        self.models: list[str] = []

    def count(self, body: Any) -> None:
        """Any reply may have been billed, usable or not."""
        usage = body.get("usage") if isinstance(body, dict) else None
        if not isinstance(usage, dict):
            return
        sent, output = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
        cached = _count(usage, "prompt_cache_hit_tokens") or _count(usage.get("prompt_tokens_details"), "cached_tokens")
        for kind, count in (("input", sent), ("cached_input", cached), ("output", output)):
            self.tokens[kind] += count
            self._counters[kind].inc(count)
        prices = self._settings
        cached_price = (
            prices.judge_price_input if prices.judge_price_cached_input is None else prices.judge_price_cached_input
        )
        cost = (
            max(0, sent - cached) * prices.judge_price_input
            + cached * cached_price
            + output * prices.judge_price_output
        )
        self.spend += cost / 1e6
        self._metrics.spend.inc(cost / 1e6)

    def answered_by(self, model: str) -> None:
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
        return {"tokens": dict(self.tokens), "spend": self.spend, "models": list(self.models)}
