"""A request's or a data set's row, and the fields that every kind of reward reads from it."""

import contextlib
import json
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from reward_server.common.errors import quoted
from reward_server.core import fields
from reward_server.core.fields import FieldError, OverLimit, is_empty, is_null, kind_of, lower_keys, unwrap_json
from reward_server.core.images import note_for, without_files
from reward_server.core.messages import before_first_reply, from_template, last_reply, read_messages, size_of
from reward_server.core.schemas import read_number
from reward_server.core.thinking import opens_thinking
from reward_server.core.turns import has_turn_marks
from reward_server.core.types import ASSISTANT, USER, Conversation, Label, Limits, Message, Text

T = TypeVar("T")

MAX_LABEL_CHARS = 1000
QUESTION_NAMES = ("prompt", "question", "problem", "messages")
_OTHER_IDS = ("prompt_id", "uid", "title")
_NESTED = ("extra_info", "ground_truth", "reward_model")
_IMAGE_FILE = re.compile(r"\Adata:image/|\.(?:png|jpe?g|gif|webp|bmp|tiff?)(?:\?|\Z)", re.IGNORECASE)
_URL_CHARS = 2000
_RECENT_VALUES = 4
_KEPT_CHARS = 10_000


@dataclass
class Reading:
    """What the rows of one request share: limits, warnings, and values that a group repeats and that are read once."""

    limits: Limits = field(default_factory=Limits)
    warnings: set[str] = field(default_factory=set)
    _texts: dict[tuple[Hashable, str], Any] = field(default_factory=dict)
    _recent: dict[Hashable, list[tuple[Any, Any]]] = field(default_factory=dict)

    def once(self, purpose: Hashable, value: Any, read: Callable[[Any], T]) -> T:
        """`read(value)`, or what that gave for an equal value."""
        recent = self._recent.setdefault(purpose, [])
        found: T
        # Comparing with the last few is quicker than hashing a long text, and works for lists too.
        for earlier, found in recent:
            if earlier == value:
                return found
        if not isinstance(value, str):
            found = read(value)
        elif (found := self._texts.get((purpose, value))) is None:  # type: ignore[assignment]
            found = self._texts[purpose, value] = read(value)
        recent[:] = [(value, found), *recent[: _RECENT_VALUES - 1]]
        return found


class Row:
    """A row's fields, looked for at its top level, then in `extra_info`, `ground_truth` and `reward_model`.

    `bare` has those of the three that hold no object, such as a reference in markup. Its methods raise FieldError.
    """

    def __init__(self, data: dict[str, Any], reading: Reading | None = None) -> None:
        self.reading = reading or Reading()
        self.data = lower_keys(data)
        self._layers = [self.data]
        self.bare: dict[str, Any] = {}
        for name in _NESTED:
            if name in self.data and (layer := self._nest(name, self.data[name])) and name == "reward_model":
                self._nest("reward_model.ground_truth", layer.get("ground_truth"))

    def flattened(self) -> dict[str, Any]:
        """Its fields at any level, in one dict. An outer one comes before an inner one, unless it is null."""
        fields = [field for layer in reversed(self._layers) for field in layer.items()]
        return dict(fields) | {name: value for name, value in fields if not is_null(value)}

    def get(self, *names: str) -> Any:
        """The first value that is not empty, or None."""
        for layer in self._layers:
            for name in names:
                if name in layer and not is_empty(layer[name]):
                    return layer[name]
        return None

    def stated(self, *names: str) -> Any:
        """The first value that is there at all, for fields in which "" or "None" can be meant."""
        for layer in self._layers:
            for name in names:
                if name in layer and not is_null(layer[name]):
                    return layer[name]
        return None

    def label(self, name: str) -> Label:
        """A short text or an integer."""
        return None if (value := self.get(name)) is None else _label(value, name)

    def source(self, column: str) -> str:
        """The name of the row's data set, or "". With a dot, `column` may lead into an object."""
        outer, _, inner = (column := column.lower()).partition(".")
        value = self.get(column)
        if value is None and inner and isinstance(nested := unwrap_json(self.get(outer)), dict):
            value = lower_keys(nested).get(inner)
        # open-instruct has a list, with an entry for each verifier.
        if isinstance(listed := unwrap_json(value), list) and len(listed) == 1:
            (value,) = listed
        label = _label(value, column)
        return "" if label is None else fields.well_formed(str(label)).strip()

    def count(self, name: str) -> int | None:
        """A whole number of 0 or more, also as a table holds one."""
        if (value := self.get(name)) is None:
            return None
        if (number := read_number(value)) is None or not (0 <= number < 1e15 and number.is_integer()):
            raise FieldError(f"`{name}` is {quoted(value)}; send a whole number of 0 or more.")
        return int(number)

    def id(self) -> Label:
        """The row's id. The other names may mean something else in a data set, so odd values there are skipped."""
        if (stated := self.label("id")) is not None:
            return stated
        for name in _OTHER_IDS if self.get(*_OTHER_IDS) is not None else ():
            with contextlib.suppress(FieldError):
                if (other := self.label(name)) is not None:
                    return other
        return None

    @property
    def has_own_id(self) -> bool:
        """Whether it has `id` at its top level, and that is not also its prompt's."""
        stated = self.data.get("id")
        return not is_empty(stated) and stated != self.data.get("prompt_id")

    def text(self, *names: str) -> str:
        """A field's text for a judge, with LF line ends."""
        return self._without_files(self.get(*names), names[0]).replace("\r\n", "\n")

    def shared_text(self, *names: str) -> Text:
        """A long text that a group repeats."""
        return self.reading.once(names, self.get(*names), lambda _: Text.of(self.text(*names)))

    def checked_text(self, value: Any, name: str) -> str:
        """A value as text within the limit."""
        if value is None:
            return ""
        if not isinstance(value, str):
            raise FieldError(f"`{name}` is {kind_of(value)}; send text.")
        self.check_length(len(value), name)
        return fields.well_formed(value)

    def check_length(self, chars: int, name: str) -> None:
        """Holds a field to REWARD_MAX_CHARS."""
        if chars > (limit := self.reading.limits.chars):
            detail = f"`{name}` has {chars:,} characters; send at most {limit:,}, or raise REWARD_MAX_CHARS."
            raise OverLimit(name, detail)

    def response(self) -> str:
        """Text as it is, or the last assistant message with its reasoning as a think block."""
        # An empty response is the policy's answer. A data set's own `response` in `extra_info` must not replace it.
        value = self.stated("response")
        if value is None:
            raise FieldError("Add `response`: the policy's text, or its chat messages.", "no_response")
        if not isinstance(value, str) and value != []:
            if not (reply := last_reply(value, self.reading.limits)):
                fix = "send text, or chat messages with one from the assistant."
                raise FieldError(f"`response` is {kind_of(value)}; {fix}")
            value = reply.text
        return self.checked_text(value or "", "response")

    def with_response(self, text: str) -> "Row":
        """The same task with another response. A question that stood among the response's messages stays."""
        asked = before_first_reply(self.stated("response"))
        data = self.data | {"response": [*asked, {"role": ASSISTANT, "content": text}] if asked else text}
        return Row(data, self.reading)

    def cut_short(self, name: str) -> tuple["Row", int]:
        """The row with just the start of a response that took the field `name` over a limit, and its full size."""
        stated = self.stated("response")
        text = stated if isinstance(stated, str) else json.dumps(stated, ensure_ascii=False, default=str)
        asked = {name: before_first_reply(unwrap_json(self.get(name)))} if name == "messages" else {}
        row = Row(self.data | asked, self.reading)
        return row.with_response(text[: min(_KEPT_CHARS, self.reading.limits.chars // 2)]), len(text)

    def turns(self) -> tuple[Message, ...]:
        """The response's messages from the policy's first on, or none if they say no more than `response`."""
        messages, asked = self._response_messages(), self.conversation().messages
        if messages[: len(asked)] == asked:
            messages = messages[len(asked) :]
        turns = messages[_first_reply(messages) :]
        # As flat text, a result that the policy made up in its own message would pass for a tool's.
        is_plain = len(turns) == 1 and not (turns[0].calls or has_turn_marks(turns[0].text))
        return () if is_plain else turns

    def conversation(self) -> Conversation:
        """The question as chat messages. Without one, what comes before the policy's first message stands in."""
        for name in QUESTION_NAMES:
            if (value := self.get(name)) is not None:
                return self._with_images(self.reading.once(name, value, partial(self._asked, name=name)))
        messages = self._response_messages()
        return self._with_images(Conversation.of(messages[: _first_reply(messages)]))

    def question(self) -> Conversation:
        """`goal` if there is one, or else the conversation."""
        if isinstance(stated := self.get("goal"), list):
            return self._with_images(self.reading.once("goal", stated, partial(self._asked, name="goal")))
        goal = self.text("goal")
        return self._with_images(Conversation.of((Message(USER, goal),))) if goal else self.conversation()

    def prompt_opened_thinking(self) -> bool | None:
        """Whether the trainer's prompt ends by opening the thinking. None if it does not tell."""
        if isinstance(templated := self.get("prompt_str"), str) and (opened := opens_thinking(templated)) is not None:
            return opened
        prompt = self.get("prompt")
        if isinstance(prompt, list) and isinstance(last := prompt[-1], dict) and last.get("role") == ASSISTANT:
            prompt = last.get("content")
        # A trainer that sends the thinking apart has closed it already, and `response` shows that.
        return opens_thinking(prompt) if isinstance(prompt, str) else None

    def _nest(self, name: str, value: Any) -> dict[str, Any] | None:
        if isinstance(nested := unwrap_json(value), dict):
            self._layers.append(layer := lower_keys(nested))
            return layer
        if not is_empty(value):
            self.bare[name] = value
        return None

    def _asked(self, value: Any, name: str) -> Conversation:
        listed = unwrap_json(value)
        if isinstance(value, str) and not _looks_like_messages(listed):
            return Conversation.of(from_template(self._without_files(value, name)))
        messages = self._messages(listed, name)
        # `messages` often end with the response itself, or with a model answer.
        while name == "messages" and messages and messages[-1].role == ASSISTANT:
            messages = messages[:-1]
        return Conversation.of(messages)

    def _without_files(self, value: Any, name: str) -> str:
        return self.checked_text(without_files(value) if isinstance(value, str) else value, name)

    def _with_images(self, asked: Conversation) -> Conversation:
        """Vision data sets keep a prompt's images in a column of their own."""
        images = self.get("images")
        # A column `image` may also name a container.
        if images is None and (one := self.get("image")) is not None:
            images = [one] if isinstance(one, dict) or _IMAGE_FILE.search(str(one)[:_URL_CHARS]) else None
        if images is None or not asked.messages:
            return asked
        *early, last = asked.messages
        note = self.reading.once("images", images, note_for)
        return Conversation.of((*early, last._replace(text=f"{last.text}\n{note}")))

    def _response_messages(self) -> tuple[Message, ...]:
        value = self.stated("response")
        return self._messages(value, "response") if isinstance(value, list | dict) else ()

    def _messages(self, value: Any, name: str) -> tuple[Message, ...]:
        messages = read_messages(value, name, self.reading.limits)
        self.check_length(size_of(messages), name)
        return messages


def _label(value: Any, name: str) -> Label:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or (type(value) in (str, int) and len(str(value)) <= MAX_LABEL_CHARS):
        label: Label = value
        return label
    raise FieldError(f"`{name}` is {kind_of(value)}; send an integer or up to {MAX_LABEL_CHARS} characters.")


def _looks_like_messages(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) and "role" in v for v in value)


def _first_reply(messages: tuple[Message, ...]) -> int:
    return next((index for index, message in enumerate(messages) if message.role == ASSISTANT), len(messages))
