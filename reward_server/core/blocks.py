"""The answer block in a response."""

import functools
import re
from dataclasses import dataclass

from reward_server.core.calls import blank_calls, is_call_tag
from reward_server.core.profile import Gate
from reward_server.core.thinking import THINK, THINKING_FORMS, Thinking, ThinkingForm, blank_code
from reward_server.core.turns import first_result_at, split_turns

NO_OPENING, NO_CLOSING = "no_result_open", "no_result_close"
GATE_REASONS = (NO_OPENING, NO_CLOSING, "unclosed_think", "multiple_blocks", "trailing_text")

_TAG_FLAGS = re.IGNORECASE | re.ASCII | re.DOTALL
_THINK_TAG = re.compile("<(/?)think>", _TAG_FLAGS)
_THINK_CLOSE = re.compile("</think>", _TAG_FLAGS)

# A reason for a result, and the same in words.
Breach = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Block:
    """The answer block or, where `missing` says that there is none, the response without its thinking."""

    text: str
    missing: Breach | None = None
    unclosed_think: bool = False
    follows_another: bool = False
    trailing_chars: int = 0
    last_turn: str = ""

    def breach(self, gate: Gate, tag: str) -> Breach | None:
        """The optional gate rule that the text around the answer breaks."""
        if gate.unclosed_think and self.unclosed_think:
            return "unclosed_think", "A <Think> tag is never closed."
        if gate.multiple_blocks and self.follows_another:
            return "multiple_blocks", f"There is more than one <{tag}> block."
        if gate.max_trailing_chars is not None and self.trailing_chars > gate.max_trailing_chars:
            return "trailing_text", f"More than {gate.max_trailing_chars} characters follow </{tag}>."
        return None


def find_block(response: str, tag: str, thinking: Thinking = Thinking.UNKNOWN, is_strict: bool = False) -> Block:
    """The answer in a response: the block in `tag`, or with no tag all the policy's own words.

    With `is_strict`, a block in a call, or in a thought that never ends, is no answer, and a <Think> in code is code.
    """
    if not tag:
        said = split_turns(response, thinking)
        return Block(said.own_words, unclosed_think=said.cut_off, last_turn=said.last_turn)
    opening, closing, to_last_opening, to_last_closing = _tag_patterns(tag)
    # A made-up result inside the block would keep a part of the answer from the judge and from the length penalty.
    is_inside = (result := first_result_at(response)) is not None and bool(opening.search(response, 0, result))
    said = split_turns(response, thinking, thinking_form_of(tag) or THINK, needs_call=is_inside)
    words = said.own_words
    visible, unclosed = (words, "") if thinking == Thinking.NONE else _split_think_tags(words, is_strict)
    is_unclosed = said.cut_off or bool(unclosed)
    whole = visible + unclosed
    rest = visible if is_strict else whole
    outside = blank_calls(rest) if is_strict and not is_call_tag(tag) else rest
    last_closing = to_last_closing.match(rest)
    start = last_closing and to_last_opening.match(outside, 0, last_closing.end())
    # A block may hold a call, which then seems to run on over its closing tag.
    end = start and (closing.search(outside, start.end()) or closing.search(rest, start.end()))
    if not start or not end:
        if opening.search(visible):
            return Block(visible.strip(), (NO_CLOSING, f"No </{tag}> tag follows <{tag}>."), is_unclosed)
        return Block(visible.strip(), (NO_OPENING, f"There is no <{tag}> tag outside the thinking."), is_unclosed)
    first = opening.search(outside) or start
    return Block(
        whole[start.end() : end.start()].strip(),
        unclosed_think=is_unclosed,
        follows_another=bool(closing.search(outside, first.end(), start.start(1))),
        trailing_chars=len(whole[end.end() :].strip()),
    )


@functools.cache
def thinking_form_of(tag: str) -> ThinkingForm | None:
    """The form of thinking that has this tag. As an answer tag it is the answer's."""
    return next((form for form in THINKING_FORMS if form.opening == f"<{tag.lower()}>"), None)


def _split_think_tags(text: str, skips_code: bool) -> tuple[str, str]:
    """Around a tagged answer <Think> counts anywhere. Gives the text up to an unclosed one, and from it on."""
    kept: list[str] = []
    position, searched = 0, blank_code(text) if skips_code else text
    while tag := _THINK_TAG.search(searched, position):
        if tag[1]:
            kept.clear()
            position = tag.end()
            continue
        kept.append(text[position : tag.start()])
        close = _THINK_CLOSE.search(searched, tag.end())
        if not close:
            return "".join(kept), text[tag.start() :]
        position = close.end()
    return "".join(kept) + text[position:], ""


@functools.cache
def _tag_patterns(tag: str) -> tuple[re.Pattern[str], ...]:
    opening, closing = re.escape(f"<{tag}>"), re.escape(f"</{tag}>")
    return tuple(re.compile(p, _TAG_FLAGS) for p in (opening, closing, f".*({opening})", f".*{closing}"))
