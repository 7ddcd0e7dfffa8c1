"""Persistent key-value stores: Redis, and an SQLite file for jobs that have none."""

import asyncio
import itertools
import math
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from reward_server.common.errors import UserError
from reward_server.common.files import check_version
from reward_server.common.urls import origin

T = TypeVar("T")
SQLITE_FORMAT_VERSION = 1
_PREFIX = "reward-server:"
_UPDATE = """
local name, life, renews, reads, guard, expected = KEYS[1], unpack(ARGV, 1, 5)
if guard == '' or (redis.call('HGET', name, guard) or '') == expected then
    for n = 6, #ARGV, 2 do
        if ARGV[n + 1] == '' then redis.call('HDEL', name, ARGV[n])
        else redis.call('HSET', name, ARGV[n], ARGV[n + 1]) end
    end
    if life ~= '0' and (renews == '1' or redis.call('PTTL', name) < 0) then redis.call('PEXPIRE', name, life) end
end
return reads == '1' and redis.call('HGETALL', name) or {}
"""
_PUSH = "redis.call('RPUSH', KEYS[1], ARGV[1]) redis.call('PEXPIRE', KEYS[1], ARGV[2])"
_TAKE_ALL = "local all = redis.call('LRANGE', KEYS[1], 0, -1) redis.call('DEL', KEYS[1]) return all"


class Update(NamedTuple):
    """Fields to write to a table, if the field `guard` has the value `expected`. An empty field is a missing one.

    The table then lasts for so many `seconds`, or for ever. Unless it `renews`, those count from its first write.
    Unless it `reads`, no fields come back. Only a store that is remote heeds these two.
    """

    fields: Mapping[str, str]
    seconds: float | None = None
    guard: str = ""
    expected: bytes = b""
    renews: bool = True
    reads: bool = True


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


class RemoteStore(Store, Protocol):
    """One that other machines reach too. It also has queues, through which replicas write to each other."""

    async def tables(self, updates: Sequence[tuple[str, Update]]) -> list[dict[str, bytes]]:
        """As `table` for each, in one round trip."""

    async def push(self, items: Mapping[str, bytes], seconds: float) -> None:
        """Adds an item to each of these queues. One that gets no more is deleted after so many seconds."""

    async def pop_all(self, queue: str, seconds: int) -> list[bytes]:
        """Empties a queue. It waits so long for the first item."""


class RedisStore:
    """One Redis, or a cluster: a node that redirects a key shows which."""

    patience, is_remote = 1.0, True

    def __init__(self, url: str) -> None:
        # Imported here, as it takes a fifth of a second that other starts need not pay.
        from redis.asyncio import BlockingConnectionPool, Redis

        self.name, self._url = f"Redis at {origin(url)}", url
        self._is_cluster = self._has_asked = False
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
            return (await self.tables([(name, update)]))[0]
        return _fields((await self._run(lambda: self._redis.hgetall(_PREFIX + name))).items())

    async def tables(self, updates: Sequence[tuple[str, Update]]) -> list[dict[str, bytes]]:
        found = await self._evaluate(_UPDATE, [(name, *_arguments(update)) for name, update in updates])
        return [_fields(zip(flat[::2], flat[1::2], strict=True)) for flat in found]

    async def push(self, items: Mapping[str, bytes], seconds: float) -> None:
        await self._evaluate(_PUSH, [(queue, item, _milliseconds(seconds)) for queue, item in items.items()])

    async def pop_all(self, queue: str, seconds: int) -> list[bytes]:
        if not (first := await self._run(lambda: self._redis.blpop([_PREFIX + queue], seconds))):
            return []
        return list(map(_bytes, [first[1], *(await self._evaluate(_TAKE_ALL, [(queue,)]))[0]]))

    async def close(self) -> None:
        await self._node.aclose()
        if self._is_cluster:
            await self._redis.aclose()

    async def _evaluate(self, script: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Runs a script for each key with its arguments."""

        def send() -> Awaitable[list[Any]]:
            pipeline = self._redis.pipeline(transaction=False)
            for key, *arguments in calls:
                pipeline.execute_command("EVAL", script, 1, _PREFIX + key, *arguments)
            return cast(Awaitable[list[Any]], pipeline.execute())

        if not self._has_asked:
            # Keys of two slots show a cluster. Found out halfway through the calls, some would be made twice.
            await self.get_many(["a", "b"])
            self._has_asked = True
        return await self._run(send)

    async def _run(self, command: Callable[[], Awaitable[T]]) -> T:
        from redis.asyncio import RedisCluster
        from redis.exceptions import AskError, ClusterCrossSlotError

        try:
            return await command()
        except (AskError, ClusterCrossSlotError):
            if not self._is_cluster:
                self._redis, self._is_cluster = RedisCluster.from_url(self._url), True
            return await command()


def _arguments(update: Update) -> list[Any]:
    life, fields = _milliseconds(update.seconds) if update.seconds else 0, itertools.chain(*update.fields.items())
    return [life, int(update.renews), int(update.reads), update.guard, update.expected, *fields]


def _fields(pairs: Iterable[tuple[bytes | str, bytes | str]]) -> dict[str, bytes]:
    return {_bytes(field).decode(): _bytes(value) for field, value in pairs}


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
        return {key[len(table) + 1 :]: value for key, value in found if value}

    async def close(self) -> None:
        await self._run(self._db.close)
        self._thread.shutdown()

    async def _run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)
