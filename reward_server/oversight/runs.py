"""All that is known of one run: its histories, fed in the order in which its rollouts came."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from reward_server.core.signals import DriftSignal
from reward_server.core.sources import Sources
from reward_server.core.types import digest
from reward_server.journal.reader import Place
from reward_server.oversight.criteria import Criteria
from reward_server.oversight.feeds import WINDOW, Feed, Resume
from reward_server.oversight.history import History
from reward_server.oversight.observations import INVALID, HistoryKey, Observation, TextOf
from reward_server.oversight.opinions import Opinion
from reward_server.oversight.steps import SIZE, Sums

TRAIN = "train"
# A step that is smaller than usual, or a run's first, has ended once nothing has come for so long.
_FIRST_STEP_SECONDS, _STEP_SECONDS = 2.0, 60.0
_SAMPLED_ANSWERS, _FEWEST_SAMPLED = 2048, 512


def run_id(name: str | None) -> str:
    """What the console's links know a run by."""
    return digest(ascii(name))[:10]


class Abandoned(NamedTuple):
    """The histories whose rollouts from before a resume no longer count."""

    resume: Resume
    keys: list[HistoryKey]


class Run:
    """The histories of one training run. `is_changed` is set whenever its report may be out of date."""

    def __init__(self, name: str | None, in_order: bool = True) -> None:
        self.name, self._in_order = name, in_order
        self.histories: dict[HistoryKey, History] = {}
        self.criteria = Criteria()
        self.resumes: list[Abandoned] = []
        self.began_at, self.heard_at, self.is_changed = 0.0, 0.0, False
        self._feeds: dict[tuple[str, str, bool], Feed] = {}
        self._sources = Sources()

    def add(self, one: Observation, text_of: TextOf) -> int:
        """Returns the step or the window that it counts in. Its source may be renamed, if the run has too many."""
        if (source := self._sources.name(one.key.source)) != one.key.source:
            one.key = one.key._replace(source=source)
        key, feed = one.key, self._feed(one.key)
        # Invalid rows have no split, and count in the windows of training.
        step = (self._feed(key._replace(split=TRAIN)) if key.task == INVALID else feed).step_of(one.step)
        self.began_at, self.heard_at = self.began_at or one.time, max(self.heard_at, one.time)
        if resume := feed.add(step, one):
            self._go_back(key, resume)
        for ended in feed.ended():
            self._end(feed, ended, text_of)
        return step

    def absorb(
        self, place: Place, key: HistoryKey, step: int, columns: Mapping[str, Sums], signals: Mapping[str, DriftSignal]
    ) -> History:
        """Takes a step whose rollouts have been deleted."""
        feed, size = self._feed(key), columns.get(SIZE, Sums(0, mark=self.heard_at))
        step = feed.step_of(None) if key.windowed else step
        self.heard_at, self.is_changed = max(self.heard_at, size.mark), True
        if size.groups and (resume := feed.count(step, key, place, size.mark, None, int(size.groups))):
            self._go_back(key, resume)
            feed.count(step, key, place, size.mark, None, int(size.groups))
        (history := self._history(key)).absorb(step, columns, signals)
        return history

    def hear(self, opinion: Opinion) -> tuple[HistoryKey, int] | None:
        """Returns where it counts, or None if it is late, and about an attempt that has been abandoned."""
        source = self._sources.name(opinion.source)
        key = HistoryKey(self.name, opinion.lane, opinion.split, opinion.task, opinion.step is None, source)
        feed = self._feed(key)
        step = max(0, feed.seen - 1) // WINDOW if opinion.step is None else opinion.step
        for resume in (resume for resume, keys in self.resumes if key in keys and step >= resume.step):
            # The second release's opinions have no time, but none comes before its step.
            if step > feed.latest if opinion.scored_at is None else opinion.scored_at < resume.time:
                return None
        self._history(key).add_opinion(step, opinion)
        self.is_changed = True
        return key, step

    @property
    def is_under_way(self) -> bool:
        """Whether a step is open."""
        return any(feed.open for feed in self._feeds.values())

    def open_texts(self) -> set[str]:
        """The digests of the shared texts that its open steps will need when they end."""
        return {one.context for feed in self._feeds.values() for own in feed.open.values() for one in own}

    def settle(self, now: float, text_of: TextOf) -> None:
        """Ends the steps that have their usual size, as a step's first answers are odd, and all if it is quiet."""
        for feed in self._feeds.values():
            is_new = feed.seen == sum(map(len, feed.open.values()))
            is_quiet = now - self.heard_at > (_FIRST_STEP_SECONDS if is_new else _STEP_SECONDS)
            for step in feed.ended(is_settling=True, all_over=is_quiet):
                self._end(feed, step, text_of)

    def _feed(self, key: HistoryKey) -> Feed:
        if not (feed := self._feeds.get(name := (key.lane, key.split, key.windowed))):
            feed = self._feeds[name] = Feed(key.windowed, self._in_order)
        return feed

    def _history(self, key: HistoryKey) -> History:
        return self.histories.get(key) or self.histories.setdefault(key, History(key))

    def _end(self, feed: Feed, step: int, text_of: TextOf) -> None:
        by_key = defaultdict(list)
        for one in feed.take(step):
            by_key[one.key].append(one)
        for key, own in by_key.items():
            (history := self._history(key)).add(step, own, text_of)
            if key.split == TRAIN:
                trained = sum(other.split == TRAIN for other in self.histories)
                history.sample.add(step, own, max(_FEWEST_SAMPLED, _SAMPLED_ANSWERS // trained))
                self.criteria.add(own)
        self.is_changed = True

    def _go_back(self, key: HistoryKey, resume: Resume) -> None:
        """When training goes back, so do the other splits. Training on another lane may be another trainer's."""

        def is_affected(lane: str, split: str, is_windowed: bool) -> bool:
            return not is_windowed and ((lane, split) == (key.lane, key.split) or key.split == TRAIN != split)

        feeds = [feed for name, feed in self._feeds.items() if is_affected(*name)]
        for open_key in {one.key for feed in feeds for own in feed.open.values() for one in own}:
            self._history(open_key)
        keys = [own for own in self.histories if is_affected(own.lane, own.split, own.windowed)]
        for feed in feeds:
            feed.go_back(resume)
        for own in keys:
            self.histories[own].forget_from(resume.step)
        self.criteria = Criteria() if key.split == TRAIN else self.criteria
        self.resumes.append(Abandoned(resume, keys))
        self.is_changed = True
