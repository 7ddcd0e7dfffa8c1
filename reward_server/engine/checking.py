"""Checks that run in other processes, with what judges have: turns, retries, blame by a probe, and outages."""

import asyncio
import contextlib
import random
import sys
from collections import deque
from collections.abc import AsyncIterator, Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial

from reward_server.common.errors import UserError
from reward_server.common.tasks import Background, Blame, Changes, Flight, SingleFlight
from reward_server.core.faults import CheckFault, FaultKind
from reward_server.core.profile import Profile
from reward_server.core.questions import Check, Verdict
from reward_server.core.types import Unusable
from reward_server.engine.job import Job
from reward_server.engine.shortcuts import Shortcuts
from reward_server.engine.workers import OutOfCpuTime, Raised, Workers
from reward_server.judges.backend import JudgeResult
from reward_server.judges.watchdog import RecentCalls, Sent, State, Suspect, Watchdog
from reward_server.profiles.modules import UserModules
from reward_server.telemetry.alerts import Alert, Alerts, Topic

_ATTEMPTS = {FaultKind.ERROR: 3, FaultKind.TIMEOUT: 2, FaultKind.MEMORY: 2}
_PAUSE_SECONDS = 0.1
_UNPROVEN_SECONDS, _UNPROVEN_PAUSE_SECONDS = 4.0, 0.5
_FAILURES_FROM_THE_START, _NEWEST_TRIED = 8, 64
# A probe costs no money, so an outage is called, and ended, far sooner than a judge's.
_PROBE_SECONDS, _PATIENCE_SECONDS = 1.0, 2.0
# A probe may first have to start a process.
_SHORTEST_SILENCE_SECONDS = 3.0
# How long the steps that had begun before a reload may go on with the earlier code.
_RETIRED_SECONDS = 4300.0

Checked = JudgeResult | Unusable


def checks_of(profiles: Iterable[Profile]) -> list[tuple[str, Check]]:
    """A sample of each check that these profiles run in other processes, with its profile's name."""
    parts = ((whole.name, part) for whole in profiles for part in whole.with_parts())
    return [(name, check) for name, part in parts if (check := part.sample_check())]


@dataclass
class _RunQueue:
    waiting: deque[asyncio.Future[None]] = field(default_factory=deque)
    running: int = 0
    seconds: float = 0.0


class _FairQueue:
    """A free worker goes to the run that has the fewest, and then to the one that has used them least."""

    def __init__(self, size: int) -> None:
        self._free, self._shares = size, dict[Hashable, _RunQueue]()

    @contextlib.asynccontextmanager
    async def taken(self, owner: Hashable) -> AsyncIterator[None]:
        loop, share = asyncio.get_running_loop(), self._shares.setdefault(owner, _RunQueue())
        share.waiting.append(turn := loop.create_future())
        self._hand_out()
        began = loop.time()
        try:
            await turn
            began = loop.time()
            yield
        finally:
            if turn.done() and not turn.cancelled():
                self._free, share.running = self._free + 1, share.running - 1
                share.seconds += loop.time() - began
            self._hand_out()

    def _hand_out(self) -> None:
        while self._free and (wanting := [share for share in self._shares.values() if share.waiting]):
            share = min(wanting, key=lambda one: (one.running, one.seconds))
            if not (turn := share.waiting.popleft()).done():
                self._free, share.running = self._free - 1, share.running + 1
                turn.set_result(None)
        self._shares = {owner: share for owner, share in self._shares.items() if share.waiting or share.running}


class CheckHealth:
    """Whether one kind of check works. Its probe runs inputs again that have worked before."""

    def __init__(self, checking: "Checking", sample: Check, code: UserModules, earlier: "CheckHealth | None") -> None:
        self._checking, self._sample, self._code = checking, sample, code
        # The last input that worked, and the last that scored: a score of 0 may be a short cut past what has broken.
        self._known: dict[bool, Check] = dict(earlier._known) if earlier else {}
        self._newest: deque[Check] = deque(maxlen=_NEWEST_TRIED)
        self._never_worked: set[str] = set()
        self.alerts = Topic(checking.alerts, sample.name)
        self.watchdog = Watchdog(self._probe, self._moved, _PROBE_SECONDS, _PATIENCE_SECONDS)

    @property
    def outage(self) -> Alert | None:
        """Why it takes no checks, if it takes none."""
        return Alert.CHECK_UNAVAILABLE if self.watchdog.outage else None

    @property
    def has_worked(self) -> bool:
        """Whether its probe has an input to try."""
        return bool(self._known)

    def is_in_doubt(self, job: Job) -> bool:
        """Whether at a request's deadline its probe has failed, or has not yet shown that the check works."""
        longest = max(_SHORTEST_SILENCE_SECONDS, min(job.patience, self._sample.seconds or 0) / 2)
        return not self.watchdog.works or self.watchdog.is_deciding(job.started) or self.watchdog.silence > longest

    def offer(self, check: Check) -> None:
        """New inputs end an outage too, as the known ones may need files that are gone by now."""
        if check.seconds and check.name == self._sample.name:
            self._newest.append(check)

    def worked(self, check: Check, verdict: Verdict, seconds: float = 0.0) -> None:
        """An input that came near the time limit could fail a probe by chance."""
        if _has_scored(verdict) not in self._known or seconds < (check.seconds or 0) / 4:
            self._known[_has_scored(verdict)] = check

    def failed(self, check: Check) -> None:
        """Notes a failed input. A check that fails on many, and has worked on none, is down too."""
        if not self._known and len(self._never_worked) < _FAILURES_FROM_THE_START:
            self._never_worked.add(check.digest)

    async def vet_last_worker(self) -> bool:
        """Whether the process that has just failed still passes a known input. If not, it is replaced."""
        try:
            for check in list(self._known.values()):
                await self._run(check)
        except CheckFault:
            return False
        return True

    async def _run(self, check: Check) -> Verdict | Unusable | None:
        return await self._checking.workers.run(check, self._code, must_pass=True)

    async def _probe(self) -> None:
        """It takes no turn, as it must not wait behind the slow checks that it is to decide on."""
        if not self._known and len(self._never_worked) < _FAILURES_FROM_THE_START:
            await self._checking.workers.run(self._sample, self._code, only_load=True)
            return
        for _ in range(2 * bool(self._known)):
            if await self.vet_last_worker():
                return
        for check in random.sample(list(self._newest), min(2, len(self._newest))):
            with contextlib.suppress(CheckFault):
                found = await self._run(check)
                if isinstance(found, Verdict) and (_has_scored(found) or True not in self._known):
                    self._known = {_has_scored(found): check}
                    return
        raise self.watchdog.last_fault or CheckFault(FaultKind.ERROR)

    def _moved(self) -> None:
        self._checking.changes.notify()
        if self.outage:
            text = f"The check fails on inputs that it has passed, or on all so far. {self.watchdog.last_fault}"
            effect = "Rewards are zeroed, or held under on_outage=wait. It is taken back by itself when it works."
            self.alerts.fire(Alert.CHECK_UNAVAILABLE, f"{text} Mend what it depends on. {effect}")
        elif self.watchdog.state is State.HEALTHY:
            self.alerts.resolve(Alert.CHECK_UNAVAILABLE)


class Checking:
    """The queue of this process's checks, with their retries and their outages."""

    def __init__(self, alerts: Alerts, changes: Changes) -> None:
        self.alerts, self.changes, self.workers = alerts, changes, Workers()
        self.turns = _FairQueue(self.workers.size)
        self._flights: SingleFlight[Checked] = SingleFlight()
        self._health: dict[tuple[str, UserModules], tuple[CheckHealth, asyncio.Task[None]]] = {}
        self._background, self._shortcuts = Background(), Shortcuts()

    def health(self, check: Check, code: UserModules) -> CheckHealth:
        """The health of all checks that have this one's name."""
        if (key := (check.name, code)) not in self._health:
            earlier = [health for (name, _), (health, _) in self._health.items() if name == check.name]
            health = CheckHealth(self, check, code, earlier[-1] if earlier else None)
            self._health[key] = health, self._background.start(health.watchdog.watch())
        return self._health[key][0]

    def ask(self, check: Check, code: UserModules, owner: Hashable, deadline: float) -> Verdict | Flight[Checked]:
        """Gives a verdict that needs no worker. Else it starts the check, or joins an equal one of the same owner."""
        reduced = self._shortcuts.reduced(check)
        # Where the check's library is missing or broken, plain answers must not pass while all others fail.
        if reduced and self.health(check, code).has_worked and (verdict := self._shortcuts.verdict(reduced)):
            return verdict
        check, work = (reduced, self._remembered) if reduced else (check, self._attempts)
        key = f"{check.digest}:{check.seconds}:{check.memory}:{id(code)}:{owner}"
        return self._flights.join(key, deadline) or self._flights.start(
            key, deadline, partial(work, check, code, owner)
        )

    async def require_loadable(self, checks: Iterable[tuple[str, Check]], code: UserModules) -> None:
        """Imports the check of each named profile. Raises UserError."""
        for profile, check in {check.name: (profile, check) for profile, check in checks}.values():
            try:
                async with self.turns.taken(self):
                    unusable = await self.workers.run(check, code, only_load=True)
            except CheckFault as fault:
                fix = "Mend its module, and put it beside the profile or on PYTHONPATH."
                if (module := check.name.rpartition(":")[0]) in sys.stdlib_module_names:
                    fix = f"Python has a module named {module}, so give yours another name."
                raise UserError(f"The profile {profile} cannot load {check.name}: {fault.note}. {fix}") from None
            if isinstance(unusable, Unusable):
                raise UserError(f"The profile {profile} cannot be served. {unusable.detail}")

    def retire(self, code: UserModules) -> None:
        """Mutes the checks of code that a reload has replaced, as the alerts are its successor's now."""
        for health in (health for (_, own), (health, _) in self._health.items() if own is code):
            health.alerts.resolve(Alert.CHECK_UNAVAILABLE)
            health.alerts.is_muted = True
        self._background.start(self._forget_later(code))

    async def close(self) -> None:
        await self._flights.stop()
        await self._background.stop()
        await self.workers.close()

    async def _forget_later(self, code: UserModules) -> None:
        await asyncio.sleep(_RETIRED_SECONDS)
        for key in [key for key in self._health if key[1] is code]:
            self._health.pop(key)[1].cancel()

    async def _remembered(self, reduced: Check, code: UserModules, owner: Hashable, flight: Flight[Checked]) -> Checked:
        if isinstance(found := await self._attempts(reduced, code, owner, flight), Verdict):
            self._shortcuts.remember(reduced, found)
        return found

    async def _attempts(self, check: Check, code: UserModules, owner: Hashable, flight: Flight[Checked]) -> Checked:
        """An attempt is used up only if the probe passes after it."""
        health, strikes, own = self.health(check, code), 0.0, Suspect()
        watchdog, loop = health.watchdog, asyncio.get_running_loop()
        unproven_until = loop.time() + _UNPROVEN_SECONDS
        health.offer(check)
        while not watchdog.outage:
            if not watchdog.works:
                await self.changes.wait()
                continue
            async with self.turns.taken(owner):
                if not watchdog.works:
                    continue
                ticket, sent = watchdog.begin(), watchdog.calls.begin(own)
                flight.blame = partial(_blame, watchdog.calls, sent)
                try:
                    found = await self.workers.run(check, code)
                except CheckFault as error:
                    found, fault, own.is_blamed = None, error, True
                watchdog.calls.end(sent, is_answered=bool(found))
                # Only an exception leaves its process alive, and this input or an earlier one may have damaged that.
                is_sound = found or not isinstance(fault, Raised) or await health.vet_last_worker()
            if isinstance(found, Verdict):
                health.worked(check, found, (sent.ended_at or 0.0) - sent.sent_at)
                return found
            if found:
                return found
            is_unproven = fault.kind is FaultKind.ERROR and not health.has_worked
            if is_unproven and loop.time() < unproven_until:
                # With no input that is known to work, only time can show whether the check is down.
                await asyncio.sleep(_UNPROVEN_PAUSE_SECONDS)
                continue
            if is_unproven:
                health.failed(check)
            watchdog.failed(ticket, fault)
            if await watchdog.answers_others(ticket):
                strikes += 1 if is_sound else 0.5
                if strikes >= _ATTEMPTS[fault.kind] or isinstance(fault, OutOfCpuTime):
                    return fault.final(caused_by_input=True)
            own.is_blamed = strikes >= 1
            await asyncio.sleep(_PAUSE_SECONDS * max(1, strikes))
        return CheckFault(FaultKind.DROPPED)


def _has_scored(verdict: Verdict) -> bool:
    return verdict.grades[0] > 0


def _blame(calls: RecentCalls, sent: Sent) -> Blame:
    """A check has no provider that hangs at random, so one that hangs while the probe passes is always to blame."""
    return Blame.INPUT if (sent.question and sent.question.is_blamed) or calls.blame(sent) else Blame.NONE
