"""A request's or a data set's row, read into a rollout."""

from dataclasses import dataclass, field
from typing import Any

from reward_server.core.fields import FieldError, is_empty, is_null, kind_of, lower_keys, unwrap_json, well_formed
from reward_server.core.text import clean
from reward_server.core.types import Label, Paper, Rollout, Task, Unusable
from reward_server.rewards import markup
from reward_server.rewards.references import read_focuses, read_rubric

MAX_LABEL_CHARS = 1000
_REFERENCE_NAMES = {Task.FOCUSES: ("focuses", "candidates"), Task.RUBRIC: ("rubric",)}


class Row:
    """A row's fields, looked for at its top level, then in `extra_info`, then in `ground_truth`."""

    def __init__(self, data: dict[str, Any]) -> None:
        top = lower_keys(data)
        self._layers = [top]
        self.unreadable: list[str] = []
        for name in ("extra_info", "ground_truth"):
            nested = unwrap_json(top.get(name))
            if isinstance(nested, dict):
                self._layers.append(lower_keys(nested))
            elif isinstance(nested, str) and markup.has_focuses(nested):
                self._layers.append({"focuses": nested})
            elif isinstance(nested, str) and markup.has_criteria(nested):
                self._layers.append({"rubric": nested})
            elif not is_empty(nested):
                self.unreadable.append(name)

    def get(self, *names: str) -> Any:
        for layer in self._layers:
            for name in names:
                if name in layer and not is_empty(layer[name]):
                    return layer[name]
        return None

    def response(self) -> Any:
        # An empty response is the policy's answer. A data set's own `response` in `extra_info` must not replace it.
        return next((layer["response"] for layer in self._layers if not is_null(layer.get("response"))), None)

    def label(self, name: str) -> Label:
        value = self.get(name)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if value is None or (type(value) in (str, int) and len(str(value)) <= MAX_LABEL_CHARS):
            label: Label = value
            return label
        raise FieldError(f"`{name}` is {kind_of(value)}; send an integer or up to {MAX_LABEL_CHARS} characters.")


@dataclass
class RolloutReader:
    """Reads one batch. Rows that share a paper come to share one object, cleaned and hashed once."""

    max_chars: int = 1_000_000
    max_items: int = 128
    _papers: dict[str, Paper] = field(default_factory=dict)

    def read(self, data: Any) -> Rollout | Unusable:
        if isinstance(data, Rollout | Unusable):
            return data
        if not isinstance(data, dict):
            return Unusable("bad_field", f"The rollout is {kind_of(data)}; send an object with a `response`.")
        row = Row(data)
        rollout_id = group = None
        try:
            rollout_id = row.label("id")
            group = row.label("group")
            return self._rollout(row, rollout_id, group)
        except FieldError as error:
            return Unusable(error.reason, str(error), rollout_id, group)

    def _rollout(self, row: Row, rollout_id: Label, group: Label) -> Rollout:
        response = self._text(response_text(row.response()), "response")
        task = _task(row)
        stated = row.get(*_REFERENCE_NAMES[task])
        if task is Task.FOCUSES:
            reference, keyword_weights = read_focuses(stated, self.max_items)
        else:
            reference, keyword_weights = read_rubric(stated, self.max_items), False
        self._check_length(sum(len(item.text) for item in reference), _REFERENCE_NAMES[task][0])
        goal = self._text(row.get("goal"), "goal") if task is Task.RUBRIC else ""
        split = row.label("split")
        return Rollout(
            task,
            response,
            reference,
            self._paper(row.get("paper_context", "content")),
            goal.replace("\r\n", "\n"),
            keyword_weights,
            rollout_id,
            group,
            "train" if split is None else str(split),
        )

    def _paper(self, value: Any) -> Paper:
        if isinstance(value, str) and value in self._papers:
            return self._papers[value]
        paper = Paper.of(self._text(value, "paper_context").replace("\r\n", "\n"))
        self._papers[value or ""] = paper
        return paper

    def _text(self, value: Any, name: str) -> str:
        if value is None:
            return ""
        if not isinstance(value, str):
            raise FieldError(f"`{name}` is {kind_of(value)}; send text.")
        self._check_length(len(value), name)
        return well_formed(value)

    def _check_length(self, chars: int, name: str) -> None:
        if chars > self.max_chars:
            detail = f"`{name}` has {chars:,} characters; send at most {self.max_chars:,}, or raise REWARD_MAX_CHARS."
            raise FieldError(detail, "over_limit")


def _task(row: Row) -> Task:
    present = [task for task, names in _REFERENCE_NAMES.items() if row.get(*names) is not None]
    if not present:
        hints = [f" `{name}` is neither an object, valid JSON of one nor reference markup." for name in row.unreadable]
        raise FieldError(
            "Add a reference: `focuses` for Task 1 or `rubric` for Task 2." + "".join(hints), "no_reference"
        )
    if len(present) == 1:
        return present[0]
    for name in ("task", "data_source"):
        hint = row.get(name)
        named = [task for task in Task if isinstance(hint, str) and task.value in hint.lower()]
        if len(named) == 1:
            return named[0]
    raise FieldError("The rollout has both `focuses` and `rubric`; set `task` to task1 or task2.", "ambiguous_task")


def response_text(response: Any) -> str:
    """Text as it is, or the last assistant message with its reasoning as a think block."""
    if isinstance(response, str):
        return response
    if response is None:
        raise FieldError("Add `response`: the policy's text, or its chat messages.", "no_response")
    if response == []:
        return ""
    for entry in reversed(response if isinstance(response, list) else [response]):
        message = lower_keys(entry) if isinstance(entry, dict) else {}
        if isinstance(role := message.get("role"), str) and role.lower() == "assistant":
            content, reasoning = _content(message.get("content")), _content(message.get("reasoning_content"))
            return f"<think>{reasoning}</think>{clean(content)}" if reasoning else content
    raise FieldError(f"`response` is {kind_of(response)}; send text, or chat messages with one from the assistant.")


def _content(value: Any) -> str:
    if is_null(value):
        return ""
    if isinstance(value, str):
        return value
    if isinstance(value, list) and all(isinstance(part, dict) for part in value):
        return "".join(part["text"] for part in value if isinstance(part.get("text"), str))
    raise FieldError(f"The assistant message's content is {kind_of(value)}; send text, or a list of text parts.")
