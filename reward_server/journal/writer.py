"""Appends outcomes to the journal from a thread, so that a slow disk never delays a reward."""

import asyncio
import contextlib
import os
import queue
import threading
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from reward_server.common.errors import UserError
from reward_server.common.files import write_atomically
from reward_server.core.case import Outcome
from reward_server.core.types import Origin, Paper
from reward_server.journal.records import paper_path, profile_line, rollout_line
from reward_server.telemetry.alerts import Alert, Alerts
from reward_server.telemetry.metrics import Metrics

MAX_QUEUED_CHARS = 256 << 20
_RECORD_OVERHEAD = 2000
_FLUSH_SECONDS = 10.0
_HEAD_START_SECONDS = 0.05


class JournalFile:
    """One process's file. After an error it starts another, so that a torn record is always a file's last."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: BinaryIO | None = None
        self._profiles: set[str] = set()
        try:
            (folder / "papers").mkdir(parents=True, exist_ok=True)
            self._open()
        except OSError as error:
            raise UserError(f"Cannot write the journal to {folder}: {error.strerror}. Choose another folder.") from None

    def append(self, when: float, origin: Origin, outcome: Outcome) -> None:
        try:
            # A file that was deleted under us would swallow records without an error.
            file = self._file if self._file and os.fstat(self._file.fileno()).st_nlink else self._open()
            lines = rollout_line(when, origin, outcome)
            if case := outcome.case:
                self._store(case.rollout.paper)
                if case.profile.digest not in self._profiles:
                    self._profiles.add(case.profile.digest)
                    lines = profile_line(case.profile) + lines
            file.write(lines.encode())
            file.flush()
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            with contextlib.suppress(OSError):
                file.close()
            with contextlib.suppress(OSError):
                if not Path(file.name).stat().st_size:
                    Path(file.name).unlink()

    def _open(self) -> BinaryIO:
        self.close()
        self._profiles.clear()
        (self._folder / "papers").mkdir(parents=True, exist_ok=True)
        name = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.getpid()}-{uuid.uuid4().hex[:8]}.jsonl"
        self._file = (self._folder / name).open("xb")
        return self._file

    def _store(self, paper: Paper) -> None:
        if not (path := paper_path(self._folder, paper.digest)).exists():
            write_atomically(path, paper.text)


class _Entry(NamedTuple):
    time: float
    origin: Origin
    outcomes: Sequence[Outcome]
    chars: int


class Journal:
    def __init__(self, file: JournalFile, metrics: Metrics, alerts: Alerts, max_chars: int = MAX_QUEUED_CHARS) -> None:
        self._file, self._metrics, self._alerts, self._max_chars = file, metrics, alerts, max_chars
        self._loop = asyncio.get_running_loop()
        self._queue: queue.SimpleQueue[_Entry | None] = queue.SimpleQueue()
        self._queued_chars = self._queued_rollouts = 0
        self._thread = threading.Thread(target=self._write, name="journal", daemon=True)
        self._thread.start()

    def submit(self, origin: Origin, outcomes: Sequence[Outcome]) -> None:
        rollouts = [outcome.case.rollout for outcome in outcomes if outcome.case]
        chars = _RECORD_OVERHEAD * len(outcomes) + sum(len(rollout.response) for rollout in rollouts)
        chars += sum(len(paper.text) for paper in {rollout.paper for rollout in rollouts})
        if self._queued_chars and self._queued_chars + chars > self._max_chars:
            self._dropped(len(outcomes), "the disk is too slow")
            return
        self._queued_chars += chars
        self._queued_rollouts += len(outcomes)
        self._queue.put(_Entry(time.time(), origin, outcomes, chars))

    async def close(self) -> None:
        self._queue.put(None)
        await asyncio.to_thread(self._thread.join, _FLUSH_SECONDS)
        if self._thread.is_alive():
            self._dropped(self._queued_rollouts, "the disk is too slow to finish before the server stops")

    def _write(self) -> None:
        while entry := self._queue.get():
            # This thread competes with the event loop, so the reply goes out first.
            if (wait := entry.time + _HEAD_START_SECONDS - time.time()) > 0:
                time.sleep(min(wait, _HEAD_START_SECONDS))
            written, problem = 0, ""
            try:
                for outcome in entry.outcomes:
                    self._file.append(entry.time, entry.origin, outcome)
                    written += 1
            except OSError as error:
                problem = error.strerror or type(error).__name__
            with contextlib.suppress(RuntimeError):  # The loop is gone if the disk outlasted the shutdown.
                self._loop.call_soon_threadsafe(self._finished, entry, written, problem)
        self._file.close()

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
