"""What a group's owner keeps in the store, so that another replica can go on with the group.

A piece that is still waiting needs nothing: its sender takes it to the next owner. One that has had its reward will not
come again by itself, so it is written down before its reply goes out. No rollout's text is.
"""

import asyncio
import contextlib
import json
import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import TypeAdapter

from reward_server.common.tasks import Changes
from reward_server.core.faults import Failure
from reward_server.core.kind import ScoredRollout
from reward_server.core.types import Group, Label, Result
from reward_server.engine.gathering import Gathering, Member
from reward_server.engine.groups import KEPT_SECONDS, Groups
from reward_server.engine.job import Batch, Job
from reward_server.engine.pipeline import Request, final_of
from reward_server.engine.replicas.letters import to_json
from reward_server.engine.replicas.roster import Roster
from reward_server.engine.replicas.tables import Fields, Tables
from reward_server.state.stores import Update

_OPEN, _CLOSED = "open", "closed"


@dataclass(frozen=True)
class _Entry:
    """A member in the store. While its group is open, it counts toward it. Later it gets its result again, if any."""

    ticket: str
    signature: str
    written_at: float
    group: str
    label: Label
    question: str
    text: str
    own_id: Label = None
    key: tuple[str, int] | None = None
    result: Result | None = None
    failure: Failure | None = None
    is_delivered: bool = False
    format_version: Literal[1] = 1


_ENTRY = TypeAdapter(_Entry)


@dataclass(eq=False, slots=True)
class _Record:
    """A member that has been answered. `saved` is its field in the store with what that says of its delivery."""

    member: Member
    entry: _Entry
    gathering: Gathering | None
    is_closed: bool = False
    saved: tuple[str, bool] | None = None

    @property
    def due(self) -> tuple[str, bool]:
        return f"{_CLOSED if self.is_closed else _OPEN}:{self.entry.ticket}", self.member.is_delivered


class Desk:
    """The answered members of one prompt. An entry that says `closed` outweighs one that says `open`."""

    def __init__(self, name: str, claim: str, job: Job, groups: Groups, roster: Roster, tables: Tables) -> None:
        self.claim, self.job, self.changes = claim, job, Changes()
        self._table, self._groups, self._roster, self._tables = f"members:{name}", groups, roster, tables
        self._records: dict[Hashable, _Record] = {}
        self._void: set[str] = set()
        self._saving = asyncio.Lock()

    @property
    def is_open(self) -> bool:
        """Whether an answered member counts toward a group that is still open."""
        return any(not record.is_closed for record in self._records.values())

    def note(self, request: Request, batch: Batch | None) -> None:
        """Takes note of a request's members, which have this batch or an outage's zeros."""
        for slot, row in enumerate(request.entries):
            if member := request.strays.get(slot):
                about = "", row.group, row.question
            elif member := request.members.get(row):
                about = request.seats[row].state.group.id, row.rollout.group, row.rollout.conversation.digest
            else:
                continue
            entry = _Entry(str(member.ticket), self._roster.signature, time.time(), *about, member.text)
            record = self._records.setdefault(member.ticket, _Record(member, entry, member.gathering))
            if batch and not record.entry.result and (final := final_of(batch.outcomes[slot])):
                record.entry, record.saved = replace(entry, result=final.result, failure=final.failure), None

    def settle(self, gatherings: Iterable[Gathering] = ()) -> None:
        """Closes the entries of these groups, if they are whole, and of any that has ended short."""
        closed = [gathering for gathering in gatherings if gathering.closed.done()]
        for record in (record for record in self._records.values() if not record.is_closed):
            gathering = record.gathering or record.member.gathering
            is_repeat = not gathering and record.member.text
            if is_repeat or (gathering and (gathering.short or gathering in closed)):
                record.is_closed, record.gathering = True, None

    def drop(self, request: Request) -> None:
        """Forgets those of a request's members that have left an open group with no reward."""
        for member in (*request.members.values(), *request.strays.values()):
            record = self._records.get(member.ticket)
            if record and not (record.is_closed or record.member.is_delivered or record.member.waiting):
                self._forget(record)

    async def give_away(self) -> None:
        """Lets go of the open members that are in the store, for another replica to count."""
        if await self._stored() is None:
            return
        for record in list(self._records.values()):
            if not (record.is_closed or record.member.waiting) and record.saved:
                gathering = record.gathering or record.member.gathering
                if not (gathering and gathering.closed.done()):
                    self._groups.withdraw(self._records.pop(record.member.ticket).member, gathering)

    async def save(self) -> bool:
        """Writes what has changed, and says whether all is now in the store."""
        async with self._saving:
            for record in list(self._records.values()):
                if record.entry.written_at < time.time() - KEPT_SECONDS and record.is_closed:
                    self._forget(record)
            due = {record: record.due for record in self._records.values() if record.due != record.saved}
            fields = dict.fromkeys(void := set(self._void), "")
            for record, (name, is_delivered) in due.items():
                member = record.member
                fields[name] = to_json(
                    replace(record.entry, own_id=member.own_id, key=member.key, is_delivered=is_delivered)
                )
            if fields and await self._tables.update(self._table, Update(fields, KEPT_SECONDS, reads=False)) is None:
                return False
            self._void -= void
            for record, saved in due.items():
                record.saved = saved
            return True

    async def restore(self) -> bool:
        """Takes up what other owners have written. Says whether they had closed a group that was not known here."""
        if (found := await self._stored()) is None:
            return False
        has_news = False
        # "closed" sorts first.
        for name in sorted(found.keys() - self._void):
            state, _, ticket = name.partition(":")
            if not (known := self._records.get(ticket)) or (state == _CLOSED and not known.is_closed):
                with contextlib.suppress(ValueError):
                    has_news |= self._take(_ENTRY.validate_python(json.loads(found[name])), state == _CLOSED)
        return has_news

    async def _stored(self) -> Fields | None:
        """The store's entries, or None if it is down. Open members that it has lost are to be saved again."""
        async with self._saving:
            found = await self._tables.update(self._table, Update({}, KEPT_SECONDS))
        if found is not None:
            for record in self._records.values():
                record.saved = record.saved if record.is_closed or record.due[0] in found else None
        return found

    def _take(self, entry: _Entry, is_closed: bool) -> bool:
        if entry.signature not in self._roster.card.signatures:
            return False
        if known := self._records.get(entry.ticket):
            if known.member.waiting:
                return False
            self._groups.withdraw(known.member, known.gathering or known.member.gathering)
        member = Member(entry.own_id, entry.key, entry.text, None, self.job.deadline, entry.ticket, waiting=0)
        member.is_delivered = entry.is_delivered or not is_closed
        member.result = ScoredRollout(entry.result, failure=entry.failure) if entry.result else None
        record = self._records[entry.ticket] = _Record(member, entry, None, is_closed)
        record.saved, group = record.due, Group(entry.group, self.job.origin)
        if is_closed and (member.result or not member.text):
            self._groups.add_closed(group, entry.label, entry.question, member, self.job)
        elif not is_closed and member.text:
            self._groups.add(self._groups.state(group), entry.label, entry.question, [member], self.job)
        elif not is_closed:
            self._groups.add_stray(entry.label, entry.question, member, self.job)
        return is_closed

    def _forget(self, record: _Record) -> None:
        del self._records[record.member.ticket]
        self._void |= {f"{state}:{record.entry.ticket}" for state in (_OPEN, _CLOSED)}
