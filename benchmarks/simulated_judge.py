"""The tests' fake judge in a process of its own, with a hosted judge's latency and, on request, its faults."""

import random
import signal
import sys
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from aiohttp import web

from tests.support.fake_judge import DROP, HANG, SERVER_ERROR, FakeJudge, says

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
    """POST /reset sets `admits`, `fault_share` and `time_scale`, and answers with the counts since the last one."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: deque[Any] = deque(maxlen=0)
        self._rng = random.Random(0)
        self._set({})

    def routes(self) -> list[Any]:
        return [*super().routes(), web.post("/reset", self._reset)]

    async def reply_to(self, call: Any) -> Any:
        self._counts["calls"] += 1
        if self._rng.random() < self._fault_share:
            self._counts["faults"] += 1
            return self._rng.choice(FAULTS)
        status, body = await super().reply_to(call)
        if status == 200:
            self._counts.update(input_tokens=body["usage"]["prompt_tokens"])
            self._delays.append(self.seconds(body["usage"]["completion_tokens"]))
        return status, body

    def _set(self, options: dict[str, Any]) -> None:
        self.admits, self._fault_share = options.get("admits"), options.get("fault_share", 0)
        scale = options.get("time_scale", 1)
        self.seconds: Callable[[int], float] = lambda output_tokens: scale * (2 + output_tokens / 100)
        self._counts: Counter[str] = Counter(calls=0, faults=0, input_tokens=0)
        self._delays: list[float] = []

    async def _reset(self, request: web.Request) -> web.Response:
        counts = {**self._counts, "slowest": max(self._delays, default=0), "busy": sum(self._delays)}
        self._set(await request.json())
        return web.json_response(counts)


if __name__ == "__main__":
    with SimulatedJudge() as judge:
        print(judge.url, flush=True)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        signal.pause()
