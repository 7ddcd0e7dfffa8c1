"""A group's answers judged side by side. If the judge fails on them, the member that is the cause is left out."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from reward_server.common.tasks import Blame, Flight
from reward_server.core.faults import Fault, FaultKind
from reward_server.core.kind import Answer, PreparedRollout
from reward_server.core.questions import Check, JudgeRequest, RequestContext, Verdict
from reward_server.core.samples import questions_on
from reward_server.core.types import Limits
from reward_server.judges.backend import JudgeResult
from reward_server.judges.judge import Judge, PendingResult, all_ended, result_of

# Leaving out each member in turn costs the square of their number.
_MOST_LEFT_OUT_IN_TURN = 32
_LOOKS = 16


class Ranked(NamedTuple):
    """The questions on one member, with their verdicts."""

    questions: tuple[JudgeRequest | Check, ...]
    verdicts: list[Verdict]


# Cases whose answers are the same to the judge.
_Equal = list[PreparedRollout]
_Ranks = dict[Answer, Ranked | Fault]


class Ranking:
    """One ranking of a closed group, shared by every request that has a member of it. `cases` have one profile."""

    def __init__(self, cases: Sequence[PreparedRollout], judge: Judge, context: RequestContext, limits: Limits) -> None:
        self.judge, self.context, self._limits = judge, context, limits
        self._loop = asyncio.get_running_loop()
        self._cases = cases
        self.found: _Ranks = {}
        self.ended_at: float | None = None
        self.task: asyncio.Task[None]

    async def run(self) -> None:
        """Fills `found`, by the context's deadline."""
        try:
            self.found = await self._ranked()
        finally:
            self.ended_at, self._cases = self._loop.time(), ()

    async def _ranked(self, waits_out_hangs: bool = False) -> _Ranks:
        found = await self._ask([list(self._cases)], None if waits_out_hangs else self._patience(1 / 3, 1))
        if not (fault := _own_fault(found)):
            return found
        if len(members := self._by_size()) < 2:
            return await self._ask([list(self._cases)]) if fault.kind is FaultKind.DEADLINE else found
        patience = None if waits_out_hangs else self._patience(1 / 2, 2.2)
        alone = await asyncio.gather(*(self._ask([member], patience) for member in members))
        if interrupted := _other_fault(alone):
            return dict.fromkeys(found, interrupted)
        culprits = {answer: one for own in alone for answer, one in own.items() if isinstance(one, Fault)}
        if len(culprits) == len(found) and any(one.kind is FaultKind.DEADLINE for one in culprits.values()):
            # None was answered, so the judge may only be slow.
            return await self._ranked(waits_out_hangs=True)
        rest = [member for member in members if member[0].answer not in culprits]
        if not rest:
            return dict(culprits)
        found = await self._ask(rest) if culprits or fault.kind is FaultKind.DEADLINE else found
        if (fault := _own_fault(found)) and len(rest) > 1:
            found |= await (self._shortest(rest) if fault.kind is FaultKind.OVERFLOW else self._in_turn(rest))
        return found | culprits

    async def _shortest(self, members: list[_Equal]) -> _Ranks:
        """The ranking of as many of the shortest members as fit together."""
        fits, overflows, best = 0, len(members), _Ranks()
        while overflows - fits > 1:
            found = await self._ask(members[: (count := (fits + overflows) // 2)])
            if interrupted := _other_fault([found]):
                return {case.answer: interrupted for member in members for case in member}
            fits, overflows, best = (fits, count, best) if _own_fault(found) else (count, overflows, found)
        return best

    async def _in_turn(self, members: list[_Equal]) -> _Ranks:
        """The ranking without the members that fail only in company, or nothing if they cannot be told."""
        if len(members) > _MOST_LEFT_OUT_IN_TURN:
            return {}
        tries = await asyncio.gather(*(self._ask([m for m in members if m is not out]) for out in members))
        if interrupted := _other_fault(tries):
            return {case.answer: interrupted for member in members for case in member}
        innocent = [member for member, without in zip(members, tries, strict=True) if _own_fault(without)]
        return await self._ask(innocent) if 0 < len(innocent) < len(members) else {}

    def _by_size(self) -> list[_Equal]:
        """The distinct members, shortest first."""
        members: dict[tuple[int, str], _Equal] = {}
        for case in self._cases:
            question = cast(JudgeRequest, case.kind.reward.ask([case], self._limits)[0][0])
            members.setdefault((len(question.message()), question.digest), []).append(case)
        return [members[key] for key in sorted(members)]

    def _patience(self, share: float, timeouts: float) -> float:
        """When to stop waiting for a call that hangs, so that there is time for the calls after it."""
        now = self._loop.time()
        return now + min(share * (self.context.due - now), timeouts * self.judge.options.request_timeout)

    async def _ask(self, members: Sequence[_Equal], until: float | None = None) -> _Ranks:
        cases = [case for member in members for case in member]
        asked = questions_on(cases, self._limits)
        questions = list({id(one): cast(JudgeRequest, one) for own in asked for one in own}.values())
        pending = await self.judge.ask(questions, self.context)
        ended, look = all_ended(pending), (self.context.due - self._loop.time()) / _LOOKS
        while not ended.done() and (left := self.context.due - self._loop.time()) > 0:
            if until is not None and self._loop.time() >= until and any(map(_hangs, pending)):
                return dict.fromkeys((case.answer for case in cases), Fault(FaultKind.DEADLINE, caused_by_input=True))
            await asyncio.wait([ended], timeout=left if until is None else min(left, look))
        found = {id(question): self._result(one) for question, one in zip(questions, pending, strict=True)}
        fault = next((one for one in found.values() if isinstance(one, Fault)), None)
        return {
            case.answer: fault or Ranked(own, [cast(Verdict, found[id(question)]) for question in own])
            for case, own in zip(cases, asked, strict=True)
        }

    def _result(self, pending: PendingResult) -> JudgeResult:
        """At the deadline there is no time to find out whose text hangs."""
        result = result_of(pending, self.context)
        return Fault(FaultKind.DEADLINE) if isinstance(result, Fault) and result.kind is FaultKind.DEADLINE else result


def members_in(cases: Sequence[PreparedRollout], path: str, like: PreparedRollout) -> list[PreparedRollout]:
    """A gathering's cases of one part that passed every gate, under one profile even if a reload came between."""
    passed = [case for case in cases if not case.answer.gate]
    for name in path.split("/") if path else ():
        passed = [part for case in passed if (part := case.parts.get(name)) and not part.answer.gate]
    alike = (part for part in passed if part.kind is like.kind)
    return [part if part.profile is like.profile else replace(part, profile=like.profile) for part in alike]


def _hangs(pending: PendingResult) -> bool:
    return isinstance(pending, Flight) and not pending.task.done() and pending.blame() >= Blame.SUSPECT


def _own_fault(found: _Ranks) -> Fault | None:
    return next((one for one in found.values() if isinstance(one, Fault) and one.caused_by_input), None)


def _other_fault(tries: Sequence[_Ranks]) -> Fault | None:
    faults = (one for found in tries for one in found.values() if isinstance(one, Fault))
    return next((fault for fault in faults if not fault.caused_by_input), None)
