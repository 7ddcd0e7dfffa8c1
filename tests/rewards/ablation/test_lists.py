"""Worked examples that can be checked by hand. There are four focuses of weight 1 unless a test says otherwise."""

import pytest
from pytest import approx

from reward_server.rewards.ablation.lists import find_doubles
from tests.support.builders import CATALOG, NAMES, A, B, C, D, answer, case_of, graded


def test_the_score_is_the_matched_weight_over_all_weight():
    focuses = [{"focus": A, "weight": 3}, {"focus": B, "weight": 2}, {"focus": C, "weight": 5}]
    result = graded(answer("Memory gate", A), {(B, "Memory gate"): 0.5}, focuses=focuses)
    assert result.reward == approx((3 * 1 + 2 * 0.5) / 10)
    assert [(item.grade, item.bullet) for item in result.items] == [(1, 2), (0.5, 1), (0, None)]


def test_the_assignment_beats_a_greedy_choice():
    grades = {(A, "x"): 1, (B, "x"): 1, (A, "y"): 0.5}
    assert graded(answer("x", "y"), grades).reward == (1 + 0.5) / 4


def test_a_repeated_heading_cannot_win_a_second_focus():
    result = graded(answer("Joint", "JOINT", "Joint"), {(A, "JOINT"): 1, (B, "JOINT"): 1})
    assert (result.metrics["candidate_score"], result.metrics["n_pairs"]) == (0.25, 3)
    assert result.reward == approx(0.25 - 2 * 0.06)


def test_one_bullet_is_worth_half():
    result = graded(answer(A))
    assert (result.reason, result.reward) == ("single_pair", 0.125)


@pytest.mark.parametrize(
    ("profile", "bullets", "penalty"),
    [
        ("tm_only", 6, 0),
        ("tm_only", 9, 0.02 + 0.03 + 0.04),
        ("tm_only", 18, 0.5),
        ("v15", 8, 0.05 + 0.06),
        ("v16", 6, 0.05),
        ("v17", 8, 0.01 + 0.02),
        *((name, 8, 0.02 + 0.03) for name in ("v18", "canon80", "v3.3", "v17align")),
    ],
)
def test_each_excess_bullet_costs_more_than_the_last(profile, bullets, penalty):
    result = graded(answer(*NAMES[:bullets], question="Why?"), profile=profile)
    assert (result.metrics["count_penalty"], result.reward) == (approx(penalty), approx(1 - penalty))


@pytest.mark.parametrize(
    ("one", "other", "doubles"),
    [
        ("Skeleton Parsing", "Skeleton Parsing Components", True),
        ("TAP + ADL combined", "Combined TAP and ADL", True),
        ("Copy gate (soft)", "Copy gate (hard)", True),
        ("GRU", "gru", True),
        ("注意力机制的稀疏化设计", "注意力机制的稀疏化设计方案", True),
        ("Image encoder", "Image decoder", False),
        ("Self-attention", "Cross-attention", False),
        ("Short-term memory", "Long-term memory", False),
        ("BiasNorm", "LayerNorm", False),
        ("Routing module design", "Pooling module design", False),
        ("注意力", "记忆门", False),
    ],
)
def test_which_headings_double(one, other, doubles):
    assert bool(find_doubles([one, other], 0.7)) is doubles


def test_the_doubling_penalty_is_capped():
    assert graded(answer(*[A] * 6)).metrics["doubling_penalty"] == 0.2


def test_a_long_question_costs_pro_rata_but_not_under_tm_only():
    response = answer(A, B, question="why " * 105)
    assert graded(response, profile="v18").metrics["rq_verbosity_penalty"] == approx(2 * 0.05 * 25 / 50)
    assert graded(response).metrics["rq_verbosity_penalty"] == 0


def test_length_tiers_add_up():
    block = "".join(f"- Target Module: {name}\n- Research Question: q\n" for name in (A, B)) + "- Target Module:\n"
    response = f"<Result>{block.ljust(4 * 1400, 'x')}</Result>".ljust(4 * 5100, "y")
    assert graded(response).metrics["length_penalty"] == approx(0.05 * (1400 - 768) / 100)
    expected = 0.015 * 5 + 0.03 * 1 + 0.005 * 15 + 0.01 * 1
    assert graded(response, profile="canon80").metrics["length_penalty"] == approx(expected)


def test_a_reward_does_not_go_below_zero():
    assert graded(answer(*NAMES[4:])).reward == 0


def test_without_rule_penalties_the_gate_stays():
    profile = CATALOG.get("tm_only").without_penalties()
    assert [graded(text, profile=profile).reward for text in (answer(*NAMES), answer(A), A)] == [1, 0.125, 0]


@pytest.mark.parametrize(("step", "scale"), [(0, 0), (5, 0.5), (99, 1), (None, 1)])
def test_penalties_ramp_with_the_step(step, scale):
    profile = CATALOG.get("tm_only").model_copy(update={"ramp_steps": 10})
    assert graded(answer(*NAMES[:7]), profile=profile, step=step).reward == approx(1 - 0.02 * scale)


def test_binary_scoring_drops_half_grades():
    profile = CATALOG.get("tm_only").model_copy(update={"binary_scoring": True})
    assert graded(answer(A, "x"), {(B, "x"): 0.5}, profile).reward == 0.25


def test_markup_weights_come_from_keywords_unless_the_profile_says_uniform():
    holder = (
        "<Candidate><Investigation_Focus>{}</Investigation_Focus><Description_Text>{}</Description_Text></Candidate>"
    )
    markup = holder.format(A, "F1 sCORE & x < y") + holder.format(D, "An aside")
    uniform = CATALOG.get("tm_only").model_copy(update={"markup_weights": "uniform"})
    assert graded(answer(A, B), focuses=markup).reward == 3 / 5
    assert graded(answer(A, B), profile=uniform, focuses=markup).reward == 1 / 2


def test_the_judge_sees_64_distinct_bullets_and_the_rest_still_count():
    case = case_of(answer(*(f"Part {n}" for n in range(100))))
    assert (len(case.questions[0].candidates), len(case.answer.bullets)) == (64, 100)
