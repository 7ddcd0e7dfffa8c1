import json
import select
import socket

import pytest

from tests.rewards.checks.scoring import (
    hacks_tried,
    message,
    refusal_of,
    result_of,
    reward_of,
    rewards_in_every_command,
)
from tests.support.builders import outcomes
from tests.support.in_process import score_once

NUMBER = {"type": "number", "minimum": 0}
SCHEMA = {"type": "object", "required": ["n"], "properties": {"n": NUMBER, "id": {"type": "string"}}}
ROW, GOOD = {"schema": SCHEMA}, '{"n": 1}'
AS_CALL = ROW | {"response_mode": "tool_call", "tool_name": "send"}


@pytest.mark.parametrize(
    "text",
    [GOOD, f"```json\n{GOOD}\n```", f"```\n{GOOD}```", f"<think>{{}}</think><answer>\n```JSON\n{GOOD}\n```</answer>"],
)
def test_valid_json_gets_full_marks_fenced_or_not(text):
    assert reward_of("json", ROW, text) == 1


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("{}", "required"),
        *((text, "$.n") for text in ('{"n": "1"}', '{"n": -1}', '{"n": true}')),
        *((text, "not JSON") for text in ("", "{", "{'n': 1}", GOOD * 2, f"It is {GOOD}", f"<think>{GOOD}</think>")),
        (f"```json\n{{}}\n```\n```json\n{GOOD}\n```", "not JSON"),
        ('{"n": -1, "n": 1}', "a key twice"),
        *((f'{{"n": {number}}}', "not finite") for number in ("NaN", "Infinity", "1e999")),
        *(('{"n": 1, "x": ' + "[" * depth + "]" * depth + "}", "nested") for depth in (64, 100_000)),
    ],
    ids=lambda value: value[:40],
)
def test_anything_else_gets_nothing_and_is_told_why(text, reason):
    result = result_of("json", ROW, text)
    assert result.reward == 0 and reason in result.items[0].reason


def test_strict_asks_for_every_property_and_no_other():
    texts = ['{"n": 1, "id": "a"}', GOOD, '{"n": 1, "id": "a", "x": 1}']
    assert [reward_of("json", ROW, text) for text in texts] == [1, 1, 1]
    assert [reward_of("json", ROW, text, strict=True) for text in texts] == [1, 0, 0]


@pytest.mark.parametrize(
    "row",
    [
        {"schema_str": json.dumps(SCHEMA), "schema_type": "json"},
        {"schema": str(SCHEMA)},
        {"extra_info": ROW},
        {"reward_model": {"ground_truth": json.dumps(ROW)}},
        {"schema": SCHEMA | {"items": None, "properties": {"n": NUMBER | {"enum": None}, "other": None}}},
        {"schema": {"$defs": {"a": NUMBER}, "properties": {"n": {"$ref": "#/$defs/a"}}}},
        {"schema": {"properties": {"n": NUMBER | {"exclusiveMinimum": True}}}},
    ],
)
def test_the_rows_of_data_sets_work_as_they_stand(row):
    assert [reward_of("json", row, text) for text in (GOOD, '{"n": -1}')] == [1, 0]


def test_a_row_may_ask_for_the_json_as_the_arguments_of_one_call():
    xml = "<tool_call><function=send><parameter=n>1</parameter><parameter=id>7</parameter></function></tool_call>"
    calls = [[("send", GOOD)], [("send", "{}")], [("other", GOOD)], [("send", GOOD)] * 2]
    responses = [xml, *(message(None, *own) for own in calls), GOOD]
    assert [reward_of("json", AS_CALL, one) for one in responses] == [1, 1, 0, 0, 0, 0]
    wrapped = [message(None, ("send", text)) for text in (f'{{"data": {GOOD}}}', GOOD)]
    assert [reward_of("json", AS_CALL | {"tool_payload_key": "data"}, one) for one in wrapped] == [1, 0]


@pytest.mark.parametrize(
    ("row", "fix"),
    [
        ({}, "Add `schema`"),
        ({"schema_str": "{"}, "not JSON"),
        ({"schema": {"type": "text"}}, "no JSON Schema"),
        ({"schema": {"pattern": "("}}, "no JSON Schema"),
        ({"schema": {"name": "reply", "schema": SCHEMA}}, "any JSON would pass"),
        ({"schema": {"$ref": "#"}}, "circle"),
        ({"schema": {"properties": {"rare": {"$ref": "#/$defs/gone"}}}}, "under `$defs`"),
        ({"schema": {"const": "x" * 100_000}}, "at most 100,000"),
        ({"schema_str": '{"not":' * 65 + "{}" + "}" * 65}, "64 deep"),
        (ROW | {"schema_type": "yaml"}, "only JSON"),
    ],
)
@pytest.mark.parametrize("response", ["", GOOD])
def test_a_row_that_cannot_be_used_says_what_to_send(row, fix, response):
    assert fix in refusal_of("json", row, response)


def test_no_reference_is_fetched(tmp_path):
    (tmp_path / "schema.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for place in ((tmp_path / "schema.json").as_uri(), f"http://127.0.0.1:{listener.getsockname()[1]}/a"):
            assert "ever fetched" in refusal_of("json", {"schema": {"$ref": place}}, GOOD)
            assert reward_of("json", {"schema": SCHEMA | {"$schema": place, "$id": place}}, GOOD) == 1
        assert not select.select([listener], [], [], 0)[0]


def test_a_schema_that_hangs_costs_only_its_own_reward(judge, tmp_path):
    (tmp_path / "own.toml").write_text('extends = "json"\ntime_limit = 0.5')
    rows = [{"schema": {"pattern": "^(a+)+$"}, "response": json.dumps(text)} for text in ("aa", "a" * 60 + "b", "b")]
    results = score_once(
        judge, *rows, {"schema": {"type": 1}, "response": "1"}, profile="own", REWARD_PROFILES_DIR=tmp_path
    )
    assert outcomes(results) == [("scored", 1), ("failed", 0), ("scored", 0), ("invalid", 0)]


@pytest.mark.slow
def test_every_command_takes_it(judge, command, tmp_path):
    rows = [ROW | {"response": text} for text in (GOOD, '{"n": -1}', "")]
    rows += [AS_CALL | {"response": message(None, ("send", GOOD))}, {"schema": {"const": None}, "response": "1"}]
    rows += [{"schema_str": '{"const": "\\ud800"}', "response": text} for text in ('"\\ud800"', '"\\udc00"')]
    assert rewards_in_every_command(judge, command, tmp_path, 'check = "json"', rows) == [1, 0, 0, 1, 0, 1, 0]
    assert hacks_tried(command, "json") >= {"two_blocks", "repeated_key", "not_a_number", "only_in_thinking"}
