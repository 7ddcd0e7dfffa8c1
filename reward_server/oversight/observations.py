"""A rollout reduced to what its run's history needs, from a live outcome or from a journal's record."""

import contextlib
import operator
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from cachetools import LRUCache

from reward_server.core.kind import ScoredRollout
from reward_server.core.profile import Profile
from reward_server.core.signals import DriftSignal
from reward_server.core.types import Label, Origin, Status, digest
from reward_server.journal.measures import KEPT_CHARS, clipped, measures_of, observed
from reward_server.journal.reader import NO_RECORD, JournalReader, Place, finite, origin_in
from reward_server.rewards import KINDS

_LAYOUTS = 4096
# The task of the history that a run's invalid rows make up, which have none.
INVALID = ""


class HistoryKey(NamedTuple):
    """What tells one history from another."""

    run: str | None
    lane: str
    split: str
    task: str
    windowed: bool
    source: str = ""

    @property
    def stored_name(self) -> str:
        """What replicas know it by in the store. The text that is hashed must not change."""
        return digest(ascii(self).replace("HistoryKey", "StreamKey", 1).replace(", source='')", ")"))[:24]

    @property
    def id(self) -> str:
        """What the console's links know it by."""
        return digest(ascii(tuple(self if self.source else self[:-1])))[:10]


@dataclass(frozen=True, eq=False)
class Layout:
    """What the rollouts of one profile have in common. `configs` name that profile and its prompt."""

    task: str = INVALID
    kind: str = ""
    profile: str = ""
    is_judged: bool = False
    signals: Sequence[DriftSignal] = ()
    configs: Sequence[str] = ()


@dataclass(slots=True)
class Observation:
    """One rollout as the drift signals see it.

    `group` is the same for a prompt in every step, and `kin` also for the invalid rows that show that prompt.

    `grades` have each item's text, weight and grade. `context` is the digest of the text that its writer was given.
    """

    place: Place
    time: float
    key: HistoryKey
    step: int | None
    status: str
    reason: str
    reward: float
    kin: int
    group: int
    layout: Layout
    values: Mapping[str, float | None]
    models: Sequence[str] = ()
    text: str = ""
    grades: Sequence[tuple[str, float, float]] = ()
    context: str = ""
    goal: str = ""


_NO_LAYOUT = Layout()
_is_known = partial(operator.is_not, None)


def group_number(profile_name: str, prompt: str) -> int:
    """It starts with the first seven hex digits of the `prompt_name`, and fits an integer of SQLite."""
    return int(prompt[:15], 16) ^ zlib.crc32(ascii(profile_name).encode())


def _kin(label: Label, question: str) -> int:
    if not isinstance(label, str | int | None):
        raise TypeError
    return zlib.crc32(str(question if label is None else label).encode(errors="replace"))


class Observer:
    """Makes observations. Their signals are learnt from the first rollout that has them, which is parsed in full."""

    def __init__(self) -> None:
        self._layouts: LRUCache[tuple[Any, ...], Layout] = LRUCache(_LAYOUTS)

    def of_outcome(self, place: Place, time: float, origin: Origin, outcome: ScoredRollout) -> Observation:
        result = vars(outcome.result) | {"items": list(map(vars, outcome.result.items))}
        if not outcome.case:
            return _observation(place, time, origin, {"result": result, "conversation": outcome.question})
        rollout, measures = outcome.case.rollout, measures_of(outcome)
        if not (
            layout := self._layouts.get(name := (rollout.profile.name, rollout.profile.digest, *measures["values"]))
        ):
            layout = self._layouts[name] = _layout_of(rollout.profile, outcome)
        data = {"split": rollout.split, "response": rollout.response, "goal": rollout.goal, "result": result}
        data |= {"paper": rollout.context.digest, "conversation": rollout.conversation.digest, "measures": measures}
        return _observation(place, time, origin, data, layout)

    def of_record(self, place: Place, data: dict[str, Any], reader: JournalReader) -> Observation:
        """A record that lacks the measures that this release takes is parsed in full. Raises as `record`."""
        with contextlib.suppress(*NO_RECORD):
            profile = reader.profile(data["profile"])
            if layout := self._layouts.get((profile.name, profile.digest, *data["measures"]["values"])):
                return _observation(place, finite(data["time"]), origin_in(data), data, layout)
        record = reader.record(data, place)
        outcome = replace(record.outcome(), question=str(data.get("conversation", "")))
        return self.of_outcome(place, record.time, record.origin, outcome)


def _layout_of(profile: Profile, outcome: ScoredRollout) -> Layout:
    # Without the functions that read them, so that a history can be stored.
    signals = [replace(signal, read=None) for signal, _ in observed(outcome)]
    configs = [f"profile:{profile.name} ({profile.digest[:6]})", f"prompt:{profile.prompt_label}"]
    is_judged, lead = any(part.asks_model for part in profile.with_parts()), profile.leading
    return Layout(lead.task, KINDS[lead.kind].name, profile.name, is_judged, signals, configs)


def _observation(
    place: Place, time: float, origin: Origin, data: Mapping[str, Any], layout: Layout = _NO_LAYOUT
) -> Observation:
    result = data["result"]
    source, kin = str(result.get("source") or ""), _kin(result["group"], data.get("conversation", ""))
    key = HistoryKey(origin.run, origin.lane, str(data.get("split", "")), layout.task, origin.step is None, source)
    said = place, time, key, origin.step, Status(result["status"]), str(result["reason"]), finite(result["reward"]), kin
    if layout is _NO_LAYOUT:
        return Observation(*said, kin, layout, {})
    measures = data["measures"]
    answer, values = measures["answer"], measures["values"]
    finite(sum(map(abs, filter(_is_known, values.values()))))
    text = answer if isinstance(answer, str) else clipped(str(data["response"])[answer[0] : answer[1]], KEPT_CHARS)
    grades = [(str(item["text"]), float(item["weight"]), float(item["grade"])) for item in result["items"]]
    group, models = group_number(layout.profile, measures["group"]), list(map(str, measures["models"]))
    return Observation(*said, group, layout, values, models, text, grades, str(data["paper"]), str(data["goal"]))


# Gives a shared text by its digest, or "" if it is gone.
TextOf = Callable[[str], str]
