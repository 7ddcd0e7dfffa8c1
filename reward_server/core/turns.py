"""A flat response as turns, without thinking or control tokens. Every scan is linear, as policies emit megabytes."""

import re
from typing import NamedTuple

from reward_server.core import turn_formats as formats
from reward_server.core.calls import Calls
from reward_server.core.roles import RESULT, TAIL_CHARS, by_role, may_have_marks
from reward_server.core.thinking import Thinking, ThinkingForm, after_empty_thought, end_of_thinking, opens_thought
from reward_server.core.tokens import CONTROL_TOKEN, clean
from reward_server.core.types import ASSISTANT, TOOL, Message

_CALL = re.compile("|".join(map(re.escape, formats.CALL_TAGS)))
_GAP = rf"(?:\s++|{CONTROL_TOKEN})*+\Z"
_ENDS_WITH_CALL = re.compile(rf"(?:{formats.CALL_END}|{CONTROL_TOKEN}){_GAP}")
_NEEDS = {mark: re.compile(f"(?:{tags.after}){_GAP}") for mark, tags in formats.RESULT_TAGS.items() if tags.after}
_HEADER_BEFORE_RESULT = re.compile(rf"(?:\n|{CONTROL_TOKEN})(?:user|tool|ipython|observation)\s*\Z", re.IGNORECASE)
_HEADER_AFTER_RESULT = re.compile(rf"(?:\s++|{CONTROL_TOKEN})*+(?:assistant|model)(?=\n|<)", re.IGNORECASE)


class SplitResponse(NamedTuple):
    """A response as the messages of the policy, its tools and its user. `cut_off` says that it ends in its thinking.

    With `has_call_in_thinking`, a call among the policy's turns stood in its thinking, and a tool may have run it.
    """

    turns: list[Message]
    cut_off: bool
    has_call_in_thinking: bool = False

    @property
    def own_words(self) -> str:
        """All that the policy wrote for others to read."""
        return "\n".join(turn.text for turn in self.turns if turn.role == ASSISTANT)

    @property
    def last_turn(self) -> str:
        """The policy's last words. A turn that ends inside its thinking has none."""
        own = (turn.text for turn in reversed(self.turns) if turn.role == ASSISTANT)
        return "" if self.cut_off else next(own, "")


def first_result_at(text: str) -> int | None:
    """Where the first tag of a tool's result stands."""
    return mark.start() if (mark := _first_result(text)) else None


def has_turn_marks(text: str) -> bool:
    """Whether flat text could be read as holding words that are not the policy's."""
    return bool(_first_result(text)) or len(by_role(text)) > 1


def split_turns(
    response: str, thinking: Thinking = Thinking.UNKNOWN, skip: ThinkingForm | None = None, needs_call: bool = False
) -> SplitResponse:
    """Thinking counts as such only at the start of a turn, so a later mark neither hides text nor cuts it off.

    With `needs_call`, what looks like a tool's result is the policy's own writing unless it follows a call.
    """
    turns: list[Message] = []
    cut_off, has_call_in_thinking, pieces = False, False, by_role(response)
    # One template's headers are made up then, and nothing tells which.
    is_mixed = len({piece.template for piece in pieces} - {""}) > 1
    for index, (role, text, _) in enumerate(pieces):
        if role != ASSISTANT:
            turns += _from_others(role, text)
        elif index == 0 or text.strip():
            next_role, next_text, _ = pieces[index + 1] if index + 1 < len(pieces) else ("", "", "")
            is_answered = _is_result(next_role, next_text)
            text = after_empty_thought(text) if index else text
            # Once the policy has spoken, only another's turn lets it think again.
            is_made_up = bool(turns) and (is_mixed or turns[-1].role == ASSISTANT) and opens_thought(text)
            own, cut_off, has_one = _from_policy(
                text, Thinking.NONE if is_made_up else thinking, skip, is_answered, needs_call
            )
            # A tool answered, so there was a call. If it cannot be found, it is somewhere in the thinking.
            is_hidden = is_answered and not own and bool(clean(text))
            turns += [Message(ASSISTANT, clean(text))] if is_hidden else own
            has_call_in_thinking |= has_one or is_hidden
        thinking = _later(thinking)
    return SplitResponse(turns, cut_off, has_call_in_thinking)


def with_calls_in_thinking(
    text: str, start: int | None, next_turn: Message | None = None
) -> tuple[list[str], int | None]:
    """The calls in a message's thinking, which ends at `start`, and where the answer then starts."""
    return Calls(text).in_thinking(0, start, bool(next_turn and _is_result(next_turn.role, next_turn.text)))


def _is_result(role: str, text: str) -> bool:
    return role == TOOL or bool(RESULT.match(text.lstrip()))


def _first_result(text: str) -> re.Match[str] | None:
    return RESULT.search(text) if may_have_marks(text) else None


def _later(thinking: Thinking) -> Thinking:
    """A later turn's template is in the text itself."""
    return thinking if thinking == Thinking.NONE else Thinking.NOT_OPENED


def _from_others(role: str, text: str) -> list[Message]:
    """Some templates put tools' results in a user's turn, each in its tags."""
    results, position = [], 0
    while mark := RESULT.search(text, position):
        if mark[0] in _NEEDS or clean(text[position : mark.start()]):
            break
        closing = formats.RESULT_TAGS[mark[0]].closing
        end = found if (found := text.find(closing, mark.end())) >= 0 else len(text)
        results.append(Message(TOOL, text[mark.end() : end].strip()))
        position = end + len(closing)
    rest = clean(text[position:])
    return [*results, Message(role, rest)] if rest or (role == TOOL and not results) else results


def _from_policy(
    text: str, thinking: Thinking, skip: ThinkingForm | None, is_answered: bool, needs_call: bool
) -> SplitResponse:
    """The text under one of the policy's headers, in which tags may mark tools' results."""
    turns: list[Message] = []
    never_closed: set[str] = set()
    # A template marks its results in one way, so any in a turn that a tool goes on to answer is made up.
    all_calls, may_have_run = Calls(text), is_answered or may_have_marks(text)
    first_result, later = RESULT.search(text) if may_have_run and not is_answered else None, _later(thinking)
    turn, has_call_in_thinking = _Turn("", next_start=0), False
    while (position := turn.next_start) is not None:
        start = None
        if first_result and thinking == Thinking.UNKNOWN and _CALL.search(text, 0, first_result.start()):
            # A closing mark in or after a tool's result says nothing of the first turn.
            start = end_of_thinking(text[: first_result.start()], thinking, position, skip)
        if start is None:
            start = end_of_thinking(text, thinking, position, skip)
        if may_have_run and start != position:
            calls, start = all_calls.in_thinking(position, start, is_answered)
            turns += (Message(ASSISTANT, call) for call in calls)
            has_call_in_thinking |= bool(calls)
        if start is None:
            return SplitResponse(turns, True, has_call_in_thinking)
        turn = (
            _turn_at(text, position, start, all_calls, never_closed, needs_call, turn.has_call)
            if first_result
            else _Turn(clean(text[start:]))
        )
        words = clean(after_empty_thought(turn.words)) if position and thinking != Thinking.NONE else turn.words
        turns += [Message(ASSISTANT, words)] if words else []
        turns += [] if turn.result is None else [Message(TOOL, turn.result)]
        # A result with no call may be made up, and must not let the policy start a thought in the middle of its answer.
        thinking = later if turn.has_call else Thinking.NONE
    return SplitResponse(turns, False, has_call_in_thinking)


class _Turn(NamedTuple):
    """The policy's words, the tool's result that follows them if one does, and where the next turn starts."""

    words: str
    result: str | None = None
    next_start: int | None = None
    has_call: bool = False


def _turn_at(
    text: str, turn_start: int, start: int, calls: Calls, never_closed: set[str], needs_call: bool, follows_call: bool
) -> _Turn:
    for mark in RESULT.finditer(text, start):
        if calls.hold(mark.start(), turn_start):
            continue
        closing = formats.RESULT_TAGS[mark[0]].closing
        tail = text[max(0, mark.start() - TAIL_CHARS) : mark.start()]
        header = _HEADER_BEFORE_RESULT.search(tail, max(0, len(tail) - (mark.start() - start)))
        has_call = bool(header or _NEEDS.get(mark[0], _ENDS_WITH_CALL).search(tail))
        # Several results may answer one turn's calls.
        has_call |= follows_call and not text[start : min(mark.start(), start + TAIL_CHARS)].strip()
        if not has_call and (needs_call or mark[0] in _NEEDS):
            continue
        if (end := -1 if closing in never_closed else text.find(closing, mark.end())) < 0:
            never_closed.add(closing)
            # A length limit may cut a result off. Without a role or a call before it, the mark is only mentioned.
            if not has_call:
                continue
        words = clean(text[start : mark.start() - (len(header[0]) if header else 0)])
        if end < 0:
            return _Turn(words, text[mark.end() :].strip())
        after = _HEADER_AFTER_RESULT.match(text, end + len(closing))
        return _Turn(words, text[mark.end() : end].strip(), after.end() if after else end + len(closing), has_call)
    return _Turn(clean(text[start:]))
