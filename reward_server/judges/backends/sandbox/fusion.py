"""The sandbox on a SandboxFusion server, which is sent the harness as its code and the job as its input."""

import asyncio
import math
from typing import Any, cast

from reward_server.core.faults import Fault, FaultKind
from reward_server.core.programs import ProgramRequest
from reward_server.core.questions import Verdict
from reward_server.judges.backend import Call, Response
from reward_server.judges.backends.http import HttpBackend
from reward_server.judges.backends.sandbox.wire import (
    PROBE,
    PROBE_SECONDS,
    SandboxAttempt,
    harness,
    longest,
    require_passed,
)
from reward_server.judges.ledger import Tokens

_THROTTLED, _REJECTED = (429, 503, 529), (401, 403, 404, 405)


class FusionBackend(HttpBackend):
    """Sends one `/run_code` for each program, however many tests it has."""

    path = "/run_code"

    async def send(self, call: Call) -> Response:
        return Response(await self._run(cast(ProgramRequest, call.question), math.inf))

    async def probe(self) -> None:
        try:
            require_passed(await self._run(PROBE, PROBE_SECONDS))
        except Fault as fault:
            self.report(fault)
            raise

    def most_tokens(self, call: Call) -> Tokens:
        return Tokens()

    async def _run(self, question: ProgramRequest, most_seconds: float) -> Verdict:
        # The server's limit goes by the clock, so it is left to come after the harness's own.
        exchange, seconds = SandboxAttempt(question), longest(question.allowance.total_seconds)
        body = {"language": "python", "code": harness(strict=False), "stdin": exchange.job(), "run_timeout": seconds}
        try:
            async with asyncio.timeout(min(most_seconds, seconds + PROBE_SECONDS)):
                reply = await self.post(body)
        except TimeoutError:
            raise Fault(FaultKind.TIMEOUT) from None
        if reply.status != 200:
            kind = FaultKind.REJECTED if reply.status in _REJECTED else FaultKind.SERVER_ERROR
            raise Fault(FaultKind.THROTTLED if reply.status in _THROTTLED else kind, f"HTTP {reply.status}")
        ran = _field(reply.body, "run_result")
        errors = _field(ran, "stderr") or _field(reply.body, "message")
        return exchange.verdict(str(_field(ran, "stdout") or ""), str(errors or ""))


def _field(body: Any, name: str) -> Any:
    return body.get(name) if isinstance(body, dict) else None
