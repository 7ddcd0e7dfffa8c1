"""Finds a text in a run's rollouts: in their answers, turns, tool calls, questions and names."""

import contextlib
import functools
import json
import re
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from reward_server.console.cards import readable
from reward_server.core.types import ASSISTANT
from reward_server.journal.reader import NO_RECORD, Place
from reward_server.oversight.index import Entry, Index

_HITS, _ENTRIES_AT_ONCE, _SECONDS, _AROUND_CHARS = 40, 2000, 0.4, 120
_QUESTION = "the question"


class Hit(NamedTuple):
    """A rollout in which a search found its text.

    `excerpt` has what comes before the text, the text, and what comes after.
    """

    entry: Entry
    where: str
    excerpt: tuple[str, str, str]


def _texts_of(data: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "the answer", data.get("response", "")
    for role, text, calls in data.get("turns", ()):
        yield "an earlier turn" if role == ASSISTANT else f"a message of the {role}", text
        yield from (("a tool call", f"{name} {readable(arguments)}") for name, arguments in calls)
    result = data["result"]
    yield "its id or group", " ".join(str(result[name]) for name in ("id", "group") if result[name] is not None)
    yield "its result", result["detail"] or ""
    yield _QUESTION, data.get("goal", "")


def hits_among(index: Index, entries: Iterable[Entry], text: str) -> Iterator[Hit]:
    """In the order of the journal, whatever the case of the letters. A question is found once for each group."""
    lowered, pattern, seen = text.lower(), re.compile(re.escape(text), re.IGNORECASE), set()

    def excerpt(own: str) -> tuple[str, str, str] | None:
        if lowered not in own.lower() or not (found := pattern.search(own)):
            return None
        start, end = found.span()
        return own[max(0, start - _AROUND_CHARS) : start], found[0], own[end : end + _AROUND_CHARS]

    @functools.cache
    def in_conversation(digest: str) -> tuple[str, str, str] | None:
        return excerpt("\n".join(said for _, said, _ in json.loads(index.reader.words(digest) or "[]")))

    for entry, data in index.lines(sorted(entries)):
        with contextlib.suppress(*NO_RECORD):
            found = ((where, own) for where, said in _texts_of(data) if (own := excerpt(said)))
            where, own = next(found, None) or (_QUESTION, in_conversation(data.get("conversation", "")))
            if own and (where != _QUESTION or (entry.step, entry.group) not in seen):
                seen.add((entry.step, entry.group))
                yield Hit(entry, where, own)


def search(index: Index, run: str, stream: str | None, text: str, before: Place) -> tuple[list[Hit], Entry | None]:
    """The latest hits before a place. It stops after a moment, and then also gives the last entry that it read."""
    hits: list[Hit] = []
    give_up = time.monotonic() + _SECONDS
    condition = "+run = ?1 AND stream = coalesce(?2, stream) AND place < ?3 AND NOT is_abandoned"
    while entries := list(
        index.entries(f"{condition} ORDER BY place DESC LIMIT ?4", run, stream, before, _ENTRIES_AT_ONCE)
    ):
        hits += reversed(list(hits_among(index, entries, text)))
        if len(hits) > _HITS:
            return hits[:_HITS], hits[_HITS - 1].entry
        if len(entries) == _ENTRIES_AT_ONCE and time.monotonic() > give_up:
            return hits, entries[-1]
        before = entries[-1].place
    return hits, None
