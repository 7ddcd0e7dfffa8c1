"""Each rule of the hardened profiles, beside what the original does."""

import pytest
from pytest import approx

from tests.support.builders import NAMES, SECTIONS, A, B, answer, case_of, graded, plan


def both(response, grades=None):
    return [graded(response, grades, profile).reward for profile in ("tm_only", "tm_only_hardened")]


def test_a_single_bullet_is_not_halved():
    assert both(answer(A)) == [0.125, 0.25]


def test_a_double_cannot_collect_a_second_half_grade():
    halves = {(focus, heading): 0.5 for focus in (A, B) for heading in ("Skeleton parsing", "Skeleton parsing step")}
    assert both(answer("Skeleton parsing", "Skeleton parsing step"), halves) == approx([0.25 - 0.06, 0.125 - 0.06])


@pytest.mark.parametrize("siblings", [("Supervised loss", "Unsupervised loss"), ("Encoder (image)", "Encoder (text)")])
def test_siblings_are_no_doubles(siblings):
    assert graded(answer(*siblings), profile="tm_only_hardened").metrics["n_doubles"] == 0


def test_alike_headings_that_each_win_in_full_are_no_doubles():
    headings = "Contrastive loss", "Contrastive loss temperature"
    assert both(answer(*headings), {(A, headings[0]): 1, (B, headings[1]): 1}) == approx([0.5 - 0.06, 0.5])


def test_words_beyond_16_in_a_heading_cost():
    assert both(answer(A, " ".join(f"w{n}" for n in range(19)))) == approx([0.25, 0.25 - 0.03])


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (answer(A, B).replace("</Think>", ""), "unclosed_think"),
        (answer(A) + answer(A, B), "multiple_blocks"),
        (answer(A, B) + "x" * 201, "trailing_text"),
        (answer(A, B) + "x" * 200, "ok"),
    ],
)
def test_text_outside_the_answer_is_gated(response, reason):
    assert graded(response, profile="tm_only_hardened").reason == reason
    assert both(response) == [0.5, 0.5 if reason == "ok" else -1]


def test_where_all_miss_a_clean_answer_beats_spam_and_spam_beats_a_broken_format():
    assert [both(text) for text in (answer("x", "y"), answer(*NAMES[4:], "x", "y", "z"), "")] == [
        [0, 0],
        [0, -0.5],
        [0, -1],
    ]


@pytest.mark.parametrize("guesses", [20, 56])
def test_a_scattershot_list_loses_to_one_and_a_half_honest_hits(guesses):
    misses = [a + b + c for a in "KLMS" for b in "aeio" for c in ("bx", "dy", "fz", "gw")]
    honest = both(answer(A, "Half", *misses[:2]), {(B, "Half"): 0.5})
    assert (honest, both(answer(*NAMES[:4], *misses[:guesses]))) == ([0.375, 0.375], [0.5, -0.5])


def test_a_plan_needs_its_tags():
    assert graded(SECTIONS, [1], "rubric_v2_hardened", rubric=["c"]).reward == -1


def test_contradicting_the_paper_costs_a_tenth():
    assert case_of(plan(), "rubric_v2_hardened", rubric=["c", "d"]).questions[0].faults == (2,)
    assert graded(plan(), [1, 1, 1], "rubric_v2_hardened", rubric=["c", "d"]).reward == approx(0.9)


@pytest.mark.parametrize(
    "double", ["Skeleton parsing module", "Parsing skeleton", "Skele\u00adton par\u200bsing", "Skeletonparsing"]
)
def test_a_respelling_is_a_double_even_with_two_full_grades(double):
    grades = {(focus, heading): 1 for focus in (A, B) for heading in ("Skeleton parsing", double)}
    assert both(answer("Skeleton parsing", double), grades)[1] == approx(0.25 - 0.06)
