"""A scanner finds just what its regular expression finds."""

import random
import re

import pytest

from reward_server.core import calls, roles, thinking
from reward_server.core import turn_formats as formats
from reward_server.core.scanning import Scanner
from reward_server.rewards.checks import final_answer

SCANNERS = {
    name: value
    for module in (calls, roles, thinking, final_answer)
    for name, value in ((f"{module.__name__}.{name}", value) for name, value in vars(module).items())
    if isinstance(value, Scanner)
}
# Each mark is one choice from each of its slots.
BOLD, ANSWER = ["", "*", "***", "__"], ["answer", "answers", "Answer", "anſwer"]
MARKS = [
    [["\\boxed", "\\fbox", "\\framebox"], ["", " ", "\n"], ["{}", "{ }", "{4}", "es"]],
    [
        ["\n", "\n### ", "\n" + "> " * 6, ". ", ". **"],
        ["", "the "],
        ["", "final ", "simplified "],
        ANSWER,
        BOLD,
        ["", " "],
    ],
    [
        ["the ", "our ", "my "],
        BOLD,
        ["", "right ", "simplified " * 2],
        ANSWER,
        BOLD,
        [" is", " are", " would be", " should be", " isn't"],
    ],
    [["", "\n最终", "【"], ["答案", "故选"], ["", "是", "应为", "】"]],
    [["#", "####", "\n#####", "\nA:", "\nB:", "<answer>", "</answer>", "<answer> </answer>"]],
    [[*formats.CALL_TAGS, *formats.OPAQUE_CALL_TAGS, *formats.CODE_TAGS, *formats.RESULT_TAGS]],
    [['{"name": "f", "arguments"', "[TOOL_CALLS]", "to=python", "\nAction:", "<tool_call>{", "<｜tool▁sep｜>"]],
    [["<|im_start|>user\n", "]~b]ai\n", "[/INST]", "assistantfinal", "<|channel|>final<|message|>"]],
    [["user\n", "tool_response\n", "\nObservation", "## Return of"]],
    [[form.closing.replace("\\", "") for form in thinking.THINKING_FORMS]],
]
BETWEEN = ["", "", ":", "：", " ", "\n", "≤", "x" * 27, "x " * 20]


def drawn_text(draw):
    marks = ("".join(map(draw.choice, draw.choice(MARKS))) + draw.choice(BETWEEN) for _ in range(draw.randint(1, 8)))
    return "".join(draw.choice([str, str, str, str.upper, str.lower])(mark) for mark in marks)


@pytest.mark.parametrize("name", SCANNERS)
def test_no_match_is_lost_or_added(name):
    scanner, draw, found = SCANNERS[name], random.Random(0), 0
    for _ in range(5000):
        text = drawn_text(draw)
        start, end = draw.choice([(0, len(text)), sorted(draw.choices(range(len(text) + 1), k=2))])
        expected = [(match.span(), match.lastindex) for match in scanner.regex.finditer(text, start, end)]
        assert [(match.span(), match.lastindex) for match in scanner.finditer(text, start, end)] == expected, text
        found += len(expected)
    assert found > 100


@pytest.mark.parametrize(
    "turn",
    [
        *(f"</tool_call>\n{role}\n4" for role in ("user", "tool", "ipython", "environment", "observation")),
        ">\ntool_response\n<tool_response>4",
        "}add## Return of add:0\n4",
        "Action: add\nObservation: 4",
    ],
)
def test_no_turn_without_special_tokens_is_passed_over(turn):
    assert [piece.role for piece in roles.by_role(turn)][1:2] == ["tool"]


@pytest.mark.parametrize("cue", ["[ab]c", "a?b", r"\d", "(?i:a)", ""])
def test_a_cue_must_start_with_a_fixed_character(cue):
    with pytest.raises(ValueError, match="fixed character"):
        Scanner(re.compile("a"), [cue])
