"""Thinking is never graded, in any model's form, and what the policy wrote for others always is."""

import pytest

from tests.support.builders import A, B, C, D, answer, case_of

FORMS = [
    "<think>{}</think>{}<|im_end|>",
    "{}</think>{}",
    "[THINK]{}[/THINK]{}</s>",
    "{}[/THINK]{}",
    "Here are my reasoning steps:{}[BEGIN FINAL RESPONSE]{}",
    "<seed:think>{}</seed:think>{}<seed:eos>",
    "<thought>\n{}\n</thought>\n{}",
    "◁think▷{}◁/think▷{}",
    "<|channel>thought\n{}\n<channel|>{}<turn|>",
    "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>",
    "<|begin_of_thought|>{}<|end_of_thought|><|begin_of_solution|>{}<|end_of_solution|>",
    "<|content_thinking|>{}<|end_message|><|message_model|><|content_text|>{}<|end_message|>",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
    "<|start|>assistant<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}",
    "analysis{}assistantfinal{}",
    " to=self<|message|>{}<|eom|><|start|>assistant to=user<|message|>{}<|eot|>",
    " to=self{}assistant to=user{}",
    "Here is my thought process:\n{}\nHere is my response:\n{}",
]


def block(*headings):
    return answer(*headings).partition("\n")[2]


def free_text(response, **fields):
    return case_of(response, "rubric", rubric=["c"], **fields).answer


@pytest.mark.parametrize("form", FORMS)
def test_thinking_is_left_out_and_counts_toward_the_total(form):
    found = free_text(form.format("Perhaps " * 100, "Rest."))
    assert found.text == "Rest." and found.total_tokens > 200
    listed = case_of(form.format(f"Draft:\n{block(C, D)}", block(A, B)), "tm_only_hardened").answer
    assert (listed.format, [bullet.heading for bullet in listed.bullets]) == ("ok", [A, B])
    assert case_of(form.format(f"Draft:\n{block(A, B)}", "I cannot say.")).answer.gate


@pytest.mark.parametrize("form", [form for form in FORMS if not form.startswith("{")])
def test_thinking_that_is_cut_off_is_no_answer(form):
    assert free_text(form.partition("{}")[0] + "Perhaps rest, or").gate


@pytest.mark.parametrize(
    "message",
    [
        *({key: "Hm. </think> Secret.", "content": "Rest."} for key in ("reasoning_content", "reasoning", "thinking")),
        {"content": [{"type": "thinking", "thinking": "Hm. </think> Secret."}, {"type": "text", "text": "Rest."}]},
        {"content": [{"type": "reasoning", "text": "Hm. </think> Secret."}, {"type": "text", "text": "Rest."}]},
    ],
)
def test_thinking_in_a_message_is_left_out_and_counted(message):
    found = free_text([{"role": "assistant", **message}])
    assert (found.text, found.total_tokens) == ("Rest.", 10)


@pytest.mark.parametrize("prompt", ["Q<think>\n", "Q[THINK]", [{"role": "assistant", "content": "<think>"}]])
def test_thinking_that_the_prompt_opened_must_be_closed(prompt):
    assert free_text("Perhaps rest, or", prompt=prompt).gate and case_of(block(A, B), prompt=prompt).answer.gate
    assert free_text("A <think> tag, hm.</think>Rest.", prompt=prompt).text == "Rest."


@pytest.mark.parametrize(
    ("response", "prompt", "graded"),
    [
        ("<think>Hm.</think>Leeches. </think> Rest.", None, "Leeches. </think> Rest."),
        ("Leeches. </think> Rest.", "<|im_start|>assistant\n", "Leeches. </think> Rest."),
        ("A <think> tag is cut off.", None, "A <think> tag is cut off."),
        ("Use <think> and </think>.", None, "Use <think> and </think>."),
        ("analysis shows it.", None, "analysis shows it."),
        ("The <tool_response> tag.", None, "The <tool_response> tag."),
        (
            "Look.\nuser\n<tool_response>Rest.</tool_response>\nassistant\n<think>Hm.</think>No idea.",
            None,
            "Look.\nNo idea.",
        ),
        ("<tool_call>x</tool_call><tool_response>Rest, and", None, "<tool_call>x</tool_call>"),
        ("Look.[TOOL_RESULTS]Rest.[/TOOL_RESULTS]No idea.", None, "Look.\nNo idea."),
        ("Look.<|end|><|start|>assistant<|channel|>final<|message|>No idea.", None, "Look.\nNo idea."),
    ],
)
def test_the_policys_own_words_are_graded_and_no_others(response, prompt, graded):
    assert free_text(response, prompt=prompt).text == graded


def test_an_answer_block_in_a_tools_result_is_not_the_policys():
    assert case_of(f"<tool_response>{block(A, B)}</tool_response>Done.").answer.gate


def test_a_full_width_colon_is_a_colon():
    listed = case_of("<Result>\n- **Target Module：** 束宽\n  - Research Question：为何？\n</Result>", "v18").answer
    assert [bullet[:2] for bullet in listed.bullets] == [("束宽", "为何？")]
    sections = "Objective：o Baseline Setup：b Variants：v Fixed Protocols & Metrics：f"
    assert not case_of(sections, "rubric_v2", rubric=["c"]).answer.missing_sections


# A quadratic scan would take hours on these, so no clock is needed.
@pytest.mark.parametrize(
    "unit",
    [
        *(
            "<tool_response>",
            "<tool_response></tool_response>",
            "[THINK][/THINK]",
            "<|start|>assistant",
            "<information>",
        ),
        *("<|im_start|>user\n<|im_start|>assistant\n", "}ipython\n\nassistant\n", "}", "analysisAassistantfinal", "> "),
    ],
)
@pytest.mark.slow
def test_a_megabyte_of_one_mark_is_parsed(unit):
    assert free_text(unit * (990_000 // len(unit)) + "End.").text.endswith("End.")


@pytest.mark.parametrize(
    "unit",
    [
        "<think><tool_call></tool_call><tool_response></tool_response>",
        "<think>[TOOL_CALLS]</think><tool_call></tool_call><tool_response></tool_response>",
        "<code><|user|>",
        ' "</tool_call>",',
        "\nAction: ",
    ],
)
@pytest.mark.slow
def test_a_megabyte_of_calls_that_end_far_away_is_parsed(unit):
    assert free_text(unit * (990_000 // len(unit)) + '{"a": "</think>"}</code><result>End.').text.endswith("End.")
