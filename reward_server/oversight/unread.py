"""Which of a journal's segments the index has yet to read, and whether what it has read still holds."""

import os
import pickle
import sqlite3
from dataclasses import dataclass
from pathlib import Path

from reward_server.journal.files import Segment, opened, segments_of
from reward_server.journal.reader import Place
from reward_server.journal.retention import SEGMENT_BYTES
from reward_server.journal.scanning import Cursor, parsed, stamp_of


class Stale(Exception):
    """What was indexed no longer matches the journal."""


@dataclass
class Known:
    """A segment's row in the index, with the places of its `first` and its `last` rollout."""

    id: int
    cursor: Cursor
    first: Place | None = None
    last: Place | None = None


class Unread:
    """The segments that have more to read, `by_name`. Nothing has been read of `new_writers`. Raises Stale."""

    def __init__(self, path: Path, database: sqlite3.Connection) -> None:
        self._database, self.by_name = database, dict[str, Known]()
        missing = database.execute("SELECT DISTINCT missing FROM problems WHERE missing > ''")
        if any(Path(os.fsdecode(text)).exists() for (text,) in missing):
            raise Stale
        present, writers = {one.name: one for one in segments_of(path)}, set()
        for number, stored, first, last in database.execute("SELECT * FROM segments").fetchall():
            known = Known(number, cursor := pickle.loads(stored), first, last)
            segment = present.get(name := cursor.segment.name)
            if not cursor.position and segment != cursor.segment:
                database.execute("DELETE FROM segments WHERE id = ?", [number])
                continue
            if not segment:
                raise Stale
            writers |= {segment.writer} if cursor.position else set()
            self.by_name |= {name: known} if self._has_more(known, present.pop(name)) else {}
        for name, segment in present.items():
            self.by_name[name] = Known(
                database.execute("INSERT INTO segments DEFAULT VALUES").lastrowid or 0, Cursor(segment)
            )
        self.new_writers = {one.cursor.segment.writer for one in self.by_name.values()} - writers if writers else set()

    def cursors(self) -> list[Cursor]:
        return [self.by_name[name].cursor for name in sorted(self.by_name)]

    def store(self) -> None:
        """Notes how far each has been read."""
        for known in self.by_name.values():
            self._store(known)

    def _store(self, known: Known) -> None:
        row = known.id, pickle.dumps(known.cursor), known.first, known.last
        self._database.execute("REPLACE INTO segments VALUES (?, ?, ?, ?)", row)

    def _has_more(self, known: Known, segment: Segment) -> bool:
        """Follows a segment that has been compressed, or has given way to its curves. Raises Stale."""
        cursor = known.cursor
        before, stamp = cursor.segment, stamp_of(segment)
        if (segment, stamp) == (before, cursor.stamp):
            return False
        cursor.segment = segment
        if segment.is_curves and not before.is_curves:
            with opened(segment.path) as stream:
                if (parsed(stream.readline()) or {}).get("bytes") != cursor.position:
                    raise Stale
            cursor.stamp, cursor.trouble = stamp, ""
            its_own = "place BETWEEN ? AND ? AND segment = ?"
            self._database.execute(f"DELETE FROM rollouts WHERE {its_own}", [known.first, known.last, known.id])
            self._database.execute("DELETE FROM problems WHERE segment = ?", [known.id])
            self._store(known)
            return False
        # An earlier release's one file is too large to compare each time that it grows.
        is_trusted = segment == before and cursor.stamp and stamp[0] > cursor.stamp[0] > 2 * SEGMENT_BYTES
        if before.is_curves != segment.is_curves or not (is_trusted or cursor.is_intact()):
            raise Stale
        return True
