"""The journal's files: JSON Lines per process, and each shared text once beside them.

Old records must stay readable.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from reward_server.common.encoding import json_bytes
from reward_server.common.files import files_in
from reward_server.core.kind import Outcome
from reward_server.core.profile import Profile
from reward_server.core.questions import Verdict
from reward_server.core.types import (
    Origin,
    Rollout,
)

FORMAT_VERSION = 2
SECOND_OPINION = "second_opinion"
TEXTS_FOLDER = "papers"
_SUFFIXES = (".jsonl", ".gz")


def text_path(folder: Path, digest: str) -> Path:
    """Where a text that many records share is kept."""
    return folder / TEXTS_FOLDER / f"{digest}.txt"


def journal_files(path: Path) -> list[Path]:
    """A folder's, or the one that is named."""
    return [file for suffix in _SUFFIXES for file in files_in(path, suffix)] if path.is_dir() else [path]


def shared_texts(rollout: Rollout) -> Iterator[tuple[str, Callable[[], str]]]:
    """The digest of each, and a way to get it."""
    yield rollout.context.digest, lambda: rollout.context.text
    if rollout.conversation.digest:
        yield rollout.conversation.digest, lambda: json.dumps(rollout.conversation.messages)


def line(kind: str, fields: Mapping[str, Any]) -> bytes:
    """One record."""
    return json_bytes({"format_version": FORMAT_VERSION, "kind": kind, **fields}) + b"\n"


def profile_line(profile: Profile) -> bytes:
    """It comes before the first rollout of a file that names its digest."""
    return line("profile", {"digest": profile.digest, "settings": profile.model_dump(mode="json")})


def rollout_line(time: float, origin: Origin, outcome: Outcome) -> bytes:
    """`verdict` answers `question`. Those on any further questions, and on the parts', are in `verdicts`."""
    record: dict[str, Any] = {"time": round(time, 3), "run": origin.run, "step": origin.step, "lane": origin.lane}
    record |= {"judge": outcome.result.judge, "verdict": None}
    if case := outcome.case:
        rollout, first = case.rollout, case.questions[0].digest if case.questions else ""
        judged = verdicts_of(outcome)
        verdicts = {digest: verdict.to_json() for digest, verdict in judged.items()}
        record |= {
            "split": rollout.split,
            "profile": case.profile.digest,
            "prompt": case.profile.prompt_label,
            "response": rollout.response,
            "reference": rollout.reference,
            "keyword_weights": rollout.extras.get("keyword_weights", False),
            "goal": rollout.goal,
            "paper": rollout.context.digest,
            "question": first,
            "verdict": verdicts.pop(first, None),
        }
        more: dict[str, Any] = {
            "conversation": rollout.conversation.digest,
            "turns": rollout.turns,
            "solutions": rollout.solutions,
            "extras": rollout.extras,
            "verdicts": verdicts,
            "replies": {digest: verdict.reply for digest, verdict in judged.items() if verdict.reply},
            "cohort": case.cohort,
            "failures": {name: part.failure for name, part in (outcome.parts or {"": outcome}).items() if part.failure},
            "judge_scope": outcome.judge_scope,
        }
        record |= {name: value for name, value in more.items() if value}
        if rollout.prompt_opened_thinking is not None:
            record["thinking_opened"] = rollout.prompt_opened_thinking
    return line("rollout", record | {"result": outcome.result})


def verdicts_of(outcome: Outcome) -> dict[str, Verdict]:
    """An outcome's verdicts and its parts', by their questions' digests."""
    judged = [one for one in outcome.with_parts() if one.case and one.verdicts]
    return {q.digest: v for one in judged if one.case for q, v in zip(one.case.questions, one.verdicts, strict=True)}
