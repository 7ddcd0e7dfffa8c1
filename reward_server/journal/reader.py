"""Reads a journal back in any released format, whole or as it grows."""

import functools
import heapq
import json
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from reward_server import rewards
from reward_server.client._types import Result
from reward_server.common.errors import UserError, quoted
from reward_server.common.files import check_version, encoding_of, numbered_lines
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
from reward_server.journal.lines import FORMAT_VERSION, SECOND_OPINION
from reward_server.journal.writer import journal_files, text_path

_RESULT = TypeAdapter(Result)
_DIGEST = re.compile("[0-9a-f]{64}")

# The index of a record's file, and its line.
Place = tuple[int, int]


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
        return ScoredRollout(self.result, rewards.parsed(rollout), verdicts, judge_scope=self.judge_scope)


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
    """Streams a journal's folder, or one of its files. `problem` hears of every line that cannot be used."""

    def __init__(self, path: Path, problem: Callable[[str], None]) -> None:
        self._folder = path if path.is_dir() else path.parent
        self.files = journal_files(path)
        if not self.files:
            raise UserError(f"{path} has no journal files. Give the folder that `serve --journal` wrote to.")
        rewards.load_installed()
        self._problem, self._not_installed = problem, set[str]()
        self.on_opinion: Callable[[dict[str, Any]], None] = lambda _: None
        self._profiles: dict[str, Profile] = {}
        self._blank = dict.fromkeys(rewards.metric_names(), 0.0)
        self.text = functools.lru_cache(256)(self._read_text)
        self._column = functools.lru_cache(64)(self._read_column)

    def __iter__(self) -> Iterator[Record]:
        """In order of time, as replicas write their files side by side."""
        return heapq.merge(*map(self._read, range(len(self.files))), key=lambda record: record.time)

    def at(self, places: Iterable[Place]) -> Iterator[Record]:
        """Reads again some of the records that iteration gave, file by file."""
        wanted = set(places)
        for file in sorted({file for file, _ in wanted}):
            for number, text in numbered_lines(self.files[file], lambda _: None):
                if (file, number) in wanted:
                    yield self._record(json.loads(text), (file, number))

    def where(self, record: Record) -> str:
        return f"{self.files[record.place[0]]}, line {record.place[1]}"

    def whole(self, rollout: Rollout) -> Rollout | None:
        """A record's rollout with its shared texts, or None if one is missing."""
        context, conversation = self.text(rollout.context.digest), rollout.conversation
        if conversation.digest:
            if not (stored := self.text(conversation.digest)):
                return None
            conversation = Conversation(_messages(json.loads(stored.text)), conversation.digest)
        return context and replace(rollout, context=context, conversation=conversation)

    def _lines(self, file: int) -> Iterator[tuple[int, str]]:
        return numbered_lines(self.files[file], self._problem)

    def _read(self, file: int) -> Iterator[Record]:
        for number, text in self._lines(file):
            where = f"{self.files[file]}, line {number}"
            try:
                data = json.loads(text)
                check_version(data["format_version"], FORMAT_VERSION, where)
                if data["kind"] == "profile":
                    self._take_profile(data["digest"], data["settings"], where)
                    continue
                if data.get("profile", data.get("task")) in self._not_installed:
                    continue
                if data["kind"] == SECOND_OPINION:
                    self.on_opinion(data)
                if data["kind"] in ("reload", SECOND_OPINION):
                    continue
                record = self._record(data, (file, number))
            except FileNotFoundError as missing:
                self._problem(f"{where}: it needs {missing}, which is missing or changed. Copy the whole folder.")
            except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
                torn = not text.endswith("\n")
                self._problem(f"{where}: {'the last record is cut off' if torn else 'not a journal record'}.")
            else:
                yield record

    def _take_profile(self, digest: str, settings: dict[str, Any], where: str) -> None:
        if unknown := [task for task in _tasks_in(settings) if task not in rewards.KINDS]:
            self._not_installed |= {digest, *unknown}
            problem = f"the reward {quoted(unknown[0])} is not installed here, so its rollouts are left out."
            self._problem(f"{where}: {problem}")
        else:
            self._profiles[digest] = rewards.profile_from(settings)

    def _read_text(self, digest: str) -> Text | None:
        if digest == NO_TEXT.digest:
            return NO_TEXT
        try:
            text = Text.of(text_path(self._folder, digest).read_text(encoding="utf-8-sig", errors="replace"))
            if text.digest != digest:
                text = Text.of(text_path(self._folder, digest).read_bytes().decode(errors="replace"))
        except OSError:
            return None
        return text if text.digest == digest else None

    def _shared_extras(self, digests: dict[str, str]) -> dict[str, Any]:
        if not all(map(_DIGEST.fullmatch, digests.values())):
            raise ValueError
        return {name: self._column(digest) for name, digest in digests.items()}

    def _read_column(self, digest: str) -> Any:
        if not (stored := self._read_text(digest)):
            raise FileNotFoundError(text_path(self._folder, digest))
        return json.loads(stored.text)

    def _record(self, data: dict[str, Any], place: Place) -> Record:
        step = None if data["step"] is None else int(_finite(data["step"]))
        origin = Origin(str(data["lane"]), None if data["run"] is None else str(data["run"]), step)
        time, result = _finite(data["time"]), self._result(data["result"])
        if "profile" not in data:
            if result.status not in (Status.INVALID, Status.ZEROED):
                raise ValueError
            return Record(place, time, origin, result)
        reference = tuple(Criterion(str(text), _finite(weight)) for text, weight in data["reference"])
        digests = [data["paper"], data.get("conversation", data["paper"])]
        if not all(map(_DIGEST.fullmatch, digests)) or (reference and not any(item.weight > 0 for item in reference)):
            raise ValueError
        rollout = Rollout(
            self._profiles[data["profile"]],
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
        _finite(sum(map(abs, [result.reward, *result.metrics.values(), *result.parts.values(), *graded])))
        Status(result.status)
        # Pydantic refuses a lone surrogate, and these may hold one.
        return replace(result, **names)


def _tasks_in(settings: dict[str, Any]) -> list[str]:
    return [
        settings["task"],
        *(task for part in settings.get("parts", ()) for task in _tasks_in(part["with_settings"])),
    ]


def _extras(data: dict[str, Any]) -> dict[str, Any]:
    extras: dict[str, Any] = dict(data.get("extras", {}))
    extras |= {"keyword_weights": True} if data["keyword_weights"] else {}
    if TOO_LONG in extras:
        extras[TOO_LONG] = {"detail": str(extras[TOO_LONG]["detail"]), "tokens": _finite(extras[TOO_LONG]["tokens"])}
    if RESPONSE_TOKENS in extras:
        extras[RESPONSE_TOKENS] = int(_finite(extras[RESPONSE_TOKENS]))
    if "tags" in extras:
        extras["tags"] = [list(map(str, own)) for own in extras["tags"]]
    if "must_pass" in extras:
        extras["must_pass"] = list(map(str, extras["must_pass"]))
    return extras


def _messages(stored: Iterable[Any]) -> tuple[Message, ...]:
    return tuple(Message(str(role), str(text), tuple((str(a), str(b)) for a, b in ran)) for role, text, ran in stored)


def _finite(value: Any) -> float:
    if not abs(number := float(value)) < 1e18:
        raise ValueError
    return number


class Rewritten(Exception):
    """A file that was read is gone or shorter, so the journal must be read afresh."""


class TailingReader(JournalReader):
    """Reads a journal that is growing. Each iteration gives the new records, or raises Rewritten."""

    def __init__(self, path: Path, problem: Callable[[str], None]) -> None:
        super().__init__(path, problem)
        self._path = path
        # Where each line of a plain file starts, and where the next will. Other files are read once, whole.
        self._starts: dict[int, array[int]] = {}
        self._sizes: dict[int, int] = {}

    def __iter__(self) -> Iterator[Record]:
        present = journal_files(self._path)
        if not set(self.files) <= set(present):
            raise Rewritten
        self.files += [file for file in present if file not in self.files]
        return super().__iter__()

    def at(self, places: Iterable[Place]) -> Iterator[Record]:
        by_file = defaultdict(set)
        for file, number in places:
            by_file[file].add(number)
        for file, numbers in sorted(by_file.items()):
            if file not in self._starts:
                yield from super().at((file, number) for number in numbers)
                continue
            with self.files[file].open("rb") as stream:
                for number in sorted(numbers):
                    stream.seek(self._starts[file][number - 1])
                    yield self._record(json.loads(stream.readline().decode(errors="replace")), (file, number))

    def _lines(self, file: int) -> Iterator[tuple[int, str]]:
        size, before = self.files[file].stat().st_size, self._sizes.get(file, 0)
        if size < before or (before and size != before and file not in self._starts):
            raise Rewritten
        self._sizes[file] = size
        if size == before:
            return
        with self.files[file].open("rb") as stream:
            if file not in self._starts and not _is_plain(stream.read(4)):
                yield from super()._lines(file)
                return
            starts = self._starts.setdefault(file, array("q", [0]))
            stream.seek(starts[-1])
            # A last line with no end is still being written, or was torn.
            while starts[-1] < size and (line := stream.readline()).endswith(b"\n"):
                starts.append(starts[-1] + len(line))
                if line.strip():
                    yield len(starts) - 1, line.decode(errors="replace")
        self._sizes[file] = max(size, starts[-1])


def _is_plain(head: bytes) -> bool:
    return head.startswith(b"{") and encoding_of(head).startswith("utf-8")
