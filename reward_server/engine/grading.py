"""One try at a request's cases, with its judges fixed. Each case goes on as soon as its own verdicts are in."""

import asyncio
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from reward_server.common.tasks import Background, Blame, Flight, paced, wake
from reward_server.core import results
from reward_server.core.failure import Settling, graded
from reward_server.core.faults import CheckFault, Failure, Fault, FaultKind
from reward_server.core.kind import PreparedRollout, ScoredRollout
from reward_server.core.questions import Check, JudgeRequest, RequestContext, Verdict
from reward_server.core.types import Status, Unusable
from reward_server.engine.checking import Checked, Checking
from reward_server.engine.gathering import Gathering
from reward_server.engine.groups import Groups, GroupState, Way
from reward_server.engine.job import Job
from reward_server.engine.outages import Needs, Outage
from reward_server.engine.ranges import ObservedRanges
from reward_server.engine.ranking import Ranking, members_in
from reward_server.judges.judge import Judge, Router, result_of
from reward_server.telemetry.alerts import Alert

# A caller that waits out outages sends a late request again, and should find its calls still under way.
_RETRY_GRACE_SECONDS = 60.0
_LOOKS = 16


class Overloaded(Exception):
    """This machine, not the judge, cannot make the calls. The message names the cause."""


@dataclass(frozen=True)
class Shared:
    """What all requests are graded with."""

    router: Router
    checking: Checking
    groups: Groups
    ranges: ObservedRanges = field(default_factory=ObservedRanges)
    background: Background = field(default_factory=Background)


@dataclass(frozen=True, slots=True)
class Seat:
    """A case's place in its group. `gathering` is set where the group is graded whole."""

    state: GroupState
    member: Hashable
    gathering: Gathering | None = None


class Grading:
    """Asks a request's questions and collects the answers. Any `checked` verdicts stand in for its checks."""

    def __init__(
        self,
        shared: Shared,
        job: Job,
        needs: Needs,
        seats: Mapping[PreparedRollout, Seat],
        checked: Mapping[str, Verdict] | None = None,
    ) -> None:
        self._shared, self._job, self.needs, self._seats = shared, job, needs, seats
        self._checked, self._services, self._loop = checked, shared.router.services, asyncio.get_running_loop()
        grace = _RETRY_GRACE_SECONDS * job.waits
        self._context = RequestContext(
            job.origin, job.config.prompts_by_label, job.deadline, grace, optional=checked is not None
        )
        self._began_at, self._look_at = self._loop.time(), job.started + job.patience
        # A part has its outermost whole, and its path there.
        self._wholes: dict[PreparedRollout, tuple[PreparedRollout, str]] = {}
        # These are by the cases that have no parts.
        self._pending: dict[PreparedRollout, list[Verdict | Flight[Any]]] = {}
        self._found: dict[PreparedRollout, ScoredRollout | Failure] = {}
        self._ranked_by: dict[PreparedRollout, Judge] = {}
        self._awaited: dict[PreparedRollout, asyncio.Future[Any]] = {}
        self._news: dict[PreparedRollout, None] = {}
        self._woken: asyncio.Future[None] = self._loop.create_future()
        self._ranges, self._observed = shared.ranges, shared.ranges.of(job.origin.run)

    @property
    def _settling(self) -> Settling:
        # Kept, it would make a cycle, which holds a whole step's text until a full garbage collection.
        return Settling(self._found.__getitem__, self._job.origin.step, self._peers, self._observed)

    async def run(self, cases: Sequence[PreparedRollout], waited_out: Alert | None = None) -> list[ScoredRollout]:
        """An outcome per case. Raises Outage or Overloaded. `waited_out` is an outage that ended an earlier try."""
        self._wholes = {part: (case, path) for case in cases if case.parts for path, part in case.by_path().items()}
        self._news, unfinished, final = (
            dict.fromkeys(cases),
            dict.fromkeys(cases),
            dict[PreparedRollout, ScoredRollout](),
        )
        self.needs.require()
        while True:
            while news := [case for case in self._news if case in unfinished]:
                self._news, wanted = {}, []
                async for case in paced(news):
                    if missing := self._missing(case):
                        wanted += missing
                    elif not self._is_held(case):
                        del unfinished[case]
                        final |= self._completed(case)
                self.needs.require()
                await self._start([part for part in wanted if part not in self._pending])
            if not unfinished or self._job.seconds_left() <= 0:
                break
            await self._wait()
        if unfinished:
            await self._end_at_deadline(list(unfinished), waited_out)
        return [final.get(case) or self._settling.outcome(case) async for case in paced(cases)]

    def judges_of(self, case: PreparedRollout) -> list[Judge]:
        """The judge of each judged part."""
        parts = case.by_path().values() if case.parts else (case,)
        return [self._ranked_by.get(part) or self._judge(part) for part in parts if part.profile.api]

    def _judge(self, part: PreparedRollout) -> Judge:
        return self.needs.judges[self._job.config.judge_of(part.profile)]

    def _judge_if_any(self, part: PreparedRollout) -> Judge | None:
        return self._judge(part) if part.profile.api else None

    def _whole(self, part: PreparedRollout) -> tuple[PreparedRollout, str]:
        return self._wholes.get(part) or (part, "")

    def _gathering(self, part: PreparedRollout) -> Gathering | None:
        seat = self._seats.get(self._whole(part)[0])
        return seat.gathering if seat and seat.gathering and part.profile.needs_whole_group else None

    def _missing(self, case: PreparedRollout) -> list[PreparedRollout]:
        """The parts that a case is waiting for, or the case itself. What has come in for them is scored on the way."""
        if case.answer.gate:
            return []
        if not case.parts:
            return [] if case in self._found or self._collect(case) else [case]
        done: dict[str, ScoredRollout] = {}
        while due := list(case.composite.due(case, done)):
            if missing := [part for name in due for part in self._missing(case.parts[name])]:
                return missing
            done |= {name: self._settling.outcome(case.parts[name]) for name in due}
        return []

    def _is_held(self, case: PreparedRollout) -> bool:
        """A member whose gate is shut is still ranked with the others, and `replay` needs their records together."""
        for part in () if case.answer.gate else case.parts.values():
            if part.parts:
                if self._is_held(part):
                    return True
            elif not part.answer.gate and (gathering := self._gathering(part)) and not gathering.closed.done():
                self._await(part, gathering.closed)
                return True
        return False

    def _completed(self, case: PreparedRollout) -> dict[PreparedRollout, ScoredRollout]:
        """Tells the case's group its scores. Gives its outcome, unless a part's could still depend on its peers."""
        outcome = self._settling.outcome(case)
        cases = case.by_path()
        outcomes = [(cases[path], one) for path, one in outcome.by_path().items()]
        scored = [(own, one.score) for own, one in outcomes if one.result.status == Status.SCORED]
        if seat := self._seats.get(case):
            for own, score in scored:
                self._shared.groups.add_score(seat.state, self._way(own), seat.member, score)
        return {case: outcome} if len(scored) == len(outcomes) else {}

    def _way(self, case: PreparedRollout) -> Way:
        judges = [judge.scope for judge in self.judges_of(case)]
        return self._job.config.version_of(case.profile), self._whole(case)[1], *judges

    def _peers(self, case: PreparedRollout) -> Sequence[float]:
        seat = self._seats.get(self._whole(case)[0])
        if not seat or (not case.parts and self._gathering(case)):
            return ()
        return list(seat.state.scores.get(self._way(case), {}).values())

    async def _start(self, parts: Sequence[PreparedRollout]) -> None:
        """Asks these cases' questions, and starts their checks and their rankings."""
        wanted: defaultdict[Judge, dict[int, JudgeRequest]] = defaultdict(dict)
        for part in parts:
            is_asked = part.profile.api if self._checked is None else part.profile.asks_model
            if is_asked and not self._gathering(part):
                wanted[self._judge(part)] |= {id(one): one for one in part.questions if isinstance(one, JudgeRequest)}
        asked: dict[int, Verdict | Flight[Any]] = {}
        for judge, questions in wanted.items():
            asked.update(zip(questions, await judge.ask(list(questions.values()), self._context), strict=True))
        async for part in paced(parts):
            whole = self._whole(part)[0]
            if gathering := self._gathering(part):
                self._join_ranking(part, gathering)
                continue
            self._pending[part] = [asked.get(id(one)) or self._check(one) for one in part.questions]
            flights = [one for one in self._pending[part] if isinstance(one, Flight)]
            for flight in flights:
                flight.task.add_done_callback(partial(self._hear, whole))
            if not flights:
                self._news[whole] = None

    def _check(self, check: Check | JudgeRequest) -> Verdict | Flight[Checked]:
        if isinstance(check, Check) and check.seconds is None:
            return check.verdict()
        if self._checked is None:
            assert isinstance(check, Check)
            owner = self._job.origin.lane, self._job.origin.run
            return self._shared.checking.ask(check, self._job.config.catalog.code, owner, self._context.deadline)
        return self._checked.get(check.digest) or Verdict((0.0,), ("It was not run.",))

    def _join_ranking(self, part: PreparedRollout, gathering: Gathering) -> None:
        """The first request that needs a ranking starts it, and starts it again if it was interrupted."""
        if not gathering.closed.done():
            self._await(part, gathering.closed)
            return
        name = self._whole(part)[1]
        ranking = gathering.rankings.get(name)
        if not ranking or self._is_stale(ranking, gathering):
            if ranking:
                ranking.task.cancel()
            # The members end together, or some would get scores and others none.
            context = replace(self._context, due=gathering.deadline or self._job.deadline)
            members, limits = members_in(gathering.cases, name, part), self._job.config.settings.limits
            ranking = gathering.rankings[name] = Ranking(members, self._judge(part), context, limits)
            ranking.task = self._shared.background.start(ranking.run())
        self._await(part, ranking.task)

    def _is_stale(self, ranking: Ranking, gathering: Gathering) -> bool:
        if ranking.ended_at is None:
            return ranking.judge not in self.needs.judges.values() and bool(self.needs.outage_of(ranking.judge))
        kinds = {one.kind for one in ranking.found.values() if isinstance(one, Fault) and not one.caused_by_input}
        may_try_again = bool(kinds) and ranking.ended_at <= self._began_at and not gathering.has_tied
        return ranking.task.cancelled() or FaultKind.DROPPED in kinds or may_try_again

    def _await(self, part: PreparedRollout, future: asyncio.Future[Any]) -> None:
        if self._awaited.get(part) is not future:
            self._awaited[part] = future
            future.add_done_callback(partial(self._hear, self._whole(part)[0]))

    def _hear(self, case: PreparedRollout, _: object) -> None:
        self._news[case] = None
        wake(self._woken)

    def _collect(self, part: PreparedRollout) -> bool:
        """Whether all is in for a case that has no parts. If so, it is among those found."""
        if gathering := self._gathering(part):
            return self._collect_ranked(part, gathering)
        pending = self._pending.get(part)
        if pending is None or any(isinstance(one, Flight) and not one.task.done() for one in pending):
            return False
        found = [self._finding(part, one) for one in pending]
        if any(isinstance(one, Fault) and one.kind is FaultKind.DROPPED for one in found):
            # A shared call may have been dropped in an outage that is over, or for another run's budget.
            del self._pending[part]
            return False
        self._keep(part, part, found)
        return True

    def _collect_ranked(self, part: PreparedRollout, gathering: Gathering) -> bool:
        if gathering.short:
            self._found[part] = gathering.short
            return True
        ranking = gathering.rankings.get(self._whole(part)[1])
        if not ranking or not ranking.task.done() or self._is_stale(ranking, gathering):
            return False
        ranking.task.result()
        self._ranked_by[part] = ranking.judge
        if isinstance(found := ranking.found.get(part.answer) or Fault(FaultKind.DEADLINE), Fault):
            self._keep(part, part, [found])
        else:
            self._keep(part, replace(part, questions=found.questions), found.verdicts)
        return True

    def _finding(self, part: PreparedRollout, pending: Verdict | Flight[Any]) -> Checked:
        if part.profile.api or isinstance(pending, Verdict):
            return result_of(pending, self._context)
        if pending.task.done() and not pending.task.cancelled():
            checked: Checked = pending.task.result()
            return checked
        return CheckFault(FaultKind.DEADLINE, caused_by_input=pending.blame() is Blame.INPUT)

    def _keep(self, part: PreparedRollout, asked: PreparedRollout, found: Sequence[Checked]) -> None:
        if len(judged := [one for one in found if isinstance(one, Verdict)]) == len(found):
            outcome = self._found[part] = graded(asked, judged, self._job.origin.step)
            if not 0 <= outcome.score <= 1:
                self._ranges.note(self._job.origin.run, part, outcome.score)
        elif unusable := next((one for one in found if isinstance(one, Unusable)), None):
            row = part.rollout
            self._found[part] = results.invalid(replace(unusable, id=row.id, group=row.group, source=row.source))
        else:
            fault = max((one for one in found if isinstance(one, Fault)), key=lambda one: one.caused_by_input)
            if fault.kind is FaultKind.NO_FILES:
                raise Overloaded(str(fault))
            self._found[part] = fault.failure

    async def _wait(self) -> None:
        """Until there is news, an outage or the deadline. A backend that has gone quiet meanwhile is probed."""
        job = self._job
        self._woken = self._loop.create_future()
        await self._services.changes.wait(min(job.deadline, self._look_at) - self._loop.time(), self._woken)
        if self._loop.time() >= self._look_at - 1e-3:
            self._look_at = self._loop.time() + job.span / _LOOKS
            self._news |= dict.fromkeys(self._whole(part)[0] for part in self._awaited)
            ranked = (part for part, future in self._awaited.items() if isinstance(future, asyncio.Task))
            self.needs.check_on(self._judge_if_any(p) for p in (*self._pending, *ranked) if p not in self._found)
        self.needs.require()

    async def _end_at_deadline(self, cases: Sequence[PreparedRollout], waited_out: Alert | None) -> None:
        # The members that a group lacks may have been turned away in that outage, and be on their way back.
        may_come = self._job.waits and self._loop.time() - self._began_at < _RETRY_GRACE_SECONDS
        for case in cases:
            if (seat := self._seats.get(case)) and seat.gathering:
                if waited_out and may_come and not seat.gathering.closed.done():
                    raise Outage(waited_out)
                self._shared.groups.give_up(seat.gathering)
        async for case in paced(cases):
            while missing := self._missing(case):
                for part in missing:
                    unasked = [(Fault if part.profile.api else CheckFault)(FaultKind.DEADLINE)]
                    self._keep(part, part, [self._finding(part, one) for one in self._pending.get(part, ())] or unasked)
            self._completed(case)
        failed = ((part, found) for part, found in self._found.items() if isinstance(found, Failure))
        self.needs.require_at_deadline((self._judge_if_any(part), failure) for part, failure in failed)
