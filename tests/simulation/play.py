"""Plays a scenario through the real engine, and keeps what each caller got."""

import asyncio
import contextlib
import copy
import functools
import logging
import math
import random
import selectors
import tempfile
import uuid
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from reward_server.common.errors import UserError
from reward_server.engine import config
from reward_server.engine.job import RequestOptions
from reward_server.engine.replicas.host import answer_of
from reward_server.engine.replicas.letters import to_json
from reward_server.engine.replicas.relay import merged
from reward_server.engine.runtime import running
from tests.simulation import stand_ins
from tests.simulation.scenario import TEMPLATE, toml_file
from tests.support.clock import now

_MOST_SENDS, _MOST_PASSES, _RETRY_AFTER_SECONDS = 3, 500_000, 5
_prompts = functools.cache(config.load_prompts)


@dataclass(eq=False)
class Reply:
    """`is_last` says that its caller did not send the request again."""

    step: object
    sending: object
    batch: object
    sent_at: float
    is_last: bool
    replica: object
    came_at: float = field(default_factory=now)


@dataclass
class Played:
    world: stand_ins.World
    replies: list = field(default_factory=list)
    problems: list = field(default_factory=list)
    setup: object = None


class _Clock(selectors.SelectSelector):
    """Jumps to the next timer. Each pass of the loop takes a microsecond, as a real clock never stands still."""

    now, passes = 0.0, 0

    def select(self, timeout=None):
        self.now, self.passes = self.now + max(timeout, 1e-6), self.passes + 1
        if self.passes == _MOST_PASSES:
            raise RuntimeError("The engine is spinning.")
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__(_Clock())

    def time(self):
        return self._selector.now

    async def run_in_executor(self, executor, func, *args):
        return func(*args)


class _Errors(logging.Handler):
    """An exception that nobody awaits is only logged."""

    def __init__(self, problems):
        super().__init__()
        self._problems = problems

    def emit(self, record):
        if record.exc_info or record.name == "asyncio":
            self._problems.append(self.format(record))


class _Owners:
    """A letter has only results. The laws also need the verdicts behind them, which stay with the group's owner."""

    def __init__(self):
        self._batches, self._firsts = {}, {}

    def answer_of(self, ticket, batch):
        self._batches[to_json(answer := answer_of(ticket, batch))] = batch
        for at, outcome in enumerate(batch.outcomes):
            if at not in batch.repeats:
                self._firsts[_said(outcome)] = outcome
        return answer

    def merged(self, whole, slots, parts):
        batch = merged(whole, slots, parts)
        for own, answer in zip(slots, parts[len(parts) - len(slots) :], strict=True):
            graded = self._batches[to_json(answer)]
            for at, slot in enumerate(own):
                # The answer of which this is a repeat may have been lost, so it is checked in that one's place.
                first = self._firsts.get(_said(graded.outcomes[at])) if at in graded.repeats else graded.outcomes[at]
                if first:
                    batch.outcomes[slot] = replace(first, result=batch.outcomes[slot].result)
                    batch.repeats.remove(slot)
        return batch


def _said(outcome):
    rollout = outcome.case and outcome.case.rollout
    return rollout and (rollout.group_key, rollout.response), to_json(replace(outcome.result, id=None))


def play(scenario):
    played = Played(world := stand_ins.World(scenario))
    random.seed(scenario.seed)
    owners = _Owners()
    outside = {
        "judges.backends.http._http_client": lambda _: stand_ins.Judges(world),
        "engine.checking.Workers": lambda: stand_ins.Workers(world),
        "engine.runtime.open_store": lambda _: stand_ins.Store(world) if scenario.has_store else None,
        "engine.runtime.httpx": SimpleNamespace(AsyncClient=contextlib.nullcontext),
        "engine.config.load_prompts": _prompts,
        "judges.ledger.time": SimpleNamespace(time=now),
        "engine.replicas.host.answer_of": owners.answer_of,
        "engine.replicas.relay.merged": owners.merged,
        "common.tasks.SLICE_SECONDS": math.inf,
    }
    with contextlib.ExitStack() as stack:
        for name, stand_in in outside.items():
            stack.enter_context(mock.patch(f"reward_server.{name}", stand_in))
        stack.enter_context(mock.patch("uuid.uuid4", lambda: uuid.UUID(int=random.getrandbits(128))))
        logging.getLogger().addHandler(errors := _Errors(played.problems))
        stack.callback(logging.getLogger().removeHandler, errors)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with asyncio.Runner(loop_factory=_Loop) as runner:
            runner.run(asyncio.wait_for(_play(scenario, played, folder), 10_000))
    return played


def _write(folder, profiles, more=None):
    for name, table in profiles.items():
        keys = {key: value for key, value in (more or {}).items() if key == "version" or "routes" not in table}
        (folder / f"profiles/{name}.toml").write_text(toml_file(table | keys))


async def _play(scenario, played, folder):
    (folder / "profiles").mkdir()
    (folder / "profiles/ours.md").write_text(TEMPLATE)
    (folder / "server.toml").write_text(toml_file(scenario.config))
    _write(folder, scenario.profiles)
    played.config = config.load(folder / "server.toml", environment={})
    async with contextlib.AsyncExitStack() as stack:
        replicas = [
            await stack.enter_async_context(running(played.config, live=True, lanes=["main", "no_penalty"]))
            for _ in range(scenario.replicas)
        ]
        proxy = _Proxy(replicas, random.Random(scenario.seed))
        callers = [_send(proxy, step, one, played) for step in scenario.steps for one in step.sendings]
        await asyncio.gather(*callers, _reload(scenario, replicas, folder, played), proxy.kill_at(scenario.kill_at))
        # Second opinions go on after the last reply.
        await asyncio.sleep(3)


class _Proxy:
    """Gives each request to any replica, and to another if that one dies."""

    def __init__(self, replicas, rng):
        self._replicas, self._rng, self._under_way = list(replicas), rng, {}

    async def send(self, request):
        while True:
            runtime = self._rng.choice(self._replicas)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as cutoff:
                    self._under_way[cutoff] = runtime
                    try:
                        return await request(runtime)
                    finally:
                        del self._under_way[cutoff]

    async def kill_at(self, when):
        if when is not None:
            await asyncio.sleep(when)
            (killed := self._replicas.pop()).router.services.breaker.store.is_cut_off = True
            for cutoff in (cutoff for cutoff, runtime in self._under_way.items() if runtime is killed):
                cutoff.reschedule(now())


async def _reload(scenario, replicas, folder, played):
    if scenario.reload_at is None:
        return
    await asyncio.sleep(scenario.reload_at)
    _write(folder, scenario.profiles, {"version": 2, "binary_scoring": True})
    if "simulated:score" in str(scenario.profiles):
        (module := folder / "profiles/simulated.py").write_text("broken")
        with contextlib.suppress(UserError):
            await replicas[0].reload()
            played.problems.append("A reload took up a check that cannot be imported.")
        module.unlink()
    await replicas[0].reload()


async def _send(proxy, step, sending, played):
    """As the client does, it sends a batch again that was zeroed under `wait`."""

    async def once(runtime):
        options, sent_at = RequestOptions(run=step.run, **step.options), now()
        with runtime.job(options, sent_at + options.deadline_s, step.lane, sending.key) as job:
            batch = await runtime.score(copy.deepcopy(sending.rows), job)
        is_last = not (job.waits and batch.outage)
        played.replies.append(Reply(step, sending, batch, sent_at, is_last, runtime))
        runtime.record(job, batch, 0)
        return is_last

    await asyncio.sleep(sending.at)
    if sending.hang_up is not None:
        try:
            if await asyncio.wait_for(proxy.send(once), sending.hang_up):
                return
        except TimeoutError:
            await asyncio.sleep(0.2)
    for _ in range(_MOST_SENDS):
        if await proxy.send(once):
            return
        await asyncio.sleep(_RETRY_AFTER_SECONDS)
