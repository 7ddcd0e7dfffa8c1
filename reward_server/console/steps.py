"""A step's page: its worst rollouts, and its groups with the advantages that the trainer worked out from them."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reward_server import rewards
from reward_server.console.cards import RolloutCard, cards_at, shortened
from reward_server.console.search import hits_among
from reward_server.core.types import EARNED, USER, Status
from reward_server.journal.reader import Place
from reward_server.oversight.index import Entry, Index
from reward_server.oversight.observations import INVALID
from reward_server.oversight.opinions import Opinion
from reward_server.oversight.reports import HistoryReport, Report
from reward_server.workbench.replay import advantages

GROUPS_PER_PAGE, _WORST = 16, 8
# Of a larger group, the best half of so many and the worst half are listed, unless it is opened alone.
_LISTED, _LISTED_ALONE = 16, 512
SORTS = {"low": "Lowest reward", "high": "Highest reward", "spread": "Widest spread", "disputed": "Most disputed"}


@dataclass(frozen=True)
class ListedGroup:
    """A prompt's rollouts at one step, best first, with the invalid rows that came for that prompt."""

    entries: Sequence[Entry]

    @property
    def lead(self) -> Entry:
        """The one that tells its prompt, if any does."""
        return min(self.entries, key=lambda entry: (entry.group == entry.kin, entry.place))

    @property
    def id(self) -> str:
        return f"{self.lead.stream}-{self.lead.group:x}"

    @property
    def earned(self) -> list[float]:
        """The rewards that are no fault's."""
        return [entry.reward for entry in self.entries if entry.status in EARNED]

    @property
    def advantages(self) -> dict[Place, float]:
        """As GRPO works them out, from every reward that the trainer got."""
        found = advantages(np.array([entry.reward for entry in self.entries])).tolist()
        return {entry.place: advantage for entry, advantage in zip(self.entries, found, strict=True)}

    def listed(self, most: int) -> Sequence[Entry]:
        return self.entries if len(self.entries) <= most else [*self.entries[: most // 2], *self.entries[-most // 2 :]]

    def sort_key(self, order: str, disputed: Mapping[str, float]) -> tuple[bool, float]:
        """Groups with no reward come last."""
        earned = self.earned or [0.0]
        keys = {"high": -statistics.fmean(earned), "spread": min(earned) - max(earned)}
        keys["disputed"] = -disputed.get(f"{self.lead.group:015x}"[:_PROMPT_DIGITS], 0.0)
        return not self.earned, keys.get(order, statistics.fmean(earned))


# A group's number starts as the name of its prompt does, by which second opinions know it.
_PROMPT_DIGITS = 7


def groups_of(index: Index, report: Report, step: int) -> list[ListedGroup]:
    """A step's groups, in the order in which they came."""
    invalid = {stream.key.id: stream.key.lane for stream in report.streams if stream.key.task == INVALID}
    lanes = {stream.key.id: stream.key.lane for stream in report.streams}
    entries = list(index.entries("run = ? AND step = ? AND NOT is_abandoned ORDER BY place", report.headline.id, step))
    valid, by_kin = [entry for entry in entries if entry.stream not in invalid], defaultdict(list)
    for entry in valid:
        by_kin[lanes.get(entry.stream), entry.kin].append(entry)
    members = defaultdict(list)
    for entry in entries:
        kin = by_kin[invalid[entry.stream], entry.kin] if entry.stream in invalid and entry.kin else []
        # Several prompts may share a label, and a row comes close to its own group.
        nearest = min(kin, key=lambda other: abs(other.place - entry.place), default=entry)
        members[nearest.stream, nearest.group].append(entry)
    return [ListedGroup(sorted(own, key=lambda entry: (-entry.reward, entry.place))) for own in members.values()]


def opinions_at(index: Index, report: Report, step: int) -> dict[str, Opinion]:
    """By the names of their rollouts."""
    return {one.rollout: one for _, one in index.opinions("run = ? AND step = ?", report.headline.id, step)}


def question_of(index: Index, card: RolloutCard) -> str:
    """The last thing that a rollout was asked, or else whatever stands for that."""
    if not (rollout := card.record.rollout):
        return ""
    whole = index.reader.whole(rollout) or rollout
    asked, profile = [one.text for one in whole.conversation.messages if one.role == USER], whole.profile.leading
    if text := asked[-1] if asked else whole.goal or whole.context.text[:1500]:
        return shortened(text)
    fields = rewards.KINDS[profile.kind].tools.exported(replace(whole, profile=profile)).items()
    return shortened("\n".join(f"{name}: {value}" for name, value in fields if not isinstance(value, list)))


def matching(index: Index, groups: Iterable[ListedGroup], query: Mapping[str, str]) -> list[ListedGroup]:
    """The groups that have a rollout of the status that is asked for, and the text."""
    status, text = query.get("status", ""), query.get("text", "").strip()
    kept = [group for group in groups if query.get("group", group.id) == group.id]
    kept = [group for group in kept if not status or any(entry.status == status for entry in group.entries)]
    if not text:
        return kept
    found = {hit.entry.place for hit in hits_among(index, [entry for group in kept for entry in group.entries], text)}
    return [group for group in kept if any(entry.place in found for entry in group.entries)]


def page_of(
    index: Index, report: Report, chosen: HistoryReport | None, step: int, query: Mapping[str, str], start: int
) -> dict[str, Any] | None:
    """All that a step's page shows, from its group number `start` on. None if the step has no rollouts."""
    if not (
        groups := [one for one in groups_of(index, report, step) if not chosen or chosen.key.id == one.lead.stream]
    ):
        return None
    opinions, disputed = opinions_at(index, report, step), defaultdict[str, float](float)
    for opinion in opinions.values():
        disputed[opinion.group[:_PROMPT_DIGITS]] += abs(opinion.reward - opinion.second_reward)
    kept = sorted(matching(index, groups, query), key=lambda group: group.sort_key(query.get("sort", ""), disputed))
    shown, most = kept[start : start + GROUPS_PER_PAGE], _LISTED_ALONE if "group" in query else _LISTED
    status = query.get("status", "")
    # What an outage or the data set did says nothing of an answer.
    ranked = (status,) if status else (*EARNED, Status.FAILED)
    advantage = {place: own for group in kept for place, own in group.advantages.items()}
    candidates = (entry for group in kept for entry in group.entries if entry.status in ranked)
    worst = sorted(candidates, key=lambda entry: (entry.reward, advantage[entry.place]))[:_WORST]
    listed = [entry for group in shown for entry in (group.lead, *group.listed(most))]
    cards = cards_at(index, (entry.place for entry in (*worst, *listed)))
    earned = [reward for group in groups for reward in group.earned]
    return {
        "statuses": Counter(entry.status for group in groups for entry in group.entries),
        "mean": statistics.fmean(earned) if earned else None,
        "worst": [cards[entry.place] for entry in worst if entry.place in cards and not start],
        "groups": [
            (group, question_of(index, cards[group.lead.place]), own)
            for group in shown
            if group.lead.place in cards
            for own in [[cards[entry.place] for entry in group.listed(most) if entry.place in cards]]
        ],
        "advantage": advantage,
        "opinions": opinions,
        "paging": {"start": start, "kept": len(kept), "total": len(groups), "size": GROUPS_PER_PAGE},
    }
