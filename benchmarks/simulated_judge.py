"""The tests' fake judge in a process of its own, with a hosted judge's latency and, on request, its faults."""

import asyncio
import json
import random
import re
import signal
import statistics
import sys
import time
from collections import Counter, deque
from typing import Any

from aiohttp import web

from tests.support.fake_judge import DROP, HANG, OUT_OF_FUNDS, REASON, SERVER_ERROR, FakeJudge, says

# Words in an answer on which the judge fails every time.
HANGS, REFUSED = "Qhang", "Qrefuse"
_BLIP_SECONDS = 2.0
FAULTS = (
    SERVER_ERROR,
    (503, "<html>Bad gateway</html>"),
    (429, {"error": {"code": "rate_limit_exceeded"}}, {"retry-after-ms": "50"}),
    (200, {"error": {"message": "Upstream failed"}}),
    DROP,
    HANG,
    says(""),
    says("I think the second bullet is best."),
    says('{"focuses": [{"id": 1, "matches": [{"bullet": 1, "score": 1}]}]}'),
    says('{"focuses": [{"id": 1, "matches": [{"bullet": 1, "sco', finish="length"),
)


class SimulatedJudge(FakeJudge):  # type: ignore[misc]
    """POST /reset sets its options, and answers with the counts since the last one."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: deque[Any] = deque(maxlen=0)
        self._rng = random.Random(0)
        self._set({})

    def routes(self) -> list[Any]:
        return [*super().routes(), web.post("/reset", self._reset)]

    async def reply_to(self, call: Any) -> Any:
        self._counts["calls"] += 1
        if fault := self._fault(call):
            self._counts["faults"] += 1
            return fault
        # Billed as it is read, whether or not the caller stays.
        if self.admits is None or self.active < self.admits:
            self._counts.update(input_tokens=sum(len(message["content"]) for message in call.body["messages"]) // 4)
        return await super().reply_to(call)

    def verdict(self, call: Any) -> str:
        """autorubric has forms of its own. Its reasons are as long as ours."""
        if "<criterion_type>" not in call.user:
            return str(super().verdict(call))
        met = {"criterion_status": "MET", "explanation": REASON}
        names = re.findall(r'<rubric_criterion id="(\w+)"', call.user)
        return json.dumps({"judgments": [{"criterion_id": name} | met for name in names]} if names else met)

    def _fault(self, call: Any) -> Any:
        options = self._options
        if self._counts["calls"] == options.get("blip_after"):
            self._down_until = time.monotonic() + _BLIP_SECONDS
        if options.get("dead") or time.monotonic() < self._down_until:
            return DROP
        if options.get("broke"):
            return OUT_OF_FUNDS
        if not options.get("fault_share"):
            return None
        if HANGS in call.user:
            return HANG
        if REFUSED in call.user:
            return says("", finish="content_filter")
        return self._rng.choice(FAULTS) if self._rng.random() < options["fault_share"] else None

    def _seconds(self, output_tokens: int) -> float:
        slowness = self._rng.uniform(4, 10) if self._rng.random() < self._options.get("tail_share", 0) else 1
        self._delays.append(self._options.get("time_scale", 1) * (2 + output_tokens / 100) * slowness)
        return self._delays[-1]

    def _set(self, options: dict[str, Any]) -> None:
        self._options, self.admits, self.seconds, self._down_until = options, options.get("admits"), self._seconds, 0.0
        self.slots = asyncio.Semaphore(options["slots"]) if "slots" in options else None
        self._counts: Counter[str] = Counter(calls=0, faults=0, input_tokens=0)
        self._delays: list[float] = []

    async def _reset(self, request: web.Request) -> web.Response:
        delays = self._delays or [0.0]
        counts = {**self._counts, "slowest": max(delays), "median": statistics.median(delays), "busy": sum(delays)}
        self._set(await request.json())
        return web.json_response(counts)


if __name__ == "__main__":
    with SimulatedJudge() as judge:
        print(judge.url, flush=True)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        signal.pause()
