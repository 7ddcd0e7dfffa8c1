"""HTTP to an OpenAI-compatible API: one attempt at a time, with no retries."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp
import httpx
from httpx_aiohttp import HttpxAiohttpClient

from reward_server import __version__
from reward_server.common.encoding import json_bytes
from reward_server.common.errors import UserError, quoted
from reward_server.common.logs import SparingLog
from reward_server.common.urls import origin, scrub
from reward_server.core.types import Task
from reward_server.judges.client.completions import Completion, parse_body, read_completion
from reward_server.judges.client.dialect import Dialect
from reward_server.judges.client.usage import Usage
from reward_server.judges.faults import JudgeFault, Kind
from reward_server.judges.options import JudgeSettings
from reward_server.telemetry.metrics import Metrics

_MAX_REPLY_BYTES = 8 << 20
_CONNECT_SECONDS = 30.0
# Probes and balance polls must not queue behind a full pool.
_SPARE_CONNECTIONS = 4
Message = dict[str, str]


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    body: Any


def http_client(connections: int) -> httpx.AsyncClient:
    """httpx on aiohttp's pool, as its own is quadratic in the number of calls."""
    limits = httpx.Limits(max_connections=connections, keepalive_expiry=30)
    try:
        return HttpxAiohttpClient(limits=limits, timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS))
    except (OSError, ValueError, httpx.InvalidURL) as error:
        raise UserError(f"Check SSL_CERT_FILE and the *_PROXY variables: {scrub(str(error))}") from None


class Endpoint:
    def __init__(self, settings: JudgeSettings, metrics: Metrics, usage: Usage) -> None:
        self._settings, self._metrics, self._usage = settings, metrics, usage
        base = urlsplit(settings.judge_api_base or "")
        path = base.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self.url = base._replace(path=path, fragment="").geturl()
        self._parsed_url = httpx.URL(self.url)
        self._headers = httpx.Headers(
            {"Content-Type": "application/json", "User-Agent": f"reward-server/{__version__}"}
        )
        if key := settings.judge_api_key:
            self._headers["Authorization"] = f"Bearer {key}"
            if "api-version=" in base.query or ".azure." in (base.hostname or ""):
                self._headers["api-key"] = key
        self._http = http_client(settings.judge_max_concurrent + _SPARE_CONNECTIONS)
        self._dialect = Dialect(settings)
        self._log = SparingLog(__name__)

    async def complete(self, task: Task, messages: Sequence[Message], max_tokens: int) -> Completion:
        """Raises JudgeFault. The caller counts a completion's outcome, as only it can tell whether that is usable."""
        parameters = self._dialect.parameters(task, max_tokens)
        content = json_bytes(parameters | {"messages": messages})
        started = time.monotonic()
        try:
            reply = await self._send(httpx.Request("POST", self._parsed_url, headers=self._headers, content=content))
            self._usage.count(reply.body)
            completion = read_completion(*reply, sent=messages[1]["content"])
        except JudgeFault as fault:
            adapted = fault.kind is Kind.BAD_REQUEST and self._adapt(fault, task, max_tokens, parameters)
            self._metrics.calls.labels(Kind.ADAPTED if adapted else fault.kind).inc()
            if adapted:
                raise JudgeFault(Kind.ADAPTED) from None
            self._log.warning(fault.kind, self.describe(fault))
            raise
        self._metrics.call_seconds.observe(time.monotonic() - started)
        self._usage.answered_by(completion.model)
        return completion

    async def get(self, url: str) -> Reply:
        """The key goes only to the judge's own origin."""
        headers = self._headers if origin(url) == origin(self.url) else None
        return await self._send(httpx.Request("GET", url, headers=headers))

    def describe(self, fault: JudgeFault) -> str:
        """For the log and the terminal alone: it has the provider's words, less anything like a key."""
        words = scrub(fault.provider_text, self._settings.judge_api_key, urlsplit(self.url).query)
        return f"{fault} {origin(self.url)}: {quoted(words, 300)}" if words else str(fault)

    async def close(self) -> None:
        await self._http.aclose()

    def _adapt(self, fault: JudgeFault, task: Task, max_tokens: int, sent: dict[str, Any]) -> bool:
        """Whether another attempt would differ. A call that was sent before an adaptation prompts no second one."""
        if self._dialect.parameters(task, max_tokens) == sent:
            self._dialect.adapt(fault.provider_text, sent)
        return self._dialect.parameters(task, max_tokens) != sent

    async def _send(self, request: httpx.Request) -> Reply:
        request.extensions["timeout"] = {"connect": _CONNECT_SECONDS}
        raw = bytearray()
        try:
            # A wall-clock limit, as a queueing provider sends blank lines that defeat a read timeout.
            async with asyncio.timeout(self._settings.judge_request_timeout):
                response = await self._http.send(request, stream=True)
                try:
                    async for chunk in response.aiter_bytes():
                        raw += chunk
                        if len(raw) > _MAX_REPLY_BYTES:
                            raise JudgeFault(Kind.SERVER_ERROR, "its reply has no end")
                finally:
                    await response.aclose()
                    # The stream points back at its response, and that cycle would keep the request's body alive.
                    del response.stream
        except TimeoutError:
            raise JudgeFault(Kind.TIMEOUT) from None
        except (httpx.HTTPError, aiohttp.ClientError, OSError) as error:
            raise JudgeFault(Kind.UNREACHABLE, type(error).__name__, str(error)) from None
        return Reply(response.status_code, response.headers, parse_body(bytes(raw)))
