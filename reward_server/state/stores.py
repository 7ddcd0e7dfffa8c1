"""Persistent key-value stores: Redis, and an SQLite file for jobs that have none."""

import asyncio
import math
import sqlite3
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol, TypeVar

from reward_server.common.errors import UserError
from reward_server.common.files import check_version
from reward_server.common.urls import origin

T = TypeVar("T")
SQLITE_FORMAT_VERSION = 1
_PREFIX = "reward-server:"
_COMPARE_AND_SET = """
if (redis.call('HGET', KEYS[1], ARGV[1]) or '') == ARGV[2] then
    for n = 3, #ARGV, 2 do redis.call('HSET', KEYS[1], ARGV[n], ARGV[n + 1]) end
end
return redis.call('HGETALL', KEYS[1])
"""


class Store(Protocol):
    """Keeps values beyond the process. `patience` is how many seconds one operation may take."""

    name: str
    patience: float
    is_remote: bool

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]: ...
    async def put_many(self, values: Mapping[str, str], seconds: float) -> None: ...
    async def exchange(self, table: str, fields: Mapping[str, str], seconds: float | None = None) -> dict[str, bytes]:
        """Writes these fields of a table, and gives all that it has. It lasts for ever, or for so many seconds."""

    async def compare_and_set(
        self, table: str, field: str, expected: bytes, fields: Mapping[str, str]
    ) -> dict[str, bytes]:
        """As `exchange`, but in one atomic step it writes only if `field` has this value. A missing one is empty."""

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
            raise UserError(
                "REDIS_URL has an unusable option. Give a URL such as redis://127.0.0.1:6379/0, or rediss:// for TLS."
            ) from None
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

    async def exchange(self, table: str, fields: Mapping[str, str], seconds: float | None = None) -> dict[str, bytes]:
        if fields:
            await self._run(lambda: self._redis.hset(_PREFIX + table, mapping=fields))
            if seconds:
                await self.renew(table, seconds)
        stored = await self._run(lambda: self._redis.hgetall(_PREFIX + table))
        return {_bytes(name).decode(): _bytes(value) for name, value in stored.items()}

    async def compare_and_set(
        self, table: str, field: str, expected: bytes, fields: Mapping[str, str]
    ) -> dict[str, bytes]:
        pairs = [text for pair in fields.items() for text in pair]
        flat = await self._run(lambda: self._redis.eval(_COMPARE_AND_SET, 1, _PREFIX + table, field, expected, *pairs))
        return {_bytes(name).decode(): _bytes(value) for name, value in zip(flat[::2], flat[1::2], strict=True)}

    async def swap(self, key: str, value: str, seconds: float) -> object:
        return await self._run(lambda: self._redis.set(_PREFIX + key, value, px=_milliseconds(seconds), get=True))

    async def renew(self, key: str, seconds: float) -> None:
        await self._run(lambda: self._redis.pexpire(_PREFIX + key, _milliseconds(seconds)))

    async def delete(self, key: str) -> None:
        await self._run(lambda: self._redis.delete(_PREFIX + key))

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
            raise UserError(
                f"Cannot use {path} as the cache: {error}. Set REWARD_CACHE_FILE to another file."
            ) from None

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

    async def exchange(self, table: str, fields: Mapping[str, str], seconds: float | None = None) -> dict[str, bytes]:
        if fields:
            await self.put_many({f"{table}/{name}": value for name, value in fields.items()}, seconds or math.inf)
        return await self._run(lambda: self._table(table))

    async def compare_and_set(
        self, table: str, field: str, expected: bytes, fields: Mapping[str, str]
    ) -> dict[str, bytes]:
        def write() -> dict[str, bytes]:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                if self._table(table).get(field, b"") == expected:
                    rows = [(f"{table}/{name}", value.encode(), math.inf) for name, value in fields.items()]
                    self._db.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)
                return self._table(table)

        return await self._run(write)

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
