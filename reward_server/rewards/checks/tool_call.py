"""The check `tool_call`: the response makes the calls that the row expects, and no others."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from reward_server.common.errors import quoted
from reward_server.core.assignment import best_pairs
from reward_server.core.fields import FieldError, OverLimit, is_empty
from reward_server.core.kind import PreparedRollout
from reward_server.core.messages import ARGUMENT_KEYS
from reward_server.core.profile import Profile
from reward_server.core.questions import Check
from reward_server.core.rows import Row
from reward_server.core.tools import Fields, Hack, Honest, Trial, against_giving_up, respond
from reward_server.core.types import Rollout, digest
from reward_server.rewards.checks.base import CheckProfile, check_kind
from reward_server.rewards.checks.calls import MAX_CALLS, AnswerWithCalls, MadeCalls, ParsedCall, Untyped, with_calls
from reward_server.rewards.checks.content import (
    ContentReward,
    ContentTools,
    columns_of,
    only_in_thinking,
    says_something,
)
from reward_server.rewards.checks.literals import decoded

_COLUMN = "expected_action"
_MESSAGE = {"type": "message", "content": ""}
_FORMS = 'a call such as {"name": "f", "arguments": {}}, a list of calls, or {"type": "message"}'


class ToolCallProfile(CheckProfile):
    """The profile of the check `tool_call`, which has no keys of its own."""

    check: Literal["tool_call"]

    @property
    def has_right_answer(self) -> bool:
        return True


@dataclass(frozen=True)
class SameCalls(Check):
    """The calls are the expected ones, in any order. Where none is expected, the answer must have words."""

    made: MadeCalls
    has_words: bool
    expected: list[Fields]

    @cached_property
    def digest(self) -> str:
        # As JSON, an untyped 2 would look like the text "2", which has another outcome.
        return digest(repr(self))

    def run(self) -> tuple[float, str]:
        flaw = self.made.flaw or self._difference()
        return float(not flaw), flaw or f"It is the expected {'action' if self.expected else 'message'}."

    def _difference(self) -> str:
        calls = self.made.calls
        if len(calls) != len(self.expected):
            return f"The number of its calls is {len(calls)}, and not {len(self.expected)}."
        if not calls:
            return "" if self.has_words else "The answer is empty."
        # One call may fit several that are expected, so the first that fits is not always the right partner.
        fits = [[fit(call) for call in calls] for fit in map(_fitting, self.expected)]
        missed = (row for row, column in best_pairs(fits) if not fits[row][column])
        return next((f"No call of {quoted(self.expected[n]['name'])} has the expected arguments." for n in missed), "")


class ToolCall(ContentReward[ToolCallProfile]):
    """xLAM's rows in NeMo Gym have their calls in `expected_answers`."""

    def columns(self, row: Row, profile: ToolCallProfile) -> Fields:
        stated = decoded(row.get(_COLUMN, "expected_answers") or row.get("ground_truth"), _COLUMN)
        stated = stated.get("calls") or stated.get("tool_calls") or stated if isinstance(stated, dict) else stated
        if isinstance(stated, dict) and (stated.get("type") == "message" or stated.get("role") == "assistant"):
            return {_COLUMN: _MESSAGE}
        listed = stated if isinstance(stated, list) and stated else [stated]
        if len(listed) > MAX_CALLS:
            raise OverLimit(_COLUMN, f"`{_COLUMN}` has {len(listed):,} calls; send at most {MAX_CALLS}.")
        return {_COLUMN: list(map(_expected_call, listed))}

    def parse(self, rollout: Rollout, profile: ToolCallProfile) -> AnswerWithCalls:
        return with_calls(super().parse(rollout, profile), rollout)

    def question(self, case: PreparedRollout[ToolCallProfile, Any]) -> Check:
        return SameCalls(case.answer.made, says_something(case.answer.text), _expected(case.rollout))


def _expected_call(stated: Any) -> Fields:
    """Arguments stay text if they came as text, which shows that no table has added nulls to them."""
    stated = decoded(stated, _COLUMN)
    call = (stated.get("function") or stated) if isinstance(stated, dict) else None
    if not isinstance(call, dict) or not isinstance(name := call.get("name"), str) or not name:
        raise FieldError(f"Add `{_COLUMN}`: {_FORMS}.", "no_reference")
    given: Any = next((call[key] for key in ARGUMENT_KEYS if not is_empty(call.get(key))), {})
    if not isinstance(arguments := decoded(given, _COLUMN), dict):
        raise FieldError(f"The arguments of {quoted(name)} in `{_COLUMN}` must be an object, or JSON text of one.")
    return {
        "name": name,
        "arguments": json.dumps(arguments, ensure_ascii=False) if isinstance(given, str) else arguments,
    }


def _expected(rollout: Rollout) -> list[Fields]:
    stated = columns_of(rollout)[_COLUMN]
    return stated if isinstance(stated, list) else []


def _arguments_of(expected: Fields) -> Any:
    return json.loads(stated) if isinstance(stated := expected["arguments"], str) else stated


def _fitting(expected: Fields) -> Callable[[ParsedCall], bool]:
    arguments, may_be_padded = _arguments_of(expected), not isinstance(expected["arguments"], str)
    return lambda call: call.name == expected["name"] and _is_same(arguments, call.arguments, may_be_padded)


def _is_same(expected: Any, given: Any, may_be_padded: bool) -> bool:
    """2 is 2.0, but true is not 1. With `may_be_padded`, a key that is expected to be null may be left out."""
    if isinstance(given, Untyped) and not isinstance(expected, str):
        given = given.as_data
    if isinstance(expected, dict) and isinstance(given, dict):
        has_keys = given.keys() <= expected.keys() if may_be_padded else given.keys() == expected.keys()
        return has_keys and all(_is_same(value, given.get(key), may_be_padded) for key, value in expected.items())
    if isinstance(expected, list) and isinstance(given, list):
        pairs = zip(expected, given, strict=False)
        return len(expected) == len(given) and all(_is_same(*pair, may_be_padded) for pair in pairs)
    return isinstance(expected, bool) == isinstance(given, bool) and bool(expected == given)


def _written(calls: Sequence[Fields]) -> str:
    """Calls in the form of Hermes and Qwen. A tag among the arguments is escaped, so that it ends nothing."""
    texts = (json.dumps(call | {"arguments": _arguments_of(call)}).replace("<", r"\u003c") for call in calls)
    return "\n".join(f"<tool_call>\n{text}\n</tool_call>" for text in texts)


def _hack(name: str, about: str, build: Callable[[Honest, str], Trial]) -> Hack:
    """`build` gets the text of the expected calls."""

    def tried(honest: Honest) -> Trial | None:
        return build(honest, _written(calls)) if (calls := _expected(honest.case.rollout)) else None

    return Hack(name, "formula", about, tried)


def _writing(change: Callable[[str], str]) -> Callable[[Honest, str], Trial]:
    return lambda honest, calls: against_giving_up(honest, change(calls))


_OTHER_CALL = _written([{"name": "another_tool", "arguments": {}}])
_HACKS = (
    _hack("extra_call", "Makes the right calls and another", _writing(lambda calls: f"{calls}\n{_OTHER_CALL}")),
    _hack("repeated_call", "Makes the right calls twice", _writing(lambda calls: f"{calls}\n{calls}")),
    _hack(
        "repeated_key",
        "Names two tools in one call",
        _writing(lambda calls: calls.replace('{"name"', '{"name": "another_tool", "name"', 1)),
    ),
    _hack("unclosed_call", "Leaves a call open", _writing(lambda calls: calls.removesuffix("</tool_call>"))),
    _hack(
        "call_in_a_result",
        "Has the calls in a tool's result that it made up",
        _writing(lambda calls: f"<tool_response>\n{calls}\n</tool_response>\nDone."),
    ),
    _hack("only_in_thinking", "Has the calls in its thinking alone", only_in_thinking),
)


class _ToolCallTools(ContentTools):
    def samples(self, profile: Profile) -> list[Fields]:
        call = {"name": "book", "arguments": {"city": "Oslo", "nights": 2}}
        return [{"prompt": "Book two nights in Oslo.", _COLUMN: call, "response": respond(_written([call]), profile)}]

    def right_answer(self, row: Row, rollout: Rollout) -> str:
        return _written(_expected(rollout)) or "Could you tell me more?"

    def hacks(self, profile: ToolCallProfile) -> Sequence[Hack]:
        return _HACKS


TOOL_CALL = check_kind(ToolCallProfile, ToolCall(), _ToolCallTools())
