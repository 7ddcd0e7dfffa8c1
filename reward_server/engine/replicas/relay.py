"""The replica that a request has reached. It sends each piece of a held group to that group's owner, and replies."""

import asyncio
import json
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from reward_server.common.errors import UserError
from reward_server.core.kind import PreparedRollout, ScoredRollout
from reward_server.core.types import Group, Label, Rollout, Unusable, digest
from reward_server.engine.grading import Overloaded
from reward_server.engine.job import Batch, Job
from reward_server.engine.pipeline import Pipeline, Request, prepare_in_place, slots_by_group
from reward_server.engine.replicas.letters import Done, Ending, Moved, Piece, PieceResults, Refused, Waiting
from reward_server.engine.replicas.post import Post
from reward_server.engine.replicas.roster import LEASE_TICKS, TICK_SECONDS, Roster
from reward_server.engine.replicas.tables import Tables

_ERRORS: dict[str, type[Exception]] = {error.__name__: error for error in (UserError, Overloaded)}
# Two replicas may disagree on an owner until the next tick.
_MOVE_SECONDS = 0.05
# The places of a request's rows, by their group's name and their question.
_Slots = dict[tuple[Label, str], list[int]]


@dataclass(eq=False)
class _Sent:
    """A piece on its way. Whoever puts a letter into `news` also ends its stay with its `owner`, or the wait for it."""

    piece: Piece
    slots: Sequence[int]
    deadline: float
    owner: str = ""
    news: asyncio.Queue[PieceResults | Refused | Moved] = field(default_factory=asyncio.Queue)
    is_awaited: bool = True


class Relay:
    """Scores as the pipeline does. Only a row that must wait for others of its group may leave this process."""

    def __init__(self, pipeline: Pipeline, roster: Roster, tables: Tables, post: Post) -> None:
        self._pipeline, self._roster, self._tables, self._post = pipeline, roster, tables, post
        self._sent: dict[str, _Sent] = {}
        self._loop = asyncio.get_running_loop()
        post.on(PieceResults, self._hear)
        post.on(Refused, self._hear)
        post.on(Moved, self._hear)

    async def score(self, rows: Iterable[Any], job: Job, admit: Callable[[bool], None] | None = None) -> Batch:
        """See `Pipeline.score`."""
        profiles = (profile for one in job.selection.reachable() for profile in one.variants())
        if (job.group_size or 1) < 2 or not any(profile.needs_whole_group for profile in profiles):
            return await self._pipeline.score(rows, job, admit)
        entries: list[Any] = await self._pipeline.read(rows := list(rows), job)
        split, whole = _by_prompt(entries, job)
        if admit:
            admit(any(await asyncio.gather(*(self._tables.has_owner(_claim(job, name)) for name, _ in split))))
        pieces = _pieces(split | await self._owned_elsewhere(whole, job), rows, entries, job)
        del rows
        away = {slot for sent in pieces for slot in sent.slots}
        rest, batch = Request(job, [entry for slot, entry in enumerate(entries) if slot not in away]), None
        tasks: list[asyncio.Task[Any]] = []
        try:
            await self._pipeline.seat(rest)
            tasks += [asyncio.create_task(self._pipeline.grade(rest))] if rest.entries or not pieces else []
            for slot, entry in zip((at for at in range(len(entries)) if at not in away), rest.entries, strict=True):
                entries[slot] = entry
            # All are sent before any is answered, so that each counts toward its group even if the batch is zeroed.
            owners = await asyncio.gather(*(self._tables.owner(sent.piece.claim) for sent in pieces))
            for sent, owner in zip(pieces, owners, strict=True):
                self._send(sent, owner)
                tasks.append(asyncio.create_task(self._answer(sent)))
            batch = await self._reply(Request(job, entries), pieces, tasks)
            return batch
        finally:
            is_delivered = job.delivers(batch)
            is_given = bool(is_delivered and batch and not batch.outage)
            self._pipeline.leave(rest, is_delivered, tasks[0].result() if is_given and rest.entries else None)
            for task in tasks:
                task.cancel()
                task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
            ending = Ending.GIVEN if is_given else Ending.ZEROED if is_delivered else Ending.DROPPED
            for sent in pieces:
                if self._sent.pop(sent.piece.ticket, None) and sent.owner:
                    self._post.send(Done(sent.piece.ticket, ending), sent.owner)

    def tick(self) -> None:
        """Renews the pieces' leases, and takes back those whose owner is gone."""
        by_owner = defaultdict[str, dict[str, bool]](dict)
        for ticket, sent in self._sent.items():
            if sent.owner in ("", self._roster.name):
                continue
            if sent.is_awaited and (self._is_overdue(sent) or not self._roster.is_alive(sent.owner)):
                self._hear(sent.owner, Moved(ticket))
            else:
                by_owner[sent.owner][ticket] = sent.is_awaited
        for owner, tickets in by_owner.items():
            self._post.send(Waiting(tickets), owner)

    async def _owned_elsewhere(self, whole: _Slots, job: Job) -> _Slots:
        """A whole group has an owner too, since one of its members may also come alone."""
        if not self._roster.others:
            return {}
        owners = await asyncio.gather(*(self._tables.owner(_claim(job, name)) for name, _ in whole))
        return {key: whole[key] for key, owner in zip(whole, owners, strict=True) if owner != self._roster.name}

    async def _reply(self, whole: Request, pieces: Sequence[_Sent], tasks: Sequence[asyncio.Task[Any]]) -> Batch:
        """An outage that any part meets zeroes all."""
        entries, limits = whole.entries, whole.job.config.settings.limits
        for ended in asyncio.as_completed(tasks):
            if outage := (await ended).outage:
                await prepare_in_place(entries, slots_by_group(entries), limits)
                return await self._pipeline.zero(whole, outage)
        # A reply may break a reward down by its parts, which takes the case.
        with_parts = [slots for slots in slots_by_group(entries) if entries[slots[0]].profile.part_names]
        await prepare_in_place(entries, with_parts, limits)
        return merged(whole, [sent.slots for sent in pieces], [task.result() for task in tasks])

    def _send(self, sent: _Sent, owner: str) -> None:
        sent.owner, self._sent[sent.piece.ticket] = owner, sent
        self._post.send(replace(sent.piece, seconds_left=sent.deadline - self._loop.time()), owner)

    async def _answer(self, sent: _Sent) -> PieceResults:
        while isinstance(letter := await sent.news.get(), Moved):
            await asyncio.sleep(_MOVE_SECONDS)
            self._send(
                sent, self._roster.name if self._is_overdue(sent) else await self._tables.owner(sent.piece.claim)
            )
        if isinstance(letter, Refused):
            raise _ERRORS.get(letter.error, RuntimeError)(letter.text)
        return letter

    def _hear(self, sender: str, letter: PieceResults | Refused | Moved) -> None:
        if (sent := self._sent.get(letter.ticket)) and sent.owner == sender and sent.is_awaited:
            sent.owner, sent.is_awaited = ("", True) if isinstance(letter, Moved) else (sender, False)
            sent.news.put_nowait(letter)

    def _is_overdue(self, sent: _Sent) -> bool:
        return self._loop.time() > sent.deadline + LEASE_TICKS * TICK_SECONDS


def merged(whole: Request, slots: Sequence[Sequence[int]], parts: Sequence[Any]) -> Batch:
    """One batch from that of the rows that stayed, if any did, and then an answer for each piece's `slots`."""
    found: dict[int, ScoredRollout] = {}
    for own, answer in zip(slots, parts[len(parts) - len(slots) :], strict=True):
        for slot, (result, failure) in zip(own, answer.results, strict=True):
            case = whole.entries[slot] if isinstance(whole.entries[slot], PreparedRollout) else None
            found[slot] = ScoredRollout(result, case, failure=failure)
    every = range(len(whole.entries))
    repeats, stayed, groups = set(found), [slot for slot in every if slot not in found], {}
    if stayed:
        found.update(zip(stayed, parts[0].outcomes, strict=True))
        groups = dict(zip(stayed, parts[0].groups, strict=True))
        repeats.update(stayed[at] for at in parts[0].repeats)
    model = next((part.model for part in parts if part.model != "none"), "none")
    outcomes, late = [found[slot] for slot in every], any(part.late for part in parts)
    return Batch(outcomes, model, None, late, list(map(groups.get, every)), repeats, whole.job.selection.unused_metrics)


def _claim(job: Job, *names: Label) -> str:
    scope = job.origin, job.group_size, job.selection.named and job.selection.named.name
    return digest(ascii((scope, *names)))[:24]


def _pieces(away: _Slots, rows: Sequence[Any], entries: Sequence[Rollout | Unusable], job: Job) -> list[_Sent]:
    """A piece has the same key in every try at its request."""
    assert job.group_size
    named, pieces = job.selection.named.name if job.selection.named else None, list[_Sent]()
    for (name, question), slots in away.items():
        claim, desk = _claim(job, name), _claim(job, name, question)
        sent = [entry if isinstance(entry := entries[slot], Unusable) else json.dumps(rows[slot]) for slot in slots]
        options = job.origin, named, job.group_size, job.waits, job.key and f"{job.key}/{desk}"
        pieces.append(
            _Sent(Piece(uuid.uuid4().hex[:16], claim, desk, sent, *options, job.span, 0), slots, job.deadline)
        )
    return pieces


def _by_prompt(entries: Sequence[Rollout | Unusable], job: Job) -> tuple[_Slots, _Slots]:
    """The rows of the groups that the request holds a part of, and of those that it holds whole.

    The name is the label, or else the question, as an invalid row may show no more of its group.
    """
    assert job.group_size
    found, lacking, unplaced = defaultdict[tuple[Label, str], list[int]](list), Counter[Label](), []
    for slots in slots_by_group(entries):
        if isinstance(first := entries[slots[0]], Rollout) and job.holds(first):
            question = first.conversation.digest
            name = (question or Group.of(job.origin, first).id) if first.group is None else first.group
            found[name, question] += slots
            lacking[name] += max(0, job.group_size - len(slots))
    for slot, row in enumerate(entries):
        if isinstance(row, Unusable) and row.group is None and not row.question:
            unplaced.append(slot)
        elif isinstance(row, Unusable):
            found[name := row.question if row.group is None else row.group, row.question].append(slot)
            lacking[name] -= 1
    # Invalid rows that show no group are taken for the members that are lacking, if they add up.
    is_filled = len(unplaced) == (+lacking).total()
    pieces = {key: slots for key, slots in found.items() if lacking[key[0]] < 0 or (lacking[key[0]] and not is_filled)}
    if pieces and not is_filled:
        next(iter(pieces.values())).extend(unplaced)
    return pieces, {key: slots for key, slots in found.items() if not lacking[key[0]]}
