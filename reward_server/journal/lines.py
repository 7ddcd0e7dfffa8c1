"""The records of a journal, as lines of JSON. A later release may add fields, and must still read these."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from reward_server.common.files import json_bytes
from reward_server.core.kind import ScoredRollout
from reward_server.core.profile import Profile
from reward_server.core.questions import Verdict
from reward_server.core.types import COLUMNS, Origin, Rollout, Text
from reward_server.journal.measures import measures_of

FORMAT_VERSION = 2
SECOND_OPINION = "second_opinion"
_INLINE_CHARS = 4000


def large_columns(rollout: Rollout) -> dict[str, Text]:
    """Those of its columns that are stored apart, as JSON. A program's tests can be megabytes."""
    stated = ((name, value) for name, value in rollout.extras.items() if name.startswith(COLUMNS))
    return {name: Text.of(text) for name, value in stated if len(text := json.dumps(value)) > _INLINE_CHARS}


def shared_texts(rollout: Rollout) -> Iterator[tuple[str, Callable[[], str]]]:
    """The digest of each text that a rollout shares with its group, and a way to get the text."""
    yield rollout.context.digest, lambda: rollout.context.text
    if rollout.conversation.digest:
        yield rollout.conversation.digest, lambda: json.dumps(rollout.conversation.messages)


def line(kind: str, fields: Mapping[str, Any]) -> bytes:
    return json_bytes({"format_version": FORMAT_VERSION, "kind": kind, **fields}) + b"\n"


def profile_line(profile: Profile) -> bytes:
    """A profile's record, which comes before the first rollout of a file that names its digest."""
    return line("profile", {"digest": profile.digest, "settings": profile.model_dump(mode="json")})


def rollout_line(time: float, origin: Origin, outcome: ScoredRollout, apart: Mapping[str, Text] | None = None) -> bytes:
    """A rollout's record. `verdict` answers `question`, and `verdicts` has those on any further questions.

    Of the extras that are stored `apart`, it has only the digests.
    """
    apart = apart or {}
    record: dict[str, Any] = {"time": time, "run": origin.run, "step": origin.step, "lane": origin.lane}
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
        failures = {path: one.failure for path, one in outcome.by_path().items() if one.failure and not one.parts}
        more: dict[str, Any] = {
            "conversation": rollout.conversation.digest,
            "turns": rollout.turns,
            "solutions": rollout.solutions,
            "extras": {name: value for name, value in rollout.extras.items() if name not in apart},
            "shared_extras": {name: text.digest for name, text in apart.items()},
            "verdicts": verdicts,
            "replies": {digest: verdict.reply for digest, verdict in judged.items() if verdict.reply},
            "cohort": case.gathering,
            "failures": {path: failure[:3] for path, failure in failures.items()},
            "unusable_replies": {path: failure.reply for path, failure in failures.items() if failure.reply},
            "judge_scope": outcome.judge_scope,
            "measures": measures_of(outcome),
        }
        record |= {name: value for name, value in more.items() if value}
        if rollout.prompt_opened_thinking is not None:
            record["thinking_opened"] = rollout.prompt_opened_thinking
    elif outcome.question:
        record["conversation"] = outcome.question
    return line("rollout", record | {"result": outcome.result})


def verdicts_of(outcome: ScoredRollout) -> dict[str, Verdict]:
    """An outcome's verdicts and its parts', by their questions' digests."""
    judged = [one for one in outcome.with_parts() if one.case and one.verdicts]
    return {q.digest: v for one in judged if one.case for q, v in zip(one.case.questions, one.verdicts, strict=True)}
