"""One try at a request's cases, with its judges fixed: their questions asked, and their outcomes worked out."""

import asyncio
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from reward_server.common.tasks import Changes, paced
from reward_server.core import results
from reward_server.core.kind import Case, Outcome
from reward_server.core.questions import Question
from reward_server.engine.job import Job
from reward_server.engine.peers import Peers
from reward_server.judges.client.inquiry import Asker
from reward_server.judges.faults import JudgeFault, Kind
from reward_server.judges.judge import Judge, Judged, Pending, Ruling, all_ruled, ruling_of
from reward_server.telemetry.alerts import Alert

# A caller that waits out outages sends a late request again, and should find its calls still under way.
_RETRY_GRACE_SECONDS = 60.0


class Outage(Exception):
    """A judge cannot take this request's questions."""

    def __init__(self, alert: Alert) -> None:
        self.alert = alert


class Overloaded(Exception):
    """This machine, not the judge, cannot make the calls. The message names the cause."""


class Grading:
    """`judges` are by the name that profiles give. `late` says afterwards whether the deadline cut a question off."""

    def __init__(self, job: Job, judges: Mapping[str, Judge], peers: Peers, changes: Changes) -> None:
        self._job, self._judges, self._peers, self._changes = job, judges, peers, changes
        self._asker = Asker(job.origin, job.setup.prompts_by_label, job.deadline + _RETRY_GRACE_SECONDS * job.waits)
        self.late = False

    async def run(self, cases: Sequence[Case]) -> list[Outcome]:
        """An outcome per case. Raises Outage or Overloaded."""
        self._check_judges()
        outcomes: dict[Case, Outcome] = {case: results.gated(case) for case in cases if case.answer.gate}
        keys = {case: self._peer_key(case) for case in cases if not case.answer.gate}
        faults: dict[Case, JudgeFault] = {}
        scores: defaultdict[Hashable, list[float]] = defaultdict(list)
        with self._peers.judging(set(keys.values())):
            async for case, rulings in paced((await self._rulings(list(keys))).items()):
                if len(judged := [ruling for ruling in rulings if isinstance(ruling, Judged)]) < len(rulings):
                    faults[case] = next(ruling for ruling in rulings if isinstance(ruling, JudgeFault))
                    continue
                cached = bool(judged) and all(ruling.cached for ruling in judged)
                outcomes[case] = results.scored(case, [j.verdict for j in judged], self._job.origin.step, cached)
                scores[keys[case]].append(outcomes[case].score)
            self._peers.record(scores)
        # A rollout can fail before its peers in other requests have their verdicts.
        if elsewhere := self._peers.under_way({keys[c] for c, f in faults.items() if f.own or keys[c] not in scores}):
            await self._wait(asyncio.gather(*elsewhere))
        async for case, fault in paced(faults.items()):
            self.late = self.late or (fault.kind is Kind.DEADLINE and not fault.own)
            score = self._peers.stand_in(keys[case], fault.own, scores.get(keys[case], ()))
            outcomes[case] = results.failed(case, fault.reason, str(fault), score, self._job.origin.step)
        return [outcomes[case] for case in cases]

    def _peer_key(self, case: Case) -> Hashable:
        judge = self._judges.get(self._job.setup.judge_of(case.profile))
        return self._job.origin, case.profile.digest, judge and judge.scope, hash(case.rollout.group_key)

    async def _rulings(self, cases: Sequence[Case]) -> dict[Case, list[Ruling]]:
        wanted: defaultdict[str, list[Question]] = defaultdict(list)
        for case in cases:
            wanted[self._job.setup.judge_of(case.profile)] += [q for q in case.questions if isinstance(q, Question)]
        found = await self._ask({name: questions for name, questions in wanted.items() if questions})
        return {case: [found[id(question)] for question in case.questions] for case in cases}

    async def _ask(self, wanted: Mapping[str, Sequence[Question]]) -> dict[int, Ruling]:
        """Rulings by each question's identity."""
        pending: dict[int, Pending] = {}
        for name, questions in wanted.items():
            pending.update(zip(map(id, questions), await self._judges[name].ask(questions, self._asker), strict=True))
        await self._wait(all_ruled(list(pending.values())))
        rulings = {key: ruling_of(one) for key, one in pending.items()}
        faults = {key: ruling for key, ruling in rulings.items() if isinstance(ruling, JudgeFault)}
        if local := next((fault for fault in faults.values() if fault.kind is Kind.NO_FILES), None):
            raise Overloaded(str(local))
        for name, questions in wanted.items():
            unanswered = [question for question in questions if id(question) in faults]
            routes = self._judges[name].routes
            if routes and routes.silent and not all(faults[id(question)].own for question in unanswered):
                # The deadline came before the failures had lasted long enough to be called an outage.
                raise Outage(Alert.UNAVAILABLE)
            # A shared call may have been dropped in an outage that is over.
            if dropped := [question for question in unanswered if faults[id(question)].kind is Kind.DROPPED]:
                rulings |= await self._ask({name: dropped})
        return rulings

    async def _wait(self, work: asyncio.Future[Any]) -> None:
        """Until the work is done, the deadline passes or an outage begins. The work itself goes on."""
        while not work.done() and self._job.seconds_left() > 0:
            self._check_judges()
            await self._changes.wait(self._job.seconds_left(), work)
        self._check_judges()

    def _check_judges(self) -> None:
        for judge in self._judges.values():
            if judge.outage:
                raise Outage(judge.outage)
