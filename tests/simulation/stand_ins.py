"""All that lies outside the engine: the judges' APIs, the check workers and the store."""

import asyncio
import contextlib
import json
import math
import random
import re
from collections import Counter, defaultdict

import httpx

from reward_server.core.faults import CheckFault, FaultKind
from reward_server.core.questions import Verdict
from reward_server.engine.workers import OutOfCpuTime, Raised
from reward_server.judges.backends.sandbox.wire import PROBE
from tests.simulation.scenario import CONTEXT_CHARS, OWN_CHECKS
from tests.support.clock import now
from tests.support.fake_judge import OUT_OF_FUNDS, SERVER_ERROR, Call, FakeJudge, says

HANG, DROP = "hang", "drop"
_EPISODES = {
    "funds": OUT_OF_FUNDS,
    "errors": SERVER_ERROR,
    "hang": HANG,
    "one address": HANG,
    "overloaded": (503, {"error": {"message": "The request queue is full."}}),
    "rejected": (401, {"error": {"message": "Wrong key"}}),
}
_REFUSAL = 400, {"error": {"message": "Content Exists Risk"}}
_PASSING = [SERVER_ERROR, (429, ""), HANG, DROP, _REFUSAL, says(""), says("No."), says('{"crit', "length")]


def poison_in(message):
    """What a judge always answers to this data, if that is no verdict."""
    if len(message) > CONTEXT_CHARS:
        return 400, {"error": {"code": "context_length_exceeded"}}
    # This one trips some of a rollout's parts and not the others.
    if "Qhalf" in message and re.search(">(leeches|safe)</criterion>", message):
        return _REFUSAL
    replies = {"Qrefuse": _REFUSAL, "Qhang": HANG, "Qgarble": says("No."), "Qerror": SERVER_ERROR}
    return next((reply for word, reply in replies.items() if word in message), None)


def verdict_on(message, model):
    """Judges differ from each other, and a ranking depends on its whole company."""
    if message.startswith('{"program"'):
        return json.dumps({"share": "rest" in message or message == PROBE.message(), "reason": ""})
    call = Call.of({"messages": [{"content": ""}, {"content": message}]}, {})
    if "<reply>" in message:
        return f"Score: {min(20, message.count('!') + (model != 'default'))}"
    if "<reference>" in message:
        return json.dumps({"reason": "", "score": int("rest" in message or (model != "default" and "safe" in message))})
    if "<response>" in message:
        return json.dumps({"verdict": {"score": message.count("!") + (model != "default") / 2}})
    if "<answer id=" in message:
        bias = len(call.items) / 100 + (model != "default") / 1000
        return json.dumps(
            {"answers": [{"id": n, "score": t.count("!") / 10 + bias} for n, t in enumerate(call.items, 1)]}
        )
    verdict = FakeJudge.verdict(None, call)
    return verdict if model == "default" else verdict.replace('"score": 1', '"score": 0.5')


def output_on(message):
    """A reward model's."""
    return message.count("!") - 3.0 * message.count("leeches")


def check_text(check):
    return check.row["answer_text"] if hasattr(check, "row") else check.answer


def check_verdict(check):
    """A regular expression is really run. Mathematics would take too long."""
    if check.name in ("regex", *OWN_CHECKS) or check.seconds is None:
        return check.verdict()
    text = check_text(check)
    score = float("42" in text) if check.name == "math" else ("rest" in text) - 2.0 * ("leeches" in text)
    return Verdict.of([score])


class World:
    """It keeps the bill, by run, as the providers would."""

    def __init__(self, scenario):
        self.scenario, self.rng = scenario, random.Random(scenario.seed)
        self.bill, self.calls, self.primings = Counter(), Counter(), 0
        # What has had its one passing fault, and the data of the calls that hung.
        self._faulted, self.hung = set(), set()
        self.tables, self.entries, self.queues = {}, {}, defaultdict(asyncio.Queue)
        # The checks that were down before any input had worked, in some process and version.
        self.unproven = set()

    def episode(self, target):
        return next((e for e in self.scenario.episodes if e.target == target and e.start <= now() < e.end), None)

    def has_passing_fault(self, name):
        if name in self._faulted or self.rng.random() >= self.scenario.passing_faults:
            return False
        self._faulted.add(name)
        return True


class Judges:
    """In the place of an HTTP client."""

    def __init__(self, world):
        self._world = world

    async def aclose(self):
        pass

    async def send(self, request, stream):
        world, body = self._world, json.loads(request.content)
        if request.url.path == "/run_code":
            return await self._run_code(request.url.host, *body["stdin"].split("\n", 1))
        is_model, model = request.url.path == "/classify", body["model"]
        said = [one["content"] for one in body["messages"] if one["role"] != "system"]
        message = json.dumps(body["messages"], indent=1) if is_model else said[0].partition("\n\nReply ")[0]
        run = re.search(r"\[run (\w)\]", message)
        reply = self._trouble(request.url.host, model, message if run else None)
        world.calls[model] += 1
        read = sum(len(one["content"]) for one in body["messages"]) // (world.scenario.chars_per_token if run else 4)
        if reply in (HANG, DROP):
            world.bill[run and run[1]] += (read + 2 * body.get("max_tokens", 0)) / 1e6
            world.hung |= {message} if reply == HANG else set()
            await asyncio.sleep(10**6 if reply == HANG else 0.1)
            raise httpx.ReadError("The connection was lost")
        if is_priming := run and body.get("max_tokens") == 1:
            reply, world.primings = reply or says("{", "length"), world.primings + 1
        status, content = reply or says(verdict_on(message, model) if run else "{}", model=model)
        if status == 200 and is_priming:
            content = content | {"usage": {"prompt_tokens": read, "completion_tokens": 1}}
            world.bill[run[1]] += (read + 2) / 1e6
        elif status == 200 and is_model:
            data = [{"probs": [math.nan if reply else output_on(message)]}]
            content = {"model": model, "data": data, "usage": {"prompt_tokens": read}}
            world.bill[run and run[1]] += read / 1e6
        elif status == 200:
            written = body["max_tokens"] * 3 // 4 if body["max_tokens"] == 12_000 else 100
            total = read + written + world.scenario.thinking_tokens
            content = content | {"usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": total}}
            world.bill[run and run[1]] += (read + 2 * (total - read)) / 1e6
        await asyncio.sleep(world.rng.uniform(0.15, 0.3) if status == 200 else 0.02)
        return httpx.Response(status, content=json.dumps(content).encode())

    async def _run_code(self, host, token, message):
        """A SandboxFusion server, which is in trouble whenever the default judge is."""
        reply = self._trouble(host, "default", None if message == PROBE.message() else message)
        self._world.hung |= {message} if reply == HANG else set()
        await asyncio.sleep(10**6 if reply == HANG else 0.1)
        if reply == DROP:
            raise httpx.ReadError("The connection was lost")
        report = json.dumps(json.loads(verdict_on(message, "")) | {"token": token})
        status, content = reply or (200, {"run_result": {"stdout": f"{report}\t{'time' * ('Qspin' in message)}\n"}})
        return httpx.Response(status, content=json.dumps(content).encode())

    def _trouble(self, host, model, message):
        world = self._world
        if (episode := world.episode(model)) and (episode.trouble != "one address" or ".0." in host):
            return _EPISODES[episode.trouble]
        if message is None:
            return None
        return poison_in(message) or (world.rng.choice(_PASSING) if world.has_passing_fault((model, message)) else None)


class Workers:
    size = 2

    def __init__(self, world):
        self._world, self._proven = world, set()

    async def close(self):
        pass

    async def run(self, check, code, only_load=False, must_pass=False):
        if only_load:
            if b"broken" in b"".join(code.sources.values()) and check.name.startswith("simulated"):
                raise CheckFault(FaultKind.ERROR, "it raised SyntaxError")
            return None
        text, is_down = check_text(check), self._world.episode("checks")
        await asyncio.sleep(check.seconds if "Qspin" in text else 0.01)
        if "Qspin" in text:
            raise OutOfCpuTime(FaultKind.TIMEOUT)
        if is_down and (check.name, code) not in self._proven:
            self._world.unproven.add(check.name)
        if is_down or "Qcrash" in text or self._world.has_passing_fault(check.digest):
            raise Raised(FaultKind.ERROR)
        self._proven.add((check.name, code))
        return check_verdict(check)


class Store:
    """In an episode it refuses, or hangs, or does the work and loses its reply. It may forget what replicas share."""

    name, patience, is_remote = "The store", 1.0, True

    def __init__(self, world):
        self._world, self.is_cut_off = world, False

    async def close(self):
        pass

    async def get_many(self, keys):
        return await self._run(lambda: [self._world.entries.get(key) for key in keys])

    async def put_many(self, values, seconds):
        await self._run(lambda: self._world.entries.update({key: text.encode() for key, text in values.items()}))

    async def table(self, name, update=None):
        return await self._run(lambda: self._write(name, update))

    async def tables(self, updates):
        return await self._run(lambda: [self._write(name, update) for name, update in updates])

    async def push(self, items, seconds):
        await self._run(lambda: [self._world.queues[queue].put_nowait(item) for queue, item in items.items()])

    async def pop_all(self, queue, seconds):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(4 * seconds):
                first = await (waiting := self._world.queues[queue]).get()
            return await self._run(lambda: [first, *(waiting.get_nowait() for _ in range(waiting.qsize()))])
        return []

    def _write(self, name, update):
        stored = self._world.tables.setdefault(name, {})
        if update and (not update.guard or stored.get(update.guard, b"") == update.expected):
            stored.update({field: text.encode() for field, text in update.fields.items()})
        return {field: value for field, value in stored.items() if value}

    async def _run(self, work):
        await asyncio.sleep(0.002)
        if self.is_cut_off:
            raise ConnectionError
        if not (episode := self._world.episode("store")):
            found = work()
            await asyncio.sleep(0.002)
            return found
        if episode.trouble == "errors":
            work()
        if episode.trouble == "rejected":
            for name in [name for name in self._world.tables if name.startswith(("owner:", "members:", "replicas"))]:
                del self._world.tables[name]
        await asyncio.sleep(10**6 if episode.trouble == "hang" else 0)
        raise ConnectionError
