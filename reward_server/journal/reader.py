"""Reads a journal's records, in any released format."""

import functools
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from cachetools import LRUCache
from pydantic import TypeAdapter

from reward_server import rewards
from reward_server.client._types import Result
from reward_server.common.errors import quoted
from reward_server.core.faults import Failure
from reward_server.core.kind import ScoredRollout
from reward_server.core.profile import Profile
from reward_server.core.questions import Verdict
from reward_server.core.types import (
    NO_TEXT,
    RESPONSE_TOKENS,
    TOO_LONG,
    Conversation,
    Criterion,
    Message,
    Origin,
    Rollout,
    Status,
    Text,
)
from reward_server.journal.files import text_path

_RESULT = TypeAdapter(Result)
_DIGEST = re.compile("[0-9a-f]{64}")
_CACHED_CHARS = 32 << 20
# What reading a line raises if it is no record of a journal.
NO_RECORD = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)

# A rollout's number in the order of the journal.
Place = int


class NotInstalled(Exception):
    """A record is of a reward that this installation lacks."""


@dataclass(frozen=True, slots=True)
class Record:
    """A rollout as it was scored, with its verdicts by their questions' digests.

    An invalid one has only its result. Shared texts come as their digests, and `JournalReader.whole` adds them.
    """

    place: Place
    time: float
    origin: Origin
    result: Result
    rollout: Rollout | None = None
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)
    gathering: str = ""
    judge_scope: str = ""
    # Why a part has no verdict, by its path. A rollout with no parts has the path "".
    failures: Mapping[str, Failure] = field(default_factory=dict)

    @property
    def is_own_failure(self) -> bool:
        """Whether all that it failed on may be its own text's doing, so that its reward follows from its profile."""
        return bool(self.failures) and all(failure.caused_by_input for failure in self.failures.values())

    @property
    def was_left_out(self) -> bool:
        """Whether its group was ranked without it."""
        assert self.rollout
        parts = self.rollout.profile.by_path()
        failed = (parts.get(name) for name, failure in self.failures.items() if failure.caused_by_input)
        return any(part and part.needs_whole_group for part in failed)

    def outcome(self) -> ScoredRollout:
        """The record with its answer parsed again. Its case has no questions."""
        if not (rollout := self.rollout):
            return ScoredRollout(self.result)
        verdicts = tuple(self.verdicts.values())
        failure = max(self.failures.values(), key=lambda one: one.caused_by_input, default=None)
        case = rewards.parsed(rollout)
        return ScoredRollout(self.result, case, verdicts, judge_scope=self.judge_scope, failure=failure)


class Filter(NamedTuple):
    """The records that a command is to read. A field that is None lets every record pass."""

    run: str | None = None
    lane: str | None = None
    step: int | None = None
    status: str | None = None

    def has(self, record: Record) -> bool:
        own = record.origin.run, record.origin.lane, record.origin.step, record.result.status
        return all(wanted in (None, value) for wanted, value in zip(self, own, strict=True))


class JournalReader:
    """Turns a journal's lines into records. `stored` gives the settings of a profile that it has not been told of."""

    def __init__(self, path: Path, stored: Callable[[str], dict[str, Any]] = lambda _: {}) -> None:
        self._folder, self._stored = path if path.is_dir() else path.parent, stored
        rewards.load_installed()
        self._profiles: dict[str, Profile] = {}
        self._blank = dict.fromkeys(rewards.metric_names(), 0.0)
        self._texts: LRUCache[str, Text] = LRUCache(
            _CACHED_CHARS, lambda text: min(_CACHED_CHARS, 200 + len(text.text))
        )
        self._column = functools.lru_cache(64)(self._read_column)

    def take_profile(self, digest: str, settings: dict[str, Any]) -> None:
        """Raises NotInstalled, or one of NO_RECORD."""
        if unknown := [task for task in _tasks_in(settings) if task not in rewards.KINDS]:
            raise NotInstalled(f"the reward {quoted(unknown[0])} is not installed here, so its rollouts are left out.")
        self._profiles[digest] = rewards.profile_from(settings)

    def profile(self, digest: str) -> Profile:
        """Raises NotInstalled, or one of NO_RECORD."""
        if digest not in self._profiles:
            self.take_profile(digest, self._stored(digest))
        return self._profiles[digest]

    def whole(self, rollout: Rollout) -> Rollout | None:
        """A record's rollout with its shared texts, or None if one is missing."""
        context, conversation = self.text(rollout.context.digest), rollout.conversation
        if conversation.digest:
            if not (stored := self.text(conversation.digest)):
                return None
            conversation = Conversation(_messages(json.loads(stored.text)), conversation.digest)
        return context and replace(rollout, context=context, conversation=conversation)

    def text(self, digest: str) -> Text | None:
        """A shared text, or None if it is missing or has been changed."""
        if known := NO_TEXT if digest == NO_TEXT.digest else self._texts.get(digest):
            return known
        if not _DIGEST.fullmatch(digest):
            return None
        try:
            text = Text.of(text_path(self._folder, digest).read_text(encoding="utf-8-sig", errors="replace"))
            if text.digest != digest:
                text = Text.of(text_path(self._folder, digest).read_bytes().decode(errors="replace"))
        except OSError:
            return None
        return self._texts.setdefault(digest, text) if text.digest == digest else None

    def words(self, digest: str) -> str:
        """A shared text, or "" if it cannot be had."""
        return found.text if (found := self.text(digest)) else ""

    def _shared_extras(self, digests: dict[str, str]) -> dict[str, Any]:
        if not all(map(_DIGEST.fullmatch, digests.values())):
            raise ValueError
        return {name: self._column(digest) for name, digest in digests.items()}

    def _read_column(self, digest: str) -> Any:
        if not (stored := self.text(digest)):
            raise FileNotFoundError(text_path(self._folder, digest))
        return json.loads(stored.text)

    def record(self, data: dict[str, Any], place: Place) -> Record:
        """Raises NotInstalled, FileNotFoundError for a shared text, or one of NO_RECORD."""
        origin, time, result = origin_in(data), finite(data["time"]), self._result(data["result"])
        if "profile" not in data:
            if result.status not in (Status.INVALID, Status.ZEROED):
                raise ValueError
            return Record(place, time, origin, result)
        reference = tuple(Criterion(str(text), finite(weight)) for text, weight in data["reference"])
        digests = [data["paper"], data.get("conversation", data["paper"])]
        if not all(map(_DIGEST.fullmatch, digests)) or (reference and not any(item.weight > 0 for item in reference)):
            raise ValueError
        rollout = Rollout(
            self.profile(data["profile"]),
            str(data["response"]),
            reference,
            Text("", data["paper"]),
            str(data["goal"]),
            Conversation((), data.get("conversation", "")),
            tuple(map(str, data.get("solutions", ()))),
            _messages(data.get("turns", ())),
            data.get("thinking_opened"),
            _extras(data) | self._shared_extras(data.get("shared_extras", {})),
            result.id,
            result.group,
            str(data["split"]),
            source=result.source or "",
        )
        stored = ({str(data["question"]): data["verdict"]} if data["verdict"] else {}) | data.get("verdicts", {})
        replies = data.get("replies", {})
        verdicts = {digest: Verdict.from_json(one, str(replies.get(digest, ""))) for digest, one in stored.items()}
        failures = {
            path: Failure(str(reason), str(detail), bool(is_own), str(data.get("unusable_replies", {}).get(path, "")))
            for path, (reason, detail, is_own) in data.get("failures", {}).items()
        }
        gathering, judge_scope = str(data.get("cohort", "")), str(data.get("judge_scope", ""))
        return Record(place, time, origin, result, rollout, verdicts, gathering, judge_scope, failures)

    def _result(self, data: dict[str, Any]) -> Result:
        """A metric that came after the record was written is 0."""
        names = {name: data[name] for name in ("id", "group", "detail")}
        if not all(isinstance(value, str | int | None) for value in names.values()):
            raise ValueError
        result = _RESULT.validate_python(data | {"metrics": self._blank | data["metrics"]} | dict.fromkeys(names))
        graded = (number for item in result.items for number in (item.weight, item.grade))
        finite(sum(map(abs, [result.reward, *result.metrics.values(), *result.parts.values(), *graded])))
        Status(result.status)
        # Pydantic refuses a lone surrogate, and these may hold one.
        return replace(result, **names)


def origin_in(data: Mapping[str, Any]) -> Origin:
    """Raises one of NO_RECORD."""
    step = None if data["step"] is None else int(finite(data["step"]))
    return Origin(str(data["lane"]), None if data["run"] is None else str(data["run"]), step)


def _tasks_in(settings: dict[str, Any]) -> list[str]:
    return [
        settings["task"],
        *(task for part in settings.get("parts", ()) for task in _tasks_in(part["with_settings"])),
    ]


def _extras(data: dict[str, Any]) -> dict[str, Any]:
    extras: dict[str, Any] = dict(data.get("extras", {}))
    extras |= {"keyword_weights": True} if data["keyword_weights"] else {}
    if TOO_LONG in extras:
        extras[TOO_LONG] = {"detail": str(extras[TOO_LONG]["detail"]), "tokens": finite(extras[TOO_LONG]["tokens"])}
    if RESPONSE_TOKENS in extras:
        extras[RESPONSE_TOKENS] = int(finite(extras[RESPONSE_TOKENS]))
    if "tags" in extras:
        extras["tags"] = [list(map(str, own)) for own in extras["tags"]]
    if "must_pass" in extras:
        extras["must_pass"] = list(map(str, extras["must_pass"]))
    return extras


def _messages(stored: Iterable[Any]) -> tuple[Message, ...]:
    return tuple(Message(str(role), str(text), tuple((str(a), str(b)) for a, b in ran)) for role, text, ran in stored)


def finite(value: Any) -> float:
    """Raises ValueError or TypeError for what is no number of a usual size."""
    if not abs(number := float(value)) < 1e18:
        raise ValueError
    return number
