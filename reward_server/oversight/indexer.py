"""Brings the index up to date with a journal, a batch at a time. Any process may go on where another left off."""

import contextlib
import itertools
import json
import os
import pickle
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from reward_server.common.files import check_version
from reward_server.journal.lines import FORMAT_VERSION, SECOND_OPINION
from reward_server.journal.reader import NO_RECORD, JournalReader, NotInstalled
from reward_server.journal.scanning import Line, scan
from reward_server.oversight import curves, database
from reward_server.oversight.observations import HistoryKey, Observation, Observer
from reward_server.oversight.opinions import Opinion
from reward_server.oversight.reports import phrases_of, report_of
from reward_server.oversight.runs import Run, run_id
from reward_server.oversight.unread import Stale, Unread
from reward_server.rewards import KINDS

_LINES_AT_ONCE = 16_384
# A writer whose records are this much older than a run's latest has been copied in late.
_LATE_SECONDS = 30.0


class Indexer:
    """The builder of an index.

    `read` is the number of rollouts so far. Unless `in_order`, steps may come mixed, as in a data file.
    """

    def __init__(self, path: Path, connection: sqlite3.Connection, reader: JournalReader, in_order: bool) -> None:
        self._path, self._database, self._reader, self._in_order = path, connection, reader, in_order
        self._observer = Observer()
        self._version = self.read = 0
        self._lines: Iterator[Line] | None = None
        self._runs: dict[str | None, Run] = {}
        self._touched: dict[str | None, None] = {}
        self._ids: dict[HistoryKey, tuple[str, str]] = {}
        self._rows: list[tuple[Any, ...]] = []
        self._unread: Unread

    def update(self, now: float, advance: Callable[[], None]) -> None:
        """Reads what is new, and reports on the runs that have changed. Raises UserError, OSError or sqlite3.Error."""
        try:
            while self._batch(advance):
                pass
            for (name,) in self._database.execute("SELECT id FROM runs WHERE NOT is_settled").fetchall():
                with self._writing():
                    self._report(name, now)
        except BaseException:
            self._forget()
            raise

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with database.writing(self._database):
            if (version := self._database.execute("PRAGMA data_version").fetchone()[0]) != self._version:
                self._forget()
            self._version = version
            yield

    def _forget(self) -> None:
        self._lines, self._runs, self._touched, self._rows, self._ids = None, {}, {}, [], {}

    def _batch(self, advance: Callable[[], None]) -> bool:
        """Says whether there may be more."""
        with self._writing():
            try:
                self._lines, count = self._lines or self._begin(), 0
                for line in itertools.islice(self._lines, _LINES_AT_ONCE):
                    self._take(line)
                    count += 1
                    advance()
            except Stale:
                database.clear(self._database)
                self._forget()
                return True
            self._store()
        self._lines = self._lines if count == _LINES_AT_ONCE else None
        return bool(self._lines)

    def _begin(self) -> Iterator[Line]:
        self.read = (self._database.execute("SELECT value FROM state WHERE name = 'places'").fetchone() or [0])[0]
        self._unread = Unread(self._path, self._database)
        return scan(self._unread.cursors())

    def _take(self, line: Line) -> None:
        """Only reading can be the line's fault. An error in adding what was read is ours, and is raised."""
        match self._read(line):
            case Observation() as one:
                self._add(line, one)
            case Opinion() as opinion:
                self._hear(opinion)
            case curves.StoredStep() as stored:
                stored.add_to(self._run_of(line, stored.run), self.read)

    def _read(self, line: Line) -> Observation | Opinion | curves.StoredStep | None:
        """What a line adds to a run, if anything. A line that cannot be used is noted as a problem."""
        data, cursor, missing = line.data, line.cursor, b""
        try:
            if data["format_version"] != FORMAT_VERSION:
                check_version(data["format_version"], FORMAT_VERSION, cursor.where)
            if data["kind"] == "profile":
                self._take_profile(data["digest"], data["settings"])
            elif data["kind"] == SECOND_OPINION:
                return self._if_installed(Opinion.model_validate(data | {"verdicts": []}))
            elif data["kind"] == curves.STEP:
                return curves.StoredStep.model_validate(data)
            elif data["kind"] not in ("reload", curves.CURVES):
                # Its profile's line has been reported.
                with contextlib.suppress(NotInstalled):
                    return self._observer.of_record(self.read, data, self._reader)
            return None
        except NotInstalled as error:
            problem = str(error)
        except FileNotFoundError as error:
            problem = f"it needs {error}, which is missing or changed. Copy the whole folder."
            missing = b"" if Path(str(error)).exists() else os.fsencode(Path(str(error)).resolve())
        except NO_RECORD:
            is_text = line.raw.decode(errors="ignore").encode() == line.raw
            problem = "not a journal record." if is_text else "the text is not UTF-8. Save the file as UTF-8."
        text = f"{cursor.where}: {problem}".encode(errors="surrogatepass")
        row = self._unread.by_name[cursor.segment.name].id, text, missing
        self._database.execute("INSERT INTO problems VALUES (?, ?, ?)", row)
        return None

    def _take_profile(self, digest: str, settings: dict[str, Any]) -> None:
        """Every segment repeats its profiles."""
        known = self._database.execute("SELECT settings FROM profiles WHERE digest = ?", [ascii(digest)]).fetchone()
        if known != (text := json.dumps(settings),):
            self._database.execute("REPLACE INTO profiles VALUES (?, ?)", [ascii(digest), text])
            self._reader.take_profile(digest, settings)

    def _add(self, line: Line, one: Observation) -> None:
        run = self._run_of(line, one.key.run)
        resumes, step = len(run.resumes), run.add(one, self._reader.words)
        segment = self._unread.by_name[line.cursor.segment.name]
        segment.first, segment.last = one.place if segment.first is None else segment.first, one.place
        where = one.place, segment.id, line.number, line.start, *self._ids_of(one.key), step
        self._rows.append((*where, one.group, one.kin, str(one.status), one.reward))
        self.read += 1
        for resume, keys in run.resumes[resumes:]:
            self._store_rows()
            for own in ([*self._ids_of(key), resume.step] for key in keys):
                self._database.execute("DELETE FROM opinions WHERE run = ? AND stream = ? AND step >= ?", own)
                abandon = (
                    "UPDATE rollouts SET is_abandoned = 1 WHERE run = ? AND stream = ? AND step >= ? AND place < ?"
                )
                self._database.execute(abandon, [*own, resume.place])

    def _if_installed(self, opinion: Opinion) -> Opinion | None:
        if opinion.task in KINDS:
            return opinion
        # If its reward is only not installed, the profile's line has been reported.
        stated = f'"task": {json.dumps(opinion.task)}'
        if not self._database.execute("SELECT 1 FROM profiles WHERE instr(settings, ?)", [stated]).fetchone():
            raise ValueError
        return None

    def _hear(self, opinion: Opinion) -> None:
        if counted := self._run(opinion.run).hear(opinion):
            denied = opinion.disputes[0].denied if opinion.disputes else 0.0
            row = *self._ids_of(counted[0]), counted[1], denied, json.dumps(opinion.model_dump())
            self._database.execute("INSERT INTO opinions VALUES (?, ?, ?, ?, ?)", row)

    def _ids_of(self, key: HistoryKey) -> tuple[str, str]:
        if not (ids := self._ids.get(key)):
            ids = self._ids[key] = run_id(key.run), key.id
        return ids

    def _run_of(self, line: Line, name: str | None) -> Run:
        run = self._run(name)
        if line.time < run.heard_at - _LATE_SECONDS and line.cursor.segment.writer in self._unread.new_writers:
            raise Stale
        return run

    def _run(self, name: str | None) -> Run:
        self._touched[name] = None
        if not (run := self._runs.get(name)):
            run = self._runs[name] = self._stored(run_id(name)) or Run(name, self._in_order)
        return run

    def _stored(self, name: str) -> Run | None:
        found = self._database.execute("SELECT snapshot FROM snapshots WHERE run = ?", [name]).fetchone()
        return pickle.loads(found[0]) if found else None

    def _store_rows(self) -> None:
        self._database.executemany("INSERT INTO rollouts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0)", self._rows)
        self._rows = []

    def _store(self) -> None:
        execute = self._database.execute
        self._store_rows()
        self._unread.store()
        if self._touched:
            execute("REPLACE INTO state VALUES ('places', ?)", [self.read])
            self._runs = {name: self._runs[name] for name in self._touched}
        for name in self._touched:
            execute("REPLACE INTO snapshots VALUES (?, ?)", [run_id(name), pickle.dumps(self._runs[name])])
            execute(
                "INSERT INTO runs VALUES (?, 0, NULL) ON CONFLICT (id) DO UPDATE SET is_settled = 0", [run_id(name)]
            )
        self._touched = {}

    def _report(self, name: str, now: float) -> None:
        execute = self._database.execute
        at_hand = next((one for one in self._runs.values() if run_id(one.name) == name), None)
        if not (run := at_hand or self._stored(name)):
            return
        run.settle(now, self._reader.words)
        if run.is_changed:
            run.is_changed = False
            execute("REPLACE INTO snapshots VALUES (?, ?)", [name, pickle.dumps(run)])
            if report := report_of(run, phrases_of(run)):
                execute("UPDATE runs SET headline = ? WHERE id = ?", [pickle.dumps(report.headline), name])
                execute("REPLACE INTO reports VALUES (?, ?)", [name, pickle.dumps(report)])
                self._database.executemany(
                    "REPLACE INTO streams VALUES (?, ?)", [(key.id, name) for key in run.histories]
                )
        if not run.is_under_way:
            execute("UPDATE runs SET is_settled = 1 WHERE id = ?", [name])
