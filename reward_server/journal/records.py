"""The journal's files: JSON Lines per process, and each paper once in `papers/`. Old records must stay readable."""

import functools
import heapq
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reward_server.common.errors import UserError
from reward_server.common.files import check_version, files_in, numbered_lines
from reward_server.common.limits import raise_open_file_limit
from reward_server.core.case import Outcome
from reward_server.core.profile import Profile
from reward_server.core.types import METRICS, Item, Origin, Paper, Result, Rollout, Status, Verdict

FORMAT_VERSION = 1
_SUFFIXES = (".jsonl", ".gz")
# The index of a record's file, and its line.
Place = tuple[int, int]


def paper_path(folder: Path, digest: str) -> Path:
    return folder / "papers" / f"{digest}.txt"


def profile_line(profile: Profile) -> str:
    settings = profile.model_dump(mode="json")
    return _line({"kind": "profile", "digest": profile.digest, "settings": settings})


def rollout_line(time: float, origin: Origin, outcome: Outcome) -> str:
    case, verdict = outcome.case, outcome.verdict
    record: dict[str, Any] = {"kind": "rollout", "time": round(time, 3)}
    record |= {"run": origin.run, "step": origin.step, "lane": origin.lane}
    if case:
        rollout = case.rollout
        record |= {
            "split": rollout.split,
            "profile": case.profile.digest,
            "prompt": case.profile.prompt_label,
            "response": rollout.response,
            "reference": rollout.reference,
            "keyword_weights": rollout.keyword_weights,
            "goal": rollout.goal,
            "paper": rollout.paper.digest,
            "question": case.question.digest,
        }
    return _line(record | {"verdict": verdict and verdict.to_json(), "result": outcome.result.to_json()})


def _line(record: dict[str, Any]) -> str:
    return json.dumps({"format_version": FORMAT_VERSION} | record, separators=(",", ":")) + "\n"


@dataclass(frozen=True, slots=True)
class Record:
    """A rollout as it was scored. An invalid one has only its result, and a paper comes without its text."""

    place: Place
    time: float
    origin: Origin
    result: Result
    rollout: Rollout | None = None
    profile: Profile | None = None
    question_digest: str = ""
    verdict: Verdict | None = None


class JournalReader:
    """Streams a journal's folder, or one of its files. `problem` hears of every line that cannot be used."""

    def __init__(self, path: Path, problem: Callable[[str], None]) -> None:
        self._folder = path if path.is_dir() else path.parent
        self.files = [file for suffix in _SUFFIXES for file in files_in(path, suffix)] if path.is_dir() else [path]
        if not self.files:
            raise UserError(f"{path} has no journal files. Give the folder that `serve --journal` wrote to.")
        self._problem = problem
        self._profiles: dict[str, Profile] = {}
        self.paper = functools.lru_cache(256)(self._read_paper)

    def __iter__(self) -> Iterator[Record]:
        """In order of time, as replicas write their files side by side."""
        raise_open_file_limit()
        return heapq.merge(*map(self._read, range(len(self.files))), key=lambda record: record.time)

    def at(self, places: Iterable[Place]) -> Iterator[Record]:
        """Reads again some of the records that iteration gave, file by file."""
        wanted = set(places)
        for file in sorted({file for file, _ in wanted}):
            for number, line in numbered_lines(self.files[file], lambda _: None):
                if (file, number) in wanted:
                    yield self._record(json.loads(line), (file, number))

    def _read(self, file: int) -> Iterator[Record]:
        for number, line in numbered_lines(self.files[file], self._problem):
            where = f"{self.files[file]}, line {number}"
            try:
                data = json.loads(line)
                check_version(data["format_version"], FORMAT_VERSION, where)
                if data["kind"] == "profile":
                    self._profiles[data["digest"]] = Profile.model_validate(data["settings"])
                    continue
                record = self._record(data, (file, number))
            except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
                torn = not line.endswith("\n")
                self._problem(f"{where}: {'the last record is cut off' if torn else 'not a journal record'}.")
            else:
                yield record

    def _read_paper(self, digest: str) -> Paper | None:
        try:
            paper = Paper.of(paper_path(self._folder, digest).read_text(encoding="utf-8-sig", errors="replace"))
            if paper.digest != digest:
                paper = Paper.of(paper_path(self._folder, digest).read_bytes().decode(errors="replace"))
        except OSError:
            return None
        return paper if paper.digest == digest else None

    def _record(self, data: dict[str, Any], place: Place) -> Record:
        step = None if data["step"] is None else int(data["step"])
        origin = Origin(str(data["lane"]), None if data["run"] is None else str(data["run"]), step)
        time, result = _finite(data["time"]), _result(data["result"])
        if "profile" not in data:
            if result.status not in (Status.INVALID, Status.ZEROED):
                raise ValueError
            return Record(place, time, origin, result)
        profile = self._profiles[data["profile"]]
        reference = tuple(Item(str(text), _finite(weight)) for text, weight in data["reference"])
        if not re.fullmatch("[0-9a-f]{64}", data["paper"]) or not any(item.weight > 0 for item in reference):
            raise ValueError
        rollout = Rollout(
            profile.task,
            str(data["response"]),
            reference,
            Paper("", data["paper"]),
            str(data["goal"]),
            bool(data["keyword_weights"]),
            result.id,
            result.group,
            str(data["split"]),
        )
        verdict = Verdict.from_json(data["verdict"]) if result.status is Status.SCORED else None
        return Record(place, time, origin, result, rollout, profile, str(data["question"]), verdict)


def _finite(value: Any) -> float:
    if not abs(number := float(value)) < 1e15:
        raise ValueError
    return number


def _result(data: dict[str, Any]) -> Result:
    metrics = data["metrics"]
    return Result(
        data["id"],
        data["group"],
        Status(data["status"]),
        str(data["reason"]),
        data["detail"],
        _finite(data["reward"]),
        data["profile"],
        data["prompt"],
        {name: _finite(metrics[name]) for name in METRICS},
        [
            {
                "text": str(item["text"]),
                "weight": _finite(item["weight"]),
                "grade": _finite(item["grade"]),
                "bullet": item["bullet"] and int(item["bullet"]),
                "reason": str(item["reason"]),
            }
            for item in data["items"]
        ],
    )
