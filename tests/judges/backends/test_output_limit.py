"""Judges that think, and so need room beyond their verdict."""

import pytest

from tests.support.builders import A, B, answer, rollout
from tests.support.fake_judge import says
from tests.support.in_process import score_once, scorer

pytestmark = pytest.mark.anyio


def fresh(count, paper="Paper"):
    return [rollout(answer(A, B), paper_context=f"{paper} {n}") for n in range(count)]


def thinking(judge, need, context=10**6, cut=""):
    """As SGLang does, it refuses a call whose input and limit together are over its context."""

    def script(call):
        read, limit = sum(len(m["content"]) for m in call.body["messages"]) // 4, call.body["max_tokens"]
        if read + limit > context:
            return 400, {"error": {"message": "Requested token count exceeds the model's maximum context length"}}
        status, body = says(cut, "length") if need(call) > limit else says(judge.verdict(call))
        return status, body | {"usage": {"prompt_tokens": read, "completion_tokens": min(limit, need(call))}}

    judge.script = script


def test_the_first_wave_of_calls_is_not_paid_for_twice(judge):
    thinking(judge, lambda _: 6000)
    assert {result.reward for result in score_once(judge, *fresh(32))} == {0.5} and len(judge.calls) == 32


async def test_the_limit_follows_recent_verdicts_up_and_down(judge):
    thinking(judge, lambda call: 12_000 if "Hard" in call.user else 100)
    async with scorer(judge) as score:
        await score(*fresh(1, "Hard"))
        await score(*fresh(256))
        await score(*fresh(1, "Last"))
    assert [judge.calls[n].body["max_tokens"] for n in (0, 1, 2, -1)] == [8000, 32_000, 24_000, 1500]


async def test_a_limit_that_openai_says_is_too_low_is_raised_and_remembered(judge):
    short = 400, {"error": {"message": "Please try again with higher max_tokens."}}
    judge.script = lambda call: call.body["max_tokens"] < 9000 and short
    async with scorer(judge) as score:
        assert [(await score(one))[0].reward for one in fresh(5)] == [0.5] * 5
    assert len(judge.calls) == 5 + 1


def test_the_limit_is_lowered_before_the_paper_is_cut(judge):
    thinking(judge, lambda _: 1800, context=8192)
    (result,) = score_once(judge, *fresh(1, "word " * 3000))
    assert (result.reward, result.detail) == (0.5, None)


@pytest.mark.parametrize("cut", ["", '<think>Perhaps {"focuses": ', "<reasoning>Hm", "Let me see"])
def test_thinking_inside_the_content_gets_as_much_room_as_thinking_beside_it(judge, cut):
    thinking(judge, lambda _: 3500, cut=cut)
    assert score_once(judge, *fresh(1), JUDGE_MAX_OUTPUT_TOKENS=1000, JUDGE_VALIDATION_RETRIES=1)[0].reward == 0.5


async def test_under_a_budget_a_long_thought_gets_its_room_and_later_calls_are_not_taken_for_dear(judge):
    thinking(judge, lambda call: 12_000 if "Hard" in call.user else 100)
    async with scorer(judge, REWARD_RUN_BUDGET=0.48, JUDGE_PRICE_INPUT=1, JUDGE_PRICE_OUTPUT=10) as score:
        results = [*await score(*fresh(17)), *await score(*fresh(1, "Hard")), *await score(*fresh(8, "Later"))]
    assert {(result.status, result.reward) for result in results} == {("scored", 0.5)}
