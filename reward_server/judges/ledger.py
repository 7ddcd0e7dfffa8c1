"""What was spent: each judge's tokens in this process, and every process's calls and cost by run."""

import json
import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from reward_server.common.errors import quoted
from reward_server.common.files import check_version
from reward_server.judges.options import JudgeKeys, JudgeOptions
from reward_server.state.breaker import CircuitBreaker
from reward_server.state.stores import Update
from reward_server.telemetry.metrics import JudgeMetrics

_MAX_MODELS = 32
# OpenAI bills a token that it writes to its prefix cache at 1.25 times the input's price.
_WRITE_SURCHARGE = 0.25
# Cache writes show in the spend alone.
COUNTED = ("input", "cached_input", "output")
log = logging.getLogger(__name__)

FORMAT_VERSION = 2
UNNAMED = "(unnamed)"
_UNSETTLED = "(unsettled)"
_TABLE = "ledger"
# Changes whenever a claim rises, so that a reservation is made only on accounts that are up to date.
_REVISION = "revision"
_SILENT_SECONDS = 10.0
_MAX_RUNS = 10_000

# What a budget covers: a run's name, or None for all runs.
Scope = str | None


class Tokens(NamedTuple):
    """What a call is billed for. `cached_input` and `cache_write` are parts of `input`."""

    input: int = 0
    cached_input: int = 0
    output: int = 0
    cache_write: int = 0

    @property
    def read(self) -> int:
        """The whole prompt, also where a provider counts the cached tokens apart."""
        return self.input + self.cached_input * (self.cached_input > self.input)

    def cost(self, prices: JudgeKeys) -> float:
        """Their cost at a judge's prices, which are per million."""
        cached_price = prices.price_input if prices.price_cached_input is None else prices.price_cached_input
        fresh = max(0, self.input - self.cached_input) + _WRITE_SURCHARGE * self.cache_write
        return (fresh * prices.price_input + self.cached_input * cached_price + self.output * prices.price_output) / 1e6


def tokens_in(texts: Iterable[str], bytes_per_token: int = 4) -> int:
    """An estimate, where a provider gives no count."""
    return sum(len(text.encode()) for text in texts) // bytes_per_token


class Claim(NamedTuple):
    """What a process has spent and reserved under the budget `limit`, and what it wants that to be."""

    least: float
    most: float
    limit: float
    next_call: float

    def granted(self, claimed_by_others: float) -> float:
        """What cannot pay for the next call is not taken, or two replicas could each hold half of its cost."""
        room = min(self.most, self.limit - claimed_by_others)
        return room if room + 1e-12 >= self.least + self.next_call else self.least


class RunTotals(NamedTuple):
    """One run's totals with one judge. `unpriced` counts the calls whose cost is unknown."""

    calls: int = 0
    input_tokens: int = 0
    cached_input_tokens: int = 0
    output_tokens: int = 0
    spend: float = 0.0
    unpriced: int = 0

    def plus(self, other: "RunTotals") -> "RunTotals":
        return RunTotals._make(a + b for a, b in zip(self, other, strict=True))

    def to_json(self) -> dict[str, Any]:
        """A cost that is not known is null, and never 0."""
        shown = {name: value for name, value in self._asdict().items() if name != "unpriced"}
        return shown | ({"spend": None} if self.unpriced else {})


class Account(BaseModel):
    """One process's totals. It writes them whole, so a write that is repeated counts once.

    A claim is all that it has spent and reserved under one budget. Format 1 had leases in their place, which are void.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    format_version: int = FORMAT_VERSION
    lines: dict[str, dict[str, RunTotals]] = Field(default_factory=dict)
    claims: list[tuple[Scope, float]] = Field(default_factory=list)
    written_at: float = 0.0

    @cached_property
    def spend(self) -> dict[Scope, float]:
        """What it has spent by run, and under None in all."""
        by_run: dict[Scope, float] = {run: sum(line.spend for line in own.values()) for run, own in self.lines.items()}
        return {**by_run, None: sum(by_run.values())}


class Ledger:
    """This process's account, and the others' as they last stood in the store."""

    def __init__(self, breaker: CircuitBreaker | None) -> None:
        self.breaker = breaker
        self.own: defaultdict[Scope, float] = defaultdict(float)
        self.claims: dict[Scope, float] = {}
        self._name, self._lines = uuid.uuid4().hex[:12], dict[str, dict[str, RunTotals]]()
        self._others: dict[str, tuple[bytes, Account]] = {}
        self._stored: dict[str, bytes] = {}
        self._others_spent: defaultdict[Scope, float] = defaultdict(float)
        self._others_claimed: defaultdict[Scope, float] = defaultdict(float)
        self._unsettled: defaultdict[Scope, float] = defaultdict(float)
        self._written = b""

    def charge(self, run: str, judge: str, line: RunTotals) -> None:
        """Adds to this process's account."""
        has_room = run in self._lines or len(self._lines) < _MAX_RUNS
        lines = self._lines.setdefault(run if has_room else "(other runs)", {})
        lines[judge] = lines.get(judge, RunTotals()).plus(line)
        self.own[run] += line.spend
        self.own[None] += line.spend

    def spent(self, scope: Scope) -> float:
        """By all processes. What one had reserved when it fell silent counts too, as it may have been billed."""
        return self.own.get(scope, 0.0) + self._others_spent.get(scope, 0.0) + self._unsettled.get(scope, 0.0)

    def runs(self) -> dict[str, dict[str, Any]]:
        """Each run's totals over all processes, as `/status` shows them."""
        by_run: defaultdict[str, defaultdict[str, RunTotals]] = defaultdict(lambda: defaultdict(RunTotals))
        for lines in (self._lines, *(account.lines for _, account in self._others.values())):
            for run, judge, line in ((run, *pair) for run, own in lines.items() for pair in own.items()):
                by_run[run][judge] = by_run[run][judge].plus(line)
        for scope, amount in self._unsettled.items():
            if scope is not None and amount:
                by_run[scope][_UNSETTLED] = RunTotals(spend=amount)
        return {
            run: RunTotals._make(map(sum, zip(*lines.values(), strict=True))).to_json()
            | {"judges": {judge: line.to_json() for judge, line in lines.items()}}
            for run, lines in by_run.items()
        }

    async def sync(self, wanted: Callable[[], Mapping[Scope, Claim]] = dict) -> None:
        """Settles what was spent, and reserves as much of what is wanted as the others have left. Raises StoreError."""
        if not self.breaker:
            return
        while True:
            claims = {scope: claim.granted(self._others_claimed[scope]) for scope, claim in wanted().items()}
            # A claim falls before it is written, and rises only after.
            self.claims = {scope: min(claim, self.claims.get(scope, 0.0)) for scope, claim in claims.items()}
            if not (fields := self._to_write(claims)):
                self._read(await self.breaker.table(_TABLE))
                return
            if claims == self.claims:
                self._read(await self.breaker.table(_TABLE, Update(fields)))
            elif not await self._raise_claims(self.breaker, fields):
                continue
            self.claims, self._written = claims, fields[self._name].encode()
            return

    async def _raise_claims(self, breaker: CircuitBreaker, fields: dict[str, str]) -> bool:
        """Writes only if no other process has raised a claim since the last read."""
        expected, revision = self._stored.get(_REVISION, b""), uuid.uuid4().hex
        self._read(await breaker.table(_TABLE, Update(fields | {_REVISION: revision}, None, _REVISION, expected)))
        return self._stored.get(_REVISION) == revision.encode()

    def _to_write(self, claims: Mapping[Scope, float]) -> dict[str, str]:
        """Nothing, if the store is up to date. A store that restarted empty gets back what this process knew."""
        fields = {name: raw.decode() for name, (raw, _) in self._others.items() if self._stored.get(name) != raw}
        held = [(scope, claim) for scope, claim in claims.items() if claim > self.own[scope]]
        last = Account.model_validate_json(self._written) if self._written else Account()
        is_lost = self._stored.get(self._name, b"") != self._written
        if fields or held or last.claims or last.lines != self._lines or is_lost:
            fields[self._name] = Account(lines=self._lines, claims=held, written_at=time.time()).model_dump_json()
        return fields

    def _read(self, stored: dict[str, bytes]) -> None:
        self._stored = stored
        for name, raw in stored.items():
            known = self._others.get(name)
            if name not in (self._name, _REVISION) and not (known and known[0] == raw):
                account = _account_in(raw)
                if not known or account.written_at >= known[1].written_at:
                    self._others[name] = raw, account
        for totals in (self._others_spent, self._others_claimed, self._unsettled):
            totals.clear()
        for _, account in self._others.values():
            for scope, amount in account.spend.items():
                self._others_spent[scope] += amount
                self._others_claimed[scope] += amount
            for scope, claim in account.claims:
                self._others_claimed[scope] += (reserved := max(0.0, claim - account.spend.get(scope, 0.0)))
                self._unsettled[scope] += reserved * (time.time() - account.written_at > _SILENT_SECONDS)


def _account_in(raw: bytes) -> Account:
    try:
        check_version(json.loads(raw)["format_version"], FORMAT_VERSION, "The ledger")
        return Account.model_validate_json(raw)
    except (ValidationError, ValueError, TypeError, KeyError):
        log.error("An entry of the ledger cannot be read, so its spend is not counted.")
        return Account()


class Usage:
    """One judge's totals in this process."""

    def __init__(self, options: JudgeOptions, metrics: JudgeMetrics, ledger: Ledger) -> None:
        self._options, self._metrics, self._ledger = options, metrics, ledger
        self.calls = 0
        self.tokens = dict.fromkeys(COUNTED, 0)
        self._counters = [metrics.tokens(kind) for kind in self.tokens]
        self.spend = 0.0
        self.models: list[str] = []

    def charge(self, tokens: Tokens, run: str | None) -> None:
        """Books a call whose bill is known."""
        self.add(tokens)
        self._book(tokens, tokens, run)

    def add(self, tokens: Tokens) -> None:
        """Adds one call to the totals and the metrics."""
        for kind, counter in zip(COUNTED, self._counters, strict=True):
            self.tokens[kind] += (count := getattr(tokens, kind))
            counter.inc(count)
        self.spend += (cost := tokens.cost(self._options))
        self._metrics.spend.inc(cost)
        self.calls += 1

    def presume(self, likely: Tokens, most: Tokens | None, run: str | None) -> None:
        """Books in the ledger alone a call whose bill was not seen. Under a budget it costs all that was reserved."""
        if most or any(likely):
            self._book(likely, most or likely, run)

    def _book(self, tokens: Tokens, billed: Tokens, run: str | None) -> None:
        cost = billed.cost(self._options)
        line = RunTotals(1, tokens.input, tokens.cached_input, tokens.output, cost, not self._options.priced)
        self._ledger.charge(run or UNNAMED, self._options.name, line)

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
        priced = self._options.priced
        return {"tokens": {**self.tokens}, "spend": self.spend, "priced": priced, "models": [*self.models]}
