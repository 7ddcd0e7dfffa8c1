"""Tells the other replicas how groups were graded here. No request waits for that.

A late rollout gets its peers' mean wherever they were scored, and a group that has had two judges or rankings says so.
"""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass, field

from reward_server.core.profile import Range
from reward_server.core.types import Group
from reward_server.engine.groups import Groups, GroupState, Way
from reward_server.engine.ranges import ObservedRanges
from reward_server.engine.replicas.post import Post
from reward_server.engine.replicas.roster import Roster

# What comes within so long travels in one letter.
_GATHER_SECONDS = 0.02


@dataclass
class _News:
    group: Group
    scores: list[tuple[Way, dict[str, float]]] = field(default_factory=list)
    ways: list[Way] = field(default_factory=list)
    fallbacks: tuple[str, ...] = ()
    last_ranked: str = ""


@dataclass(frozen=True)
class GroupsGraded:
    """The letter about the groups that a replica has just graded."""

    groups: list[_News]


@dataclass(frozen=True)
class Widened:
    """The letter about a function that has left its range."""

    run: str | None
    digest: str
    seen: Range


class Peers:
    """A listener to this process's groups and ranges."""

    def __init__(self, groups: Groups, ranges: ObservedRanges, roster: Roster, post: Post) -> None:
        self._groups, self._ranges, self._roster, self._post = groups, ranges, roster, post
        self._due: dict[GroupState, _News] = {}
        ranges.listener = lambda *news: post.send(Widened(*news), *roster.others)
        post.on(GroupsGraded, self._hear)
        post.on(Widened, self._widen)

    def scored(self, state: GroupState, way: Way, member: Hashable, score: float) -> None:
        scores = self._news_of(state).scores
        if (own := next((own for known, own in scores if known == way), None)) is None:
            scores.append((way, own := {}))
        own[member if isinstance(member, str) else f"{self._roster.name} {id(member)}"] = score

    def graded(self, state: GroupState, way: Way) -> None:
        news = self._news_of(state)
        news.ways, news.fallbacks = [*news.ways, way], state.fallbacks

    def ranked(self, state: GroupState) -> None:
        self._news_of(state).last_ranked = state.last_ranked

    def _news_of(self, state: GroupState) -> _News:
        if not self._due:
            asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._send)
        return self._due.get(state) or self._due.setdefault(state, _News(state.group))

    def _send(self) -> None:
        due, self._due = self._due, {}
        self._post.send(GroupsGraded(list(due.values())), *self._roster.others)

    def _hear(self, _: str, letter: GroupsGraded) -> None:
        self._groups.forget_old()
        for news in letter.groups:
            state = self._groups.state(news.group)
            for way, scores in news.scores:
                for member, score in scores.items():
                    state.add_score(way, member, score)
            state.ways = tuple(dict.fromkeys((*state.ways, *news.ways)))
            state.fallbacks = tuple({*state.fallbacks, *news.fallbacks})
            state.last_ranked = news.last_ranked or state.last_ranked

    def _widen(self, _: str, letter: Widened) -> None:
        self._ranges.widen(letter.run, letter.digest, letter.seen)
