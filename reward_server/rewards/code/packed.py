"""Long tests as LiveCodeBench and open-instruct keep them: a pickle, in zlib, in base64."""

import base64
import pickle
import pickletools
import re
import zlib
from typing import Any

from reward_server.core.fields import FieldError, OverLimit

# zlib's header starts with these two letters.
_PACKED = re.compile(r"eJ[A-Za-z0-9+/]{6,}=*")
# These steps build only what JSON has. No other may run, as a pickle can call any function.
_PLAIN_STEP = re.compile(
    r"PROTO|FRAME|STOP|MARK|MEMOIZE|(LONG_)?BIN(PUT|GET)|NONE|NEW(TRUE|FALSE)|BININT[12]?|LONG1|BINFLOAT"
    r"|(SHORT_)?BINUNICODE|EMPTY_(LIST|DICT)|APPENDS?|SETITEMS?"
)
_MAX_STEPS = 500_000


def is_packed(value: Any) -> bool:
    return isinstance(value, str) and bool(_PACKED.fullmatch(value))


def unpack(text: str, most_chars: int) -> Any:
    """The plain value in a compressed pickle, written as base64. Raises FieldError."""
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), most_chars + 1)
        value = _plain_value(data) if len(data) <= most_chars else None
    except (ValueError, TypeError, AttributeError, LookupError, zlib.error, pickle.UnpicklingError):
        raise FieldError("The packed tests are broken, or hold more than plain values; send them as JSON.") from None
    if len(data) > most_chars or _is_larger(value, most_chars):
        raise OverLimit("tests", f"The packed tests hold more than {most_chars:,} characters; keep fewer tests.")
    return value


def _plain_value(data: bytes) -> Any:
    for number, (step, argument, _) in enumerate(pickletools.genops(data)):
        # The loader takes memory for as many values as a step's number says that it has seen.
        is_far = step.name.endswith("PUT") and isinstance(argument, int) and argument > number
        if is_far or number > _MAX_STEPS or not _PLAIN_STEP.fullmatch(step.name):
            raise ValueError(step.name)
    return pickle.loads(data)


def _is_larger(value: Any, most_chars: int) -> bool:
    """A pickle can repeat one value any number of times at no cost, or hold itself."""
    chars, count, parts = 0, 1, [value]
    while parts and chars <= most_chars and count <= _MAX_STEPS:
        part = parts.pop()
        inside = [*part, *part.values()] if isinstance(part, dict) else part if isinstance(part, list) else []
        chars, count = chars + (len(part) if isinstance(part, str) else 0), count + len(inside)
        parts += inside
    return chars > most_chars or count > _MAX_STEPS
