"""Reads a journal's lines in order of time, from where an earlier reading stopped."""

import codecs
import gzip
import heapq
import itertools
import json
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic_core import from_json

from reward_server.journal.files import Segment, opened

DAMAGED = (EOFError, zlib.error, gzip.BadGzipFile)
_BLOCK_BYTES = 1 << 20


@dataclass
class Cursor:
    """How far a segment has been read. `crc` is of all before `position`, and `stamp` the file's state at its end."""

    segment: Segment
    position: int = 0
    lines: int = 0
    crc: int = 0
    stamp: tuple[int, int] | None = None
    # What is wrong with the rest of the file. It may only be still on its way.
    trouble: str = ""

    def is_intact(self) -> bool:
        """Whether the file still starts with what was read."""
        crc = 0
        try:
            with opened(self.segment.path) as stream:
                for start in range(0, self.position, _BLOCK_BYTES):
                    crc = zlib.crc32(stream.read(min(_BLOCK_BYTES, self.position - start)), crc)
        except DAMAGED:
            return False
        return crc == self.crc

    @property
    def where(self) -> str:
        return f"{self.segment.path}, line {self.lines}"


class Line(NamedTuple):
    """A line of a segment. `data` is its JSON, or None."""

    time: float
    cursor: Cursor
    number: int
    start: int
    crc: int
    raw: bytes
    data: Any


def stamp_of(segment: Segment) -> tuple[int, int]:
    return (stat := segment.path.stat()).st_size, stat.st_mtime_ns


def parsed(raw: bytes) -> Any:
    """None for what is no JSON. The quicker parser refuses a lone surrogate."""
    try:
        return from_json(raw)
    except ValueError:
        try:
            return json.loads(raw.removeprefix(codecs.BOM_UTF8).decode())
        except (ValueError, RecursionError):
            return None


def scan(cursors: Sequence[Cursor]) -> Iterator[Line]:
    """Each cursor moves past a line as that is yielded. Replicas write side by side, so their lines are merged."""
    by_writer = defaultdict(list)
    for cursor in cursors:
        by_writer[cursor.segment.writer].append(cursor)
    chains = (itertools.chain.from_iterable(map(_lines, own)) for own in by_writer.values())
    for line in heapq.merge(*chains, key=lambda line: line.time):
        cursor = line.cursor
        cursor.position, cursor.lines, cursor.crc = line.start + len(line.raw), line.number, line.crc
        yield line


def _lines(cursor: Cursor) -> Iterator[Line]:
    path, stamp, trouble = cursor.segment.path, None, ""
    start, number, crc, time = cursor.position, cursor.lines, cursor.crc, 0.0
    try:
        with opened(path) as stream:
            stamp = stamp_of(cursor.segment) if path.exists() else None
            stream.seek(start)
            for raw in stream:
                number, crc = number + 1, zlib.crc32(raw, crc)
                if (data := parsed(raw)) is None and not raw.endswith(b"\n") and raw.strip():
                    trouble = f"{path}, line {number}: the last record is cut off."
                    break
                if isinstance(data, dict) and isinstance(stated := data.get("time"), int | float):
                    time = stated
                if data is not None or raw.removeprefix(codecs.BOM_UTF8).strip():
                    yield Line(time, cursor, number, start, crc, raw, data)
                start += len(raw)
    except DAMAGED:
        stamp, trouble = stamp_of(cursor.segment), f"{path} is damaged or cut off after line {number}. Copy it again."
    cursor.stamp, cursor.trouble = stamp, trouble
