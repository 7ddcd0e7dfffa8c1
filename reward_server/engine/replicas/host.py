"""A group's owner. It scores the pieces that are sent to it as it would its own requests, and journals them."""

import asyncio
import itertools
import json
import logging
from collections import OrderedDict, defaultdict
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from reward_server.common.errors import UserError
from reward_server.common.tasks import Background
from reward_server.engine.gathering import Gathering, Member
from reward_server.engine.grading import Overloaded, Seat
from reward_server.engine.groups import KEPT_SECONDS
from reward_server.engine.job import Batch, Job, RequestOptions
from reward_server.engine.pipeline import Request
from reward_server.engine.replicas.desk import Desk
from reward_server.engine.replicas.letters import Done, Ending, Moved, Piece, PieceResults, Refused, Waiting
from reward_server.engine.replicas.post import Post
from reward_server.engine.replicas.roster import LEASE_TICKS, Roster
from reward_server.engine.replicas.tables import Tables

if TYPE_CHECKING:
    from reward_server.engine.runtime import Runtime

log = logging.getLogger(__name__)
# Each costs two updates, and a step may hold thousands.
_DESKS_PER_TICK = 128


@dataclass(eq=False)
class _Guest:
    """A piece that is held here."""

    sender: str
    piece: Piece
    task: asyncio.Task[None] = field(init=False)
    request: Request | None = None
    is_seated: bool = False
    batch: Batch | None = None
    answer: PieceResults | None = None
    is_noted: bool = False
    is_zeroed: bool = False
    silent_ticks: int = 0

    @property
    def gatherings(self) -> list[Gathering]:
        """Those that its members have joined."""
        if not self.request:
            return []
        members: tuple[Seat | Member, ...] = (*self.request.seats.values(), *self.request.strays.values())
        return list(dict.fromkeys(member.gathering for member in members if member.gathering))

    @property
    def is_held(self) -> bool:
        """Whether it is still waiting for its group."""
        return not (self.batch or (self.is_seated and all(gathering.closed.done() for gathering in self.gatherings)))


@dataclass(eq=False)
class _Place:
    desk: Desk
    restored: asyncio.Task[None]
    used_at: float = 0.0


class Host:
    """Holds each piece until its sender says that its request has ended, or falls silent."""

    def __init__(self, runtime: "Runtime", roster: Roster, tables: Tables, post: Post, background: Background) -> None:
        self._runtime, self._pipeline, self._loop = runtime, runtime.pipeline, asyncio.get_running_loop()
        self._roster, self._tables, self._post, self._background = roster, tables, post, background
        self._guests: dict[str, _Guest] = {}
        # These are by the desks' names. The active ones have an open group, or something to save.
        self._guests_at: defaultdict[str, dict[_Guest, None]] = defaultdict(dict)
        self._places: OrderedDict[str, _Place] = OrderedDict()
        self._active: dict[str, None] = {}
        post.on(Piece, self._welcome)
        post.on(Done, self._done)
        post.on(Waiting, self._waiting)

    def tick(self) -> None:
        """Ends the pieces of silent senders. One whose group is being ranked is finished first, for the next owner."""
        for guest in list(self._guests.values()):
            guest.silent_ticks += guest.sender != self._roster.name
            if guest.silent_ticks > LEASE_TICKS and (guest.answer or guest.is_held):
                self._end(guest, Ending.UNKNOWN if guest.answer else Ending.DROPPED)
        while self._places:
            name, place = next(iter(self._places.items()))
            if place.used_at > self._loop.time() - KEPT_SECONDS:
                break
            if name in self._guests_at:
                self._use(name)
            else:
                del self._places[name]

    async def look_over(self, most: int | None = _DESKS_PER_TICK) -> None:
        """Two replicas may each hold part of a group, after the store was down or one was taken for dead."""
        names = list(itertools.islice(self._active, most))
        for name in names:
            del self._active[name]
        await asyncio.gather(
            *(self._look_over(name, self._places[name].desk) for name in names if name in self._places)
        )

    async def close(self) -> None:
        """Journals the pieces that it has answered, and saves what the next owners need."""
        for guest in [guest for guest in self._guests.values() if guest.answer]:
            self._end(guest, Ending.UNKNOWN)
        await self.look_over(most=None)

    async def _look_over(self, name: str, desk: Desk) -> None:
        desk.settle()
        is_saved = await desk.save()
        if not (desk.is_open or any(guest.is_held for guest in self._guests_at.get(name, ()))):
            self._active |= {} if is_saved else {name: None}
            return
        is_own = await self._tables.owner(desk.claim, renews=True) == self._roster.name
        # A piece that waits here may belong to a group that has been closed elsewhere.
        if not is_own or await desk.restore():
            for guest in list(self._guests_at.get(name, ())):
                if guest.is_held and not guest.is_zeroed and guest.request and guest.request.job.seconds_left() > 0:
                    self._end(guest, Ending.DROPPED)
                    self._post.send(Moved(guest.piece.ticket), guest.sender)
        if not is_own:
            await desk.give_away()
        self._active[name] = None

    def _welcome(self, sender: str, piece: Piece) -> None:
        if piece.ticket in self._guests:
            return self._waiting(sender, Waiting({piece.ticket: True}))
        guest = self._guests[piece.ticket] = _Guest(sender, piece)
        self._guests_at[piece.desk][guest] = None
        guest.task = self._background.start(self._serve(guest, self._loop.time() + piece.seconds_left))

    def _waiting(self, sender: str, letter: Waiting) -> None:
        """Makes up for any letter that was lost."""
        for ticket, is_awaited in letter.tickets.items():
            if guest := self._guests.get(ticket):
                guest.silent_ticks = 0
            if is_awaited and (reply := guest.answer if guest else Moved(ticket)):
                self._post.send(reply, sender)

    def _done(self, _: str, letter: Done) -> None:
        if guest := self._guests.get(letter.ticket):
            # A zeroed piece counts toward its group, so it must get there first.
            guest.is_zeroed = letter.ending is Ending.ZEROED
            if guest.is_seated or not guest.is_zeroed:
                self._end(guest, letter.ending)

    async def _serve(self, guest: _Guest, deadline: float) -> None:
        piece, origin = guest.piece, guest.piece.origin
        options = RequestOptions(run=origin.run, step=origin.step, profile=piece.profile, group_size=piece.group_size)
        try:
            with self._runtime.job(options, deadline, origin.lane, piece.key) as job:
                await self._score(
                    guest, replace(job, waits=piece.waits, ticket=piece.ticket, started=deadline - piece.span)
                )
        except Exception as error:
            if not isinstance(error, UserError | Overloaded):
                log.exception("A piece of a group failed")
            self._end(guest, Ending.DROPPED)
            self._post.send(Refused(piece.ticket, type(error).__name__, str(error)), guest.sender)

    async def _score(self, guest: _Guest, job: Job) -> None:
        piece, place = guest.piece, self._place(guest.piece, job)
        rows = (json.loads(row) if isinstance(row, str) else row for row in piece.rows)
        request = guest.request = Request(job, await self._pipeline.read(rows, job))
        await asyncio.shield(place.restored)
        await self._outlast_twins(guest)
        await self._pipeline.seat(request)
        guest.is_seated, self._active[piece.desk] = True, None
        if guest.is_zeroed:
            return self._end(guest, Ending.ZEROED)
        batch = guest.batch = await self._pipeline.grade(request)
        place.desk.changes.notify()
        if not batch.outage:
            # If this process died between two members' replies, the second would find no group to be ranked in.
            while self._roster.others and job.seconds_left() > 0 and not all(one.batch for one in self._mates(guest)):
                await place.desk.changes.wait(job.seconds_left())
            for mate in self._mates(guest):
                if mate.request and mate.batch and not (mate.batch.outage or mate.is_noted):
                    place.desk.note(mate.request, mate.batch)
                    mate.is_noted = True
            place.desk.settle(guest.gatherings)
            await place.desk.save()
        guest.answer = answer_of(piece.ticket, batch)
        self._post.send(guest.answer, guest.sender)

    async def _outlast_twins(self, guest: _Guest) -> None:
        """With no key, an equal piece from another replica is a second member, or one that a proxy has sent again."""
        others = (one for one in self._guests_at[guest.piece.desk] if one.sender != guest.sender)
        twins = [] if guest.piece.key else [one for one in others if one.piece.rows == guest.piece.rows]
        answers = await asyncio.gather(*(self._post.ping(twin.sender) for twin in twins))
        for twin in (twin for twin, is_there in zip(twins, answers, strict=True) if not is_there):
            self._end(twin, Ending.DROPPED)

    def _mates(self, guest: _Guest) -> list[_Guest]:
        """A piece, and those that are ranked with it."""
        closed = {gathering for gathering in guest.gatherings if gathering.closed.done()}
        return [one for one in self._guests_at[guest.piece.desk] if one is guest or closed.intersection(one.gatherings)]

    def _end(self, guest: _Guest, ending: Ending) -> None:
        name, request, batch = guest.piece.desk, guest.request, guest.batch
        if self._guests.get(guest.piece.ticket) is not guest:
            return
        del self._guests[guest.piece.ticket], self._guests_at[name][guest]
        if not self._guests_at[name]:
            del self._guests_at[name]
        guest.task.cancel()
        if not request:
            return
        desk, self._active[name] = self._use(name).desk, None
        if ending is Ending.ZEROED:
            desk.note(request, None)
            desk.settle(guest.gatherings)
        has_results = batch and not batch.outage and ending in (Ending.GIVEN, Ending.UNKNOWN)
        # In doubt, a member still counts toward an open group, and gets its result again from a closed one.
        is_open = not all(gathering.closed.done() for gathering in guest.gatherings) or bool(request.strays)
        is_delivered = ending in (Ending.GIVEN, Ending.ZEROED) or bool(has_results and is_open)
        self._pipeline.leave(request, is_delivered, batch if has_results else None)
        desk.drop(request)
        desk.changes.notify()
        if batch and has_results:
            self._runtime.record(request.job, batch, None)

    def _place(self, piece: Piece, job: Job) -> _Place:
        if piece.desk not in self._places:
            desk = Desk(piece.desk, piece.claim, job, self._runtime.groups, self._roster, self._tables)

            async def restore() -> None:
                await desk.restore()

            self._places[piece.desk] = _Place(desk, self._background.start(restore()))
        (place := self._use(piece.desk)).desk.job = job
        return place

    def _use(self, name: str) -> _Place:
        self._places[name].used_at = self._loop.time()
        self._places.move_to_end(name)
        return self._places[name]


def answer_of(ticket: str, batch: Batch) -> PieceResults:
    results = [(outcome.result, outcome.failure) for outcome in batch.outcomes]
    return PieceResults(ticket, results, batch.model, batch.outage, batch.late)
