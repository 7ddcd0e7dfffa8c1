"""The one fake: a paid judge, as an OpenAI-compatible server on loopback. It also takes webhooks."""

import asyncio
import contextlib
import html
import json
import math
import re
import threading
from dataclasses import dataclass

from aiohttp import web

KEY = "sk-fake-judge-secret"
HANG = "hang"
DROP = "drop"
OUT_OF_FUNDS = 402, {"error": {"message": "Insufficient Balance"}}
SERVER_ERROR = 500, {"error": {"message": "Something broke"}}
_ELEMENT = re.compile(
    r'<(focus|criterion|bullet|answer|reference)(?: id="\d+"[^>]*|(?<=reference))>(?:<target>)?([^<]*)'
)
REASON = "Both name one component of the paper, though their wording is not quite the same."


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


@dataclass
class Call:
    body: dict
    headers: dict
    user: str
    items: list
    bullets: list
    plan: str | None

    @property
    def text(self):
        return "\0".join(text_of(message) for message in self.body["messages"])

    @property
    def is_priming(self):
        return self.body.get("max_tokens", self.body.get("max_completion_tokens", math.inf)) <= 16

    @classmethod
    def of(cls, body, headers):
        user = text_of(body["messages"][-1])
        data = user.rpartition("</paper_context>")[2]
        found = [(tag, html.unescape(text)) for tag, text in _ELEMENT.findall(data)]
        plan = html.unescape(data.partition("<plan>")[2]) if "<plan>" in data else None
        if "<answer>" in data:
            plan = html.unescape(data.partition("<answer>")[2])
        items = [text for tag, text in found if tag != "bullet"]
        return cls(body, headers, user, items, [text for tag, text in found if tag == "bullet"], plan)


def says(content, finish="stop", model="fake-1", prompt_tokens=100):
    choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": finish}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": len(content or "") // 4}
    return 200, {"object": "chat.completion", "model": model, "choices": [choice], "usage": usage}


class FakeJudge:
    """A bullet that equals a focus gets 1, and one that starts with it 0.5. A criterion gets 1 if the plan quotes it.
    In a ranking, each exclamation mark earns 0.1. An answer that quotes a reference is right.
    As a reward model it gives 1 for each exclamation mark, and takes 1 for each question mark.

    `script(call)` may answer in its place, with (status, body) or (status, body, headers), HANG or DROP.
    With a semaphore as `slots` it queues, and goes on with calls whose caller has left.
    """

    def __init__(self):
        self.script = lambda call: None
        self.seconds = lambda output_tokens: 0
        self.keys, self.tokens = {KEY}, 0
        self.admits = None
        self.slots = None
        self.balance, self.hook_reply = "100.00", "ok"
        self.calls, self.alerts = [], []
        self.active = self.most_active = 0

    @property
    def questions(self):
        """The calls that are not probes."""
        return [call for call in self.calls if call.items]

    @property
    def variables(self):
        return {"JUDGE_API_BASE": f"{self.url}/v1", "JUDGE_API_KEY": KEY, "JUDGE_MODEL": "fake"}

    def in_turn(self, *replies):
        """Gives these replies to questions, and then its own."""
        remaining = iter(replies)
        self.script = lambda call: call.items and next(remaining, None)

    def states_of(self, alert):
        return [notice["state"] for notice in self.alerts if notice.get("alert") == alert]

    def verdict(self, call):
        if "<answer id=" in call.user:
            rows = [{"id": n, "score": min(1, text.count("!") / 10)} for n, text in enumerate(call.items, 1)]
            return json.dumps({"answers": rows})
        if "<reference>" in call.user:
            return json.dumps({"reason": REASON, "score": int(any(text in call.plan for text in call.items))})
        if call.plan is not None:
            rows = [{"id": n, "reason": REASON, "score": int(c in call.plan)} for n, c in enumerate(call.items, 1)]
            return json.dumps({"criteria": rows})
        rows = []
        for number, focus in enumerate(call.items, 1):
            named = [(n, bullet) for n, bullet in enumerate(call.bullets, 1) if bullet.startswith(focus)]
            matches = [{"bullet": n, "score": 1 if bullet == focus else 0.5} for n, bullet in named]
            rows.append({"id": number, "reason": REASON, "matches": matches})
        reply = {"focuses": rows, "umbrella": [n for n, b in enumerate(call.bullets, 1) if "Overall" in b]}
        if '"specificity"' in call.body["messages"][0]["content"]:
            reply["specificity"] = [
                {"bullet": n, "score": 0.5 if "Gated" in b else 1} for n, b in enumerate(call.bullets, 1)
            ]
        return json.dumps(reply)

    def routes(self):
        return [
            web.post("/v1/chat/completions", self._chat),
            web.post("/classify", self._classify),
            web.get("/balance", self._balance),
            web.post("/hook{rest:.*}", self._hook),
        ]

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        app = web.Application(client_max_size=1 << 26)
        app.add_routes(self.routes())
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._runner.setup())
        self._run(web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    def __exit__(self, *_):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, work):
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def reply_to(self, call):
        if self.admits is not None and self.active >= self.admits:
            return 429, {"error": {"message": "Too many calls at once", "code": "rate_limit_exceeded"}}
        self.calls.append(call)
        if scripted := self.script(call):
            return scripted
        content = self.verdict(call)
        reply = says(content, prompt_tokens=sum(len(text_of(message)) for message in call.body["messages"]) // 4)
        self.tokens += sum(reply[1]["usage"].values())
        work = self._work(self.seconds(len(content) // 4))
        await (asyncio.shield(work) if self.slots else work)
        return reply

    async def _work(self, seconds):
        self.active += 1
        self.most_active = max(self.most_active, self.active)
        try:
            async with self.slots or contextlib.nullcontext():
                await asyncio.sleep(seconds)
        finally:
            self.active -= 1

    async def _chat(self, request):
        if request.headers.get("Authorization", "").removeprefix("Bearer ") not in self.keys:
            return web.json_response({"error": {"message": "Wrong key"}}, status=401)
        reply = await self.reply_to(Call.of(json.loads(await request.read()), request.headers))
        if reply == DROP:
            request.transport.abort()
            return web.Response()
        if reply == HANG:
            stream = web.StreamResponse()
            await stream.prepare(request)
            while True:
                await stream.write(b"\n")
                await asyncio.sleep(0.05)
        return web.json_response(reply[1], status=reply[0], headers=reply[2] if len(reply) > 2 else None)

    async def _classify(self, request):
        self.calls.append(call := Call.of(await request.json(), request.headers))
        data = [{"index": 0, "probs": [0.0, call.user.count("!") - call.user.count("?")], "num_classes": 2}]
        usage = {"prompt_tokens": sum(len(message["content"]) for message in call.body["messages"]) // 4}
        self.tokens += usage["prompt_tokens"]
        status, body = self.script(call) or (200, {"model": "fake-rm", "data": data, "usage": usage})
        return web.json_response(body, status=status)

    async def _balance(self, request):
        amounts = [{"currency": "CNY", "total_balance": "0.00"}, {"currency": "USD", "total_balance": self.balance}]
        return web.json_response({"is_available": True, "balance_infos": amounts})

    async def _hook(self, request):
        self.alerts.append(await request.json())
        return web.json_response(self.hook_reply)
