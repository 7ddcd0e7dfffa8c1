"""One try at a request's cases, with its judges fixed: their questions asked, and their outcomes worked out."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from reward_server.common.tasks import paced
from reward_server.core import results
from reward_server.core.failure import ungraded
from reward_server.core.faults import CheckFault, Failure, Fault, Kind
from reward_server.core.kind import Case, Outcome
from reward_server.core.questions import Check, Question, Verdict
from reward_server.core.settling import Settling
from reward_server.core.types import SHORT_GROUP, Unusable
from reward_server.engine.job import Job
from reward_server.engine.peers import Peers
from reward_server.engine.workers import Workers
from reward_server.judges.client.inquiry import Asker
from reward_server.judges.judge import Judge, Judged, Pending, Ruling, all_ruled, ruling_of
from reward_server.judges.surroundings import Surroundings
from reward_server.telemetry.alerts import Alert

K = TypeVar("K")
V = TypeVar("V")

# A caller that waits out outages sends a late request again, and should find its calls still under way.
_RETRY_GRACE_SECONDS = 60.0


_Finding = Ruling | CheckFault | Unusable


class Outage(Exception):
    """A judge cannot take this request's questions."""

    def __init__(self, alert: Alert) -> None:
        self.alert = alert


class Overloaded(Exception):
    """This machine, not the judge, cannot make the calls. The message names the cause."""


class Grading:
    """`judges` are by the name that profiles give, and `short` says why a case has no whole group.

    `late` says afterwards whether the deadline cut a question off.
    """

    def __init__(
        self,
        job: Job,
        judges: Mapping[str, Judge],
        peers: Peers,
        around: Surroundings,
        workers: Workers,
        short: Mapping[Case, str],
    ) -> None:
        self._job, self._judges, self._peers, self._around, self._workers = job, judges, peers, around, workers
        self._short = {part: why for case, why in short.items() for part in (case, *case.parts.values())}
        self._asker = Asker(job.origin, job.setup.prompts_by_label, job.deadline, _RETRY_GRACE_SECONDS * job.waits)
        self.late = False

    async def run(self, cases: Sequence[Case]) -> list[Outcome]:
        """An outcome per case. Raises Outage or Overloaded."""
        self._check_judges()
        plain, wholes = [case for case in cases if not case.parts], [case for case in cases if case.parts]
        outcomes = await (_both(self._grade(plain), self._grade_parts(wholes)) if wholes else self._grade(plain))
        return [outcomes[case] for case in cases]

    async def _grade_parts(self, cases: Sequence[Case]) -> dict[Case, Outcome]:
        done: dict[Case, dict[str, Outcome]] = {case: {} for case in cases if not case.answer.gate}
        found: dict[Case, Outcome] = {}
        while due := [(case, name) for case in done for name in case.kind.due(case, done[case])]:
            found |= await self._grade([case.parts[name] for case, name in due])
            for case, name in due:
                done[case][name] = found[case.parts[name]]
        settling = Settling(found.__getitem__, self._job.origin.step)
        return {case: settling.outcome(case) async for case in paced(cases)}

    async def _grade(self, cases: Sequence[Case]) -> dict[Case, Outcome]:
        step, outcomes = self._job.origin.step, dict[Case, Outcome]()
        keys: dict[Case, Hashable] = {}
        async for case in paced(cases):
            if case in self._short and case.kind.needs_whole_group(case.profile):
                outcomes[case] = ungraded(case, Failure(SHORT_GROUP, self._short[case], False), step)
            elif case.answer.gate:
                outcomes[case] = ungraded(case, None, step)
            else:
                keys[case] = self._peer_key(case)
        faults: dict[Case, Fault | CheckFault] = {}
        scores: defaultdict[Hashable, list[float]] = defaultdict(list)
        with self._peers.judging(set(keys.values())):
            found = await self._findings(list(keys))
            async for case in paced(keys):
                own = [found[id(question)] for question in case.questions]
                if len(judged := [one for one in own if isinstance(one, Judged)]) == len(own):
                    cached = bool(judged) and all(one.cached for one in judged)
                    outcomes[case] = results.scored(case, [one.verdict for one in judged], step, cached)
                    scores[keys[case]].append(outcomes[case].score)
                elif isinstance(fault := next(one for one in own if not isinstance(one, Judged)), Unusable):
                    outcomes[case] = results.invalid(replace(fault, id=case.rollout.id, group=case.rollout.group))
                else:
                    faults[case] = fault
            self._peers.record(scores)
        # A rollout can fail before its peers in other requests have their verdicts.
        if elsewhere := self._peers.under_way(
            {keys[c] for c, f in faults.items() if f.caused_by_input or keys[c] not in scores}
        ):
            await self._wait(asyncio.gather(*elsewhere))
        async for case, fault in paced(faults.items()):
            # What is not the question's own fault by now is the deadline's.
            self.late = self.late or not fault.caused_by_input
            peers = (
                []
                if case.kind.needs_whole_group(case.profile)
                else [self._peers.stand_in(keys[case], False, scores.get(keys[case], ()))]
            )
            outcomes[case] = ungraded(case, fault.failure, step, peers)
        return outcomes

    def _peer_key(self, case: Case) -> Hashable:
        judge = self._judges.get(self._job.setup.judge_of(case.profile))
        return self._job.origin, case.profile.digest, judge and judge.scope, hash(case.rollout.group_key)

    async def _findings(self, cases: Sequence[Case]) -> dict[int, _Finding]:
        """By the identity of each question and check."""
        wanted: defaultdict[str, dict[int, Question]] = defaultdict(dict)
        checks: list[Check] = []
        for case in cases:
            for question in case.questions:
                if isinstance(question, Question):
                    wanted[self._job.setup.judge_of(case.profile)][id(question)] = question
                else:
                    checks.append(question)
        asking = self._ask({name: list(questions.values()) for name, questions in wanted.items()})
        return await (_both(asking, self._run_checks(checks)) if checks else asking)

    async def _run_checks(self, checks: Sequence[Check]) -> dict[int, _Finding]:
        found: dict[int, _Finding] = {
            id(c): Judged(c.verdict(), False) async for c in paced(checks) if c.seconds is None
        }
        slow = {check.digest: check for check in checks if check.seconds is not None}
        tasks = {
            key: asyncio.create_task(self._workers.run(c, self._job.setup.catalog.folders)) for key, c in slow.items()
        }
        try:
            await self._wait(asyncio.gather(*tasks.values(), return_exceptions=True))
            late = CheckFault(Kind.DEADLINE)
            for check in (check for check in checks if check.seconds is not None):
                outcome = task.result() if (task := tasks[check.digest]).done() else late
                found[id(check)] = Judged(outcome, cached=False) if isinstance(outcome, Verdict) else outcome
        finally:
            for task in tasks.values():
                task.cancel()
        return found

    async def _ask(self, wanted: Mapping[str, Sequence[Question]]) -> dict[int, _Finding]:
        pending: dict[int, Pending] = {}
        for name, questions in wanted.items():
            pending.update(zip(map(id, questions), await self._judges[name].ask(questions, self._asker), strict=True))
        await self._wait(all_ruled(list(pending.values())))
        rulings: dict[int, _Finding] = {key: ruling_of(one) for key, one in pending.items()}
        faults = {key: ruling for key, ruling in rulings.items() if isinstance(ruling, Fault)}
        if local := next((fault for fault in faults.values() if fault.kind is Kind.NO_FILES), None):
            raise Overloaded(str(local))
        for name, questions in wanted.items():
            unanswered = [question for question in questions if id(question) in faults]
            routes = self._judges[name].routes
            if routes and routes.silent and not all(faults[id(question)].caused_by_input for question in unanswered):
                # The deadline came before the failures had lasted long enough to be called an outage.
                raise Outage(Alert.UNAVAILABLE)
            # A shared call may have been dropped in an outage that is over, or for another run's budget.
            if dropped := [question for question in unanswered if faults[id(question)].kind is Kind.DROPPED]:
                rulings |= await self._ask({name: dropped})
        return rulings

    async def _wait(self, work: asyncio.Future[Any]) -> None:
        """Until the work is done, the deadline passes or an outage begins. The work itself goes on."""
        while not work.done() and self._job.seconds_left() > 0:
            self._check_judges()
            await self._around.changes.wait(min(self._job.seconds_left(), self._job.span / 16), work)
            if self._job.seconds_left() < 0.75 * self._job.span:
                for routes in filter(None, (judge.routes for judge in self._judges.values())):
                    routes.check_on(self._job.span / 4)
        self._check_judges()

    def _check_judges(self) -> None:
        for judge in self._judges.values():
            if judge.outage:
                raise Outage(judge.outage)
        if self._judges and self._around.budgets.is_spent(self._job.origin.run):
            raise Outage(Alert.BUDGET_SPENT)


async def _both(one: Awaitable[dict[K, V]], other: Awaitable[dict[K, V]]) -> dict[K, V]:
    """Side by side. If either raises, the other is cancelled."""
    tasks = [asyncio.ensure_future(work) for work in (one, other)]
    try:
        first, second = await asyncio.gather(*tasks)
        return first | second
    finally:
        for task in tasks:
            task.cancel()
