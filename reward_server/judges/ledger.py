"""Calls, tokens and spend by run and judge. Each process writes its own totals whole, so no retry counts twice."""

import json
import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from reward_server.common.files import check_version
from reward_server.judges.cache.breaker import Breaker

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
UNNAMED = "(unnamed)"
_TABLE = "ledger"
_MAX_RUNS = 10_000

# What a budget covers: a run's name, or None for all runs.
Scope = str | None


class Line(NamedTuple):
    """One run's totals with one judge. `unpriced` counts the calls whose cost is unknown."""

    calls: int = 0
    input_tokens: int = 0
    cached_input_tokens: int = 0
    output_tokens: int = 0
    spend: float = 0.0
    unpriced: int = 0

    def plus(self, other: "Line") -> "Line":
        """Their sum."""
        return Line._make(a + b for a, b in zip(self, other, strict=True))

    def to_json(self) -> dict[str, Any]:
        """A cost that is not known is null, and never 0."""
        shown = {name: value for name, value in self._asdict().items() if name != "unpriced"}
        return shown | ({"spend": None} if self.unpriced else {})


class Page(BaseModel):
    """One process's part. Until `leased_until` it may spend up to its `caps`, which the others then leave to it."""

    model_config = ConfigDict(allow_inf_nan=False)

    format_version: int = FORMAT_VERSION
    lines: dict[str, dict[str, Line]] = Field(default_factory=dict)
    caps: list[tuple[Scope, float]] = Field(default_factory=list)
    written_at: float = 0.0
    leased_until: float = 0.0

    def spend(self) -> dict[Scope, float]:
        """By run, and in all."""
        by_run: dict[Scope, float] = {run: sum(one.spend for one in own.values()) for run, own in self.lines.items()}
        return by_run | {None: sum(by_run.values())}


class Ledger:
    """This process's page, and the others' as they last stood in the store."""

    def __init__(self, breaker: Breaker | None) -> None:
        self.breaker = breaker
        self.page, self._name = Page(), uuid.uuid4().hex[:12]
        self.own: defaultdict[Scope, float] = defaultdict(float)
        self._others: dict[str, tuple[bytes, Page, dict[Scope, float]]] = {}
        self._lost: dict[str, str] = {}
        self._is_unwritten = False

    def charge(self, run: str, judge: str, line: Line) -> None:
        """Adds to this process's page."""
        run = run if run in self.page.lines or len(self.page.lines) < _MAX_RUNS else "(other runs)"
        lines = self.page.lines.setdefault(run, {})
        lines[judge] = lines.get(judge, Line()).plus(line)
        self.own[run] += line.spend
        self.own[None] += line.spend
        self._is_unwritten = True

    def spent(self, scope: Scope) -> float:
        """By all processes."""
        return self.own[scope] + sum(spend.get(scope, 0.0) for _, _, spend in self._others.values())

    def claimed_by_others(self, scope: Scope, silent_for: float = 0.0) -> float:
        """What the others have spent, and what those that have not written for so long may yet spend."""
        total, now = 0.0, time.time()
        for _, page, spend in self._others.values():
            holds = page.leased_until > now and (not silent_for or now - page.written_at > silent_for)
            total += max(spend.get(scope, 0.0), dict(page.caps).get(scope, 0.0) if holds else 0.0)
        return total

    def runs(self) -> dict[str, dict[str, Any]]:
        """For `/status`."""
        by_run: defaultdict[str, defaultdict[str, Line]] = defaultdict(lambda: defaultdict(Line))
        for run, judge, line in self._lines():
            by_run[run][judge] = by_run[run][judge].plus(line)
        return {
            run: Line._make(map(sum, zip(*lines.values(), strict=True))).to_json()
            | {"judges": {judge: line.to_json() for judge, line in lines.items()}}
            for run, lines in by_run.items()
        }

    async def exchange(self, caps: dict[Scope, float], lease_seconds: float) -> None:
        """Writes this page and reads the others. Raises StoreError."""
        if not self.breaker:
            return
        written = dict(self._lost)
        if self._is_unwritten or caps or self.page.caps:
            self.page.caps, self.page.written_at = list(caps.items()), time.time()
            self.page.leased_until = self.page.written_at + lease_seconds
            written[self._name], self._is_unwritten = self.page.model_dump_json(), False
        try:
            run = self.breaker.write if written else self.breaker.read
            stored = await run(partial(self.breaker.store.exchange, _TABLE, written))
        except BaseException:
            self._is_unwritten = self._is_unwritten or self._name in written
            raise
        # A Redis that restarted empty gets back what this process knew.
        self._is_unwritten = self._is_unwritten or (bool(self.page.lines) and self._name not in stored)
        self._lost = {name: raw.decode() for name, (raw, _, _) in self._others.items() if name not in stored}
        for name, raw in stored.items():
            if name != self._name and (name not in self._others or self._others[name][0] != raw):
                self._take(name, raw)

    def _take(self, name: str, raw: bytes) -> None:
        try:
            check_version(json.loads(raw)["format_version"], FORMAT_VERSION, "The ledger")
            page = Page.model_validate_json(raw)
        except (ValidationError, ValueError, TypeError, KeyError):
            log.error("An entry of the ledger cannot be read, so its spend is not counted.")
            page = Page()
        self._others[name] = raw, page, page.spend()

    def _lines(self) -> Iterator[tuple[str, str, Line]]:
        for page in (self.page, *(page for _, page, _ in self._others.values())):
            yield from ((run, judge, line) for run, own in page.lines.items() for judge, line in own.items())
