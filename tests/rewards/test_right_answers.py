"""A row's right answer is read from where data sets put it, or refused by name."""

import pytest

from tests.support.builders import outcomes
from tests.support.in_process import score_once

WORKED = "The sum is $s = a + b$, and each side gives one half. Both bounds are met, which ends the proof."


def test_the_final_answer_comes_before_a_worked_solution(judge):
    rows = [
        {"solution": [WORKED], "final_answer": ["$6$"]},
        {"solution": r"First \boxed{3}.", "expected_answer": "6"},
        {"answer": WORKED, "extra_info": {"final_answer": "['6']"}},
        {"solution": r"First \boxed{3}.", "extra_info": {"final_answer": "6"}},
        {"reward_model": {"ground_truth": "6"}, "extra_info": {"final_answer": "3"}},
        {"answer": "6 (pears)"},
        {"answer": "# 6"},
        {"solution": WORKED},
    ]
    results = score_once(judge, *(row | {"response": r"\boxed{6}"} for row in rows), profile="math")
    assert outcomes(results) == [*[("scored", 1)] * 7, ("invalid", 0)] and "is prose" in results[-1].detail


@pytest.mark.parametrize("profile", ["math", "exact"])
def test_a_tables_sign_for_no_value_is_refused_unless_it_is_boxed(judge, profile):
    signs = ["NaN", "nan", "n/a", "#N/A", "#DIV/0!", "<NA>"]
    rows = [{"answer": right, "response": "Answer: NaN"} for right in (*signs, r"\boxed{NaN}")]
    *refused, meant = score_once(judge, *rows, profile=profile)
    assert [(one.status, sign in one.detail) for one, sign in zip(refused, signs, strict=True)] == [
        ("invalid", True)
    ] * 6
    assert meant.reward == 1


def test_a_right_answer_that_is_compared_as_text_says_so(judge):
    right = r"x \equiv 2 \pmod 5"
    same, other = score_once(
        judge, *({"answer": right, "response": rf"\boxed{{{a}}}"} for a in (right, 2)), profile="math"
    )
    assert (same.reward, other.reward) == (1, 0) and "same spelling" in other.detail


@pytest.mark.parametrize("check", ["math", "exact"])
def test_require_mark_and_a_profiles_own_tag(judge, tmp_path, check):
    (tmp_path / "strict.toml").write_text(f'extends = "{check}"\nrequire_mark = true')
    (tmp_path / "tagged.toml").write_text(f'extends = "{check}"\nrequire_mark = true\n[answer]\ntag = "result"')
    texts = ("18", "Answer: 18", "<result>18</result>", "<result>It is not 18.</result>")
    rows = [{"answer": "18", "response": text} for text in texts]
    for name, expected in (("strict", [0, 1, 0, 0]), ("tagged", [0, 0, 1, 0])):
        assert [one.reward for one in score_once(judge, *rows, profile=name, REWARD_PROFILES_DIR=tmp_path)] == expected


@pytest.mark.parametrize("check", ["math", "exact"])
def test_only_the_last_turn_of_flat_text_is_compared(judge, check):
    flat = "{}<tool_call>look</tool_call>\nuser\n<tool_response>\nA number.\n</tool_response>\nassistant\n{}"
    texts = (flat.format("Answer: 17\n", "18"), flat.format("Answer: 18\n", "No idea."), flat.format("", "<think>18"))
    results = score_once(judge, *({"answer": "18", "response": text} for text in texts), profile=check)
    assert [one.reward for one in results] == [1, 0, 0]


def test_numbers_that_a_table_has_widened_or_listed(judge, caplog):
    rows = [{"answer": 1234.56005859375, "response": "1234.56"}, {"answer": 0.123456789012, "response": "0.1234"}]
    assert [one.reward for one in score_once(judge, *rows, profile="math")] == [1, 0] and not caplog.text
    score_once(judge, {"answer": [3, 1, 2], "response": "3"}, profile="exact")
    assert "each of them counts" in caplog.text


def test_a_journal_keeps_the_questions_formulas_for_replay(judge, command, tmp_path):
    rows = [{"prompt": "Evaluate $3-(-1)$.", "answer": "4", "response": text} for text in ("#### 4", "#### 3-(-1)")]
    assert [one.reward for one in score_once(judge, *rows, profile="math", REWARD_JOURNAL=tmp_path)] == [1, 0]
    report = command("replay", tmp_path, "--json").json()
    assert (report["n"], report["changed"]) == (2, 0)


def tagged_rewards(judge, tmp_path, check, texts):
    (tmp_path / "tagged.toml").write_text(f'extends = "{check}"\n[answer]\ntag = "answer"')
    rows = [{"answer": "5", "response": text} for text in texts]
    return [one.reward for one in score_once(judge, *rows, profile="tagged", REWARD_PROFILES_DIR=tmp_path)]


@pytest.mark.parametrize("check", ["math", "exact"])
def test_a_tag_in_a_thought_that_never_ends_is_no_answer(judge, tmp_path, check):
    thought = "<think>Maybe <answer>5</answer> but wait"
    texts = (thought, f"<answer>4</answer>{thought}", "<answer>5</answer><think>Or <answer>4</answer>")
    assert tagged_rewards(judge, tmp_path, check, texts) == [0, 0, 1]


CALLS = [
    '<tool_call>{"name": "note", "arguments": {"text": "%s"}}</tool_call>\nuser\n<tool_response>ok</tool_response>',
    '<tool_call>\n{"name": "note", "arguments": {"text": "%s"}}',
    '{"name": "note", "parameters": {"text": "%s"}}<|eom_id|><|start_header_id|>ipython<|end_header_id|>ok',
    '<|tool_call_begin|>functions.note:0<|tool_call_argument_begin|>{"text": "%s"}<|tool_call_end|>',
    '<|channel|>commentary to=functions.note json<|message|>{"text": "%s"}<|call|>',
    '[TOOL_CALLS]note[ARGS]{"text": "%s"}',
    '```python\nprint("%s")\n```\n```output\nok\n```',
    "<search>It is %s.</search>",
]


@pytest.mark.parametrize("check", ["math", "exact"])
def test_a_calls_arguments_give_no_answer_and_take_none_back(judge, tmp_path, check):
    texts = [call % mark for call in CALLS for mark in (r"\boxed{5}", "5")]
    texts += ["Answer: 5\n" + call % r"\boxed{4}" for call in CALLS]
    results = score_once(judge, *({"answer": "5", "response": text} for text in texts), profile=check)
    assert [one.reward for one in results] == [0, 0] * len(CALLS) + [1] * len(CALLS)
    texts = [call % "<answer>5</answer>" for call in CALLS]
    texts += ["<answer>5</answer>\n" + call % "<answer>4</answer>" for call in CALLS]
    assert tagged_rewards(judge, tmp_path, check, texts) == [0] * len(CALLS) + [1] * len(CALLS)


@pytest.mark.parametrize("tag", ["answer", "tool_call", "code"])
def test_exact_still_compares_a_whole_call(judge, tmp_path, tag):
    call = '{"name": "look", "parameters": {}}'
    (tmp_path / "tagged.toml").write_text(f'extends = "exact"\n[answer]\ntag = "{tag}"')
    for profile, response in (("exact", call), ("tagged", f"<{tag}>{call}</{tag}>")):
        row = {"answer": call, "response": response}
        assert score_once(judge, row, profile=profile, REWARD_PROFILES_DIR=tmp_path)[0].reward == 1


@pytest.mark.parametrize("check", ["math", "exact"])
def test_a_tables_decimal_comma_is_read_as_a_point(judge, check):
    pairs = [
        ("0,5", "0.5"),
        ("-12,25", "-12.25"),
        ("0,125", "0.125"),
        ("０,５", "0.5"),
        ("0,5", "5"),
        ("1,200", "1.200"),
    ]
    rows = [{"answer": right, "response": f"Answer: {given}"} for right, given in pairs]
    assert [one.reward for one in score_once(judge, *rows, profile=check)] == [1, 1, 1, 1, 0, 0]


def test_search_r1s_targets_are_right_answers_and_countdowns_target_is_none(judge):
    truths = {"target": ["Oslo", "Christiania"]}, {"target": 98, "numbers": [44, 19, 35]}
    rows = [
        {"reward_model": {"ground_truth": one}, "response": text}
        for one, text in zip(truths, ("Oslo", "98"), strict=True)
    ]
    rows += [{"ground_truth": truths[0], "response": text} for text in ("Christiania", "Bergen")]
    assert outcomes(score_once(judge, *rows, profile="exact")) == [
        ("scored", 1),
        ("invalid", 0),
        ("scored", 1),
        ("scored", 0),
    ]


def test_exact_warns_of_a_list_that_came_as_one_text(judge, caplog):
    rows = [{"answer": '["Oslo", "Christiania"]', "response": text} for text in ("Oslo", '["Oslo", "Christiania"]')]
    assert [one.reward for one in score_once(judge, *rows, profile="exact")] == [0, 1]
    assert "send it as a list" in caplog.text
