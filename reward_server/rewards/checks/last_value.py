"""The value that a response ends on, for a response that marks no answer."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from reward_server.core.calls import blank_calls
from reward_server.rewards.checks.final_answer import DOUBTED_VALUE, MATHS
from reward_server.rewards.checks.json_answer import KEY
from reward_server.rewards.checks.units import changes_value

_TAIL_CHARS = 2000
_UNIT_WORDS = 3
_FINISHED = re.compile(
    r"(?:(?<!\.)[.。!！](?:[*\"”)$]|\\\))*+|\$\$|\\\]|\\end\{[a-zA-Z*]++\})[\s\u2600-\U0001faff]*+\Z"
)
_OPEN_ENDED = re.compile(r"(?:[-+*/=^,;:(\[{\\，：、…?？]|\.\.|\b(?:and|or))\Z")
_WORD = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{2,}|[\u3400-\u9fff]")
# GSM8K's notes for a calculator, and bold type.
_NOT_READ = re.compile(r"<<[^<>]{0,80}>>|(?<![\d)])\*\*|\*\*(?![\d(])")
_SYMBOLS = r"(?:\\[A-Za-z]++|\\.|[A-Za-z0-9０-９$€£¥√π°%²³{}^_()\[\]/*×÷·+−-]|(?<=\d)[.,:](?=\d)|\.(?=\d))++"
_OPERATOR = r" ?(?:[-+*/×÷·^<>≤≥]|\\(?:times|cdot|div)\b) ?"
# In "is -5" nothing is taken from the word.
_WORD_BEFORE_SIGN = r"[A-Za-z]{2,}+(?= [-+]\S)"
_VALUE = re.compile(
    rf"(?P<maths>{MATHS})|{_WORD_BEFORE_SIGN}|{_SYMBOLS}(?:(?:{_OPERATOR}|(?<=\d) (?=\d)){_SYMBOLS})*+", re.DOTALL
)
# Mathematics in running text, with its equations whole.
FORMULA = re.compile(rf"{MATHS}|{_SYMBOLS}(?:(?:{_OPERATOR}| ?= ?| (?=\()(?<=\) )){_SYMBOLS})*+", re.DOTALL)
_IS_VALUE = re.compile(r"[\d\\√π]")
# These numbers count the text's own parts.
_COUNTER = re.compile(r"(?:\b(?:step|case|part|figure|equation|problem|question|method) #?|第)\Z", re.IGNORECASE)
_LISTED = re.compile(r"(?<![^\n])[ \t*#]*+\d{1,2}[.)](?= ++\S| *+\Z)")
_BETWEEN_GUESSES = re.compile(r"[ ,;，、]*+|[\s,]*+and\s++|[^\n=]{0,30}?(?:\bor\b|或)[^\n.]{0,30}|和", re.IGNORECASE)
_BETWEEN_LINES = re.compile(r"[\s,;.*•-]*+")
_DENIED = re.compile(
    rf"(?:(?:not|n't|never|than|root of)(?: be| equal| equal to)? |{DOUBTED_VALUE} |不是|不等于|大于|小于|根号)\Z"
)
_NAME = re.compile(r"\A(?:[^\W\d]++ ?){1,2}=")
# A field of a JSON object that is not its `answer`, such as a confidence.
_IN_FIELD = re.compile(rf"(?:^|[{{,])[ \t]*+{KEY}[^\n]*+\Z", re.MULTILINE)
_NEXT_WORDS = re.compile(r"(?: ?(?:[A-Za-z]{2,}+|[\u3400-\u9fff]|%)){0,4}")


class _Value(NamedTuple):
    start: int
    end: int
    text: str


def last_value(text: str) -> str:
    """The last value of a finished sentence, or a last line with no prose. It is empty if the text breaks off.

    Values that are listed together all count, so that a list of guesses equals none of them.
    """
    tail = _NOT_READ.sub("", blank_calls(text).rstrip()[-_TAIL_CHARS:]).strip()
    line = tail.rpartition("\n")[2]
    values = list(_values(tail))
    is_prose = _is_prose(line) and not (values and line.strip() == values[-1].text)
    if tail == line and not (is_prose and re.search(r"\d|\$", line)):
        return "" if _OPEN_ENDED.search(tail) else tail
    if not values or not (_FINISHED.search(tail) if is_prose else _is_whole(line)):
        return ""
    first = len(values) - 1
    while first and _are_listed(tail, values[first - 1], values[first]):
        first -= 1
    if _DENIED.search(before := tail[: values[first].start][-60:]) or _IN_FIELD.search(tail, 0, values[-1].start):
        return ""
    words = _NEXT_WORDS.match(tail, values[-1].end)
    return (
        "-" * before.endswith(("negative ", "minus ", "负"))
        + ", ".join(value.text for value in values[first:])
        + changes_value(words[0] if words else "")
    )


def _values(text: str) -> Iterator[_Value]:
    counters = {match.end() for match in _LISTED.finditer(text)} if "\n" in text or " " in text else set()
    for match in _VALUE.finditer(text):
        is_counter = counters & {match.end(), match.end() + 1} or _COUNTER.search(text[: match.start()][-12:])
        if not is_counter and (_IS_VALUE.search(match[0]) or (match["maths"] and len(match[0].strip("$ ")) > 1)):
            yield _Value(match.start(), match.end(), _balanced(match[0]))


def _balanced(value: str) -> str:
    """Without the brackets of the sentence around it."""
    if value.count(")") + value.count("]") == value.count("(") + value.count("["):
        return value
    return value.lstrip("(").rstrip(")")


def _is_prose(line: str) -> bool:
    """A value may have a name before it and a unit after it, as in "Total = 18 red apples"."""
    first = _IS_VALUE.search(value := _NAME.sub("", line))
    return len(_WORD.findall(value)) > _UNIT_WORDS or bool(_WORD.search(value[: first.start() if first else None]))


def _are_listed(text: str, one: _Value, following: _Value) -> bool:
    gap = text[one.end : following.start]
    stands_alone = (
        not _WORD.search(re.split(r"[.:\n]", text[: one.start])[-1]) and text[: one.start].rstrip()[-1:] != "="
    )
    return bool(_BETWEEN_GUESSES.fullmatch(gap) or (stands_alone and _BETWEEN_LINES.fullmatch(gap)))


def _is_whole(line: str) -> bool:
    return not (_OPEN_ENDED.search(line.rstrip("* ")) or _LISTED.fullmatch(line) or line.strip() in ("\\[", "#"))
