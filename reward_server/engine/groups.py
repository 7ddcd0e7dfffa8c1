"""The one registry of groups. It gathers their members, and knows their judges and their results for ten minutes."""

import asyncio
import itertools
import math
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from cachetools import TTLCache

from reward_server.common.logs import SparingLog
from reward_server.core.kind import ScoredRollout
from reward_server.core.types import Group, Label, Rollout, digest
from reward_server.engine.gathering import Gathering, Member
from reward_server.engine.job import Job
from reward_server.telemetry.alerts import Alert, Alerts, first_hit, run_named

KEPT_SECONDS, _LONGEST_STEP_SECONDS = 600.0, 3600.0
_MAX_GROUPS, _MAX_MEMBERS, _MAX_SCORES = 100_000, 4096, 256
# How long a member that has the id and the answer of an earlier one waits to see whether a new round has begun.
_REPEAT_SECONDS = 5.0
# How a rollout was graded: its profile's digest, any part's path, and its judges' scopes.
Way = tuple[str, ...]
RANKED_APART = (
    "This group came more than once in its step, and each piece was ranked apart. "
    "If the trainer splits groups, as TRL does on several GPUs, set `group_size`."
)


@dataclass(eq=False, slots=True)
class GroupState:
    """What is known of one group."""

    group: Group
    began_at: float
    touched_at: float = 0.0
    # Its members' scores, by the way in which they were graded.
    scores: dict[Way, dict[Hashable, float]] = field(default_factory=dict)
    # The fallbacks that have taken it, and each way in which it was graded.
    fallbacks: tuple[str, ...] = ()
    ways: tuple[Way, ...] = ()
    # The lowest and the highest reward of the members that came one at a time.
    rewards: tuple[float, ...] = ()
    gathering: Gathering | None = None
    closed: deque[tuple[float, Member]] | None = None
    # The answers with which it was last ranked as it came.
    last_ranked: str = ""

    def add_score(self, way: Way, member: Hashable, score: float) -> None:
        """Notes a member's score. One that comes again counts once."""
        (scores := self.scores.setdefault(way, {}))[member] = score
        if len(scores) > _MAX_SCORES:
            del scores[next(iter(scores))]


class Listener(Protocol):
    """Hears what this process adds to its groups."""

    def scored(self, state: GroupState, way: Way, member: Hashable, score: float) -> None: ...
    def graded(self, state: GroupState, way: Way) -> None: ...
    def ranked(self, state: GroupState) -> None: ...


@dataclass(eq=False)
class _Held:
    state: GroupState
    job: Job
    keys: tuple[Hashable, ...]
    timer: asyncio.TimerHandle | None = None


class Groups:
    """The groups of this process. `forgotten` hears of each when nothing has come for it for ten minutes."""

    def __init__(self, alerts: Alerts, forgotten: Callable[[GroupState], None]) -> None:
        self._alerts, self._forgotten, self._loop = alerts, forgotten, asyncio.get_running_loop()
        self._states: OrderedDict[Group, GroupState] = OrderedDict()
        self._held: dict[Gathering, _Held] = {}
        # Invalid rows that no gathering has taken yet.
        self._strays: TTLCache[Hashable, list[Member]] = TTLCache(_MAX_GROUPS, KEPT_SECONDS, self._loop.time)
        # Those that have counted toward a closed group, by their ids and their requests' keys.
        self._seated: TTLCache[Hashable, bool] = TTLCache(_MAX_GROUPS, KEPT_SECONDS, self._loop.time)
        self._grew_at: TTLCache[str, float] = TTLCache(_MAX_GROUPS, KEPT_SECONDS, self._loop.time)
        self._stalled: defaultdict[str, set[Gathering]] = defaultdict(set)
        self._log = SparingLog(__name__)
        self.listener: Listener | None = None
        # Says where else a group's missing members may be.
        self.elsewhere: Callable[[], str] = lambda: " Several servers can share a group only through Redis."

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def state(self, group: Group) -> GroupState:
        """What is known of a group, which is then kept for another ten minutes."""
        now = self._loop.time()
        state = self._states.get(group) or GroupState(group, now)
        if now - state.began_at > (KEPT_SECONDS if group.origin.step is None else _LONGEST_STEP_SECONDS):
            # A prompt that keeps coming back is a new group by now, and must not stay with a fallback for ever.
            self._forgotten(state)
            state.began_at, state.scores, state.fallbacks, state.ways, state.rewards = now, {}, (), (), ()
        self._touch(state)
        return state

    def add_score(self, state: GroupState, way: Way, member: Hashable, score: float) -> None:
        """Notes a score for the member's peers."""
        state.add_score(way, member, score)
        if self.listener:
            self.listener.scored(state, way, member, score)

    def add_way(self, state: GroupState, way: Way) -> None:
        """Notes how a member was graded."""
        if way not in state.ways:
            state.ways += (way,)
            if self.listener:
                self.listener.graded(state, way)

    def forget_old(self) -> None:
        """Lets go of the groups whose time is up."""
        while self._states:
            state = next(iter(self._states.values()))
            if self._loop.time() - state.touched_at <= KEPT_SECONDS and len(self._states) <= _MAX_GROUPS:
                return
            if state.gathering and any(member.waiting for member in state.gathering.members):
                if state.touched_at == self._loop.time():
                    return
                self._touch(state)
                continue
            if state.gathering:
                self.give_up(state.gathering)
            self._forgotten(self._states.pop(state.group))

    def is_open(self, group: Group) -> bool:
        return group in self._states and self._states[group].gathering is not None

    def alone(self, state: GroupState, arrivals: Sequence[Member], job: Job) -> bool:
        """Closes a group that is taken as it came. Says whether another piece of it was ranked in the same step."""
        gathering = Gathering(len(arrivals))
        for member in arrivals:
            member.own_id = member.key = None
            gathering.add(member)
        gathering.close()
        before, state.last_ranked = state.last_ranked, digest(sorted({member.text for member in arrivals}))[:16]
        if self.listener:
            self.listener.ranked(state)
        is_apart = job.origin.step is not None and not job.group_size and before not in ("", state.last_ranked)
        if is_apart:
            self._log.warning("apart", RANKED_APART + first_hit(job.origin))
        return is_apart

    def gather(self, state: GroupState, rollout: Rollout, arrivals: Sequence[Member], job: Job) -> list[Member]:
        """Gives each arrival's member: one of a closed gathering if it has come again, or else itself."""
        members = [self._came_before(state, arrival) or arrival for arrival in arrivals]
        if new := [member for member in members if not (member.gathering or member.result)]:
            self.add(state, rollout.group, rollout.conversation.digest, new, job)
        return members

    def add(self, state: GroupState, label: Label, question: str, new: Sequence[Member], job: Job) -> None:
        """Counts new members toward a group."""
        assert job.group_size
        keys = _stray_key(job, label, question), _stray_key(job, label, "")
        gathering, identities = state.gathering, {member.identity for member in new}
        is_whole = len(new) >= job.group_size
        if not gathering or (is_whole and not any(member.identity in identities for member in gathering.members)):
            gathering = Gathering(job.group_size)
            state.gathering = state.gathering or gathering
            self._held[gathering] = _Held(state, job, keys)
        for member in new:
            gathering.add(member)
        if is_whole and gathering.has_one_id:
            self._close(gathering, forget_ids=True)
        else:
            self._grew(gathering)

    def add_stray(self, label: Label, question: str, member: Member, job: Job) -> None:
        """An invalid row counts toward the group that has its label and its question, as far as those can be read."""
        key = _stray_key(job, label, question)
        name = member.key or (None if job.origin.step is None else member.own_id)
        if (key, name) in self._seated or (key, member.ticket) in self._seated:
            return
        self._strays[key] = [*self._strays.get(key, ())[-_MAX_SCORES:], member]
        for gathering in [gathering for gathering, held in self._held.items() if key in held.keys]:
            self._grew(gathering)

    def add_closed(self, group: Group, label: Label, question: str, member: Member, job: Job) -> None:
        """Takes note of a member whose group was closed on another replica, in case it comes again."""
        if member.text:
            self._keep_closed(self.state(group), [member])
        else:
            self._keep_seated([_stray_key(job, label, question)], [member])

    def fill(self, gatherings: Iterable[Gathering], rows: Sequence[Member]) -> None:
        """Takes invalid rows that show no group for the members that their request's groups lack, if they add up."""
        lacking = [one for one in dict.fromkeys(gatherings) if one in self._held for _ in range(one.size - one.count)]
        if len(lacking) == len(rows):
            for gathering, member in zip(lacking, rows, strict=True):
                gathering.add(member)
                self._grew(gathering)

    def give_up(self, gathering: Gathering) -> None:
        """Closes a group that will not be whole. If all its members have come before, they get their results again."""
        if gathering in self._held:
            for member in gathering.members if gathering.is_repeat else ():
                member.result = member.lookalike.result if member.lookalike else None
            came = f"Only {gathering.count} of the group's {gathering.size} rollouts had come by the deadline."
            self._close(gathering, f"{came} Check `group_size`.{self.elsewhere()}")

    def leave(self, member: Member, is_delivered: bool, result: ScoredRollout | None = None) -> None:
        """A request for this member has ended. A `result` is final, and is what the member gets if it comes again."""
        member.waiting -= 1
        member.is_delivered |= is_delivered
        gathering = member.gathering
        if result:
            # Its answer is no longer held, as a step's answers can take gigabytes.
            member.result, member.case, member.gathering = member.result or result, None, None
        elif gathering in self._held and not (member.is_delivered or member.waiting):
            # It counts when it is sent again. A trainer that has restarted sends another in its place.
            self.withdraw(member, gathering)

    def withdraw(self, member: Member, gathering: Gathering | None) -> None:
        """A member that nobody waits for counts toward no open group from now on."""
        member.is_delivered = False
        if gathering in self._held:
            gathering.members.remove(member)
            if not gathering.members:
                self.give_up(gathering)

    def close(self) -> None:
        """Leaves no timer behind."""
        for gathering in list(self._held):
            self.give_up(gathering)

    def _touch(self, state: GroupState) -> None:
        state.touched_at, self._states[state.group] = self._loop.time(), state
        self._states.move_to_end(state.group)

    def _came_before(self, state: GroupState, arrival: Member) -> Member | None:
        oldest = self._loop.time() - KEPT_SECONDS
        equal = [m for at, m in state.closed or () if m.text == arrival.text and (at > oldest or m.waiting)]
        # With no step, or under a new key, an id may also have come again in a later round on the same prompt.
        has_step = state.group.origin.step is not None
        named = [m for m in equal if m.own_id is not None and m.own_id == arrival.own_id]
        unnamed = [member for member in equal if member.own_id is None]
        certain = [m for m in equal if m.ticket == arrival.ticket or (m.key and m.key == arrival.key)]
        certain += [m for m in named if not m.result or (has_step and not (m.key and arrival.key))]
        # One whose caller never got its reward is taken to be back.
        lost = [member for member in unnamed if not (member.is_delivered or member.waiting)]
        if member := next(iter(certain + lost), None):
            member.waiting, member.deadline = member.waiting + 1, arrival.deadline
        else:
            arrival.lookalike = next(reversed(unnamed + named), None)
        return member

    def _grew(self, gathering: Gathering) -> None:
        held = self._held[gathering]
        for key in held.keys:
            while self._strays.get(key) and gathering.count < gathering.size:
                if (stray := self._strays[key].pop()).waiting or stray.is_delivered:
                    gathering.add(stray)
        self._grew_at[run_named(held.job.origin.run)] = self._loop.time()
        if gathering.count >= gathering.size:
            self._close(gathering)
        else:
            self._watch(gathering)

    def _watch(self, gathering: Gathering) -> None:
        held = self._held[gathering]
        if held.timer:
            held.timer.cancel()
        seconds = min(held.job.span / 10, _REPEAT_SECONDS if gathering.has_earlier_ids else math.inf)
        held.timer = self._loop.call_later(seconds, self._stopped_growing, gathering)

    def _stopped_growing(self, gathering: Gathering) -> None:
        """What could not be told when its members came is clear once no others have followed."""
        job, members = self._held[gathering].job, gathering.members
        # With no step, or under new keys, only the deadline shows that no new round on this prompt has begun.
        may_be_new = job.origin.step is None or gathering.has_new_keys
        if gathering.is_repeat and (gathering.has_earlier_ids or not may_be_new):
            self.give_up(gathering)
        elif gathering.has_one_id and len({m.ticket for m in members if not m.key}) >= gathering.size:
            self._close(gathering, forget_ids=True)
        elif any(member.waiting for member in members):
            self._watch(gathering)
            run = run_named(job.origin.run)
            if self._loop.time() - self._grew_at.get(run, 0.0) >= 0.99 * job.span / 10:
                self._stalled[run].add(gathering)
                text = _stall_text(len(self._held), job) + self.elsewhere()
                self._alerts.fire(Alert.GROUPS_STALLED, text, subject=run)

    def _close(self, gathering: Gathering, detail: str | None = None, forget_ids: bool = False) -> None:
        held = self._held.pop(gathering)
        state, run = held.state, run_named(held.job.origin.run)
        if held.timer:
            held.timer.cancel()
        if state.gathering is gathering:
            state.gathering = None
        gathering.close(detail, forget_ids)
        if not gathering.short:
            self._keep_closed(state, gathering.members)
            self._keep_seated(held.keys, [member for member in gathering.members if not member.text])
        for member in gathering.members:
            member.lookalike = None
        if run in self._stalled:
            self._stalled[run].discard(gathering)
            if not self._stalled[run]:
                del self._stalled[run]
                self._alerts.resolve(Alert.GROUPS_STALLED, run)

    def _keep_closed(self, state: GroupState, members: Sequence[Member]) -> None:
        state.closed, now = state.closed or deque(maxlen=_MAX_MEMBERS), self._loop.time()
        while state.closed and state.closed[0][0] < now - KEPT_SECONDS:
            state.closed.popleft()
        state.closed += ((now, member) for member in members)
        self._touch(state)

    def _keep_seated(self, keys: Sequence[Hashable], strays: Sequence[Member]) -> None:
        names = [name for stray in strays for name in (stray.key, stray.own_id, stray.ticket) if name is not None]
        self._seated.update(dict.fromkeys(itertools.product(keys, names), True))


def _stray_key(job: Job, label: Label, question: str) -> Hashable:
    return job.origin, job.group_size, job.selection.named and job.selection.named.name, label, question


def _stall_text(held: int, job: Job) -> str:
    return (
        f"{held} groups are held, and none has grown for {job.span / 10:.3g} s.{first_hit(job.origin)} "
        "Their pieces may be taking all of the trainer's connections. Give it at least as many connections as a step "
        f"has rollouts, or send groups whole. Also check that `group_size` ({job.group_size}) is right."
    )
