"""Where the calls to tools stand in flat text. A trainer runs them whatever marks they hold, or stand between."""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from reward_server.core import turn_formats as formats
from reward_server.core.scanning import Scanner
from reward_server.core.tokens import CONTROL_TOKEN, clean

_CLOSINGS = formats.CALL_TAGS | formats.OPAQUE_CALL_TAGS | formats.CODE_TAGS
_OPENING = Scanner.of(map(re.escape, _CLOSINGS))
_UNTAGGED = Scanner.of(formats.UNTAGGED_CALLS)
_ANY_CALL = Scanner.of([*map(re.escape, _CLOSINGS), *formats.UNTAGGED_CALLS])
_REST_OF_CALL = re.compile(r'[^\n]*+(?:\n(?:```json|[ \t]*+["{}\[\]])[^\n]*+)*+')
# A string among arguments, up to its last quote. Its neighbours tell it, so an earlier stray quote shifts nothing.
_STRING = re.compile(r'"(?<=[{,:\[=(\s]")(?:[^"\\\n]|\\.)*+(?="\s*+[:,}\])])')
_ENDS_LINE = re.compile(r'[^"\n]{0,80}+(?:\n|\Z)')
_AFTER_STRING = re.compile(r'"[\s}\])]*+')
_ANSWER = "|".join([*formats.HEADERS, *map(re.escape, [*formats.RESULT_TAGS, *formats.BARE_WORDS])])
_IS_ANSWERED = re.compile(rf"(?:\s++|</code>|{CONTROL_TOKEN}){{0,8}}?(?:{_ANSWER})")


class Span(NamedTuple):
    """A call's place, with its tags. `closing` is where the closing tag starts, or else the end."""

    start: int
    closing: int
    end: int
    is_code: bool = False


class Calls:
    """The calls in one text. The time is linear if it is asked about places in their order."""

    def __init__(self, text: str) -> None:
        self._text, self._closings = text, dict[str, tuple[int, int]]()
        self._scanned_to = self._open_to = 0
        self._answered = dict[int, bool]()

    def in_thinking(self, turn_start: int, answer_start: int | None, is_answered: bool) -> tuple[list[str], int | None]:
        """Those in a turn's thinking, and where its answer then starts: a closing mark in a call ends nothing.

        `is_answered` says that a tool's turn follows the text.
        """
        end = len(self._text) if answer_start is None else answer_start
        # The control tokens that lead into the answer may open its first call.
        thought_end = turn_start + len(clean("." + self._text[turn_start:end].replace("\r", " "))) - 1
        tagged = self.tagged(turn_start, thought_end)
        spans = [span for span in tagged if not span.is_code or self._may_have_run(is_answered, span.end > end)]
        # Beside calls of a plainer form, JSON or code in a thought is a draft.
        if _UNTAGGED.search(self._text, turn_start, thought_end) and not self._has_tags:
            spans += self.untagged(turn_start, thought_end)
        is_covered = any(span.end >= thought_end and not self.is_in_string(span.start) for span in spans)
        if answer_start and not is_covered and self.is_in_string(thought_end - 1):
            # The thought ends in the arguments of a call whose form is unknown, so its start is too.
            tail = _AFTER_STRING.match(self._text, self._string_ends[bisect(self._string_ends, thought_end - 1)])
            assert tail
            spans.append(Span(turn_start, tail.end(), tail.end()))
        places = _merged(spans)
        answer_start = answer_start and max([answer_start, *(stop for _, stop in places)])
        return [self._text[start:stop] for start, stop in places], answer_start

    def tagged(self, start: int, end: int) -> Iterator[Span]:
        """Those that open in this range and are closed anywhere. They may overlap."""
        for opening in _OPENING.finditer(self._text, start, end):
            if (found := self._find(closing := _CLOSINGS[opening[0]], opening.end())) >= 0:
                yield Span(opening.start(), found, found + len(closing), opening[0] in formats.CODE_TAGS)

    def untagged(self, start: int, end: int) -> Iterator[Span]:
        """Those with no closing tag that start in this range."""
        opening = _UNTAGGED.search(self._text, start, end)
        while opening:
            rest = _REST_OF_CALL.match(self._text, opening.end())
            assert rest
            yield Span(opening.start(), rest.end(), rest.end())
            opening = _UNTAGGED.regex.search(self._text, rest.end(), end)

    def hold(self, position: int, turn_start: int) -> bool:
        """Whether a place is in a string, or in a call that the turn at `turn_start` has opened."""
        if turn_start > self._scanned_to:
            self._scanned_to, self._open_to = turn_start, 0
        for span in self.tagged(self._scanned_to, position):
            if span.closing > self._open_to and (not span.is_code or self._has_result(span)):
                self._open_to = span.closing
        self._scanned_to = max(self._scanned_to, position)
        return position < self._open_to or self.is_in_string(position)

    def _has_result(self, span: Span) -> bool:
        """Whether a result or another turn comes right after it."""
        if span.end not in self._answered:
            self._answered[span.end] = bool(_IS_ANSWERED.match(self._text, span.end))
        return self._answered[span.end]

    def is_in_string(self, position: int) -> bool:
        """Whether a place is in a string among arguments."""
        # Most marks end their line, which spares the search for strings.
        return not _ENDS_LINE.match(self._text, position) and bool(bisect(self._string_ends, position) % 2)

    def _may_have_run(self, is_answered: bool, holds_closing_mark: bool) -> bool:
        """Whether code in a thought is a call."""
        return self._has_run_code or (
            is_answered and (holds_closing_mark or not (self._has_tags or self._has_untagged))
        )

    @cached_property
    def _has_tags(self) -> bool:
        return not all(span.is_code or self.is_in_string(span.start) for span in self.tagged(0, len(self._text)))

    @cached_property
    def _has_untagged(self) -> bool:
        return bool(_UNTAGGED.search(self._text))

    @cached_property
    def _has_run_code(self) -> bool:
        return any(span.is_code and self._has_result(span) for span in self.tagged(0, len(self._text)))

    @cached_property
    def _string_ends(self) -> list[int]:
        return [end for string in _STRING.finditer(self._text) for end in string.span()]

    def _find(self, closing: str, start: int) -> int:
        """A closing tag in a string counts only if it is the last."""
        since, found = self._closings.get(closing, (start + 1, -1))
        if start < since or 0 <= found < start:
            found = self._text.find(closing, start)
            while found >= 0 and self.is_in_string(found) and (later := self._text.find(closing, found + 1)) >= 0:
                found = later
            self._closings[closing] = start, found
        return found


def is_call_tag(tag: str) -> bool:
    """Whether calls or code stand in a tag of this name."""
    return f"<{tag.lower()}>" in _CLOSINGS


def blank_calls(text: str) -> str:
    """The text with spaces in place of its calls and its code, which speak to a tool and give no answer."""
    if not _ANY_CALL.search(text):
        return text
    # Inside tags, what looks like an untagged call must not run on past them.
    text = _blanked(text, Calls(text).tagged(0, len(text)))
    return _blanked(text, Calls(text).untagged(0, len(text)))


def _blanked(text: str, spans: Iterable[Span]) -> str:
    kept, position = list[str](), 0
    for start, end in _merged(spans):
        kept += text[position:start], " " * (end - start)
        position = end
    return "".join(kept) + text[position:]


def _merged(spans: Iterable[Span]) -> list[tuple[int, int]]:
    places: list[tuple[int, int]] = []
    for span in sorted(spans):
        if places and span.start < places[-1][1]:
            places[-1] = places[-1][0], max(places[-1][1], span.end)
        else:
            places.append((span.start, span.end))
    return places
