"""The marks that models put around their thinking, and where a turn's thinking ends."""

import functools
import re
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from reward_server.core.scanning import Scanner
from reward_server.core.tokens import CONTROL_TOKEN
from reward_server.core.turn_formats import BARE_ANALYSIS, RESULT_TAGS


class Thinking(Enum):
    """What is known of a response's thinking before it is read."""

    UNKNOWN = auto()
    # The prompt ends by opening it, or is known not to.
    OPENED = auto()
    NOT_OPENED = auto()
    # Nobody gains by hiding text, so any closing mark shows that it was opened.
    TRUSTED = auto()
    # The model does not think.
    NONE = auto()

    @classmethod
    def of(cls, opened: bool | None) -> "Thinking":
        return cls.UNKNOWN if opened is None else cls.OPENED if opened else cls.NOT_OPENED


class Closes(Enum):
    """What a closing mark needs before it, to end the thinking."""

    # A template may have held the opening mark.
    ALONE = auto()
    # It is plain words that any model can write to hide text, so the prompt must be known to have opened it.
    IF_OPENED = auto()
    # It also ends other things.
    IN_PAIRS = auto()


class ThinkingForm(NamedTuple):
    """A model's marks around its thinking, as patterns."""

    opening: str
    closing: str
    closes: Closes = Closes.ALONE


def _marks(opening: str, closing: str, closes: Closes = Closes.ALONE) -> ThinkingForm:
    return ThinkingForm(re.escape(opening), re.escape(closing), closes)


_FINAL_CHANNEL = r"<\|channel\|>final<\|message\|>"
THINK = _marks("<think>", "</think>")
THINKING_FORMS = (
    THINK,
    *(_marks(f"<{tag}>", f"</{tag}>") for tag in ("thinking", "thought", "seed:think", "mm:think", "longcat_think")),
    _marks("<think:opensource>", "</think:opensource>"),  # Hunyuan
    _marks("[THINK]", "[/THINK]"),  # Mistral
    _marks("◁think▷", "◁/think▷"),  # Kimi-VL
    _marks("<|open|>think<|sep|>", "<|close|>think<|sep|>"),  # Kimi K3
    _marks("<|channel>thought", "<channel|>"),  # Gemma
    _marks("<|START_THINKING|>", "<|END_THINKING|>"),  # Cohere
    _marks("<|begin_of_thought|>", "<|end_of_thought|>"),  # OpenThinker
    _marks("<|inner_prefix|>", "<|inner_suffix|>"),  # Apertus
    _marks("<|think|>", "<|end|>", Closes.IN_PAIRS),  # Solar
    _marks("<|content_thinking|>", "<|end_message|>", Closes.IN_PAIRS),  # Inkling
    _marks("Here is my thought process:", "Here is my response:", Closes.IN_PAIRS),  # Granite
    _marks("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]", Closes.IF_OPENED),  # Apriel
    # gpt-oss. A message on this channel that is addressed to a tool is a call, and no thinking.
    ThinkingForm(
        r"(?:<\|channel\|>)?analysis<\|message\|>", rf"<\|end\|>|<\|call\|>|{_FINAL_CHANNEL}", Closes.IN_PAIRS
    ),
    ThinkingForm(BARE_ANALYSIS, rf"(?-i:assistantfinal)|{_FINAL_CHANNEL}", Closes.IF_OPENED),
    ThinkingForm(r"(?-i:to=self)", r"<\|eom\|>|(?=assistant to=)", Closes.IN_PAIRS),  # Muse
)

_FLAGS = re.IGNORECASE | re.ASCII
_HEADER = (
    r"<\|start\|>assistant(?: to=user)?|(?:assistant )?to=user|<\|channel\|>(?:final|commentary(?=<\|message))"
    r"|(?:<\|im_start\|>|<\|start_header_id\|>)assistant|(?:<start_of_turn>|<\|turn>)model"
)
_OPENINGS = "|".join(f"({form.opening})" for form in THINKING_FORMS)
_ANY_OPENING = "|".join(form.opening for form in THINKING_FORMS)
_MEANINGFUL = "|".join([_ANY_OPENING, *map(re.escape, RESULT_TAGS)])
_START = re.compile(rf"(?:\s++|\ufeff|(?!{_MEANINGFUL})(?:{_HEADER}|{CONTROL_TOKEN}))*+(?:{_OPENINGS})?", _FLAGS)
_CLOSINGS = {form: re.compile(form.closing, _FLAGS) for form in THINKING_FORMS}


def _closing_of(*kinds: Closes) -> Scanner:
    """Its pattern has a group for each of THINKING_FORMS."""
    groups = (f"({form.closing})" if form.closes in kinds else "((?!))" for form in THINKING_FORMS)
    bare = ["assistantfinal"] if Closes.IF_OPENED in kinds else []
    return Scanner(re.compile("|".join(groups), _FLAGS), [r"<[^\s\d]", r"\[[/a-zA-Z]", "◁", *bare])


_LONE_CLOSING, _ANY_CLOSING = _closing_of(Closes.ALONE), _closing_of(Closes.ALONE, Closes.IF_OPENED)
_ENDS_OPEN = re.compile(rf"(?:{_ANY_OPENING})\s*\Z", _FLAGS)
_ENDS_TEMPLATED = re.compile(rf"(?:{_HEADER}|{CONTROL_TOKEN}|{_ANY_CLOSING.regex.pattern})\s*\Z", _FLAGS)
_TAG_NAMED = re.compile(
    "|".join(f"{one.opening}|{one.closing}" for one in THINKING_FORMS if one.closes == Closes.ALONE), _FLAGS
)
_FENCE = re.compile(r"```++(\w?)")
_TAIL_CHARS = 120


def opens_thinking(prompt: str) -> bool | None:
    """Whether a prompt ends by opening the thinking. None if it shows no template, as one may be added later."""
    return _opens_thinking(prompt.rstrip()[-_TAIL_CHARS:])


@functools.lru_cache(1024)
def _opens_thinking(tail: str) -> bool | None:
    if _ENDS_OPEN.search(tail):
        return True
    return False if _ENDS_TEMPLATED.search(tail) else None


def opens_thought(turn: str) -> bool:
    """Whether a turn starts with an opening mark."""
    return bool((lead := _START.match(turn)) and lead.lastindex)


def closes_unopened(response: str) -> bool:
    """Whether a response closes a thought that it never opened, which suggests that the chat template did."""
    lead = _START.match(response)
    closing = None if not lead or lead.lastindex else _ANY_CLOSING.search(response)
    return bool(closing and not _is_mentioned(closing, 0))


def end_of_thinking(
    text: str, thinking: Thinking = Thinking.UNKNOWN, start: int = 0, skip: ThinkingForm | None = None
) -> int | None:
    """Where the answer begins in a turn that starts at `start`, or None if its thinking never ends.

    The form `skip` is left to the caller.
    """
    position = start
    while thinking != Thinking.NONE and (lead := _START.match(text, position)):
        is_open = thinking == Thinking.OPENED
        if lead.lastindex:
            if (form := THINKING_FORMS[lead.lastindex - 1]) is skip and not is_open:
                return position
            closing = _CLOSINGS[form].search(text, lead.end())
        elif thinking == Thinking.NOT_OPENED:
            return lead.end()
        else:
            closing = (_LONE_CLOSING if thinking == Thinking.UNKNOWN else _ANY_CLOSING).search(text, lead.end())
            if not is_open and (not closing or _form_of(closing) is skip or _is_mentioned(closing, lead.end())):
                return lead.end()
        if not closing:
            return None
        position, thinking = closing.end(), Thinking.NOT_OPENED
    return position


def named_mark(text: str) -> str | None:
    """The first tag of thinking that a text names."""
    found = _TAG_NAMED.search(text)
    return found[0] if found else None


def after_empty_thought(text: str) -> str:
    """A template that turns thinking off starts a turn with the closing mark alone."""
    closing = _LONE_CLOSING.regex.match(text := text.lstrip())
    return text[closing.end() :] if closing else text


def blank_code(text: str) -> str:
    """The text with spaces in place of its fenced blocks. If its fences do not pair up, it is left as it is."""
    fences = list(_FENCE.finditer(text))
    if len(fences) % 2 or any(closing[1] for closing in fences[1::2]):
        return text
    places = pairwise([0, *(fence.start() for fence in fences), len(text)])
    return "".join(" " * (end - start) if n % 2 else text[start:end] for n, (start, end) in enumerate(places))


def _form_of(closing: re.Match[str]) -> ThinkingForm:
    return THINKING_FORMS[(closing.lastindex or 1) - 1]


def _is_mentioned(closing: re.Match[str], start: int) -> bool:
    """Whether it is in a code block, or its opening mark stands in the middle of the text between `start` and it."""
    if blank_code(closing.string)[closing.start()] == " ":
        return True
    form = _form_of(closing)
    return form.opening != BARE_ANALYSIS and bool(
        re.compile(form.opening, _FLAGS).search(closing.string, start, closing.start())
    )
