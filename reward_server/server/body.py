"""A request's body, read within the limits and decoded without stalling other requests."""

import asyncio
import json
from itertools import islice
from typing import Any

from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request

from reward_server.core.messages import ARGUMENT_KEYS
from reward_server.server.admission import Permit
from reward_server.server.decoding import NotJson, NotUtf8, TooManyValues, decoded, levels_of
from reward_server.server.wire import RequestError
from reward_server.settings import Settings

_STALL_SECONDS = 60.0
_LARGE_BYTES = 16 << 20
# Decoded, a value as short as "[]," takes some 80 bytes. This keeps a body's values to a few times its limit.
_BODY_BYTES_PER_VALUE = 32
_MIN_VALUES = 1_000_000


async def read_json(request: Request, limits: Settings, permit: Permit) -> Any:
    """A request's decoded body. Raises RequestError."""
    raw = await _read(request, limits.reward_max_body_bytes, permit)
    return await asyncio.to_thread(_decode, raw, limits) if len(raw) > _LARGE_BYTES else _decode(raw, limits)


async def _read(request: Request, limit: int, permit: Permit) -> bytearray:
    def expect(size: int) -> None:
        if size > limit:
            message = f"The body is over {limit:,} bytes. Split the batch, or raise REWARD_MAX_BODY_BYTES."
            raise RequestError(413, "too_large", message)
        if size > permit.bytes:
            permit.reserve(size=size - permit.bytes)

    expect(int(request.headers.get("content-length", 0)))
    raw, loop = bytearray(), asyncio.get_running_loop()
    try:
        async with asyncio.timeout(_STALL_SECONDS) as stall:
            async for chunk in request.stream():
                expect(len(raw) + len(chunk))
                raw += chunk
                stall.reschedule(loop.time() + _STALL_SECONDS)
    except (TimeoutError, ClientDisconnect):
        raise RequestError(408, "incomplete_body", "The body stopped before its end. Send it again.") from None
    return raw


def _decode(raw: bytearray, limits: Settings) -> Any:
    max_values = max(_MIN_VALUES, limits.reward_max_body_bytes // _BODY_BYTES_PER_VALUE)
    try:
        # The quick decoder refuses some things that are ordinary here, and lets no other thread run meanwhile.
        data = from_json(raw) if len(raw) <= min(_LARGE_BYTES, 2 * max_values) else None
    except ValueError:
        data = None
    if data is None:
        data = _decode_leniently(raw, max_values, limits)
    if _deeper_than(data, limits.reward_max_depth):
        _write_out_arguments(data, limits)
        if _deeper_than(data, limits.reward_max_depth):
            raise _too_deep(limits)
    return data


def _decode_leniently(raw: bytearray, max_values: int, limits: Settings) -> Any:
    if raw.startswith(b"\x1f\x8b"):
        raise _bad_json("it is compressed. Send it without gzip")
    try:
        return decoded(raw, max_values)
    except NotUtf8 as error:
        raise _bad_json(f"byte {error} is not UTF-8. Encode it as UTF-8") from None
    except NotJson as error:
        raise _bad_json(f'{error}. Send one object, such as {{"rollouts": […]}}') from None
    except TooManyValues:
        fix = "Leave out unused fields, or raise REWARD_MAX_BODY_BYTES."
        raise RequestError(413, "too_large", f"The body has over {max_values:,} JSON values. {fix}") from None
    except ValueError:
        raise _bad_json("a number has thousands of digits. Send it as a string") from None
    except RecursionError:
        raise _too_deep(limits) from None


def _write_out_arguments(data: Any, limits: Settings) -> None:
    """The policy writes its tool calls, and must not fail a batch by nesting one. As text they are read the same."""
    waiting = [data]
    while waiting:
        if isinstance(held := waiting.pop(), dict) and "name" in held:
            for key in (key for key in ARGUMENT_KEYS if isinstance(held.get(key), dict | list)):
                try:
                    held[key] = json.dumps(held[key], ensure_ascii=False)
                except RecursionError:
                    raise _too_deep(limits) from None
        waiting += [v for v in (held.values() if isinstance(held, dict) else held) if type(v) in (dict, list)]


def _too_deep(limits: Settings) -> RequestError:
    return _bad_json(f"it nests deeper than {limits.reward_max_depth} levels. Flatten it, or raise REWARD_MAX_DEPTH")


def _bad_json(problem: str) -> RequestError:
    return RequestError(400, "bad_json", f"The body is not usable JSON: {problem}.")


def _deeper_than(data: Any, limit: int) -> bool:
    return any(islice(levels_of(data), limit, None))
