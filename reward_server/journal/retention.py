"""Keeps a journal small: full segments are compressed, and under a limit the oldest give way to their curves."""

import contextlib
import fcntl
import gzip
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from reward_server.journal.files import CURVES_FOLDER, TEXTS_FOLDER, Segment, compressed, opened, segments_of
from reward_server.journal.scanning import DAMAGED, parsed

# Any one record is read by unpacking its segment, so segments stay small.
SEGMENT_BYTES = 16 << 20
_SEGMENTS_IN_LIMIT = 12
# A segment may grow to so many times its size, so as to end with a step.
OVERRUN = 1.5
# How far a file's time may be from what it was set to.
CLOCK_ERROR_SECONDS = 0.001

# The lines that are to stand for a segment once it is deleted.
Summarise = Callable[[Segment], Iterable[bytes]]


def segment_bytes(limit: int | None) -> int:
    """The size at which a process starts its next segment."""
    return min(SEGMENT_BYTES, limit // _SEGMENTS_IN_LIMIT) if limit else SEGMENT_BYTES


def compress(folder: Path) -> None:
    """Gzips the segments that their writers have left behind. Raises OSError."""
    segments = segments_of(folder)
    # A writer's last segment stays plain. So does a file of an earlier release, whose writer holds no lock.
    last = {segment.writer: segment for segment in segments}
    for segment in segments:
        if segment.path.suffix == ".jsonl" and segment is not last[segment.writer]:
            with _unused(segment.path) as is_unused:
                if is_unused:
                    _compress(segment.path)


@contextlib.contextmanager
def _unused(path: Path) -> Iterator[bool]:
    """A segment is locked by whoever writes or tidies it."""
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("r+b"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stat = os.fstat(file.fileno())
        except (FileNotFoundError, BlockingIOError):
            stat = None
        # An empty one may be so new that its writer has yet to lock it.
        yield bool(stat and stat.st_nlink and stat.st_size)


@contextlib.contextmanager
def _in_place_of(old: Path, new: Path) -> Iterator[gzip.GzipFile]:
    """The old file goes only once the new one is safely on the disk."""
    draft, stat = new.with_name(f".{new.name}.{uuid.uuid4().hex[:6]}"), old.stat()
    try:
        with draft.open("wb") as file:
            with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file) as packed:
                yield packed
            file.flush()
            os.fsync(file.fileno())
        os.utime(draft, ns=(stat.st_atime_ns, stat.st_mtime_ns))
        draft.replace(new)
        old.unlink()
    finally:
        draft.unlink(missing_ok=True)


def _compress(path: Path) -> None:
    with _in_place_of(path, compressed(path)) as packed, path.open("rb") as plain:
        shutil.copyfileobj(plain, packed, 1 << 20)


def _stats(paths: Iterable[Path]) -> dict[Path, os.stat_result]:
    found = {}
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            found[path] = path.stat()
    return found


def _most(limit: int) -> float:
    """Room is left for the open segment to fill."""
    return limit - OVERRUN * segment_bytes(limit)


def is_over(folder: Path, limit: int) -> bool:
    """Whether anything must be deleted. Raises OSError."""
    files = _stats([*(one.path for one in segments_of(folder)), *(folder / TEXTS_FOLDER).glob("*.txt")])
    return sum(stat.st_size for stat in files.values()) > _most(limit)


def prune(folder: Path, limit: int, summarise: Summarise, read: Callable[[], None] = lambda: None) -> None:
    """Deletes only what has not changed since before it called `read`. Raises OSError.

    A writer touches each text that a segment uses, so none that is older than every segment is still needed.
    """
    segments, most = segments_of(folder), _most(limit)
    stats, texts = _stats(one.path for one in segments), _stats((folder / TEXTS_FOLDER).glob("*.txt"))
    size = sum(stat.st_size for stat in stats.values())
    read()
    whole = [one for one in segments if not one.is_curves and one.path in stats and stats[one.path].st_size]
    whole.sort(key=lambda one: (stats[one.path].st_mtime_ns, one.name))
    kept = list(whole)
    for at, segment in enumerate(whole[:-1]):
        # Texts that only an open segment keeps do not count, or everything newer would be deleted to make up for them.
        since = _began(whole[at:])
        if size + sum(stat.st_size for stat in texts.values() if stat.st_mtime >= since) <= most:
            break
        with _unused(segment.path) as is_unused:
            if is_unused and segment.path.stat().st_size == stats[segment.path].st_size:
                (curves := compressed(folder / CURVES_FOLDER / segment.name)).parent.mkdir(exist_ok=True)
                with _in_place_of(segment.path, curves) as packed:
                    packed.writelines(summarise(segment))
                kept.remove(segment)
                size += curves.stat().st_size - stats[segment.path].st_size
    # An earlier release touched no text, so any of them may be one that its file needs.
    if all(one.writer != one.name for one in kept) and (since := _began(kept)):
        for path, stat in _stats(path for path, stat in texts.items() if stat.st_mtime < since).items():
            if stat.st_mtime < since:
                path.unlink(missing_ok=True)


def _began(segments: Iterable[Segment]) -> float:
    """The time of their earliest record, or 0 if that cannot be told."""
    return min(map(_first_time, {one.writer: one for one in sorted(segments, reverse=True)}.values()), default=0.0)


def _first_time(segment: Segment) -> float:
    with contextlib.suppress(FileNotFoundError, *DAMAGED), opened(segment.path) as stream:
        for data in map(parsed, stream):
            if isinstance(data, dict) and isinstance(time := data.get("time"), int | float):
                return time - CLOCK_ERROR_SECONDS
    return 0.0
