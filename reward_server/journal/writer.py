"""Writes the journal in a thread: each process has segments of its own, and each shared text is stored once."""

import asyncio
import contextlib
import fcntl
import logging
import os
import queue
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from reward_server.common.errors import UserError
from reward_server.common.files import write_atomically
from reward_server.core.kind import ScoredRollout
from reward_server.core.messages import size_of
from reward_server.core.types import Origin
from reward_server.journal.files import TEXTS_FOLDER, text_path
from reward_server.journal.lines import large_columns, line, profile_line, rollout_line, shared_texts
from reward_server.journal.retention import CLOCK_ERROR_SECONDS, OVERRUN, SEGMENT_BYTES
from reward_server.telemetry.alerts import Alert, Alerts
from reward_server.telemetry.metrics import Metrics

log = logging.getLogger(__name__)
MAX_QUEUED_CHARS = 256 << 20
_RECORD_OVERHEAD = 2000
_FLUSH_SECONDS = 10.0
_HEAD_START_SECONDS = 0.05
_STALLED_SECONDS = 5.0
# An open segment cannot be deleted, nor can the texts that came after it, so an idle replica lets go of its own.
_IDLE_SECONDS = 3600.0
# Beyond this many times the limit, even a disk that keeps writing is too slow.
_BURST = 8


class JournalFile:
    """One process's open segment. It starts another when that is full, cut short or deleted, and after an error.

    So a torn record is always a segment's last. `is_untidy` is set whenever a full one is left behind.
    """

    def __init__(self, folder: Path, most_bytes: int = SEGMENT_BYTES) -> None:
        self._folder, self._most_bytes = folder, most_bytes
        self._writer = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.getpid()}-{uuid.uuid4().hex[:8]}"
        self._file: BinaryIO | None = None
        self._number = self._size = self._text_size = 0
        # The digests of the profiles and the texts that the segment uses.
        self._used: set[str] = set()
        self._origin = Origin()
        self.is_untidy = threading.Event()
        try:
            self._open()
        except OSError as error:
            raise UserError(f"Cannot write the journal to {folder}: {error.strerror}. Choose another folder.") from None

    def append(self, when: float, origin: Origin, outcome: ScoredRollout | bytes) -> None:
        """Adds a rollout, or a record that is ready. Raises OSError."""
        try:
            if self._is_full(origin):
                self._open()
                self.is_untidy.set()
            stat = self._file and os.fstat(self._file.fileno())
            file = self._file if self._file and stat and stat.st_nlink and stat.st_size == self._size else self._open()
            self._size += file.write(outcome if isinstance(outcome, bytes) else self._lines(when, origin, outcome))
            file.flush()
        except OSError:
            self.close()
            raise

    def _is_full(self, origin: Origin) -> bool:
        """A step that lies in one segment keeps its groups whole when that gives way to its curves."""
        is_new, self._origin = origin != self._origin, origin
        return self._size + self._text_size >= self._most_bytes * (1 if is_new else OVERRUN)

    def _lines(self, when: float, origin: Origin, outcome: ScoredRollout) -> bytes:
        """A rollout's record, after its profile's if that is new. The texts that it shares are written on the way."""
        if not (case := outcome.case):
            return rollout_line(when, origin, outcome)
        lines = rollout_line(when, origin, outcome, apart := large_columns(case.rollout))
        for digest, text in (*shared_texts(case.rollout), *((own.digest, own.text.__str__) for own in apart.values())):
            self._store(digest, text, when)
        is_new = case.profile.digest not in self._used
        self._used.add(case.profile.digest)
        return profile_line(case.profile) + lines if is_new else lines

    def _store(self, digest: str, text: Callable[[], str], when: float) -> None:
        """A text's time is that of the last record that took it up for a segment, which tells when it may go."""
        path = text_path(self._folder, digest)
        if digest in self._used and path.exists():
            return
        try:
            # It never goes back, though another replica's clock may be ahead.
            os.utime(path, (when, when := max(when, path.stat().st_mtime)))
        except (FileNotFoundError, PermissionError):
            write_atomically(path, text())
            os.utime(path, (when, when))
            self._text_size += path.stat().st_size
        if path.stat().st_mtime < when - CLOCK_ERROR_SECONDS:  # This disk keeps only whole seconds.
            os.utime(path, (when, when + 2))
        self._used.add(digest)

    def close(self) -> None:
        """Removes the segment if it is empty."""
        file, self._file = self._file, None
        if file:
            with contextlib.suppress(OSError):
                file.close()
            with contextlib.suppress(OSError):
                if not Path(file.name).stat().st_size:
                    Path(file.name).unlink()

    def _open(self) -> BinaryIO:
        self.close()
        self._used.clear()
        self._number, self._size, self._text_size = self._number + 1, 0, 0
        (self._folder / TEXTS_FOLDER).mkdir(parents=True, exist_ok=True)
        self._file = (self._folder / f"{self._writer}.{self._number:06}.jsonl").open("ab")
        # Where a disk has no locks, tidying fails too, and says so.
        with contextlib.suppress(OSError):
            fcntl.flock(self._file, fcntl.LOCK_EX)
        return self._file


class _Entry(NamedTuple):
    time: float
    origin: Origin
    outcomes: Sequence[ScoredRollout | bytes]
    chars: int


class Journal:
    """Drops records only if the disk falls behind: too much is waiting, and nothing has been written for a while.

    `tidy` is called in a thread of its own, whenever a segment has filled up.
    """

    def __init__(
        self,
        file: JournalFile,
        metrics: Metrics,
        alerts: Alerts,
        tidy: Callable[[], None] = lambda: None,
        max_chars: int = MAX_QUEUED_CHARS,
    ) -> None:
        self._file, self._metrics, self._alerts, self._max_chars = file, metrics, alerts, max_chars
        self._loop = asyncio.get_running_loop()
        self._queue: queue.SimpleQueue[_Entry | None] = queue.SimpleQueue()
        self._queued_chars = self._queued_rollouts = 0
        self._wrote_at = time.monotonic()
        self._thread = threading.Thread(target=self._write, name="journal", daemon=True)
        self._is_closed = False
        self._tidier = threading.Thread(target=self._keep_tidy, args=[tidy], name="journal-tidy", daemon=True)
        self._thread.start()
        self._tidier.start()

    def submit(self, origin: Origin, outcomes: Sequence[ScoredRollout], when: float) -> None:
        """Queues a batch for the writing thread."""
        rollouts = [outcome.case.rollout for outcome in outcomes if outcome.case]
        chars = _RECORD_OVERHEAD * len(outcomes) + sum(len(r.response) + size_of(r.turns) for r in rollouts)
        chars += sum({r.context.digest: len(r.context.text) for r in rollouts}.values())
        chars += sum(map(size_of, {r.conversation.digest: r.conversation.messages for r in rollouts}.values()))
        columns = (own for r in rollouts for own in r.extras.values() if isinstance(own, dict))
        chars += sum(
            {id(text): len(text) for own in columns for text in own.values() if isinstance(text, str)}.values()
        )
        if not self._queued_chars:
            self._wrote_at = time.monotonic()
        stalled = time.monotonic() - self._wrote_at > _STALLED_SECONDS
        if self._queued_chars > self._max_chars * (1 if stalled else _BURST):
            self._dropped(len(outcomes), "the disk is too slow")
            return
        self._queued_chars += chars
        self._queued_rollouts += len(outcomes)
        self._queue.put(_Entry(when, origin, outcomes, chars))

    def note(self, kind: str, fields: Mapping[str, Any]) -> None:
        """Adds a record that is no rollout."""
        record = line(kind, {"time": round(now := time.time(), 3), **fields})
        self._queued_chars += len(record)
        self._queued_rollouts += 1
        self._queue.put(_Entry(now, Origin(), [record], len(record)))

    async def close(self) -> None:
        """Writes what is waiting, for as long as the disk takes records."""
        self._queue.put(None)
        self._wrote_at = time.monotonic()
        while self._thread.is_alive() and time.monotonic() - self._wrote_at < _FLUSH_SECONDS:
            await asyncio.to_thread(self._thread.join, 0.5)
        if self._thread.is_alive():
            self._dropped(self._queued_rollouts, "the disk is too slow to finish before the server stops")
        else:
            await asyncio.to_thread(self._tidier.join, _FLUSH_SECONDS)

    def _keep_tidy(self, tidy: Callable[[], None]) -> None:
        is_last = False
        while not is_last and self._file.is_untidy.wait():
            self._file.is_untidy.clear()
            is_last = self._is_closed
            try:
                tidy()
            except Exception as error:  # The next segment is a new chance.
                log.error("Could not compress or delete the journal's old files, so it keeps growing: %s", error)

    def _next(self) -> _Entry | None:
        try:
            return self._queue.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            self._file.close()
            return self._queue.get()

    def _write(self) -> None:
        while entry := self._next():
            # This thread competes with the event loop, so the reply goes out first.
            if (wait := entry.time + _HEAD_START_SECONDS - time.time()) > 0:
                time.sleep(min(wait, _HEAD_START_SECONDS))
            written, problem = 0, ""
            try:
                for outcome in entry.outcomes:
                    self._file.append(entry.time, entry.origin, outcome)
                    written += 1
                    self._wrote_at = time.monotonic()
            except Exception as error:  # Whatever it is, this thread must live and the loss must be heard.
                problem = getattr(error, "strerror", None) or type(error).__name__
            with contextlib.suppress(RuntimeError):  # The loop is gone if the disk outlasted the shutdown.
                self._loop.call_soon_threadsafe(self._finished, entry, written, problem)
        self._file.close()
        self._is_closed = True
        self._file.is_untidy.set()

    def _finished(self, entry: _Entry, written: int, problem: str) -> None:
        self._queued_chars -= entry.chars
        self._queued_rollouts -= len(entry.outcomes)
        if problem:
            self._dropped(len(entry.outcomes) - written, problem)
        elif written and not self._queued_chars:
            self._alerts.resolve(Alert.JOURNAL_FAILING)

    def _dropped(self, count: int, problem: str) -> None:
        self._metrics.journal_dropped.inc(count)
        text = f"The journal is dropping records ({problem}). Scoring goes on. Free space, or use a faster disk."
        self._alerts.fire(Alert.JOURNAL_FAILING, text)
