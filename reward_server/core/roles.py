"""Flat text cut at the role headers of a chat template. A policy or a tool can write a header too, so not all count."""

import re
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from reward_server.core import turn_formats as formats
from reward_server.core.calls import Calls
from reward_server.core.scanning import Scanner
from reward_server.core.tokens import clean
from reward_server.core.types import ASSISTANT, TOOL, USER

_HEADER = re.compile("|".join(formats.HEADERS))
_TEMPLATES = list(formats.HEADERS.values())
RESULT = re.compile("|".join(map(re.escape, formats.RESULT_TAGS)))
_ANY_MARK = Scanner.of([*formats.HEADERS, *map(re.escape, formats.RESULT_TAGS)])
_BARE_TURNS = [re.compile(pattern, re.DOTALL) for pattern in formats.BARE_TURNS]
_BARE_CUE = Scanner.of(formats.BARE_CUES)
_BARE_CHANNELS_START = re.compile(formats.BARE_CHANNELS_START)
_BARE_CHANNELS = [(re.compile(pattern), restored) for pattern, restored in formats.BARE_CHANNELS]
_FENCE = re.compile(r"```\w{0,20}\n\Z")
TAIL_CHARS = 120


class RoleSection(NamedTuple):
    """The text under one header. The first piece may have none, and then has no template."""

    role: str
    text: str
    template: str = ""


# One reading of a response asks this several times.
@lru_cache(2)
def may_have_marks(text: str) -> bool:
    """Whether it has a header or the tag of a tool's result, be it only mentioned."""
    return bool(_ANY_MARK.search(text))


def by_role(response: str) -> list[RoleSection]:
    """The text between role headers. It starts as the policy's."""
    text, headers = response, list(_headers(response)) if may_have_marks(response) else []
    if all(_role(header) == ASSISTANT for header in headers) and (text := _with_headers(response)) is not response:
        headers = list(_headers(text))
    ends = [*(header.start() for header in headers), len(text)]
    pieces = [
        RoleSection(_role(one), text[one.end() : end], _template(one))
        for one, end in zip(headers, ends[1:], strict=True)
    ]
    return [RoleSection(ASSISTANT, text[: ends[0]]), *pieces] if not headers or clean(text[: ends[0]]) else pieces


def _role(header: re.Match[str]) -> str:
    name = header[header.lastindex or 0].lower()
    return ASSISTANT if name in formats.POLICY_ROLES else USER if name in formats.USER_ROLES else TOOL


def _template(header: re.Match[str]) -> str:
    return _TEMPLATES[(header.lastindex or 1) - 1]


def _headers(text: str) -> Iterator[re.Match[str]]:
    """But for those that a call, a tool's result or a user's turn holds."""
    role, in_others_turn, closing, position = ASSISTANT, set[str](), "", 0
    calls, turn_start = Calls(text), 0
    for header in _unmentioned(text):
        before, position = text[position : header.start()], header.end()
        closing = _awaited(before, closing)
        if role == ASSISTANT and calls.hold(header.start(), turn_start):
            continue
        if _role(header) != ASSISTANT:
            # It counts in any template. Else a made-up turn of a tool could swallow all that the policy does later.
            in_others_turn.add(_template(header))
        elif _template(header) in in_others_turn:
            in_others_turn.remove(_template(header))
        elif closing or (role != ASSISTANT and not _ends_with_result(before)):
            continue
        role, closing, turn_start = _role(header), "", header.end()
        yield header


def _awaited(text: str, closing: str) -> str:
    """The closing tag of the result that is open at the end of a text. `closing` is that at its start."""
    position = 0
    while True:
        if (end := text.find(closing, position)) < 0:
            return closing
        if not (mark := RESULT.search(text, end + len(closing))):
            return ""
        position, closing = mark.end(), formats.RESULT_TAGS[mark[0]].closing


def _ends_with_result(text: str) -> bool:
    return any(tags.closing in text[-TAIL_CHARS:] for tags in formats.RESULT_TAGS.values() if not tags.after)


def _unmentioned(text: str) -> Iterator[re.Match[str]]:
    """The headers that are not in an example, in backticks, or between the words of a sentence."""
    fences = counted_to = example_end = 0
    for header in _HEADER.finditer(text):
        fences, counted_to = fences + text.count("```", counted_to, header.start()), header.start()
        before = text[max(0, header.start() - TAIL_CHARS) : header.start()]
        if fences % 2 and header.start() >= example_end and _FENCE.search(before):
            example_end = max(header.end(), text.find("```", header.end()))
        is_quoted = before.endswith("`") and not before.endswith("```")
        is_in_sentence = before.endswith(" ") and text.startswith(" ", header.end())
        if header.start() >= example_end and not (is_quoted or is_in_sentence):
            fences = 0
            yield header


def _with_headers(text: str) -> str:
    """Puts back the special tokens that a trainer has left out."""
    if _BARE_CHANNELS_START.match(text):
        for pattern, restored in _BARE_CHANNELS:
            text = pattern.sub(restored, text)
        return text
    for pattern in _BARE_TURNS if _BARE_CUE.search(text) else ():
        if (restored := pattern.sub(partial(_restored, Calls(text)), text)) != text:
            return restored
    return text


def _restored(calls: Calls, turn: re.Match[str]) -> str:
    # The role of a header that is only mentioned looks like a bare one.
    near = _HEADER.finditer(turn.string, max(0, turn.start() - TAIL_CHARS), turn.end(2) + 1)
    if any(header.end() > turn.start(2) for header in near) or calls.is_in_string(turn.start(2)):
        return turn[0]
    return f"{turn[1]}<|im_start|>tool\n{turn[3]}<|im_start|>assistant\n"
