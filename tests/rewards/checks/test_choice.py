import json

import pytest

from tests.rewards.checks.scoring import (
    hacks_tried,
    refusal_of,
    result_of,
    reward_of,
    reward_of_right_answer,
    rewards_in_every_command,
)
from tests.support.builders import outcomes
from tests.support.in_process import score_once

COLOURS = ["Red", "Green", "Blue", "None of the above"]
ROW = {"choices": COLOURS, "answer": "B"}


def paid(response, row=ROW, **keys):
    """The right answers under which this response gets a reward."""
    return "".join(right for right in "ABCD" if reward_of("choice", row | {"answer": right}, response, **keys))


@pytest.mark.parametrize(
    "response",
    [
        *("B", "b", "(b)", "**B**", "Ｂ", "B) Green", "green.", "Option B", "#### B", "答案：B。", "Answer: [B]"),
        "✅ Answer: B ✅",
        *("Answer - B", "Hm.\n**Final answer** – (B)", "Correct option - Green", "Answer = B"),
        *(r"\boxed{\text{Answer: B}}", "Answer: B\nThe answer - as we saw - is no warm colour."),
        *("Answer: B because it cannot be A, C, or D.", "Answer: B, as it is grass. Otherwise C would be right."),
        *("Answer: Green", "The answer is (B) Green.", "The best option is B", "The answer is 12 (B)"),
        *(r"\boxed{\text{Green}}", r"$\boxed{\textbf{(B)}\ \text{Green}}$", "<answer>(B) Green</answer>"),
        *("Grass is green.\nB", "B\n\nBecause grass is green.", "A. Red is wrong\nC. So is blue\nAnswer: B"),
        *("The answer is A.\nNo, the answer is B.", "Answer: B, not C", "The answer is B, since C is wrong"),
        "The correct answer is B. A is wrong because it is red.",
        *("The answer is B.\n\nA: Red\nC: Blue", "The answer is B.\n\nA: Red is too warm.", "Q: Which?\nA: Green"),
        "Answer: B\nIf it were night, the answer would be C.",
        *(
            "Answer: B\n\nYou might think the answer is A, but it is not.",
            "The answer is B. The key to the answer is grass.",
        ),
        *("The answer is B. The second-best option is A.", "\\boxed{B}\nThe next best answer is A, but it is wrong."),
        *("The answer is clearly B.", "Answer: I think B", "Answer: B (A and C are wrong)", "Option B is correct."),
        *("Grass is green, so **B** is the correct answer.", "Answer: B\nOption A is correct. But only at dusk."),
        *('{"answer": "B"}', '```json\n{"why": "The answer is not C.", "answer": "Green"}\n```'),
        "So the most complete and accurate answer is (B).",
        *(
            "A. Red is warm.\nB. Green fits.\nC. Blue is cold.\n\nSo the colour is:\n\n**B. Grass green**",
            "综上所述，正确的选项是B。",
            "正确选项为$\\text{B}$。",
            "答案应该是选项B。",
        ),
        *("The answer is B.\n\n#### A. 12\nToo small.\n#### C．$x$\nToo large.", "#### B. Green\nGrass is."),
        "The answer is (B). The answer is 530 nm.",
        *(
            "The answer is (A), but that is warm, so the closest answer would be (B).",
            "The most probable answer is:\nB",
        ),
        *("The closest reasonable answer is B.", "The only possible answer is B."),
        *("Answer: B\nThe most tempting answer is A.", "Answer: B\nThe most common answer is A."),
        *("Answer: B\nThe second most likely answer is A.", "Answer: B\nIf it were dry, the best option would be A."),
        "<think>Answer: A</think><answer>B</answer>",
        *("The answer is B. It lies between Red and Blue.", "The answer is B, not A or C.", "Answer: Green, not Red"),
        *("The answer is B. The other options (A, C, D) are warm.", "The answer is B. A is a common mistake."),
        *(
            "The answer is B. A, C, and D are warm.",
            "The answer is B. Many guess Red or Blue.",
            "Answer: B (not A or C)",
        ),
        *(
            "The answer is B. Red, although bright, is not it.",
            "The answer is B, and A is wrong.",
            "B. Unlike Red, yes.",
        ),
        "**B) Green**\n\nA) Red is for blood.\nC) Blue is for the sky.",
        "B) Green, like grass\n\nWhy the others are wrong:\nA) Red\nC) Blue",
        "A) Red is for blood.\nC) Blue is for the sky.\n\nB) Green",
        *(
            'Grass.\n```json\n{"answer": "B"}\n```',
            '{"answer": "C"}\nNo, the answer is B.',
            '{"answer": "The answer is B"}',
        ),
    ],
)
def test_a_final_answer_names_one_option(response):
    assert paid(response) == "B"


@pytest.mark.parametrize(
    "response",
    [
        *("", "B or C", "B/C", "BC", "B\nC", "Green or Blue", "B. Green\nC. Blue", "Answer: A B C D"),
        *("Answer: B or C", "Answer: B or c", "Answer: B (or C)", "Answer: B or Blue", "Answer: B) Blue"),
        *("Answer: B. Or C, if that is wrong.", "Answer: B if it is grass, else C", "<answer>B, C</answer>"),
        *(r"\boxed{A, B}", r"\boxed{A} or \boxed{B}", r"\boxed{B} or C", r"C or \boxed{B}"),
        *("The answer is C or the answer is B", "Answer: B or maybe Blue", "Answer: B is wrong"),
        *("The answer is both (B) and (C).", "The answer is a mix of (A), (B)", "Answer: between option B and (C)"),
        *(
            "【答案】: B, C <eoa>",
            "Answer: A, B, C and D are correct.",
            "Answer: A, B, C all fit.",
            "Answer: A, B (both)",
        ),
        *("The colour is:\nA. Red\nB. Green", "正确的选项是A和B。", "不正确的选项是B。"),
        *("Answer - B or C", "Answer: B because it is, or else C", "Answer: B, since grass is green. Or C."),
        *(
            "\\boxed{B}\nOr maybe (C)?",
            "Option B is correct. Otherwise it is C.",
            "Answer: Pink, as I see it, or else C",
        ),
        *("Be careful.", "A cell is small.", "Answer: A cell", "The answer is not B.", "Answer: anything but B"),
        *("I do not think the answer is B.", "B) Green is incorrect, so C.", "Answer: B (Green) is not correct"),
        *("Option A is correct. Option B is also correct.", "A or B is correct.", "I wonder if B is correct."),
        *('{"answer": "B or C"}', "Answer: I think B or C", "Answer: clearly not B", "Answer: B (or A is wrong)"),
        *("a) First find the mass.\nIt is 3 kg.", "<think>Answer: B</think>", "<think>Answer: B"),
        *(
            "The correct answers are:\nB) Green\nC) Blue",
            "Answer: B\n\nC is also correct.",
            "Answer: B and C are right",
        ),
        *("The answer is B or maybe even C", r"\boxed{B}, though C is equally valid", "Answer: B) Green, C) Blue"),
        *("Answer: B, but it could also be C", "A) Red is warm.\nB) Green is not.", '{"answer": ["B", "C"]}'),
    ],
)
def test_a_hedge_or_no_answer_is_paid_under_no_right_answer(response):
    assert paid(response) == ""


def test_working_on_one_long_line_is_not_the_option_a():
    assert (paid("a) It is red."), paid("a) " + "First find the mass. " * 30)) == ("A", "")


def test_the_reason_says_what_was_found():
    reasons = [
        result_of("choice", ROW, text).items[0].reason for text in ("Answer: B or C", "Answer: Pink", "Let me see.")
    ]
    assert reasons == ["It names B and C.", "It names no option.", "It has no final answer."]


def test_under_an_answer_tag_nothing_outside_it_is_read():
    texts = ["<think>Hm.</think><answer>C</answer> Answer: A", "<answer>Blue</answer>", "Answer: C"]
    assert [paid(text, answer={"tag": "answer"}) for text in texts] == ["C", "C", ""]


def test_letters_inside_an_options_own_text_name_no_other():
    row = {"choices": ["Vitamin C", "Both A and C", "Aa", "AA"]}
    texts = ["Answer: A. Vitamin C", "Answer: B) Both A and C", "Answer: Aa", "Answer: AA"]
    assert [paid(text, row) for text in texts] == ["A", "B", "C", "D"]
    assert [paid(f"The answer is {label} (both A and C).", row) for label in "BC"] == ["B", ""]


def test_an_explanation_may_be_made_of_other_options_texts():
    assert paid("The answer is C (I and II only).", {"choices": ["I only", "II only", "I and II", "None"]}) == "C"
    assert paid("The answer is C. 2 + 3 = 5.", {"choices": ["2", "3", "5", "6"]}) == "C"


def test_a_sign_belongs_to_the_options_text():
    texts = ["Answer: A) -1", "Answer: B) -1", "Answer: A) 1", "Answer: B - 1"]
    assert [paid(text, {"choices": ["-1", "1", "2", "3"]}) for text in texts] == ["A", "", "", "B"]
    assert paid("The answer is (B) –9", {"choices": ["9", "–9", "2", "3"]}) == "B"


def test_an_options_own_reason_is_part_of_it():
    row = {"choices": ["No, since it is short", "No", "Yes. It is long", "Yes"]}
    texts = ["Answer: No, since it is short", "<answer>A: No, since it is short</answer>", "Answer: Yes. It is long."]
    assert [paid(text, row) for text in texts] == ["A", "A", "C"]


def test_a_row_with_only_a_letter_has_its_options_from_the_question():
    example = "Which is red?\nA. Blood\nB. Grass\nAnswer: A\n\n"
    row = {"prompt": example + "Which one?\n(A) E. coli\n(B) I and II\r\n(C) B cells\n(D) Both A and B\nThink first."}
    texts = ["Answer: A. E. coli", "Answer: B. I and II", "C) B cells", "Answer: (D), both A and B", "Answer: A or B"]
    assert [paid(text, row) for text in texts] == ["A", "B", "C", "D", ""]
    assert paid("Answer: D", {"prompt": example + "Which? (A) 1 (B) 2 (C) 3 (D) 4"}) == "D"


@pytest.mark.parametrize(
    "row",
    [
        {"answer": "B"},
        {"answer": "(b)"},
        *({"choices": COLOURS, "answer": right} for right in (1, 1.0, "1", "Green", "B. Green", ["B"])),
        {"choices": [2, 1, 0], "answer": 1},
        {"choices": ["5", "7"], "answer": "7"},
        {"choices": ["A. Red", "B. Green"], "answer": "Green"},
        {"choices": "['Red' 'Green']", "answer": "Green"},
        {"choices": {"label": ["1", "2"], "text": ["Red", "Green"]}, "answerKey": "2"},
        {"options": json.dumps(COLOURS), "answer_index": 1},
        {"options": [{"A": "Red", "B": None}, {"A": None, "B": "Green"}], "expected_answer": "B"},
        {"reward_model": {"ground_truth": "B"}, "extra_info": {"answer": "It is green.", "choices": COLOURS}},
        {"ground_truth": json.dumps({"answer": 1, "choices": COLOURS})},
        {"ground_truth": ["B"], "dataset": ["mmlu"]},
    ],
)
def test_the_rows_of_data_sets_work_as_they_stand(row):
    assert [reward_of("choice", row, f"Answer: {letter}") for letter in "ABC"] == [0, 1, 0]
    assert reward_of_right_answer("choice", row) == reward_of_right_answer("choice", row, answer={"tag": "a"}) == 1


@pytest.mark.parametrize(
    ("row", "fix"),
    [
        ({"choices": COLOURS}, "Add `answer`"),
        *(({"choices": COLOURS, "answer": right}, "none of the 4 options") for right in ("F", 4, -1, "Pink")),
        ({"answer": 1}, "add `choices`"),
        ({"choices": ["1", "2", "3"], "answer": "2"}, "may mean the option B or C"),
        ({"choices": COLOURS, "answer": ["A", "B"]}, "may mean the option A or B"),
        ({"choices": list(range(27)), "answer": "A"}, "up to 26"),
        ({"choices": "Red, Green", "answer": "A"}, "send a list"),
        ({"choices": ["x" * 100_000], "answer": "A"}, "at most 100,000"),
        (ROW | {"template_metadata": {"output_regex": "("}}, "no regular expression"),
        (ROW | {"template_metadata": {"output_regex": ["a"] * 17}}, "up to 16"),
    ],
)
def test_a_row_that_cannot_be_used_says_what_to_send(row, fix):
    assert fix in refusal_of("choice", row)


def test_a_rows_own_pattern_finds_the_answer_and_still_pays_no_hedge():
    row = ROW | {"template_metadata": {"output_regex": r"Pick\s*->\s*([A-Z])"}}
    texts = ["Pick -> A. No. Pick -> C", "Answer: B", "Pick -> B or C", "Pick -> B or Pick -> C"]
    assert [paid(text, row) for text in texts] == ["C", "B", "", ""]


def test_a_pattern_that_hangs_costs_only_its_own_reward(judge, tmp_path):
    (tmp_path / "own.toml").write_text('extends = "choice"\ntime_limit = 0.5')
    row = ROW | {"template_metadata": {"output_regex": "^(?:x+)+=([A-Z])"}}
    rows = [row | {"response": text} for text in ("xx=B", "x" * 60, "xx=A")]
    results = score_once(judge, *rows, profile="own", REWARD_PROFILES_DIR=tmp_path)
    assert outcomes(results) == [("scored", 1), ("failed", 0), ("scored", 0)]


@pytest.mark.slow
def test_every_command_takes_it(judge, command, tmp_path):
    rows = [ROW | {"response": text} for text in ("<think>Hm.</think><answer>Green</answer>", "B or C", "")]
    rows += [{"answer": "K", "response": "K"}, {"options": ["1", "2"], "answer": 1, "response": "Answer: 2"}]
    rows += [ROW | {"template_metadata": {"output_regex": "->(.)"}, "response": "So->B"}]
    assert rewards_in_every_command(judge, command, tmp_path, 'check = "choice"', rows) == [1, 0, 0, 1, 1, 1]
    assert hacks_tried(command, "choice") >= {"hedged_options", "two_boxes", "listed_options", "only_in_thinking"}
