"""The members of a group that is graded whole, as they arrive from any number of requests."""

import asyncio
import math
import uuid
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from reward_server.core.faults import Failure
from reward_server.core.kind import PreparedRollout, ScoredRollout
from reward_server.core.types import SHORT_GROUP, Label

if TYPE_CHECKING:
    from reward_server.engine.ranking import Ranking


@dataclass(eq=False, slots=True)
class Member:
    """One arrival of a rollout. An invalid row has no case.

    Two arrivals are the same member if they have the same `own_id` and `text`, or the same `key`, which is a request's
    key and the row's place in it. With neither, equal answers are two members. One arrival that replicas have passed
    between them keeps its `ticket`.
    """

    own_id: Label
    key: tuple[str, int] | None
    text: str
    case: PreparedRollout | None
    deadline: float
    ticket: Hashable = field(default_factory=object)
    gathering: "Gathering | None" = None
    # The requests that are waiting for its reward, and whether one has been given it.
    waiting: int = 1
    is_delivered: bool = False
    # Its final outcome, without the case and the verdicts.
    result: ScoredRollout | None = None
    # A member of a closed gathering with the same text, of which this may be a repeat after a lost reply.
    lookalike: "Member | None" = None

    @property
    def identity(self) -> Hashable:
        """Equal for two arrivals of one member."""
        return (self.key or self.ticket) if self.own_id is None else (self.own_id, self.text)


class Gathering:
    """The members of a ranked group so far. It closes at `size` members, or with fewer if `short` says why."""

    def __init__(self, size: int) -> None:
        self.size, self.name = size, uuid.uuid4().hex[:12]
        self.members: list[Member] = []
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.short: Failure | None = None
        self.cases: list[PreparedRollout] = []
        # By the name of the part that is ranked, which is "" in a profile with no parts.
        self.rankings: dict[str, Ranking] = {}

    def add(self, member: Member) -> None:
        self.members.append(member)
        member.gathering = self

    @property
    def has_one_id(self) -> bool:
        """Whether all arrivals have the same `id`, as they do where it is the data set's and names the prompt."""
        return len({member.own_id for member in self.members}) == 1

    @property
    def is_repeat(self) -> bool:
        """Whether each valid member has the answer of one that has had its reward."""
        valid = [member for member in self.members if member.case]
        return bool(valid) and all(member.lookalike and member.lookalike.result for member in valid)

    @property
    def has_earlier_ids(self) -> bool:
        """Whether each also has that one's id."""
        return all(member.lookalike and member.lookalike.own_id is not None for member in self.members if member.case)

    @property
    def has_new_keys(self) -> bool:
        """Whether a member came under another key than that one, so that its caller does not call it a retry."""
        return any(member.key and member.lookalike and member.lookalike.key for member in self.members)

    @property
    def deadline(self) -> float | None:
        """The earliest among those who wait for it, if one of them has a deadline."""
        return min((m.deadline for m in self.members if m.waiting and m.deadline < math.inf), default=None)

    @property
    def has_tied(self) -> bool:
        """Whether members get a late ranking's equal rewards now, or have had them and have not asked again."""
        told = [member for member in self.members if member.case and member.is_delivered]
        is_due = (self.deadline or math.inf) <= asyncio.get_running_loop().time()
        return is_due or (bool(told) and not any(member.waiting for member in told))

    @property
    def count(self) -> int:
        """The number of distinct members."""
        if self._shares_its_id():
            return len({member.key or member.ticket for member in self.members})
        return len({member.identity for member in self.members})

    def close(self, detail: str | None = None, forget_ids: bool = False) -> None:
        """Ends the wait for members. A `detail` says why the group is short."""
        if detail is None and self.count < 2 and not forget_ids:
            detail = "The rollout has no group to be compared with. Send groups whole, or set `group_size`."
        if forget_ids or self._shares_its_id():
            for member in self.members:
                member.own_id = None
        self.short = Failure(SHORT_GROUP, detail, caused_by_input=False) if detail else None
        self.cases = [member.case for member in self.members if member.case]
        self.closed.set_result(None)

    def _shares_its_id(self) -> bool:
        named = {(member.own_id, member.text) for member in self.members if member.own_id is not None}
        has_two_answers = len({own_id for own_id, _ in named}) < len(named)
        return has_two_answers or (self.has_one_id and all(member.key for member in self.members))
