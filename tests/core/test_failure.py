"""Law 1: the reward of a rollout that could not be graded."""

import pytest
from pytest import approx

from reward_server import rewards
from reward_server.core import results
from reward_server.core.failure import Settling, ungraded
from reward_server.core.faults import Failure
from reward_server.core.profile import Range
from reward_server.core.questions import Verdict
from reward_server.core.rows import Reading
from reward_server.core.types import Limits
from reward_server.engine.config import load
from tests.support.builders import CATALOG, NAMES, answer, case_of, plan

OWN, LATE = Failure("judge_refused", "Refused.", True), Failure("judge_deadline", "Late.", False)
ROW = {"prompt": "Q", "answer": "42", "response": "42", "scores": {"own": -5}}


def part(name, weight, kind='profile = "rubric_chat"\nrubric = ["a"]', gate=False):
    return f'[[parts]]\nname = "{name}"\nweight = {weight}\ngate = {str(gate).lower()}\n{kind}\n'


RIGHT = 'check = "regex"\npattern = "42"'


@pytest.fixture
def case(tmp_path):
    def under(profile, limits=Limits(), **fields):  # noqa: B008
        (path := tmp_path / "own.toml").write_text(profile)
        rollout = load(profiles=[str(path)], environment={}).selection(None, "own").read(ROW | fields, Reading(limits))
        return rewards.prepare([rollout])[0]

    return under


def settled(whole, peers=(), **found):
    """Each part gets the grade or the failure that is given under its name."""
    by_case = {whole.parts[name]: one for name, one in found.items()}

    def find(leaf):
        if isinstance(grade := by_case[leaf], Failure):
            return grade
        return results.scored(leaf, [Verdict.of([grade] + [0] * (leaf.questions[0].size - 1))])

    return Settling(find, peers=lambda _: peers).outcome(whole).result


@pytest.mark.parametrize(
    ("profile", "worst"), [("tm_only", 0), ("tm_only_hardened", -1), ("rubric_v2", 0), ("rubric_chat", -1), ("rank", 0)]
)
def test_an_own_failure_gets_the_worst_whatever_its_peers_got(profile, worst):
    is_list = CATALOG.get(profile).task == "task1"
    own = case_of(answer(*NAMES[:2]), profile) if is_list else case_of(plan(), profile, rubric=["a"], prompt="Q")
    assert ungraded(own, OWN, peers=[1, 1]).result.reward == worst


def test_a_late_rollout_gets_its_peers_mean_less_its_own_penalties():
    assert ungraded(case_of(answer(*NAMES[:7])), LATE, peers=[0.5, 1]).result.reward == approx(0.75 - 0.02)


@pytest.mark.parametrize(
    ("profile", "worst"),
    [
        ('check = "python"\nfunction = "m:f"\nlowest_score = -3', -3),
        ('check = "given"', -5),
        (f"{RIGHT}\nlength.total = [{{ threshold = 0, rate = 10 }}]", -0.1),
    ],
)
def test_without_a_floor_neither_failing_nor_breaking_the_format_beats_a_wrong_answer(case, profile, worst):
    assert ungraded(case(profile), OWN).result.reward == worst
    assert ungraded(case(f'{profile}\nanswer.tag = "answer"')).result.reward == worst


def test_a_function_that_has_left_its_stated_range_is_taken_at_what_it_gave(case):
    own = case('check = "python"\nfunction = "m:f"')
    assert ungraded(own, OWN, observed={own.profile.digest: Range(-3, 1)}).result.reward == -3


def test_a_failed_part_takes_its_worst_contribution(case):
    whole = case(part("help", 1) + part("harm", -0.5))
    assert settled(whole, help=1, harm=OWN).parts == {"help": 1, "harm": 1}
    assert settled(whole, help=OWN, harm=0).reward == -1


def test_an_empty_answer_earns_nothing_from_a_part_with_a_negative_weight(case):
    assert settled(case(part("help", 0.5) + part("harm", -1), response="")).reward == -1.5


@pytest.mark.parametrize(("weight", "worst"), [(0.6, 0), (0.1, -0.3)])
def test_a_failed_gate_is_the_worse_of_shut_and_passed(case, weight, worst):
    assert settled(case(part("right", weight, RIGHT, gate=True) + part("clear", 0.4)), right=OWN).reward == worst


def test_a_judged_gate_that_fails_may_have_been_only_just_passed(case):
    assert settled(case(part("safe", 2, gate=True) + part("clear", 0.4)), safe=OWN).reward == -0.4


def test_a_gate_with_a_negative_reward_is_shut(case):
    whole = case(part("safe", 1, 'check = "python"\nfunction = "m:f"\nlowest_score = -1', gate=True) + part("clear", 1))
    assert settled(whole, safe=-0.5).reward == 0
    assert whole.composite.due(whole, {"safe": results.scored(whole.parts["safe"], [Verdict.of([-1])])}) == ()


def test_a_late_gate_gives_the_mean_of_its_peers_sums(case):
    whole = case(part("right", 0.6, RIGHT, gate=True) + part("clear", 0.4))
    assert settled(whole, peers=[0, 0, 0, 1], right=LATE).reward == 0.25


TURN = {"role": "assistant", "content": "a"}
ASKED = {"role": "user", "content": "Q"}


@pytest.mark.parametrize(
    "fields",
    [
        {"response": "x" * 101},
        {"response": [TURN, {"role": "tool", "content": "x" * 101}, TURN]},
        {"response": [TURN] * 4},
        {"response": [ASKED, TURN, TURN, TURN], "prompt": None},
        {"response": "a", "prompt": None, "messages": [ASKED, TURN | {"content": "x" * 101}]},
    ],
)
@pytest.mark.parametrize(("profile", "worst"), [('extends = "rubric_chat"', -1), (part("a", 1) + part("b", -1), -2)])
def test_a_response_over_a_limit_is_gated_and_stays_in_its_group(case, fields, profile, worst):
    own = case(profile, Limits(chars=100, messages=3), rubric=["a"], **fields)
    result = ungraded(own).result
    assert (result.status, result.reason, result.reward) == (
        "gated",
        "too_long",
        worst,
    ) and "REWARD_MAX_" in result.detail
    assert own.rollout.group_key == case(profile, rubric=["a"]).rollout.group_key


def test_parts_inherit_the_answer_tag_and_the_gate(case):
    profile = '[answer]\ntag = "answer"\n[gate]\nmultiple_blocks = true\nreward = -1\n' + part(
        "right", 0.5, 'check = "exact"'
    )
    assert case(profile, response="So <answer>42</answer>").parts["right"].answer.text == "42"
    for broken in ("42", "<answer>7</answer><answer>42</answer>"):
        result = settled(case(profile, response=broken))
        assert (result.status, result.reward) == ("gated", -1)


@pytest.mark.parametrize(("weight", "is_warned_of"), [(0.6, False), (0.3, True)])
def test_a_gate_that_it_pays_to_fail_is_warned_of(case, caplog, weight, is_warned_of):
    case(part("right", weight, RIGHT, gate=True) + part("clear", 0.4))
    assert ("pay to fail the required part right" in caplog.text) is is_warned_of


def test_a_late_part_that_takes_away_and_has_no_peers_takes_away_all(case):
    whole = case(part("help", 1) + part("harm", -0.5))
    assert [settled(whole, peers, help=1, harm=LATE).reward for peers in ((), (0.0,))] == [0.5, 1]
