"""Persistent key-value stores: Redis, and an SQLite file for jobs that have none."""

import asyncio
import itertools
import math
import sqlite3
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from reward_server.common.errors import UserError
from reward_server.common.files import check_version
from reward_server.common.urls import origin

T = TypeVar("T")
SQLITE_FORMAT_VERSION = 1
_PREFIX = "reward-server:"
_UPDATE = """
if ARGV[2] == '' or (redis.call('HGET', KEYS[1], ARGV[2]) or '') == ARGV[3] then
    for n = 4, #ARGV, 2 do redis.call('HSET', KEYS[1], ARGV[n], ARGV[n + 1]) end
    if ARGV[1] ~= '0' then redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
end
return redis.call('HGETALL', KEYS[1])
"""


class Update(NamedTuple):
    """Fields to write to a table, if the field `guard` has the value `expected`. A missing field is empty.

    The table then lasts for so many `seconds`, or for ever.
    """

    fields: Mapping[str, str]
    seconds: float | None = None
    guard: str = ""
    expected: bytes = b""


class Store(Protocol):
    """Keeps verdicts by key, and all other shared state in tables. `patience` is the time limit of an operation."""

    name: str
    patience: float
    is_remote: bool

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]: ...
    async def put_many(self, values: Mapping[str, str], seconds: float) -> None: ...
    async def table(self, name: str, update: Update | None = None) -> dict[str, bytes]:
        """All the fields of a table, after the update if there is one. That is one atomic step."""

    async def close(self) -> None: ...


class RedisStore:
    """One Redis, or a cluster: a node that redirects a key shows which."""

    patience, is_remote = 1.0, True

    def __init__(self, url: str) -> None:
        # Imported here, as it takes a fifth of a second that other starts need not pay.
        from redis.asyncio import BlockingConnectionPool, Redis

        self.name, self._url = f"Redis at {origin(url)}", url
        self._is_cluster = False
        try:
            pool = BlockingConnectionPool.from_url(url, max_connections=8)
            # Options are checked only when a connection is built, which does no I/O.
            pool.make_connection()  # type: ignore[no-untyped-call]
        except Exception:
            fix = "Give a URL such as redis://127.0.0.1:6379/0, or rediss:// for TLS."
            raise UserError(f"REDIS_URL has an unusable option. {fix}") from None
        self._node = Redis.from_pool(pool)
        self._redis: Any = self._node

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        names = [_PREFIX + key for key in keys]
        values = await self._run(lambda: (self._redis.mget_nonatomic if self._is_cluster else self._redis.mget)(names))
        return [None if value is None else _bytes(value) for value in values]

    async def put_many(self, values: Mapping[str, str], seconds: float) -> None:
        def write() -> Any:
            pipeline = self._redis.pipeline(transaction=False)
            for key, value in values.items():
                pipeline.set(_PREFIX + key, value, px=_milliseconds(seconds))
            return pipeline.execute()

        await self._run(write)

    async def table(self, name: str, update: Update | None = None) -> dict[str, bytes]:
        if update:
            life = _milliseconds(update.seconds) if update.seconds else 0
            arguments = [life, update.guard, update.expected, *itertools.chain(*update.fields.items())]
            flat = await self._run(lambda: self._redis.eval(_UPDATE, 1, _PREFIX + name, *arguments))
            stored = dict(zip(flat[::2], flat[1::2], strict=True))
        else:
            stored = await self._run(lambda: self._redis.hgetall(_PREFIX + name))
        return {_bytes(field).decode(): _bytes(value) for field, value in stored.items()}

    async def close(self) -> None:
        await self._node.aclose()
        if self._is_cluster:
            await self._redis.aclose()

    async def _run(self, command: Callable[[], Awaitable[T]]) -> T:
        from redis.asyncio import RedisCluster
        from redis.exceptions import AskError, ClusterCrossSlotError

        try:
            return await command()
        except (AskError, ClusterCrossSlotError):
            if not self._is_cluster:
                self._redis, self._is_cluster = RedisCluster.from_url(self._url), True
            return await command()


def _bytes(value: bytes | str) -> bytes:
    return value.encode() if isinstance(value, str) else value


def _milliseconds(seconds: float) -> int:
    return max(1, round(1000 * seconds))


class SqliteStore:
    """Keeps SQLite's default rollback journal, as WAL does not work on the network disks that clusters have."""

    patience, is_remote = 5.0, False

    def __init__(self, path: Path) -> None:
        self.name = f"SQLite at {path}"
        self._thread = ThreadPoolExecutor(1, "cache")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(path, timeout=self.patience, check_same_thread=False)
            self._prepare(str(path))
        except (sqlite3.Error, OSError) as error:
            raise UserError(f"Cannot use {path} as the cache: {error}. Choose another REWARD_CACHE_FILE.") from None

    def _prepare(self, where: str) -> None:
        if version := self._db.execute("PRAGMA user_version").fetchone()[0]:
            check_version(version, SQLITE_FORMAT_VERSION, where)
        self._db.executescript(f"""
            CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires REAL NOT NULL);
            CREATE INDEX IF NOT EXISTS entries_by_expiry ON entries (expires);
            PRAGMA user_version = {SQLITE_FORMAT_VERSION};
        """)

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        def read() -> list[bytes | None]:
            query = f"SELECT key, value FROM entries WHERE expires > ? AND key IN ({','.join('?' * len(keys))})"
            found = dict(self._db.execute(query, (time.time(), *keys)))
            return [found.get(key) for key in keys]

        return await self._run(read)

    async def put_many(self, values: Mapping[str, str], seconds: float) -> None:
        def write() -> None:
            now = time.time()
            with self._db:
                self._db.execute("DELETE FROM entries WHERE expires <= ?", (now,))
                rows = [(key, value.encode(), now + seconds) for key, value in values.items()]
                self._db.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)

        await self._run(write)

    async def table(self, name: str, update: Update | None = None) -> dict[str, bytes]:
        def write(update: Update) -> dict[str, bytes]:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                if not update.guard or self._table(name).get(update.guard, b"") == update.expected:
                    expires = time.time() + (update.seconds or math.inf)
                    rows = [(f"{name}/{field}", value.encode(), expires) for field, value in update.fields.items()]
                    self._db.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)
                return self._table(name)

        return await self._run(lambda: write(update) if update else self._table(name))

    def _table(self, table: str) -> dict[str, bytes]:
        # "0" follows "/", so this is a range of the primary key.
        query = "SELECT key, value FROM entries WHERE key > ? AND key < ? AND expires > ?"
        found = self._db.execute(query, (f"{table}/", f"{table}0", time.time()))
        return {key[len(table) + 1 :]: value for key, value in found}

    async def close(self) -> None:
        await self._run(self._db.close)
        self._thread.shutdown()

    async def _run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)
