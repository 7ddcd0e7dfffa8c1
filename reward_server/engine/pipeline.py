"""Rows to results: read, prepare by group, grade with one judge throughout, and meet an outage whole."""

import asyncio
import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from reward_server import rewards
from reward_server.common.tasks import paced
from reward_server.core import results
from reward_server.core.faults import Fault, FaultKind
from reward_server.core.kind import PreparedRollout, ScoredRollout
from reward_server.core.messages import size_of
from reward_server.core.questions import Verdict
from reward_server.core.rows import Reading
from reward_server.core.types import SHORT_GROUP, Group, Limits, Rollout, Status, Unusable, digest
from reward_server.engine.checking import checks_of
from reward_server.engine.config import runs_programs
from reward_server.engine.gathering import Member
from reward_server.engine.grading import Grading, Seat, Shared
from reward_server.engine.groups import RANKED_APART, GroupState
from reward_server.engine.hints import Hints
from reward_server.engine.job import Batch, Job
from reward_server.engine.outages import Needs, Outage
from reward_server.judges.judge import Judge, scope_mark
from reward_server.telemetry.alerts import Alert

# A group with more text than this is parsed in a thread, so that other requests go on meanwhile.
_LONG_GROUP_CHARS = 60_000
# What a rollout costs to parse beside its text.
_ROLLOUT_CHARS = 300
_LATE = Fault(FaultKind.DEADLINE).failure
_MIXED = "Other rollouts of this group were graded by another judge, or under another version of the profile."


@dataclass
class Request:
    """A request's rows on their way. `strays` are the invalid rows that count toward groups, by their places."""

    job: Job
    entries: list[Any]
    seats: dict[PreparedRollout, Seat] = field(default_factory=dict)
    members: dict[PreparedRollout, Member] = field(default_factory=dict)
    strays: dict[int, Member] = field(default_factory=dict)
    notes: dict[PreparedRollout, str] = field(default_factory=dict)
    checked: Mapping[str, Verdict] | None = None

    def is_repeat(self, entry: object) -> bool:
        return isinstance(entry, PreparedRollout) and entry in self.members and self.members[entry].result is not None

    def has_lost_time(self, graded: Mapping[PreparedRollout, ScoredRollout]) -> bool:
        """Whether its own time ran out, or a ranking ran out of another request's time and can be tried again."""
        if self.job.seconds_left() <= 0:
            return any(map(_missed_deadline, graded.values()))
        return any(
            any(part.failure == _LATE for part in graded[case].with_parts())
            for case, member in self.members.items()
            if case in graded and member.gathering and not member.gathering.has_tied
        )


class Pipeline:
    """The server, the workbench and `Engine` all score through this."""

    def __init__(self, shared: Shared) -> None:
        self._shared, self._router, self._groups = shared, shared.router, shared.groups
        self._hints = Hints()

    async def score(self, rows: Iterable[Any], job: Job, admit: Callable[[bool], None] | None = None) -> Batch:
        """One outcome per row, in order. In an outage all are zeroed, so that no batch mixes real and missing.

        `admit` is told whether the request has a piece of a group that is being held, and may raise to refuse it.
        """
        request, batch = Request(job, await self.read(rows, job)), None
        try:
            await self.seat(request, admit)
            batch = await self.grade(request)
            return batch
        finally:
            self.leave(request, is_delivered := job.delivers(batch), batch if is_delivered else None)

    async def grade_again(self, cases: Sequence[PreparedRollout], checked: Mapping[str, Verdict], job: Job) -> Batch:
        """The same questions, for no reward. No check runs, no group hears of it, and only spare budget is used."""
        return await self.grade(Request(job, list(cases), checked=checked))

    async def read(self, rows: Iterable[Any], job: Job) -> list[Rollout | Unusable]:
        """The first of the steps of `score`. The others are `seat`, `grade` and `leave`."""
        reading = Reading(job.config.settings.limits)
        rollouts = [job.selection.read(row, reading) async for row in paced(rows)]
        self._hints.warn(reading.warnings)
        self._hints.watch_thinking(job.origin, (one for one in rollouts if isinstance(one, Rollout)))
        return rollouts

    async def seat(self, request: Request, admit: Callable[[bool], None] | None = None) -> None:
        """Turns the rollouts among the entries into cases, each with its place in its group."""
        job, entries = request.job, request.entries
        groups = [(Group.of(job.origin, entries[slots[0]]), slots) async for slots in paced(slots_by_group(entries))]
        if admit:
            admit(any(self._groups.is_open(group) for group, _ in groups))
        self._groups.forget_old()
        await prepare_in_place(entries, [slots for _, slots in groups], job.config.settings.limits)
        async for group, slots in paced(groups):
            self._seat(request, self._groups.state(group), slots)
        if job.group_size:
            self._seat_invalid(request)

    def _seat(self, request: Request, state: GroupState, slots: Sequence[int]) -> None:
        job, entries = request.job, request.entries
        first: PreparedRollout = entries[slots[0]]
        if not first.profile.needs_whole_group:
            for slot in slots:
                request.seats[entries[slot]] = Seat(state, _member_name(entries[slot].rollout, job, slot))
            return
        members, is_apart = [_arrival(entries[slot], job, slot) for slot in slots], False
        if job.holds(first.rollout):
            members = self._groups.gather(state, first.rollout, members, job)
        else:
            is_apart = self._groups.alone(state, members, job)
        for slot, member in zip(slots, members, strict=True):
            case = entries[slot] = replace(entries[slot], gathering=member.gathering.name if member.gathering else "")
            request.members[case] = member
            request.seats[case] = Seat(state, _member_name(case.rollout, job, slot), member.gathering)
            if is_apart:
                request.notes[case] = RANKED_APART

    def _seat_invalid(self, request: Request) -> None:
        job, unplaced = request.job, []
        for slot, row in enumerate(request.entries):
            if isinstance(row, Unusable):
                member = _arrival(row, job, slot)
                if row.group is None and not row.question:
                    member.waiting = 0
                    unplaced.append(member)
                else:
                    request.strays[slot] = member
                    self._groups.add_stray(row.group, row.question, member, job)
        if unplaced:
            self._groups.fill(filter(None, (member.gathering for member in request.members.values())), unplaced)

    def leave(self, request: Request, is_delivered: bool, batch: Batch | None = None) -> None:
        """Tells a request's groups that it has ended, and with which results."""
        for member in request.strays.values():
            self._groups.leave(member, is_delivered)
        for slot, entry in enumerate(request.entries if request.members else ()):
            if isinstance(entry, PreparedRollout) and entry in request.members:
                outcome = batch.outcomes[slot] if batch and not batch.outage else None
                self._groups.leave(request.members[entry], is_delivered, outcome and final_of(outcome))

    async def grade(self, request: Request) -> Batch:
        """The reply to a request that has been seated."""
        job, entries = request.job, request.entries
        cases = [entry for entry in entries if isinstance(entry, PreparedRollout) and not request.is_repeat(entry)]
        needs, waited_out = await self._needs(request), None
        states = list(dict.fromkeys(seat.state for seat in request.seats.values()))
        while True:
            needs.choose_judges(states)
            grading = Grading(self._shared, job, needs, request.seats, request.checked)
            try:
                # A request of nothing but repeats has its results, whatever has happened since.
                outcomes = await grading.run(cases, waited_out) if cases or not request.members else []
            except Outage as outage:
                waited_out = outage.alert
                # From now on a deadline only has the request sent again, so it must not end a group's ranking.
                for member in request.members.values() if job.waits else ():
                    member.deadline = math.inf
            else:
                graded = dict(zip(cases, outcomes, strict=True))
                # An outage that ends just before the deadline leaves no time to judge, and is still the cause.
                if not (waited_out and request.has_lost_time(graded)):
                    return await self._batch(request, grading, graded)
            if not await needs.are_back(cases):
                return await self._batch(request, Grading(self._shared, job, needs, {}), waited_out)
            for member in request.members.values() if not job.group_size else ():
                assert member.gathering
                member.gathering.rankings.clear()

    async def zero(self, request: Request, outage: Alert) -> Batch:
        """The reply to a request whose cases are prepared, where another part of it has met an outage."""
        (needs := await self._needs(request)).choose_judges(())
        return await self._batch(request, Grading(self._shared, request.job, needs, {}), outage)

    async def _needs(self, request: Request) -> Needs:
        """A request with no usable row still hears of an outage of the first judge."""
        config = request.job.config
        wholes = {case.profile.digest: case.profile for case in request.entries if isinstance(case, PreparedRollout)}
        for name in (names := config.judges_of(*wholes.values())):
            config.require_judge(name)
        samples = checks_of(wholes.values()) if request.checked is None else ()
        checks = [self._shared.checking.health(check, config.catalog.code) for _, check in samples]
        wanted = [config.judges[name] for name in (names if wholes else list(config.judges)[:1])]
        if runs_programs(wholes.values()):
            await self._router.open_sandbox(config.sandbox)
            wanted.append(config.sandbox)
        return Needs(self._router, request.job, wanted, checks)

    async def _batch(
        self, request: Request, grading: Grading, graded: Mapping[PreparedRollout, ScoredRollout] | Alert
    ) -> Batch:
        """The reply to a request, from its cases' outcomes or from the outage that kept them from any."""
        outage = graded if isinstance(graded, Alert) else None
        blank, outcomes, repeats = request.job.selection.blank_metrics, list[ScoredRollout](), set[int]()
        async for entry in paced(request.entries):
            if isinstance(graded, Alert):
                outcome = results.zeroed(entry, graded)
            elif isinstance(entry, Unusable):
                outcome = results.invalid(entry)
            elif kept := request.members[entry].result if entry in request.members else None:
                repeats.add(len(outcomes))
                outcomes.append(replace(kept, result=replace(kept.result, id=entry.rollout.id), case=entry))
                continue
            else:
                outcome = graded[entry]
            own = _models(grading.judges_of(entry)) if outcome.case else []
            notes = [outcome.result.detail]
            if outcome.case and not outage:
                notes += [request.notes.get(entry), self._note_way(request.job, request.seats.get(entry), outcome, own)]
            result = replace(
                outcome.result,
                metrics=blank | outcome.result.metrics,
                judge=own[0].name if own else None,
                detail=" ".join(filter(None, notes)) or None,
            )
            found = outcome.case, outcome.verdicts, outcome.score, outcome.parts
            outcomes.append(ScoredRollout(result, *found, scope_mark(own), outcome.failure, question=outcome.question))
        model = next((judge.model for judge in _models(grading.needs.judges.values())), "none")
        groups = [seat.state if (seat := request.seats.get(entry)) else None for entry in request.entries]
        late = any(_missed_deadline(outcome) for outcome in outcomes if outcome.failure)
        return Batch(outcomes, model, outage, late, groups, repeats, request.job.selection.unused_metrics)

    def _note_way(self, job: Job, seat: Seat | None, outcome: ScoredRollout, judges: Sequence[Judge]) -> str | None:
        """Says so if the outcome's group has been graded in more than one way."""
        if not (seat and outcome.case and outcome.result.status == Status.SCORED):
            return None
        state, way = seat.state, (job.config.version_of(outcome.case.profile), *(judge.scope for judge in judges))
        self._groups.add_way(state, way)
        if len(state.ways) == 1:
            return None
        self._router.services.metrics.mixed.labels(state.group.origin.lane).inc()
        return _MIXED


def slots_by_group(entries: Sequence[object]) -> list[list[int]]:
    """The places of the rollouts that have one group and one profile."""
    alike: defaultdict[Hashable, list[int]] = defaultdict(list)
    for slot, rollout in enumerate(entries):
        if isinstance(rollout, Rollout):
            alike[rollout.profile.digest, Group.within_step(rollout)].append(slot)
    return list(alike.values())


async def prepare_in_place(entries: list[Any], groups: Iterable[Sequence[int]], limits: Limits) -> None:
    """Puts cases in the places of these groups' rollouts."""
    async for slots in paced(groups):
        for slot, case in zip(slots, await prepared([entries[slot] for slot in slots], limits), strict=True):
            entries[slot] = case


async def prepared(group: Sequence[Rollout], limits: Limits) -> list[PreparedRollout]:
    """A group's cases, without holding the event loop."""
    chars = sum(_ROLLOUT_CHARS + len(rollout.response) + size_of(rollout.turns) for rollout in group)
    if chars * len(group[0].profile.with_parts()) > _LONG_GROUP_CHARS:
        return await asyncio.to_thread(rewards.prepare, group, limits)
    return rewards.prepare(group, limits)


def final_of(outcome: ScoredRollout) -> ScoredRollout | None:
    """What a member gets if it comes again, unless another try could give it more."""
    is_final = all(part.failure.caused_by_input for part in outcome.with_parts() if part.failure)
    return ScoredRollout(outcome.result, failure=outcome.failure) if is_final else None


def _models(judges: Iterable[Judge]) -> list[Judge]:
    """Results name only these. To a reader, code is a check like any other."""
    return [judge for judge in judges if not judge.is_sandbox]


def _missed_deadline(outcome: ScoredRollout) -> bool:
    """Whether more time could have brought a verdict."""
    failures = (one.failure for one in outcome.with_parts())
    return any(one and not one.caused_by_input and one.reason != SHORT_GROUP for one in failures)


def _member_name(rollout: Rollout, job: Job, slot: int) -> Hashable:
    """One that has a name has the same in every process."""
    if rollout.has_own_id:
        return f"{rollout.id!a} {zlib.crc32(rollout.response.encode(errors='surrogatepass'))}"
    return f"{job.key}.{slot}" if job.key else object()


def _arrival(entry: PreparedRollout | Unusable, job: Job, slot: int) -> Member:
    key, ticket = (job.key, slot) if job.key else None, f"{job.ticket}.{slot}" if job.ticket else object()
    if isinstance(entry, Unusable):
        return Member(entry.id if entry.has_own_id else None, key, "", None, job.deadline, ticket)
    rollout = entry.rollout
    text = digest(ascii(rollout.turns) + rollout.response)
    return Member(rollout.id if rollout.has_own_id else None, key, text, entry, job.deadline, ticket)
