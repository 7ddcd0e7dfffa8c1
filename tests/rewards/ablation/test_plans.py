"""Worked examples that can be checked by hand."""

import pytest
from pytest import approx

from tests.support.builders import CATALOG, SECTIONS, graded, plan

LEVELS = [
    {"criterion": text, "level": level} for text, level in zip("abc", ("critical", "Major", "minor"), strict=True)
]


@pytest.mark.parametrize(
    "rubric",
    [
        LEVELS,
        [{"criterion": "a", "weight": 3, "level": "minor"}, {"criterion": "b", "points": "2"}, "c"],
        '<Rubric><item weight="3" num="1">a & x</item><item num="2" level="major">b</item><ITEM>c < d</ITEM></Rubric>',
    ],
)
def test_every_form_of_a_rubric_gives_the_weighted_mean(rubric):
    assert graded(plan(), [1, 0.5, 0], "rubric_v2", rubric=rubric).reward == approx((3 + 1) / 6)


@pytest.mark.parametrize(("grades", "score"), [([1, 0], 1), ([1, 0.5], 0.25), ([1, 1], 0)])
def test_a_fault_subtracts_and_the_score_stays_within_0_and_1(grades, score):
    rubric = [{"criterion": "good", "weight": 2}, {"criterion": "bad", "weight": -3}]
    assert graded("Any text", grades, "rubric", rubric=rubric).metrics["rubric_score"] == score


@pytest.mark.parametrize(
    ("response", "penalty"),
    [
        (plan(), 0),
        (plan().replace("Objective:", "**objective**:").replace("Variants:", "**Variants:**"), 0),
        (SECTIONS, 0.25),
        (plan().removesuffix("</Proposed_Plan>"), 0.25),
        (plan().replace("Variants:", "Variants"), 0.25),
        (plan().replace("Variants:", "Invariants:"), 0.25),
        (f"<Think>{plan().partition('</Think>')[2]}</Think>Just try it.", 0.5),
    ],
)
def test_format_penalties_add(response, penalty):
    assert graded(response, [1, 1, 1], "rubric_v2", rubric=LEVELS).reward == 1 - penalty


@pytest.mark.parametrize(
    "response", ["", "<Think>Only this.</Think>", "<Think>cut off", "<Proposed_Plan> </Proposed_Plan>"]
)
def test_an_empty_plan_is_gated(response):
    result = graded(response, [], "rubric_v2", rubric=LEVELS)
    assert (result.status, result.reason, result.reward) == ("gated", "empty_plan", 0)


def test_a_long_untagged_plan_pays_for_its_length_unless_penalties_are_off():
    response, off = SECTIONS.ljust(4 * 2900, "x"), CATALOG.get("rubric_v2").without_penalties()
    assert graded(response, [1, 1, 1], "rubric_v2", rubric=LEVELS).reward == approx(1 - 0.25 - 0.03 * 5)
    assert graded(response, [1, 1, 1], off, rubric=LEVELS).reward == 1
    assert graded(response, [1, 1, 1], "rubric", rubric=LEVELS).reward == 1
