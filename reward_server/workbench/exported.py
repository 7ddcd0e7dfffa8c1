"""A journal's rollout as a row that scores as it did, and what `score` reads back from such a row."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from reward_server.common.errors import quoted
from reward_server.core.fields import FieldError, lower_keys, unwrap_json
from reward_server.core.profile import Profile
from reward_server.core.rows import Reading, Row
from reward_server.core.tools import Fields
from reward_server.core.types import ASSISTANT, COLUMNS, ONE_COLUMN, RESPONSE_TOKENS, TOO_LONG, Limits, Message, Rollout
from reward_server.journal.reader import Record
from reward_server.profiles.selection import Selection
from reward_server.rewards import KINDS
from reward_server.rewards.transcript import as_text

# Every exported row has this key, which no data set is likely to have.
_JUDGE_PROMPT = "judge_prompt"
# Holds the fields of the result whose names the row's own columns have taken.
_DISPLACED = "result_fields"
# The rollout was within the server's limits, which may have been higher than the usual ones.
_NO_LIMITS = Limits(chars=1 << 60, messages=1 << 60)


def messages_of(messages: Sequence[Message]) -> list[Fields]:
    """Messages in the chat form of OpenAI and TRL."""
    found: list[Fields] = []
    for message in messages:
        calls = [{"type": "function", "function": {"name": n, "arguments": a}} for n, a in message.calls]
        found.append({"role": message.role, "content": message.text} | ({"tool_calls": calls} if calls else {}))
    return found


def row_of(rollout: Rollout) -> Fields:
    """A whole rollout as the server reads it."""
    # A `python` check may read any column, so the journal has the row as it came.
    if isinstance(whole := rollout.extras.get("row"), dict):
        return whole
    given = {name.removeprefix("scores."): n for name, n in rollout.extras.items() if name.startswith("scores.")}
    row: Fields = {
        "prompt": _prompt_of(rollout),
        "paper_context": rollout.context.text,
        "goal": _asked_apart(rollout),
        "solution": list(rollout.solutions),
        "scores": given,
    }
    row = {name: value for name, value in row.items() if value}
    row |= {name: count for name, count in rollout.extras.items() if name == RESPONSE_TOKENS}
    row |= {key.removeprefix(ONE_COLUMN): own for key, own in rollout.extras.items() if key.startswith(ONE_COLUMN)}
    for profile in rollout.profile.with_parts():
        row |= KINDS[profile.kind].tools.exported(replace(rollout, profile=profile))
    return row | {"response": messages_of(rollout.turns) if rollout.turns else rollout.response}


def _prompt_of(rollout: Rollout) -> list[Fields] | str:
    """Messages, unless only a chat template's text can show whether the prompt opened the thinking."""
    asked, opened = rollout.conversation.messages, rollout.prompt_opened_thinking
    if opened is None or _read(messages_of(asked)) == (asked, opened):
        return messages_of(asked)
    turns = "".join(f"<|im_start|>{message.role}\n{message.text}<|im_end|>\n" for message in asked)
    text = f"{turns}<|im_start|>{ASSISTANT}\n" + "<think>" * opened
    if _read(text) == (asked, opened):
        return text
    return messages_of([*asked, Message(ASSISTANT, "<think>" if opened else "<think></think>")])


def _read(prompt: list[Fields] | str) -> tuple[tuple[Message, ...], bool | None]:
    row = Row({"prompt": prompt}, Reading(_NO_LIMITS))
    return row.conversation().messages, row.prompt_opened_thinking()


def _asked_apart(rollout: Rollout) -> str:
    """The question that an installed reward read, where that was the row's `goal` and not its conversation."""
    columns = {name: own for name, own in rollout.extras.items() if name.startswith(COLUMNS)}
    read = (own.get("prompt") for name, own in columns.items() if not name.startswith(ONE_COLUMN))
    return next((text for text in read if text and text != as_text(rollout.conversation)), "")


def with_result(row: Fields, record: Record) -> Fields:
    """A row with where it came from and how it was scored. Its own columns keep their names."""
    said = asdict(record.origin) | asdict(record.result)
    said[_JUDGE_PROMPT] = said.pop("prompt")
    if record.rollout:
        said["split"] = record.rollout.split
    if record.gathering:
        said["cohort"] = record.gathering
    own = lower_keys(row)
    displaced = {name: value for name, value in said.items() if own.get(name, value) != value}
    said = {name: value for name, value in said.items() if name not in own}
    return said | row | ({_DISPLACED: displaced} if displaced else {})


def result_in(fields: Fields) -> Fields:
    """What `with_result` added to a row, among its other fields. It is empty for a row that was not exported."""
    if not {_JUDGE_PROMPT, "profile", "reward"} <= fields.keys():
        return {}
    return fields | (displaced if isinstance(displaced := unwrap_json(fields.get(_DISPLACED)), dict) else {})


def still_too_long(rollout: Rollout, result: Fields) -> Rollout:
    """The journal has only the start of a response that was too long, and that start must not pass for the answer."""
    if result.get("reason") != TOO_LONG:
        return rollout
    size = _metric(result, "total_token_count") or 0
    return replace(rollout, extras={**rollout.extras, TOO_LONG: {"detail": str(result.get("detail")), "tokens": size}})


class AsScored:
    """Gives each exported row the profile that it had, unless another is `chosen` for it by `--profile`."""

    def __init__(self, selection: Selection, chosen: Mapping[str, Profile]) -> None:
        self._usual, self._chosen, self._made = selection, chosen, dict[tuple[str, bool], Selection]()

    def selection(self, result: Fields) -> Selection:
        """The selection for a row that has this earlier result. Raises FieldError."""
        usual = self._usual
        if not isinstance(name := result.get("profile"), str):
            return usual
        # A route has its mix's name before its own.
        if not (own := usual.catalog.profiles.get(name := name.partition("/")[0])):
            if self._chosen:
                return usual
            raise FieldError(f"It was scored under the profile {quoted(name)}, which is not loaded. Give --profile.")
        rivals = [one.name for task, one in self._chosen.items() if task == own.task or not KINDS[task].default]
        if rivals and name not in rivals:
            return usual
        key = name, _metric(result, "penalties_on") != 0
        if key not in self._made:
            self._made[key] = replace(usual, named=usual.catalog.get(name), penalties=key[1])
        return self._made[key]


def _metric(result: Fields, name: str) -> float | None:
    value = metrics.get(name) if isinstance(metrics := unwrap_json(result.get("metrics")), dict) else None
    return value if isinstance(value, int | float) and abs(value) < 1e18 else None
