"""Groups that must be graded whole, gathered from requests that each bring a piece."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

from cachetools import TTLCache

from reward_server.common.tasks import Background
from reward_server.core.kind import Case
from reward_server.core.types import Rollout
from reward_server.engine.job import Job

_RETRY_SECONDS = 600.0
_MAX_ABANDONED = 10_000

Prepare = Callable[[Sequence[Rollout]], Awaitable[list[Case]]]


@dataclass(frozen=True)
class Cohort:
    """One request's cases of a group.

    `short` says why it could not be compared, and `deadline` is its first member's.
    """

    cases: list[Case]
    deadline: float
    short: str | None = None


@dataclass(eq=False)
class _Piece:
    rollouts: Sequence[Rollout]
    deadline: float
    cohort: asyncio.Future[Cohort] = field(default_factory=lambda: asyncio.get_running_loop().create_future())


class Cohorts:
    """Scores from different calls cannot be compared, so every piece of a group gets cases that share one question."""

    def __init__(self) -> None:
        self._gathering: dict[Hashable, list[_Piece]] = {}
        self._abandoned: TTLCache[Hashable, Cohort] = TTLCache(_MAX_ABANDONED, _RETRY_SECONDS)
        self._background = Background()

    async def join(self, rollouts: Sequence[Rollout], job: Job, prepare: Prepare) -> Cohort:
        """Waits until the group has `group_size` rollouts, or until the first of its requests reaches its deadline."""
        if earlier := self._abandoned.pop(_piece_key(rollouts, job), None):
            return replace(earlier, deadline=job.deadline)
        piece, size = _Piece(rollouts, job.deadline), job.group_size or 0
        if len(rollouts) >= size:
            await self._close([piece], prepare, size)
            return piece.cohort.result()
        pieces = self._gathering.setdefault(key := _group_key(rollouts[0], job), [])
        pieces.append(piece)
        try:
            if sum(len(one.rollouts) for one in pieces) < size:
                await asyncio.wait([piece.cohort], timeout=job.seconds_left())
        except asyncio.CancelledError:
            # Its caller's retry must count once.
            if self._gathering.get(key) is pieces:
                pieces.remove(piece)
                if not pieces:
                    del self._gathering[key]
            raise
        if self._gathering.get(key) is pieces:
            del self._gathering[key]
            self._background.start(self._close(pieces, prepare, size))
        return await asyncio.shield(piece.cohort)

    def abandon(self, cohort: Cohort, job: Job) -> None:
        """Keeps a piece whose caller has left, as its retry would otherwise wait for a group that has gone."""
        if job.group_size and not cohort.short:
            self._abandoned[_piece_key([case.rollout for case in cohort.cases], job)] = cohort

    async def _close(self, pieces: list[_Piece], prepare: Prepare, size: int) -> None:
        rollouts, name = [rollout for piece in pieces for rollout in piece.rollouts], uuid.uuid4().hex[:12]
        short = None
        if len(rollouts) < size:
            short = f"Only {len(rollouts)} of the group's {size} rollouts had come by the deadline. Check `group_size`."
        elif len(rollouts) < 2:
            short = "The rollout has no group to be compared with. Send groups whole, or set `group_size`."
        try:
            cases = iter([replace(case, cohort=name) for case in await prepare(rollouts)])
            for piece in pieces:
                piece.cohort.set_result(
                    Cohort([next(cases) for _ in piece.rollouts], min(p.deadline for p in pieces), short)
                )
        finally:
            for piece in pieces:
                if not piece.cohort.done():
                    piece.cohort.set_exception(RuntimeError("The group could not be prepared."))


def _group_key(rollout: Rollout, job: Job) -> Hashable:
    return job.origin, job.group_size, rollout.profile.digest, rollout.split, rollout.group_key


def _piece_key(rollouts: Sequence[Rollout], job: Job) -> Hashable:
    return _group_key(rollouts[0], job), tuple((rollout.id, rollout.response, rollout.turns) for rollout in rollouts)
