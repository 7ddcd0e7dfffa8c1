"""The index's file. It lies in the user's cache folder, so a journal may be read-only, or shared between machines."""

import contextlib
import functools
import os
import shutil
import socket
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import reward_server
from reward_server import rewards
from reward_server.core.types import digest

# Another process may be building the same index, and that work is not done twice.
_WAIT_SECONDS = 24 * 3600.0
_SCHEMA = """
CREATE TABLE state (name TEXT PRIMARY KEY, value);
CREATE TABLE segments (id INTEGER PRIMARY KEY, cursor BLOB, first INTEGER, last INTEGER);
CREATE TABLE profiles (digest TEXT PRIMARY KEY, settings TEXT);
CREATE TABLE problems (segment INTEGER, text BLOB, missing BLOB);
CREATE TABLE runs (id TEXT PRIMARY KEY, is_settled INTEGER, headline BLOB);
CREATE TABLE reports (run TEXT PRIMARY KEY, report BLOB);
CREATE TABLE snapshots (run TEXT PRIMARY KEY, snapshot BLOB);
CREATE TABLE streams (id TEXT PRIMARY KEY, run TEXT);
CREATE TABLE rollouts (
    place INTEGER PRIMARY KEY, segment INTEGER, line INTEGER, start INTEGER, run TEXT, stream TEXT, step INTEGER,
    grp INTEGER, kin INTEGER, status TEXT, reward REAL, is_abandoned INTEGER DEFAULT 0
);
CREATE INDEX rollouts_by_step ON rollouts (run, step);
CREATE TABLE opinions (run TEXT, stream TEXT, step INTEGER, denied REAL, opinion TEXT);
CREATE INDEX opinions_by_step ON opinions (run, step);
"""


def file_for(journal: Path) -> Path:
    """SQLite's locks do not hold between machines, and a home folder may be shared, so each machine has its own."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    name = digest(str(journal.resolve()))[:16]
    return cache / "reward-server" / socket.gethostname() / name / "index.sqlite"


@functools.cache
def release() -> str:
    """Changes with the code, as an index holds its objects, and with the rewards that are installed."""
    rewards.load_installed()
    sources = sorted(Path(reward_server.__file__).parent.rglob("*.py"))
    return digest([reward_server.__version__, sorted(rewards.KINDS), [path.stat().st_mtime_ns for path in sources]])


def connect(journal: Path, file: Path) -> sqlite3.Connection:
    """An index of another release is replaced. Raises OSError or sqlite3.Error."""
    if not (folder := file.parent).exists():
        _forget_the_gone(folder.parent)
        # Loading an index runs code, so nobody else may write one.
        folder.mkdir(0o700, parents=True, exist_ok=True)
        (folder / "journal").write_bytes(os.fsencode(journal.resolve()))
    database = sqlite3.connect(file, _WAIT_SECONDS, isolation_level=None, check_same_thread=False)
    database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 0;")
    stamp = int(release()[:7], 16) + 1
    if database.execute("PRAGMA user_version").fetchone()[0] != stamp:
        with writing(database):
            if database.execute("PRAGMA user_version").fetchone()[0] != stamp:
                clear(database)
                database.execute(f"PRAGMA user_version = {stamp}")
    return database


def clear(database: sqlite3.Connection) -> None:
    """Leaves the tables empty. Whoever else has the file open sees that at once."""
    for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        database.execute(f'DROP TABLE "{table}"')
    for statement in _SCHEMA.split(";"):
        database.execute(statement)


def discard(file: Path) -> None:
    """Deletes a damaged index."""
    shutil.rmtree(file.parent, ignore_errors=True)


@contextlib.contextmanager
def writing(database: sqlite3.Connection) -> Iterator[None]:
    """One transaction, while no other process writes."""
    database.execute("BEGIN IMMEDIATE")
    with database:
        yield


def _forget_the_gone(machine: Path) -> None:
    for note in machine.glob("*/journal"):
        with contextlib.suppress(OSError):
            if (journal := note.read_bytes()) and not Path(os.fsdecode(journal)).exists():
                shutil.rmtree(note.parent)
