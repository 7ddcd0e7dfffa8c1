"""A journal as every command and the console read it: through one SQLite index, which is derived and can be deleted."""

import contextlib
import itertools
import json
import logging
import math
import pickle
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from reward_server.common.errors import UserError
from reward_server.journal.files import opened, segments_of
from reward_server.journal.reader import NO_RECORD, Filter, JournalReader, Place, Record
from reward_server.journal.scanning import DAMAGED, Cursor, parsed
from reward_server.oversight import database
from reward_server.oversight.indexer import Indexer
from reward_server.oversight.opinions import Opinion
from reward_server.oversight.reports import Headline, Report
from reward_server.oversight.runs import run_id

log = logging.getLogger(__name__)
_OPEN_SEGMENTS, _PLACES_AT_ONCE, _ATTEMPTS = 64, 10_000, 4


class Entry(NamedTuple):
    """What the index knows of a rollout. `stream` is its history's id, and `step` may be a window."""

    place: Place
    segment: int
    line: int
    start: int
    stream: str
    step: int
    group: int
    kin: int
    status: str
    reward: float


_ENTRY = "SELECT place, segment, line, start, stream, step, grp, kin, status, reward FROM rollouts"


class Index:
    """One thread's view of a journal's folder, or of one of its files. `problem` hears of lines that cannot be used.

    The index of a data file's rows is not kept, and their steps may come mixed.
    """

    def __init__(self, path: Path, problem: Callable[[str], None], is_data: bool = False) -> None:
        self.path, self._problem, self._is_data = path, problem, is_data
        self.reader = JournalReader(path, self._settings)
        self._closing = contextlib.ExitStack()
        try:
            self._connect(self._temporary() if is_data else database.file_for(path))
        except (OSError, RuntimeError, sqlite3.OperationalError) as error:
            log.warning("The journal's index cannot be kept (%s). Set XDG_CACHE_HOME to a writable folder.", error)
            self._connect(self._temporary())

    @classmethod
    def of(
        cls,
        path: Path,
        problem: Callable[[str], None],
        advance: Callable[[], None] = lambda: None,
        is_data: bool = False,
    ) -> "Index":
        """Of a journal as it is now, with its last steps taken as ended. Raises UserError."""
        require_journal(path)
        index = cls(path, problem, is_data)
        index.update(math.inf, advance)
        for text in index.problems():
            problem(text)
        return index

    def update(self, now: float, advance: Callable[[], None] = lambda: None) -> None:
        """Takes in what has been written since. Raises UserError."""
        for attempt in reversed(range(_ATTEMPTS)):
            try:
                return self._indexer.update(now, advance)
            except (OSError, sqlite3.OperationalError) as error:
                # A segment may have been compressed or deleted just then.
                if not (attempt and isinstance(error, FileNotFoundError)):
                    fix = f"Check the path, and that {self._file.parent} has room."
                    raise UserError(f"Cannot index {self.path}: {error}. {fix}") from None
            except (sqlite3.DatabaseError, pickle.UnpicklingError):
                self.discard()
        raise UserError(f"The index in {self._file.parent} keeps breaking. Set XDG_CACHE_HOME to a local disk.")

    def discard(self) -> None:
        """Starts afresh, after damage."""
        database.discard(self._file)
        self._connect(self._file)

    def close(self) -> None:
        self._database.close()
        self._closing.close()

    @property
    def files(self) -> list[Path]:
        return [segment.path for segment in segments_of(self.path)]

    @property
    def is_deleted(self) -> bool:
        """Whether its file has been deleted or replaced since it was opened."""
        return not (self._file.exists() and self._file.stat().st_ino == self._inode)

    @property
    def size(self) -> int:
        """The number of rollouts that have been read."""
        return int((self.query("SELECT value FROM state WHERE name = 'places'").fetchone() or [0])[0])

    def query(self, sql: str, *values: Any) -> sqlite3.Cursor:
        return self._database.execute(sql, values)

    def problems(self, with_torn: bool = True) -> Iterator[str]:
        """The lines that were left out. A torn last line may only be still on its way."""
        yield from (text.decode(errors="surrogatepass") for (text,) in self.query("SELECT text FROM problems"))
        cursors = (pickle.loads(stored) for (stored,) in self.query("SELECT cursor FROM segments") if with_torn)
        yield from (cursor.trouble for cursor in cursors if cursor.trouble)

    def headlines(self) -> list[Headline]:
        """Each run that has ended a step, in the order in which they began."""
        return [pickle.loads(own) for (own,) in self.query("SELECT headline FROM runs ORDER BY rowid") if own]

    def report(self, name: str) -> Report | None:
        """By the id of a run, or of one of its histories."""
        sql = "SELECT report FROM reports WHERE run IN (?1, (SELECT run FROM streams WHERE id = ?1))"
        return pickle.loads(found[0]) if (found := self.query(sql, name).fetchone()) else None

    def first_step(self, run: str) -> float:
        """The first step of which a run still has rollouts. Under a limit, those before it have been deleted."""
        (step,) = self.query("SELECT min(step) FROM rollouts WHERE run = ?", run).fetchone()
        return math.inf if step is None else int(step)

    def entries(self, condition: str, *values: Any) -> Iterator[Entry]:
        """Those that an SQL condition picks, which may go on with an order."""
        return map(Entry._make, self.query(f"{_ENTRY} WHERE {condition}", *values))

    def entries_at(self, places: Iterable[Place]) -> Iterator[Entry]:
        """In the order of the journal, without those that have been deleted."""
        wanted = iter(sorted(set(places)))
        while some := list(itertools.islice(wanted, _PLACES_AT_ONCE)):
            yield from self.entries("place IN (SELECT value FROM json_each(?)) ORDER BY place", json.dumps(some))

    def opinions(self, condition: str, *values: Any) -> Iterator[tuple[int, Opinion]]:
        """The second opinions that count, each with its step."""
        rows = self.query(f"SELECT step, opinion FROM opinions WHERE {condition}", *values)
        return ((step, Opinion.model_validate(json.loads(text))) for step, text in rows)

    def records(self, wanted: Filter = Filter()) -> Iterator[Record]:  # noqa: B008
        """In order of time, with those of abandoned attempts."""
        stated = {"run": wanted.run is not None and run_id(wanted.run), "step": wanted.step, "status": wanted.status}
        asked = {name: value for name, value in stated.items() if value is not None and value is not False}
        condition = " AND ".join(["1", *(f"{name} = ?" for name in asked)])
        return filter(wanted.has, self.read(self.entries(f"{condition} ORDER BY place", *asked.values())))

    def at(self, places: Iterable[Place]) -> Iterator[Record]:
        """In the order of the journal, without those that have been deleted."""
        return self.read(self.entries_at(places))

    def read(self, entries: Iterable[Entry]) -> Iterator[Record]:
        """A compressed segment is only quick to read forwards, so give the entries in their order."""
        for entry, data in self.lines(entries):
            try:
                yield self.reader.record(data, entry.place)
            except FileNotFoundError as missing:
                self._problem(
                    f"{self._where(entry)}: it needs {missing}, which is missing or changed. Copy the whole folder."
                )
            except NO_RECORD:
                self._problem(f"{self._where(entry)}: not a journal record.")

    def lines(self, entries: Iterable[Entry]) -> Iterator[tuple[Entry, Any]]:
        """Each entry with its record's JSON."""
        streams: dict[int, tuple[contextlib.ExitStack, IO[bytes] | None]] = {}
        try:
            for entry in entries:
                closing, stream = streams.pop(entry.segment) if entry.segment in streams else self._open(entry.segment)
                streams[entry.segment] = closing, stream
                if len(streams) > _OPEN_SEGMENTS:
                    streams.pop(next(iter(streams)))[0].close()
                if stream:
                    with contextlib.suppress(*DAMAGED):
                        stream.seek(entry.start)
                        yield entry, parsed(stream.readline())
        finally:
            for stack, _ in streams.values():
                stack.close()

    def where(self, record: Record) -> str:
        return next(map(self._where, self.entries_at([record.place])), str(self.path))

    def _where(self, entry: Entry) -> str:
        return f"{self._path_of(entry.segment)}, line {entry.line}"

    def _path_of(self, segment: int) -> Path:
        found = self.query("SELECT cursor FROM segments WHERE id = ?", segment).fetchone()
        cursor: Cursor | None = found and pickle.loads(found[0])
        return cursor.segment.path if cursor else self.path / "gone"

    def _open(self, segment: int) -> tuple[contextlib.ExitStack, IO[bytes] | None]:
        stack = contextlib.ExitStack()
        try:
            return stack, stack.enter_context(opened(self._path_of(segment)))
        except OSError as error:
            self._problem(
                f"{self._path_of(segment)} could not be read ({error.strerror}), so its rollouts are left out."
            )
            return stack, None

    def _settings(self, digest: str) -> dict[str, Any]:
        (text,) = self.query("SELECT settings FROM profiles WHERE digest = ?", ascii(digest)).fetchone() or ["{}"]
        return dict(json.loads(text))

    def _temporary(self) -> Path:
        return Path(self._closing.enter_context(tempfile.TemporaryDirectory()), "index", "index.sqlite")

    def _connect(self, file: Path) -> None:
        try:
            self._database = database.connect(self.path, file)
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:
            database.discard(file)
            self._database = database.connect(self.path, file)
        self._file, self._inode = file, file.stat().st_ino
        self._indexer = Indexer(self.path.resolve(), self._database, self.reader, not self._is_data)


def require_journal(path: Path) -> None:
    """Raises UserError unless the path is a folder with a journal, or a file."""
    if not (path.exists() and segments_of(path)):
        state = "has no journal files" if path.exists() else "does not exist"
        raise UserError(f"{path} {state}. Give the folder that `serve --journal` wrote to.")
