"""Shows every replica the whole run, so that drift is measured on all its rollouts and outlasts any one replica."""

import asyncio
import bisect
import time
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

from cachetools import LRUCache

from reward_server.common.tasks import paced
from reward_server.core.kind import ScoredRollout
from reward_server.core.types import Origin
from reward_server.engine.replicas.letters import to_json
from reward_server.engine.replicas.post import Post
from reward_server.engine.replicas.roster import Roster
from reward_server.engine.watching import MAX_WAITING, Heard, Watcher
from reward_server.oversight.observations import Layout, Observation, Observer
from reward_server.oversight.opinions import Opinion
from reward_server.oversight.samples import turn_of

# Rollouts wait so long to be put in order. A step that came after the next would look like a resumed run.
LAG_SECONDS = 2.0
_PER_LETTER, _TEXTS_PER_STEP, _LAYOUTS = 128, 96, 4096
_NO_LAYOUT = Layout()


@dataclass(frozen=True)
class Observed:
    """The letter. Its observations leave out the `layout` that they share. Their times go with `sent_at`."""

    layout: Layout
    observations: list[Observation]
    sent_at: float = 0.0


class SharedDrift:
    """The exchange of drift signals between replicas. With no others, it only passes rollouts on to the watcher."""

    def __init__(self, watcher: Watcher, roster: Roster, post: Post) -> None:
        self._watcher, self._roster, self._post, self._observer = watcher, roster, post, Observer()
        self._unsent: list[Heard] = []
        self._held: list[Heard] = []
        self._opinions: deque[tuple[float, Opinion]] = deque()
        self._layouts: LRUCache[str, Layout] = LRUCache(_LAYOUTS)
        post.on(Observed, self._take)

    def observe(self, rollouts: Sequence[Heard]) -> None:
        if not (self._roster.others or self._held):
            self._watcher.observe(rollouts)
        elif len(self._held) < MAX_WAITING and len(self._unsent) < MAX_WAITING:
            self._unsent += rollouts
            self._held += rollouts

    def hear(self, opinion: Opinion) -> None:
        """It must not overtake the rollout that it is about."""
        if self._held or self._opinions:
            self._opinions.append((time.time(), opinion))
        else:
            self._watcher.hear(opinion)

    async def exchange(self) -> None:
        """Sends what is new, and gives the watcher what has waited long enough."""
        unsent, self._unsent = self._unsent, []
        async for letter in paced(await asyncio.to_thread(self._letters, unsent) if unsent else ()):
            self._post.send(replace(letter, sent_at=time.time()), *self._roster.others)
        self._held.sort(key=itemgetter(0))
        due = bisect.bisect(self._held, until := time.time() - LAG_SECONDS, key=itemgetter(0))
        self._watcher.lag = 1.5 * LAG_SECONDS * bool(self._roster.others or self._held)
        self._watcher.observe(self._held[:due])
        del self._held[:due]
        while self._opinions and self._opinions[0][0] <= until:
            self._watcher.hear(self._opinions.popleft()[1])

    def _letters(self, rollouts: Sequence[Heard]) -> list[Observed]:
        """Only the answers that a step's sample could take keep their text."""
        own = [
            self._observer.of_outcome(0, *heard[:2], heard[2])
            for heard in rollouts
            if isinstance(heard[2], ScoredRollout)
        ]
        by_layout, texts = defaultdict[Layout, list[Observation]](list), Counter[object]()
        for one in sorted(own, key=lambda one: turn_of(one.step or 0, one.group)):
            texts[one.key, one.step] += 1
            text = one.text if texts[one.key, one.step] <= _TEXTS_PER_STEP else ""
            by_layout[one.layout].append(replace(one, layout=_NO_LAYOUT, text=text, grades=(), goal=""))
        return [
            Observed(_sendable(layout), alike[at : at + _PER_LETTER])
            for layout, alike in by_layout.items()
            for at in range(0, len(alike), _PER_LETTER)
        ]

    def _take(self, _: str, letter: Observed) -> None:
        layout, ahead = self._layouts.setdefault(to_json(letter.layout), letter.layout), time.time() - letter.sent_at
        for one in letter.observations if len(self._held) < MAX_WAITING else ():
            one.layout = layout
            self._held.append((one.time + ahead, Origin(one.key.lane, one.key.run, one.step), one))


def _sendable(layout: Layout) -> Layout:
    """A signal that reads the context is measured on each replica's own rollouts, as contexts are not sent."""
    return replace(layout, signals=[signal for signal in layout.signals if not signal.read_sample])
