"""What policies really write, and what the parser makes of it."""

import pytest

from tests.support.builders import case_of

X, Y = "- Target Module: X", "- Target Module: Y"
BOTH = f"<Result>\n{X}\n{Y}\n</Result>"


@pytest.mark.parametrize(
    "response",
    [
        f"<pad><pad> {BOTH}<|im_end|>\n<|endoftext|></s>[PAD]<｜end▁of▁sentence｜>",
        BOTH.replace("\n", "\r\n"),
        BOTH.replace("Result", "RESULT").replace("Target Module", "target module"),
        f"<Result>{X}\n{Y}</Result>",
        "<Result>\n  * **Target Module:** X\n\t- **Target Module**: **Y**\n</Result>",
        "<Result>\n- **Target Module: X**\n- *Target Module*: _Y_\n</Result>",
        f"<Think>Say <Result>\n- Target Module: Z\n</Result></Think>{BOTH}",
        f"<Result>\n- Target Module: Z\n</Result> was my draft</think>{BOTH}",
        f"<Think>I never close this. {BOTH}",
        f"<Result>\n- Target Module: Z\n</Result>\nBetter:\n{BOTH}",
        f"I will use <Result> tags.\n{BOTH}\nand stop before another <Result>",
        f"{BOTH}\n- Target Module: Z\n</Result>",
        f"<Result>\n{X}\n- Target Module:\nZ\n1. Target Module: Z\n### Target Module: Z\n"
        f"See - Target Module: Z\n{Y}</Result>",
        f"<Result>\n{X}\n**Target Module:** Z\n{Y}\n</Result>",
    ],
)
def test_these_have_the_bullets_x_and_y(response):
    parsed = case_of(response).answer
    assert (parsed.format, [bullet.heading for bullet in parsed.bullets]) == ("ok", ["X", "Y"])


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        ("", "no_result_open"),
        ("<|im_end|>", "no_result_open"),
        (f"{X}\n{Y}\n</Result>", "no_result_open"),
        (f"<Think>{BOTH}</Think>", "no_result_open"),
        (f"<Think>Next comes <Result>\n{X}", "no_result_open"),
        (f"<Result>\n{X}\n{Y}", "no_result_close"),
        (f"</Result><Result>\n{X}", "no_result_close"),
        ("<Result></Result>", "no_bullet_pair"),
        ("<Result>The Target Module: X matters, as does the Target Module: Y.</Result>", "no_bullet_pair"),
        ("<Result>\n- Target Module: ****\n</Result>", "no_bullet_pair"),
    ],
)
def test_these_are_gated(response, reason):
    assert case_of(response).answer.format == reason


def test_where_questions_count_a_bullet_needs_its_own():
    response = (
        f"<Result>\n{X}\n{Y}\n  - **Research Question:** Why,\n    and how?\n- Target Module: A* search\n</Result>"
    )
    assert [bullet[:2] for bullet in case_of(response, "v18").answer.bullets] == [("Y", "Why,\n    and how?")]
    assert [tuple(c) for c in case_of(response).questions[0].candidates] == [
        ("A* search", None),
        ("X", None),
        ("Y", None),
    ]


# A quadratic scan would take hours on these, so no clock is needed.
@pytest.mark.parametrize(
    "unit", ["<Result>", "</Result>", "<Think>", "</think>", "\n", " ", "*", "- ", "(", "<|", "<pad>x", X]
)
@pytest.mark.parametrize("frame", ["{}", "<Result>\n{}.\n</Result>", f"<Result>\n{X}{{}}.\n</Result>"])
@pytest.mark.slow
def test_a_megabyte_of_one_thing_is_parsed(unit, frame):
    assert len(case_of(frame.format(unit * (990_000 // len(unit)))).answer.bullets) <= 1
