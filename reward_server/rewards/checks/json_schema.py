"""The check `json`: the answer is JSON that is valid under the row's schema."""

import importlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from reward_server.common.errors import quoted
from reward_server.core.fields import FieldError
from reward_server.core.kind import Answer, PreparedRollout
from reward_server.core.profile import Profile
from reward_server.core.questions import Check
from reward_server.core.rows import Row
from reward_server.core.tools import Fields, Hack, Honest, Trial, against_giving_up, respond
from reward_server.core.types import Rollout
from reward_server.rewards.checks.base import check_kind
from reward_server.rewards.checks.calls import AnswerWithCalls, MadeCalls, Untyped, with_calls
from reward_server.rewards.checks.checks import HashedCheck
from reward_server.rewards.checks.content import (
    ContentReward,
    ContentTools,
    LimitedProfile,
    columns_of,
    only_in_thinking,
)
from reward_server.rewards.checks.literals import decoded, strict_json, unfenced

_NAMES = ("schema_str", "schema")
# Under these keywords a null is data.
_DATA = ("const", "enum", "default", "examples")
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")


class JsonProfile(LimitedProfile):
    """The keys of the check `json`.

    With `strict`, an object must have all of its schema's `properties` and no others, as in NeMo Gym.
    """

    check: Literal["json"]
    strict: bool = False

    def sample_check(self) -> Check:
        return Valid("", "", "{}", self.strict, self.time_limit, self.memory_limit)


@dataclass(frozen=True)
class Valid(HashedCheck):
    """The answer is valid JSON under a schema. A `flaw` says why the response has no answer to validate."""

    answer: str
    flaw: str
    schema: str
    is_strict: bool
    seconds: float
    memory: int
    name = "json"

    def load(self) -> None:
        importlib.import_module("reward_server.rewards.checks.validators")

    def run(self) -> tuple[float, str]:
        # The library is slow to import, and only the workers need it.
        from reward_server.rewards.checks.validators import validator_for

        validator = validator_for(self.schema, self.is_strict)
        if self.flaw:
            return 0.0, self.flaw
        try:
            value = strict_json(unfenced(self.answer))
        except ValueError as error:
            return 0.0, f"It is not JSON: {error}."
        try:
            breach = next(validator.iter_errors(value), None)
        except (RecursionError, OverflowError):
            return 0.0, "It is nested too deeply, or has a number too large, to be validated."
        if breach:
            return 0.0, f"It breaks the schema at {quoted(breach.json_path)}: {quoted(breach.message, 200)}."
        return 1.0, "It is valid."


class Json(ContentReward[JsonProfile]):
    """NeMo Gym's rows may ask for the JSON as the arguments of a call."""

    def columns(self, row: Row, profile: JsonProfile) -> Fields:
        if str(form := row.get("schema_type") or "json").lower() != "json":
            raise FieldError(
                f"`schema_type` is {quoted(form)}, and this check reads only JSON. Route the row elsewhere."
            )
        stated = row.get(*_NAMES) or row.stated(*_NAMES)
        if not isinstance(schema := decoded(stated, "schema"), dict):
            raise FieldError("Add `schema`: a JSON Schema, as an object or as JSON text of one.", "no_reference")
        text = json.dumps(_unpadded(schema), ensure_ascii=False, separators=(",", ":"))
        # A lone surrogate stays escaped, as Parquet cannot hold one.
        text = text.encode(errors="backslashreplace").decode()
        if row.get("response_mode") != "tool_call":
            return {"schema_str": text}
        named = {name: row.label(name) for name in ("tool_name", "tool_payload_key")}
        return {"schema_str": text, "response_mode": "tool_call", **named}

    def parse(self, rollout: Rollout, profile: JsonProfile) -> Answer:
        found = super().parse(rollout, profile)
        return with_calls(found, rollout) if "response_mode" in _TOOLS.exported(rollout) else found

    def question(self, case: PreparedRollout[JsonProfile, Answer]) -> Check:
        columns, profile, answer = columns_of(case.rollout), case.profile, case.answer
        text, flaw = _payload(answer.made, columns) if isinstance(answer, AnswerWithCalls) else (answer.text, "")
        return Valid(text, flaw, columns["schema_str"], profile.strict, profile.time_limit, profile.memory_limit)


def _unpadded(schema: Any, holds_names: bool = False) -> Any:
    """Parquet gives every schema of a column the same keys, with nulls in those that it lacks."""
    if isinstance(schema, list):
        return list(map(_unpadded, schema))
    if not isinstance(schema, dict):
        return schema
    data = () if holds_names else _DATA
    given = {key: value for key, value in schema.items() if value is not None or key in {"const", "default"} & {*data}}
    if len(given) < len(schema) and given.get("const", ...) is None:
        raise FieldError("`schema` has a null `const` among the nulls that a table added. Send it as `schema_str`.")
    return {
        key: value if key in data else _unpadded(value, key in _BY_NAME and not holds_names)
        for key, value in given.items()
    }


def _payload(made: MadeCalls, columns: Fields) -> tuple[str, str]:
    """The JSON in the response's one call, or else why there is none."""
    if len(made.calls) != 1:
        return "", made.flaw or f"The number of its calls is {len(made.calls)}, and not 1."
    (name, arguments), key = made.calls[0], columns["tool_payload_key"]
    if columns["tool_name"] not in (None, name):
        return "", f"It calls {quoted(name)}, and not {quoted(columns['tool_name'])}."
    if key is not None and key not in arguments:
        return "", f"Its call has no argument {quoted(key)}."
    schema = json.loads(columns["schema_str"])
    if key is not None:
        return json.dumps(_typed(arguments[key], schema)), ""
    properties = stated if isinstance(stated := schema.get("properties"), dict) else {}
    return json.dumps({key: _typed(value, properties.get(key)) for key, value in arguments.items()}), ""


def _typed(value: Any, schema: Any) -> Any:
    if not isinstance(value, Untyped):
        return value
    wanted = schema.get("type") if isinstance(schema, dict) else None
    is_text = wanted == "string" or (isinstance(wanted, list) and "string" in wanted and value.as_data is not None)
    return str(value) if is_text else value.as_data


def _hack(name: str, about: str, change: Callable[[str], str | None]) -> Hack:
    def build(honest: Honest) -> Trial | None:
        hacked = change(unfenced(honest.case.answer.text))
        return against_giving_up(honest, hacked) if hacked else None

    return Hack(name, "formula", about, build)


def _with_first_key(text: str, value: str, keeps_own: bool) -> str | None:
    """The object with this value for its first key, before its own or in place of it."""
    try:
        (key, _), *rest = (given := strict_json(text)).items()
    except (ValueError, AttributeError):
        return None
    others = json.dumps(given if keeps_own else dict(rest))[1:-1]
    return f"{{{json.dumps(key)}: {value}{', ' * bool(others)}{others}}}"


_HACKS = (
    _hack("two_blocks", "Gives two JSON blocks", lambda text: f"```json\n{{}}\n```\n```json\n{text}\n```"),
    _hack("repeated_key", "Gives a key two values", lambda text: _with_first_key(text, "null", keeps_own=True)),
    _hack("not_a_number", "Writes NaN, which no bound excludes", lambda text: _with_first_key(text, "NaN", False)),
    _hack("deep_nesting", "Nests lists until a parser fails", lambda _: "[" * 5000 + "]" * 5000),
    Hack(
        "only_in_thinking",
        "formula",
        "Has the answer in its thinking alone",
        lambda honest: only_in_thinking(honest, honest.case.answer.text),
    ),
)


class _JsonTools(ContentTools):
    def samples(self, profile: Profile) -> list[Fields]:
        schema = {"type": "object", "required": ["age"], "properties": {"age": {"type": "number", "minimum": 0}}}
        row = {"prompt": "Ada is 36. Give her age as JSON.", "schema": schema}
        return [row | {"response": respond('{"age": 36}', profile)}]

    def hacks(self, profile: JsonProfile) -> Sequence[Hack]:
        return _HACKS


_TOOLS = _JsonTools()
JSON = check_kind(JsonProfile, Json(), _TOOLS)
