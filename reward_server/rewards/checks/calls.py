"""The tool calls in a response: those of its messages, and those that chat templates write as flat text."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from reward_server.core.blocks import NO_OPENING
from reward_server.core.kind import OK, Answer
from reward_server.core.messages import ARGUMENT_KEYS
from reward_server.core.thinking import Thinking
from reward_server.core.turn_formats import CALL_TAGS
from reward_server.core.turns import split_turns
from reward_server.core.types import ASSISTANT, Message, Rollout
from reward_server.rewards.checks.content import unwrapped
from reward_server.rewards.checks.literals import STRING, python_as_json, strict_json, unfenced

MAX_CALLS = 64
MAX_CALL_CHARS = 200_000

_TAGS = CALL_TAGS | {"<TOOLCALL>": "</TOOLCALL>", "<|tool_call>": "<tool_call|>"}
# These look like control tokens, which are dropped at the ends of a turn.
_PLAIN_TAGS = {
    tag: plain
    for pair in (*CALL_TAGS.items(), ("<|tool_call_start|>", "<|tool_call_end|>"))
    for tag, plain in zip(pair, ("<tool_call>", "</tool_call>"), strict=True)
    if pair[0][1] in "|｜"
}
_BARRED_TAG = re.compile("|".join(map(re.escape, _PLAIN_TAGS)))
# On a line of its own, a value such as "environment" would pass for the header of a tool's turn.
_ONE_WORD_VALUE = re.compile(r"(<parameter=[^<>]++>)\n(\w++)\n(?=</parameter>)")
_NAME = r"[\w.-]{1,128}+"
_START = re.compile(
    rf"(?P<tag>{'|'.join(map(re.escape, _TAGS))})"
    rf"|to=functions\.(?P<channel>{_NAME})[^{{\n]{{0,80}}+"  # gpt-oss
    rf"|\[TOOL_CALLS\](?:(?P<mistral>{_NAME})(?:\[CALL_ID\]\w++)?\[ARGS\])?"
    rf"|^Action: ?(?P<react>{_NAME})\nAction Input:",
    re.MULTILINE,
)
_JSON_END = re.compile(r'"(?:[^"\\]|\\.)*+"?|([\[{])|([\]}])', re.DOTALL)
_NAME_THEN_JSON = re.compile(
    rf"functions\.({_NAME}):\d++\s*+<\|tool_call_argument_begin\|>"  # Kimi K2
    rf"|function<｜tool▁sep｜>({_NAME})\n|({_NAME})<｜tool▁sep｜>"  # DeepSeek V3 and V3.1
)
# The start of a call, one of its arguments, and its end. A value is text unless the tool's schema says otherwise.
_XML_FORMS = [
    [re.compile(rf"\s*+{pattern}", re.DOTALL) for pattern in form]
    for form in (
        # Qwen3-Coder, Nemotron 3, Seed
        (rf"<function=({_NAME})>", r"<parameter=(?P<key>[^<>]++)>\n?(?P<text>.*?)\n?</parameter>", "</function>"),
        # MiniMax M2, DeepSeek V3.2
        (
            rf'<(?:｜DSML｜)?invoke name="({_NAME})">',
            r'<(?:｜DSML｜)?parameter name="(?P<key>[^"]++)"(?: string="(?P<is_text>true|false)")?>(?P<text>.*?)'
            r"</(?:｜DSML｜)?parameter>",
            "</(?:｜DSML｜)?invoke>",
        ),
        # GLM
        (
            rf"({_NAME})(?=\s*+(?:<arg_key>|\Z))",
            r"<arg_key>(?P<key>[^<>]++)</arg_key>\s*+<arg_value>(?P<text>.*?)</arg_value>",
            r"\Z",
        ),
    )
]
_PYTHON_CALL = re.compile(rf"({STRING})|(?<![\w.-])({_NAME})\s*+([(=])|\)(\s*+,?\s*+(?=\w))?", re.DOTALL)
_BARE_CALL = re.compile(r'\[?\s*+\{\s*+(?:"type":\s*+"function",\s*+)?"name":\s*+"[^"]*+",\s*+"(arguments|parameters)"')


class Untyped(str):
    """An argument in a form that writes the text "2" and the number 2 alike."""

    def __repr__(self) -> str:
        return f"Untyped({str(self)!r})"

    @cached_property
    def as_data(self) -> Any:
        """The value if it is no text, or else the text."""
        try:
            return strict_json(python_as_json(self))
        except ValueError:
            return str(self)


class ParsedCall(NamedTuple):
    """A tool's name and its arguments."""

    name: str
    arguments: dict[str, Any]


class MadeCalls(NamedTuple):
    """A response's calls. A `flaw` says why they cannot be trusted to be all, and then there are none."""

    calls: tuple[ParsedCall, ...] = ()
    flaw: str = ""


@dataclass(frozen=True)
class AnswerWithCalls(Answer):
    """An answer, and the calls of its response."""

    made: MadeCalls = field(default_factory=MadeCalls)


class _Flaw(ValueError):
    """Its message is a whole reason."""


def with_calls(found: Answer, rollout: Rollout) -> AnswerWithCalls:
    """A message's calls cannot stand inside an answer tag, so a response that makes calls needs none."""
    made = _calls_in(rollout)
    reason, gate = (OK, None) if made.calls and found.format == NO_OPENING else (found.format, found.gate)
    return AnswerWithCalls(found.text, found.tokens, found.total_tokens, reason, gate, made)


def _calls_in(rollout: Rollout) -> MadeCalls:
    """A call in thinking that no tool answered is only a thought, and counts neither way."""
    try:
        calls = tuple(islice(_all_calls(rollout), MAX_CALLS + 1))
    except _Flaw as flaw:
        return MadeCalls(flaw=str(flaw))
    except ValueError as error:
        return MadeCalls(flaw=f"A call cannot be read: {error}.")
    return MadeCalls(calls) if len(calls) <= MAX_CALLS else MadeCalls(flaw=f"It makes more than {MAX_CALLS} calls.")


def _all_calls(rollout: Rollout) -> Iterator[ParsedCall]:
    reader, thinking = _Reader(), rollout.thinking
    for message in rollout.turns or [Message(ASSISTANT, rollout.response)]:
        if message.role != ASSISTANT:
            continue
        sent = [call for name, text in message.calls[: MAX_CALLS + 1] for call in reader.sent(name, text)]
        written = list(islice(reader.written(message.text, thinking, bool(rollout.turns)), MAX_CALLS + 1))
        # A trainer may leave the text of the calls that it has parsed in the message.
        yield from sent if [call.name for call in written] == [call.name for call in sent] else sent + written
        thinking = Thinking.UNKNOWN if thinking == Thinking.OPENED else thinking


class _Reader:
    """Reads the calls of one response, up to a limit on their size. Its methods raise ValueError."""

    def __init__(self) -> None:
        self._chars = 0

    def sent(self, name: str, text: str) -> list[ParsedCall]:
        """ShareGPT has the name among the arguments."""
        self._count(text)
        return [_call(name, strict_json(text or "{}"))] if name else _from_json(text)

    def written(self, text: str, thinking: Thinking, is_one_message: bool) -> Iterator[ParsedCall]:
        text = _ONE_WORD_VALUE.sub(r"\1\2", _BARRED_TAG.sub(lambda tag: _PLAIN_TAGS[tag[0]], text))
        split, has_called = split_turns(text, thinking), False
        if split.has_call_in_thinking:
            raise _Flaw("A tool answers a call in its thinking.")
        for turn in split.turns:
            if turn.role == ASSISTANT:
                for call in self._in_turn(turn.text):
                    has_called = True
                    yield call
            elif is_one_message or not has_called or _START.search(turn.text):
                raise _Flaw("It makes up a tool's result or a user's turn, or has a call inside one.")

    def _in_turn(self, text: str) -> Iterator[ParsedCall]:
        content = unwrapped(text)
        if bare := _BARE_CALL.match(content):
            # Only Llama's form has no tags. For any other model this is a call that nothing would run.
            if bare[1] != "parameters" and content == text:
                raise _Flaw("It writes a call without its tags.")
            yield from _from_json(self._count(content))
            return
        position = 0
        while start := _START.search(text, position):
            if tag := start["tag"]:
                if (end := text.find(_TAGS[tag], start.end())) < 0:
                    raise _Flaw(f"A call's {tag} is never closed.")
                body, position = self._count(text[start.end() : end]).strip(), end + len(_TAGS[tag])
                yield from [ParsedCall("search", {"query": body})] if tag == "<search>" else _from_body(body)
            else:
                position = _end_of_json(text, start.end())
                yield from self.sent(start[start.lastgroup] if start.lastgroup else "", text[start.end() : position])

    def _count(self, text: str) -> str:
        self._chars += len(text)
        if self._chars > MAX_CALL_CHARS:
            raise _Flaw(f"Its calls have more than {MAX_CALL_CHARS:,} characters.")
        return text


def _end_of_json(text: str, start: int) -> int:
    depth = 0
    for found in _JSON_END.finditer(text, start, start + MAX_CALL_CHARS):
        if (depth := depth + bool(found[1]) - bool(found[2])) <= 0:
            return found.end()
    raise ValueError("its arguments never end")


def _from_body(body: str) -> list[ParsedCall]:
    """The calls between a pair of tags."""
    if re.match(r"\[?\s*+\{", body):
        return _from_json(body)
    if named := _NAME_THEN_JSON.match(body):
        return [_call(named[named.lastindex or 0], strict_json(unfenced(body[named.end() :].strip())))]
    for form in _XML_FORMS:
        if form[0].match(body):
            return list(_from_xml(body, *form))
    # Olmo 3 and LFM write calls as Python does.
    listed = _PYTHON_CALL.sub(_python_call_as_json, body)
    return _from_json(python_as_json(listed if listed.startswith("[") else f"[{listed}]"))


def _python_call_as_json(found: re.Match[str]) -> str:
    if found[2]:
        return f'{{"name": "{found[2]}", "arguments": {{' if found[3] == "(" else f"{json.dumps(found[2])}:"
    return found[1] or "}}" + "," * (found[4] is not None)


def _from_json(text: str) -> list[ParsedCall]:
    stated, calls = strict_json(text), []
    for one in stated if isinstance(stated, list) and stated else [stated]:
        keys = [key for key in ARGUMENT_KEYS if key in one] if isinstance(one, dict) else []
        if len(keys) != 1:
            raise ValueError("it is no object with a name and arguments")
        calls.append(_call(one.get("name"), one[keys[0]]))
    return calls


def _from_xml(
    body: str, start: re.Pattern[str], argument: re.Pattern[str], end: re.Pattern[str]
) -> Iterator[ParsedCall]:
    position = 0
    while position < len(body):
        if not (named := start.match(body, position)):
            raise ValueError("other text stands among its tags")
        position, arguments = named.end(), dict[str, Any]()
        while found := argument.match(body, position):
            if found["key"] in arguments:
                raise ValueError("it has an argument twice")
            position, text, is_text = found.end(), found["text"], found.groupdict().get("is_text")
            arguments[found["key"]] = Untyped(text) if not is_text else text if is_text == "true" else strict_json(text)
        if not (closing := end.match(body, position)):
            raise ValueError("its tags are not closed")
        position = closing.end()
        yield ParsedCall(named[1], arguments)


def _call(name: Any, arguments: Any) -> ParsedCall:
    if not isinstance(name, str) or not isinstance(arguments, dict):
        raise ValueError("its name is no text, or its arguments are no object")
    return ParsedCall(name, arguments)
