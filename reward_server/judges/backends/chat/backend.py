"""HTTP to one address of an OpenAI-compatible API: one attempt at a time, with no retries."""

import asyncio
import errno
import math
import os
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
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
from reward_server.core.faults import REFUSALS, Fault, Kind
from reward_server.core.questions import MIN_OUTPUT_TOKENS, Schema, record_schema
from reward_server.judges.backends.chat.replies import Completion, CutPrompts, parse_body, read_completion
from reward_server.judges.backends.chat.requests import Dialect, RecentNeed
from reward_server.judges.budgets import PROBES
from reward_server.judges.options import JudgeOptions
from reward_server.judges.usage import Tokens, Usage, tokens_in
from reward_server.telemetry.metrics import JudgeMetrics

_MAX_REPLY_BYTES = 8 << 20
_CONNECT_SECONDS, _BRIEF_SECONDS = 30.0, 0.2
_TEMPLATE_TOKENS = 200
# A proxy gave up waiting, and the judge behind it may have gone on.
_GATEWAY_TIMEOUTS = (504, 524)
# Probes and balance polls must not queue behind a full pool.
_SPARE_CONNECTIONS = 4
# A probe has a usual size, as a tiny call can succeed on an empty account.
_USUAL_CHARS, _SMALLEST_CHARS = 21_000, 1000
_FILLER = "This text gives the call its usual length, and there is nothing in it to grade. "
_PROBE_REQUEST = 'This is a health check. Reply with the json object {"ok": true} and nothing else.'

_NO_CONNECTION = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, aiohttp.ClientConnectorError)

Message = dict[str, str]


class Call(NamedTuple):
    """What is sent, the run that pays for it, and the tokens that a budget has reserved for it."""

    messages: Sequence[Message]
    schema: Callable[[], Schema]
    max_tokens: int
    run: str | None
    reserved: Tokens | None = None

    def input_tokens(self, bytes_per_token: int = 4) -> int:
        """An estimate."""
        return tokens_in((message["content"] for message in self.messages), bytes_per_token)


class _NotSent(Fault):
    """The call never reached the judge, so it cost nothing."""


class Reply(NamedTuple):
    """An HTTP reply, with its JSON decoded."""

    status: int
    headers: httpx.Headers
    body: Any


def completions_url(address: str) -> str:
    """Part of the cache key, so its definition must not change."""
    base = urlsplit(address)
    path = base.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
    return base._replace(path=path, fragment="").geturl()


class Endpoint:
    """Its methods raise Fault."""

    def __init__(self, options: JudgeOptions, address: str, key: str, metrics: JudgeMetrics, usage: Usage) -> None:
        self._key, self._timeout, self._metrics, self._usage = key, options.request_timeout, metrics, usage
        self.url = completions_url(address)
        self._parsed_url = httpx.URL(self.url)
        self._headers = httpx.Headers(
            {"Content-Type": "application/json", "User-Agent": f"reward-server/{__version__}"}
        )
        if key:
            self._headers["Authorization"] = f"Bearer {key}"
            if b"api-version=" in self._parsed_url.query or ".azure." in self._parsed_url.host:
                self._headers["api-key"] = key
        self._http = _http_client(options.max_concurrent + _SPARE_CONNECTIONS)
        self.dialect = Dialect(options, address)
        self.need = RecentNeed(stated=bool(options.max_output_tokens))
        self._cut_prompts = CutPrompts(self._tokens_read) if options.detect_cut_prompts else None
        self._adapting = asyncio.Lock()
        self._longest_answered = 0
        self.probe_held_until = -math.inf
        self._log = SparingLog(__name__)

    async def complete(self, call: Call) -> Completion:
        """The caller sets the time limit, and counts the outcome, as only it can tell whether a reply is usable."""
        started = time.monotonic()
        completion = await self._adapted(call)
        texts = [message["content"] for message in call.messages]
        if self._cut_prompts:
            await self._cut_prompts.check(texts, completion.tokens)
        self._longest_answered = max(self._longest_answered, sum(map(len, texts)))
        self._metrics.call_seconds.observe(time.monotonic() - started)
        self._usage.answered_by(completion.model)
        return completion

    async def probe(self) -> None:
        """Asks something that is known to be good. It takes two failures to fail, as one may be chance or its size."""
        chars, failed_before = _USUAL_CHARS, False
        while True:
            try:
                await self._probe_once(_harmless(chars))
                self._metrics.calls("probe").inc()
                return
            except TimeoutError:
                fault = Fault(Kind.TIMEOUT)
            except Fault as error:
                fault = error
            if fault.kind in (Kind.DROPPED, Kind.OVER_BUDGET):
                raise Fault(Kind.DROPPED)
            self.report(fault)
            if fault.kind is Kind.OVERFLOW and chars:
                chars //= 4
            elif fault.kind is not Kind.ADAPTED:
                if failed_before or fault.kind in (Kind.TIMEOUT, Kind.THROTTLED, Kind.OUT_OF_FUNDS):
                    raise fault
                failed_before = True
                if fault.kind in REFUSALS:
                    chars = min(chars, max(self._longest_answered, _SMALLEST_CHARS))

    def most_tokens(self, call: Call, bytes_per_token: int = 1) -> Tokens | None:
        """The most that a call could be billed for, if a budget needs to know. Odd text costs a token a byte."""
        if not self._usage.budgets.is_set:
            return None
        parameters = self.dialect.parameters(call.schema, call.max_tokens)
        output = max(self.dialect.output_limit(parameters), 2 * max(self._usage.recent_unlimited, default=0))
        return Tokens(call.input_tokens(bytes_per_token) + len(json_bytes(parameters)) + _TEMPLATE_TOKENS, 0, output)

    async def get(self, url: str) -> Reply:
        """The key goes only to the judge's own origin."""
        headers = self._headers if origin(url) == origin(self.url) else None
        try:
            async with asyncio.timeout(self._timeout):
                return await self._send(httpx.Request("GET", url, headers=headers))
        except TimeoutError:
            raise Fault(Kind.TIMEOUT) from None

    def report(self, fault: Fault) -> None:
        """Counts and logs a failed call. The log alone gets the provider's words, less anything like a key."""
        self._metrics.calls(fault.kind).inc()
        if fault.kind is not Kind.ADAPTED:
            words = scrub(fault.provider_text, self._key, urlsplit(self.url).query)
            self._log.warning(fault.kind, f"{fault} {origin(self.url)}" + (f": {quoted(words, 300)}" if words else ""))

    async def close(self) -> None:
        """Closes its connections."""
        await self._http.aclose()

    async def _probe_once(self, call: Call) -> None:
        """The time that it waits for a place in the budget says nothing about the judge."""
        clock, before = asyncio.get_running_loop().time, self.probe_held_until
        asked_at, self.probe_held_until = clock(), math.inf

        async def send(reserved: Call) -> Completion:
            self.probe_held_until = clock() if clock() - asked_at > _BRIEF_SECONDS else min(before, asked_at)
            async with asyncio.timeout(self._timeout):
                return await self._adapted(reserved)

        await self._aside(send, call)

    async def _aside(self, send: Callable[[Call], Awaitable[Completion]], call: Call) -> Completion:
        """Sends a call of the server's own, whose text is known to be plain, within the total budget."""
        most = self.most_tokens(call, bytes_per_token=3)
        async with self._usage.reserving(most, call.run):
            return await send(call._replace(reserved=most))

    async def _adapted(self, call: Call) -> Completion:
        """Raises the fault ADAPTED if another attempt would have other parameters."""
        sent = self.dialect.parameters(call.schema, call.max_tokens)
        try:
            return await self._post(sent, call)
        except Fault as fault:
            if fault.kind is not Kind.BAD_REQUEST:
                raise
            async with self._adapting:
                # A call that was sent before an adaptation prompts no second one.
                if self.dialect.parameters(call.schema, call.max_tokens) == sent:
                    self.dialect.adapt(await self._own_complaint(fault.provider_text, sent, call), sent)
            if self.dialect.parameters(call.schema, call.max_tokens) == sent:
                raise
            raise Fault(Kind.ADAPTED) from None

    async def _own_complaint(self, complaint: str, sent: dict[str, Any], call: Call) -> str:
        """An error may echo the data. Where the data has the words that would adapt, ask again without the data."""
        data = " ".join(message["content"] for message in call.messages).lower()
        if not any(word in data for word in self.dialect.named_in(complaint)):
            return complaint
        try:
            await self._aside(
                partial(self._post, sent), _harmless(_SMALLEST_CHARS)._replace(max_tokens=call.max_tokens)
            )
        except Fault as fault:
            return fault.provider_text if fault.kind is Kind.BAD_REQUEST else ""
        return ""

    async def _tokens_read(self, words: int) -> int:
        """How many tokens the judge says that it read, of a text that no prefix cache can know."""
        call = _harmless(len(_FILLER) * (words // len(_FILLER.split()) + 1), f"{uuid.uuid4().hex} ")
        return (await self._aside(self._adapted, call)).tokens.read

    async def _post(self, parameters: dict[str, Any], call: Call) -> Completion:
        content = json_bytes(parameters | {"messages": call.messages})
        try:
            reply = await self._send(httpx.Request("POST", self._parsed_url, headers=self._headers, content=content))
        except _NotSent:
            raise
        except (Fault, asyncio.CancelledError) as error:
            # A provider bills a call that it has read, whether or not the caller stays.
            likely = Tokens() if isinstance(error, Fault) else Tokens(call.input_tokens())
            self._usage.presume(likely, call.reserved, call.run)
            raise
        tokens = self._usage.count(reply.body, call.run)
        if not any(tokens) and (reply.status == 200 or reply.status in _GATEWAY_TIMEOUTS):
            is_completion = isinstance(reply.body, dict) and "choices" in reply.body
            likely = Tokens(call.input_tokens(), 0, tokens_in([str(reply.body)])) if is_completion else Tokens()
            self._usage.presume(likely, call.reserved, call.run)
        completion = read_completion(*reply, sent=call.messages[1]["content"])
        return completion._replace(tokens=tokens)

    async def _send(self, request: httpx.Request) -> Reply:
        request.extensions["timeout"] = {"connect": _CONNECT_SECONDS}
        raw = bytearray()
        try:
            response = await self._http.send(request, stream=True)
            try:
                async for chunk in response.aiter_bytes():
                    raw += chunk
                    if len(raw) > _MAX_REPLY_BYTES:
                        raise Fault(Kind.SERVER_ERROR, "its reply has no end")
            finally:
                await response.aclose()
                # The stream points back at its response, and that cycle would keep the request's body alive.
                del response.stream
        except (httpx.HTTPError, aiohttp.ClientError, OSError) as error:
            if _out_of_files(error):
                raise _NotSent(Kind.NO_FILES) from None
            kind = _NotSent if isinstance(error, _NO_CONNECTION) else Fault
            raise kind(Kind.UNREACHABLE, type(error).__name__, str(error)) from None
        return Reply(response.status_code, response.headers, parse_body(bytes(raw)))


def _harmless(chars: int, prefix: str = "") -> Call:
    messages = [
        {"role": "system", "content": prefix + _PROBE_REQUEST},
        {"role": "user", "content": _FILLER * max(1, chars // len(_FILLER))},
    ]
    return Call(messages, lambda: record_schema(ok={"type": "boolean"}), MIN_OUTPUT_TOKENS, PROBES)


class _NoCookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        """No call sends a cookie, and looking for one takes a tenth of a call's time."""


class _Client(HttpxAiohttpClient):
    cookies: Any = _NoCookies()


def _http_client(connections: int) -> httpx.AsyncClient:
    """httpx on aiohttp's pool, as its own is quadratic in the number of calls."""
    limits = httpx.Limits(max_connections=connections, keepalive_expiry=30)
    try:
        return _Client(limits=limits, timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS))
    except (OSError, ValueError, httpx.InvalidURL) as error:
        raise UserError(f"Check SSL_CERT_FILE and the *_PROXY variables: {scrub(str(error))}") from None


def _out_of_files(error: BaseException | None) -> bool:
    while error:
        if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):
            return True
        error = error.__cause__ or error.__context__
    # A name lookup that lacks a descriptor fails under another code.
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as lacking:
        return lacking.errno in (errno.EMFILE, errno.ENFILE)
    return False
