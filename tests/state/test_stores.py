"""The tables and queues that replicas share, on one Redis and on a cluster."""

import asyncio
import contextlib

import pytest

from reward_server.state.stores import RedisStore, Update
from tests.support.processes import Redis, cluster

pytestmark = pytest.mark.anyio
NAMES = [f"name {n}" for n in range(8)]


@pytest.fixture(scope="module", params=["one", "cluster"])
def url(request, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield (
            stack.enter_context(cluster(tmp_path_factory.mktemp("c")))
            if request.param == "cluster"
            else stack.enter_context(Redis()).url
        )


@pytest.fixture
async def store(url):
    yield (opened := RedisStore(url))
    await opened.close()


async def test_many_tables_are_updated_at_once_and_an_empty_field_is_deleted(store):
    await store.tables([(name, Update({"kept": name, "gone": "1"}, 60)) for name in NAMES])
    found = await store.tables([(name, Update({"gone": ""}, 60)) for name in NAMES])
    assert found == [{"kept": name.encode()} for name in NAMES]
    assert await store.table(NAMES[0], Update({"more": "2"}, 60, reads=False)) == {}
    assert (await store.table(NAMES[0])).keys() == {"kept", "more"}


async def test_a_table_that_does_not_renew_ends_at_its_first_time(store):
    for name, renews in (("renewed", True), ("not renewed", False)):
        await store.tables([(name, Update({"a": "1"}, seconds, renews=renews)) for seconds in (0.3, 60)])
    await asyncio.sleep(0.4)
    assert [await store.table(name) for name in ("renewed", "not renewed")] == [{"a": b"1"}, {}]


async def test_a_queue_gives_all_its_items_in_order_and_waits_for_the_first(store):
    queues = [f"queue {name}" for name in NAMES]
    waiting = asyncio.create_task(store.pop_all("late", 5))
    for item in (b"a", b"b", b"c"):
        await store.push(dict.fromkeys(queues, item), 60)
    assert [await store.pop_all(queue, 1) for queue in queues] == [[b"a", b"b", b"c"]] * len(queues)
    await store.push({"late": b"d"}, 60)
    assert await waiting == [b"d"]
    assert await store.pop_all(queues[0], 1) == []
