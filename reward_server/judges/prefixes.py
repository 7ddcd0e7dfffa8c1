"""The start of a message that the other calls of its group are likely to have too."""

import re
from collections.abc import Iterator
from os.path import commonprefix
from typing import NamedTuple

from reward_server.core.questions import JudgeRequest

# About 1,024 tokens, which is the least that OpenAI caches. Less saves too little to be worth a call and a wait.
_SHORTEST_BYTES = 4096
# A prefix gives up at most a fifth of its length in order to end at a place that more calls share.
_KEPT_SHARE = 0.8
_OPENING_TAG = re.compile(r"<([\w.-]+)")


class _Element(NamedTuple):
    tag: str
    start: int
    end: int


def is_long(prefix: str) -> bool:
    return len(prefix[:_SHORTEST_BYTES].encode()) >= _SHORTEST_BYTES


def prefix_of(question: JudgeRequest) -> str:
    """The elements before the rollout's own, which have the last element's tag.

    Short ones after the longest are left out, as a group's calls may differ in them. A template has no such elements,
    so it is given whole, for `in_common` to cut.
    """
    message = question.message()
    if not question.reply_key:
        return message
    elements = list(_elements(message))
    own = next((one.start for one in elements if one.tag == elements[-1].tag), 0)
    longest = max((one for one in elements if one.start < own), key=lambda one: one.end - one.start, default=None)
    return message[: longest.end if longest and longest.end >= _KEPT_SHARE * own else own]


def in_common(one: str, other: str) -> str:
    """What two messages start with. It ends with a line if it can, since two answers may open with the same words."""
    if other.startswith(one):
        return one
    common = commonprefix([one, other])  # noqa: RUF071
    lines = common[: common.rfind("\n") + 1]
    return lines if len(lines) >= _KEPT_SHARE * len(common) else common


def _elements(message: str) -> Iterator[_Element]:
    """The outermost ones. Each has its line break, which a tokenizer may join to the closing tag."""
    start = 0
    while opening := _OPENING_TAG.match(message, start):
        closing = f"</{opening[1]}>\n"
        found = message.find(closing, start)
        yield _Element(opening[1], start, end := len(message) if found < 0 else found + len(closing))
        start = end
