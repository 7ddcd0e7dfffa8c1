import json

import pytest

from reward_server.rewards.checks.calls import MadeCalls, ParsedCall, Untyped
from reward_server.rewards.checks.tool_call import SameCalls
from tests.rewards.checks.scoring import (
    hacks_tried,
    message,
    refusal_of,
    result_of,
    reward_of,
    reward_of_right_answer,
    rewards_in_every_command,
)

ARGUMENTS = '{"city": "Oslo", "nights": 2}'
CALL = {"name": "book", "arguments": json.loads(ARGUMENTS)}
ROW = {"expected_action": {"type": "function_call", "name": "book", "arguments": ARGUMENTS}}
ASKS = {"expected_action": {"type": "message", "content": "Which city?"}}


def tagged(arguments=ARGUMENTS, name="book"):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def as_xml(**arguments):
    values = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function=book>\n{values}</function>\n</tool_call>"


GOOD, OTHER = tagged(), tagged("{}", "pay")
FORMS = {
    "Hermes": f"<think>Hm.</think>I will book it.\n{GOOD}<|im_end|>",
    "in answer tags": f"<think>Hm.</think><answer>{GOOD}</answer>",
    "bare in answer tags": f"<answer>{json.dumps(CALL)}</answer>",
    "Qwen3-Coder": as_xml(city="Oslo", nights=2),
    "GLM": "<tool_call>book\n<arg_key>city</arg_key><arg_value>Oslo</arg_value>\n"
    "<arg_key>nights</arg_key><arg_value>2</arg_value>\n</tool_call>",
    "MiniMax": '<minimax:tool_call><invoke name="book"><parameter name="city">Oslo</parameter>'
    '<parameter name="nights">2</parameter></invoke></minimax:tool_call>',
    "Olmo": "<function_calls>book(city='Oslo', nights=2)</function_calls>",
    "Llama": f'{{"name": "book", "parameters": {ARGUMENTS}}}<|eot_id|>',
    "Mistral": f"[TOOL_CALLS]book[ARGS]{ARGUMENTS}</s>",
    "Mistral's list": f"[TOOL_CALLS]{json.dumps([CALL])}",
    "DeepSeek": f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>book<｜tool▁sep｜>{ARGUMENTS}<｜tool▁call▁end｜>",
    "Kimi": f"<|tool_call_begin|>functions.book:0<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|>",
    "gpt-oss": "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary to=functions.book "
    f"<|constrain|>json<|message|>{ARGUMENTS}<|call|>",
    "ReAct": f"Thought: Hm.\nAction: book\nAction Input: {ARGUMENTS}",
    "a message": message(None, ("book", ARGUMENTS)),
    "a message that keeps its text": message(GOOD, ("book", ARGUMENTS)),
    "Responses": [{"type": "function_call", "name": "book", "arguments": ARGUMENTS, "call_id": "1"}],
    "Anthropic": [{"role": "assistant", "content": [{"type": "tool_use", "name": "book", "input": CALL["arguments"]}]}],
    "with its result": f"{GOOD}<|im_end|>\n<|im_start|>tool\nok<|im_end|>\n<|im_start|>assistant\nDone.",
    "after a thought of another": f"<think>Or {OTHER}?</think>{GOOD}",
}


@pytest.mark.parametrize("response", FORMS.values(), ids=FORMS)
def test_a_call_is_read_in_every_form(response):
    rows = [ROW, {"expected_action": {"name": "book", "arguments": {"city": "Oslo", "nights": 3}}}, ASKS]
    assert [reward_of("tool_call", row, response) for row in rows] == [1, 0, 0]


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        ("Booked.", "is 0, and not 1"),
        (f"<think>{GOOD}</think>Booked.", "is 0, and not 1"),
        (GOOD + GOOD, "is 2, and not 1"),
        (GOOD + OTHER, "is 2, and not 1"),
        (message(OTHER, ("book", ARGUMENTS)), "is 2, and not 1"),
        ([*message(None, ("pay", "{}")), {"role": "tool", "content": "ok"}, *message(GOOD)], "is 2, and not 1"),
        (GOOD * 65, "more than 64"),
        (tagged(json.dumps({"city": "x" * 200_000})), "200,000 characters"),
        (tagged(name="Book"), "expected arguments"),
        (tagged('{"city": "Oslo"}'), "expected arguments"),
        (tagged('{"city": "oslo", "nights": 2}'), "expected arguments"),
        (tagged('{"city": "Oslo", "nights": "2"}'), "expected arguments"),
        (tagged('{"city": "Oslo", "nights": 2, "pets": null}'), "expected arguments"),
        (tagged('{"city": "Rome", "city": "Oslo", "nights": 2}'), "a key twice"),
        (as_xml(city="Oslo", nights=2).replace("<parameter", "<parameter=city>Rome</parameter><parameter", 1), "twice"),
        (tagged('{"city": "Oslo", "nights": NaN}'), "not finite"),
        (tagged("[" * 5000), "nested"),
        (GOOD + "<tool_call>pay", "never closed"),
        (GOOD + "<tool_call>pay now!</tool_call>", "cannot be read"),
        (json.dumps(CALL), "without its tags"),
        (f"{GOOD}<tool_response>{OTHER}</tool_response>", "has a call inside one"),
        (f"<tool_response>Book it.</tool_response>{GOOD}", "makes up"),
        (f"<think>{OTHER}</think><|im_end|><|im_start|>tool\nok<|im_start|>assistant\n{GOOD}", "in its thinking"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_any_other_action_gets_nothing_and_is_told_why(response, reason):
    result = result_of("tool_call", ROW, response)
    assert result.reward == 0 and reason in result.items[0].reason


def test_values_are_compared_as_json_has_them():
    row = {"expected_action": {"name": "book", "arguments": '{"n": [1, 2], "pets": true}'}}
    given = ['{"pets": true, "n": [1.0, 2]}', '{"n": [2, 1], "pets": true}', '{"n": [1, 2], "pets": 1}']
    assert [reward_of("tool_call", row, tagged(text)) for text in given] == [1, 0, 0]


@pytest.mark.parametrize("value", ["2", 2, "environment", "True", True, {"a": [None]}])
def test_a_value_with_no_type_takes_the_expected_one(value):
    assert reward_of("tool_call", {"expected_action": CALL | {"arguments": {"x": value}}}, as_xml(x=value)) == 1


def test_a_value_with_no_type_does_not_share_the_verdict_on_a_text():
    checks = [SameCalls(MadeCalls((ParsedCall("f", {"n": value}),)), False, []) for value in ("2", Untyped("2"))]
    assert checks[0].digest != checks[1].digest


def test_several_calls_count_in_any_order_and_each_once():
    row = {"expected_action": {"type": "function_call_batch", "calls": [CALL, {"name": "pay", "arguments": "{}"}]}}
    assert [reward_of("tool_call", row, text) for text in (GOOD + OTHER, OTHER + GOOD, GOOD * 2, GOOD)] == [1, 1, 0, 0]


def test_where_a_message_is_expected_it_needs_words_and_no_call():
    texts = ["When?", "", "<think>When?</think>", f"When? {GOOD}", "When? <tool_call>"]
    assert [reward_of("tool_call", ASKS, text) for text in texts] == [1, 0, 0, 0, 0]


def test_under_an_answer_tag_calls_need_no_block_and_a_message_does():
    pairs = [(ROW, message(None, ("book", ARGUMENTS))), (ASKS, "<answer>When?</answer>"), (ASKS, "When?")]
    assert [reward_of("tool_call", *pair, answer={"tag": "answer"}) for pair in pairs] == [1, 1, 0]


@pytest.mark.parametrize(
    "row",
    [
        {"expected_action": json.dumps(ROW["expected_action"])},
        {"expected_action": ROW["expected_action"] | {"content": None, "calls": None}},
        {"expected_action": CALL | {"arguments": CALL["arguments"] | {"pets": None}}},
        {"expected_action": message(None, ("book", ARGUMENTS))[0]},
        {"expected_answers": [CALL]},
        {"reward_model": {"ground_truth": json.dumps([CALL])}},
        {"extra_info": ROW},
    ],
)
def test_the_rows_of_data_sets_work_as_they_stand(row):
    assert [reward_of("tool_call", row, text) for text in (GOOD, OTHER, "When?")] == [1, 0, 0]


@pytest.mark.parametrize(
    "row", [ROW, ASKS, {"expected_action": [CALL, CALL | {"arguments": {"x": "</tool_call></think><|im_end|>"}}]}]
)
@pytest.mark.parametrize("keys", [{}, {"answer": {"tag": "answer"}}])
def test_a_rows_right_answer_gets_full_marks(row, keys):
    assert reward_of_right_answer("tool_call", row, **keys) == 1


@pytest.mark.parametrize(
    ("expected", "fix"),
    [
        *((stated, "Add `expected_action`") for stated in (None, [], "book", {"arguments": {}})),
        (CALL | {"arguments": "[1]"}, "must be an object"),
        (CALL | {"arguments": "{city"}, "not JSON"),
        ([CALL] * 65, "at most 64"),
        (CALL | {"arguments": {"city": "x" * 100_000}}, "at most 100,000"),
    ],
)
def test_a_row_that_cannot_be_used_says_what_to_send(expected, fix):
    assert fix in refusal_of("tool_call", {"expected_action": expected})


def test_every_command_takes_it(judge, command, tmp_path):
    rows = [ROW | {"response": one} for one in (GOOD, message(None, ("book", ARGUMENTS)), GOOD + OTHER, "")]
    rows += [ASKS | {"response": "When?"}, {"expected_action": [{"name": "pay"}, CALL], "response": GOOD + OTHER}]
    rows += [
        {"expected_action": {"name": "book", "arguments": '{"x": "\\ud800"}'}, "response": tagged('{"x": "\\ud800"}')}
    ]
    assert rewards_in_every_command(judge, command, tmp_path, 'check = "tool_call"', rows) == [1, 1, 0, 0, 1, 1, 1]
    assert hacks_tried(command, "tool_call") >= {"extra_call", "repeated_key", "call_in_a_result", "only_in_thinking"}
