"""`data`: a file of supervised data, rewritten or filtered row by row."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from reward_server.common.errors import UserError, quoted
from reward_server.core.meta_leaks import find_leaks
from reward_server.workbench.feedback import Problems, progress
from reward_server.workbench.rows import read_rows

_ASSISTANT_ROLES = ("assistant", "gpt")
# A container in a row, and the key of a text in it.
_TextAt = tuple[dict[str, Any], str]


def _slots(row: dict[str, Any], field: str) -> list[_TextAt]:
    """The text at a key or a dotted path. In chat messages, those of the assistant."""
    holder: Any = None
    value: Any = row
    for part in [field] if field in row else field.split("."):
        holder = value if isinstance(value, dict) else {}
        key = part if part in holder else next((k for k in holder if k.strip().lower() == part.lower()), part)
        value = holder.get(key)
    if isinstance(value, str):
        return [(holder, key)]
    messages = [message for message in value if isinstance(message, dict)] if isinstance(value, list) else []
    own = [message for message in messages if str(message.get("role", message.get("from"))).lower() in _ASSISTANT_ROLES]
    return [(m, key) for m in own for key in ("content", "value", "reasoning_content") if isinstance(m.get(key), str)]


class DataFile:
    """Streams a file's rows as JSON lines. A row without the field passes through as it is, and is reported."""

    def __init__(self, path: Path, field: str) -> None:
        self._path, self._field = path, field
        self._problems = Problems()
        self._rows = self._hits = 0
        self._phrases: Counter[str] = Counter()

    def rewritten(self, rewrite: Callable[[str], str]) -> Iterator[str]:
        for row, slots in self._read():
            texts = [(holder, key, rewrite(holder[key])) for holder, key in slots if key != "reasoning_content"]
            self._hits += any(holder[key] != text for holder, key, text in texts)
            for holder, key, text in texts:
                holder[key] = text
            yield _line(row)

    def without_leaks(self) -> Iterator[str]:
        for row, slots in self._read():
            phrases = {phrase for holder, key in slots for phrase in find_leaks(holder[key])}
            self._phrases.update(sorted(phrases))
            self._hits += bool(phrases)
            if not phrases:
                yield _line(row)

    def summary(self, hits_are: str) -> dict[str, Any]:
        """What was found and changed."""
        counts = {"n": self._rows, hits_are: self._hits, "bad_rows": self._problems.count}
        return counts | ({"phrases": dict(self._phrases.most_common())} if hits_are == "leaking" else {})

    def _read(self) -> Iterator[tuple[dict[str, Any], list[_TextAt]]]:
        found, keys = False, ""
        with progress("Reading") as advance:
            for row in read_rows(self._path):
                advance()
                if row.problem:
                    self._problems(row.problem)
                    continue
                self._rows += 1
                if slots := _slots(row.fields, self._field):
                    found = True
                else:
                    keys = keys or ", ".join(map(quoted, list(row.fields)[:20]))
                    self._problems(f"{row.where}: no text or assistant message at {quoted(self._field)}.")
                yield row.fields, slots
        if not found:
            raise UserError(f"No row of {self._path} has text at {quoted(self._field)}. Set --field to one of: {keys}.")


def _line(row: dict[str, Any]) -> str:
    # A lone surrogate has no UTF-8 form, and this turns it into its JSON escape.
    return json.dumps(row, ensure_ascii=False, default=str).encode(errors="backslashreplace").decode() + "\n"
