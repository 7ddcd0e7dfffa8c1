"""The one path from rollouts to results, for the server and the workbench alike."""

import asyncio
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reward_server.common.tasks import paced, wait_for
from reward_server.core.case import Case, Outcome
from reward_server.core.profile import Profile
from reward_server.core.types import Origin, Rollout, Status, Task, Unusable
from reward_server.engine.peers import Peers, peer_key
from reward_server.judges.faults import UNAVAILABLE, JudgeFault, Kind
from reward_server.judges.health.watchdog import Watchdog
from reward_server.judges.judge import Found, Judge, Ruling, all_ruled, ruling_of
from reward_server.rewards import results as reward
from reward_server.telemetry.alerts import Alert

Entry = Case | Unusable
_LONG_RESPONSE_CHARS = 100_000
_TOO_LATE = JudgeFault(Kind.DEADLINE).reason


@dataclass(frozen=True)
class Terms:
    """How a batch is to be scored. The deadline is on the event loop's clock."""

    origin: Origin
    deadline: float
    wait_out_outage: bool = False

    def seconds_left(self) -> float:
        return self.deadline - asyncio.get_running_loop().time()


@dataclass(frozen=True)
class Batch:
    outcomes: list[Outcome]
    outage: Alert | None = None

    @property
    def status(self) -> str:
        if self.outage:
            return "zeroed"
        return "degraded" if any(o.result.status in (Status.INVALID, Status.FAILED) for o in self.outcomes) else "ok"


class _Outage(Exception):
    def __init__(self, alert: Alert) -> None:
        self.alert = alert


class Pipeline:
    def __init__(self, judge: Judge, watchdog: Watchdog, max_bullets: int) -> None:
        self._judge, self._watchdog, self._max_bullets = judge, watchdog, max_bullets
        self._peers = Peers()

    async def prepare(self, rollouts: Iterable[Rollout | Unusable], profiles: Mapping[Task, Profile]) -> list[Entry]:
        entries: list[Entry] = []
        async for rollout in paced(rollouts):
            if isinstance(rollout, Unusable):
                entries.append(rollout)
            elif len(rollout.response) > _LONG_RESPONSE_CHARS:
                entries.append(
                    await asyncio.to_thread(reward.prepare, rollout, profiles[rollout.task], self._max_bullets)
                )
            else:
                entries.append(reward.prepare(rollout, profiles[rollout.task], self._max_bullets))
        return entries

    async def score(self, entries: Sequence[Entry], terms: Terms) -> Batch:
        """One outcome per entry, in order. In an outage all are zeroed, so that no batch mixes real and missing."""
        waited_out = None
        while True:
            try:
                outcomes = await self._score(entries, terms)
            except _Outage as outage:
                if not (terms.wait_out_outage and await wait_for(self._watchdog.open_for_calls, terms.seconds_left())):
                    return await _zeroed(entries, outage.alert)
                waited_out = outage.alert
                continue
            # An outage that ends just before the deadline leaves no time to judge, and is still the cause.
            if waited_out and any(outcome.result.reason == _TOO_LATE for outcome in outcomes):
                return await _zeroed(entries, waited_out)
            return Batch(outcomes)

    async def _score(self, entries: Sequence[Entry], terms: Terms) -> list[Outcome]:
        alarm, step = self._watchdog.alarm, terms.origin.step
        if self._watchdog.outage:
            raise _Outage(self._watchdog.outage)
        outcomes: dict[int, Outcome] = {}
        cases: dict[int, Case] = {}
        keys: dict[int, Hashable] = {}
        async for slot, entry in paced(enumerate(entries)):
            if isinstance(entry, Unusable):
                outcomes[slot] = Outcome(reward.invalid(entry))
            elif entry.answer.format.gated:
                outcomes[slot] = Outcome(reward.gated(entry), entry)
            else:
                cases[slot], keys[slot] = entry, peer_key(entry, terms.origin)

        faults: dict[int, JudgeFault] = {}
        scores: defaultdict[Hashable, list[float]] = defaultdict(list)
        with self._peers.judging(set(keys.values())):
            async for slot, ruling in paced((await self._rulings(cases, terms, alarm)).items()):
                if isinstance(ruling, Found):
                    result = reward.scored(cases[slot], ruling.verdict, step, ruling.cached)
                    outcomes[slot] = Outcome(result, cases[slot], ruling.verdict)
                    scores[keys[slot]].append(reward.judge_score(result))
                else:
                    faults[slot] = ruling
            self._peers.record(scores)

        # A rollout sent alone can fail before its peers, in other requests, have their verdicts.
        if elsewhere := self._peers.under_way({keys[slot] for slot in faults} - set(scores)):
            await _wait(asyncio.gather(*elsewhere), terms, alarm)
        async for slot, fault in paced(faults.items()):
            key = keys[slot]
            peer_score = statistics.fmean(scores[key]) if key in scores else self._peers.mean(key)
            outcomes[slot] = Outcome(
                reward.failed(cases[slot], fault.reason, str(fault), peer_score, step), cases[slot]
            )
        return [outcomes[slot] for slot in range(len(entries))]

    async def _rulings(self, cases: dict[int, Case], terms: Terms, alarm: asyncio.Future[Alert]) -> dict[int, Ruling]:
        rulings = await self._ask(cases, terms, alarm)
        unreached = {s: cases[s] for s, r in rulings.items() if isinstance(r, JudgeFault) and r.kind in UNAVAILABLE}
        # Retries run out before failures count as an outage. A caller that would wait for one waits to see.
        suspect = unreached and terms.wait_out_outage and not self._watchdog.settled.is_set()
        if suspect and await wait_for(self._watchdog.settled, terms.seconds_left()):
            rulings |= await self._ask(unreached, terms, alarm)
        return rulings

    async def _ask(self, cases: dict[int, Case], terms: Terms, alarm: asyncio.Future[Alert]) -> dict[int, Ruling]:
        pending = await self._judge.ask([case.question for case in cases.values()], terms.origin, terms.deadline)
        await _wait(all_ruled(pending), terms, alarm)
        return dict(zip(cases, map(ruling_of, pending), strict=True))


async def _wait(work: asyncio.Future[Any], terms: Terms, alarm: asyncio.Future[Alert]) -> None:
    """Until the work is done, the deadline passes or an outage begins. The work itself goes on."""
    if not work.done():
        await asyncio.wait([work, alarm], timeout=terms.seconds_left(), return_when=asyncio.FIRST_COMPLETED)
    if alarm.done():
        raise _Outage(alarm.result())


async def _zeroed(entries: Sequence[Entry], outage: Alert) -> Batch:
    outcomes = [Outcome(reward.zeroed(e, outage), e if isinstance(e, Case) else None) async for e in paced(entries)]
    return Batch(outcomes, outage)
