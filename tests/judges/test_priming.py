import asyncio

import pytest
from pytest import approx

from reward_server.judges import priming
from reward_server.judges.prefixes import prefix_of
from tests.support.builders import A, B, answer, plan, question_of, rollout
from tests.support.caching_judge import CachingJudge
from tests.support.fake_judge import DROP, HANG, OUT_OF_FUNDS, SERVER_ERROR, says
from tests.support.in_process import scorer
from tests.support.processes import until

pytestmark = pytest.mark.anyio

ON = {"JUDGE_PRIME_CACHE": 1}
PRICES = {"JUDGE_PRICE_INPUT": 1, "JUDGE_PRICE_CACHED_INPUT": 0.1, "JUDGE_PRICE_OUTPUT": 1}
LONG = "A long text that a group shares, with a <tag>.\n" * 200
MARK = {"prompt_cache_breakpoint": {"mode": "explicit"}}


@pytest.fixture
def judge():
    with CachingJudge() as fake:
        yield fake


def group(name="", size=4, first=0, text=LONG):
    return [rollout(answer(A, B, f"Miss {n}"), paper_context=f"{name} {text}") for n in range(first, first + size)]


def rewards(results):
    return [(result.status, result.reward) for result in results]


def scored(count):
    return [("scored", 0.5)] * count


def to_primings(judge, reply):
    judge.script = lambda call: call.is_priming and reply


@pytest.mark.parametrize("is_batch", [True, False])
async def test_each_group_is_primed_once_and_all_its_calls_hit(judge, is_batch):
    rows = [row for pair in zip(group("a"), group("b"), strict=True) for row in pair]
    async with scorer(judge, **ON, JUDGE_POOLING_WINDOW=2) as score:
        replies = await asyncio.gather(*([score(*rows)] if is_batch else map(score, rows)))
    assert rewards(result for reply in replies for result in reply) == scored(8)
    assert (len(judge.primings), judge.hits) == (2, [True] * 8)


async def test_the_questions_and_their_cache_keys_are_the_same_without_it(judge, tmp_path):
    async with scorer(judge, REWARD_CACHE_FILE=tmp_path / "cache") as score:
        await score(*group())
    assert not judge.primings and not any(judge.hits)
    plain = sorted(str(call.body) for call in judge.calls)
    judge.calls.clear()
    async with scorer(judge, **ON, REWARD_CACHE_FILE=tmp_path / "cache") as score:
        assert rewards(await score(*group())) == scored(4) and not judge.calls
    async with scorer(judge, **ON) as score:
        await score(*group())
    assert sorted(str(call.body) for call in judge.calls[1:]) == plain


CHAT = {"prompt": LONG, "rubric": ["One", "Two"], "answer": "4"}


@pytest.mark.parametrize(
    ("profile", "rows", "calls"),
    [
        ('extends = "rubric_chat"', [CHAT | {"response": f"One\n{n}"} for n in range(3)], 3),
        ('extends = "rubric_chat"\ncriteria_per_call = 1', [CHAT | {"response": "One"}], 3),
        ('extends = "rubric_chat"\nsamples = 3', [CHAT | {"response": "One"}], 3),
        ('extends = "reference"', [CHAT | {"response": f"It is {n}"} for n in range(3)], 3),
        ('extends = "rubric_v2"', [rollout(plan(str(n)), paper_context=LONG, rubric=["One"]) for n in range(3)], 3),
        (
            'template = "own.md"\npattern = "(\\\\d)"\nrange = [0, 9]',
            [CHAT | {"response": f"So {n}"} for n in "abc"],
            3,
        ),
    ],
)
async def test_every_kind_that_shares_a_prefix_is_primed(judge, tmp_path, profile, rows, calls):
    (tmp_path / "own.toml").write_text(profile)
    (tmp_path / "own.md").write_text("Question: {prompt}\nAnswer: {response}\nGrade it.")
    if "template" in profile:
        judge.verdict = lambda call: "7"
    async with scorer(judge, **ON, REWARD_PROFILES_DIR=tmp_path) as score:
        assert {result.status for result in await score(*rows, profile="own")} == {"scored"}
    assert (len(judge.primings), judge.hits) == (1, [True] * calls) and judge.primings[0].user.endswith("\n")


def test_a_prefix_has_a_long_rubric_and_never_the_answer():
    question = question_of("A reply. " * 9000, "rubric_chat", prompt="Why?", rubric=[f"{n} {LONG[:40]}" for n in "abc"])
    assert prefix_of(question) == question.message().partition("<answer>")[0]


@pytest.mark.parametrize(
    ("rows", "more"),
    [
        (group(text="Short."), {}),
        (group(size=1) * 4, {}),
        (group("a", size=1) + group("b", size=1), {}),
        (group(), {"JUDGE_POOLING": "group"}),
    ],
    ids=["short", "equal answers", "nothing shared", "pooled"],
)
async def test_nothing_is_primed_where_it_cannot_pay(judge, rows, more):
    async with scorer(judge, **ON, **more) as score:
        assert rewards(await score(*rows)) == scored(len(rows)) and not judge.primings


async def test_a_prefix_is_warm_after_priming_or_two_answers_and_not_after_one(judge):
    async with scorer(judge, **ON) as score:
        for name, sizes, primings in (("a", (4, 4), 1), ("b", (1, 1, 4), 0), ("c", (1, 4), 1)):
            judge.calls.clear()
            for number, size in enumerate(sizes):
                await score(*group(name, size, first=10 * number))
            assert len(judge.primings) == primings and all(judge.hits[-4:])


async def test_calls_that_come_while_a_lone_one_is_under_way_are_primed(judge):
    judge.script = lambda call: HANG if "Miss 0" in call.user else None
    async with scorer(judge, **ON) as score:
        first = asyncio.create_task(score(*group(size=1)))
        await asyncio.to_thread(until, lambda: judge.calls)
        await score(*group(size=1, first=1))
        first.cancel()
    assert (len(judge.primings), judge.hits) == (1, [True])


async def test_a_group_goes_to_the_address_that_was_primed(judge, tmp_path):
    with CachingJudge() as other:
        (config := tmp_path / "server.config").write_text(
            f'[judges.default]\napi_base = ["{judge.url}/v1", "{other.url}/v1"]\nprime_cache = true'
        )
        (tmp_path / "own.toml").write_text('extends = "rubric_chat"\ncriteria_per_call = 1')
        rows = [CHAT | {"prompt": f"{n} {LONG}", "response": "One"} for n in range(4)]
        async with scorer(judge, REWARD_CONFIG=config, REWARD_PROFILES_DIR=tmp_path, JUDGE_API_BASE="") as score:
            await score(*rows, profile="own")
    assert [(len(one.primings), one.hits) for one in (judge, other)] == [(2, [True] * 6)] * 2


async def test_a_pause_lets_a_slow_cache_be_built(judge):
    judge.delay = 0.3
    async with scorer(judge, **ON, JUDGE_PRIME_PAUSE=0.3) as score:
        await score(*group())
    assert judge.hits == [True] * 4


@pytest.mark.parametrize(
    "reply",
    [
        *(SERVER_ERROR, OUT_OF_FUNDS, DROP, HANG, (401, ""), (429, "", {"Retry-After": "600"})),
        says("", finish="content_filter"),
        (400, {"error": {"message": "max_tokens is too low for this temperature and response_format"}}),
    ],
    ids=str,
)
async def test_a_failed_priming_call_changes_nothing_else(judge, reply, caplog):
    to_primings(judge, reply)
    async with scorer(judge, **ON, JUDGE_MAX_CONCURRENT=2, JUDGE_MAX_RETRIES=1) as score:
        # The deadline is far shorter than a priming call's own timeout.
        assert rewards(await score(*group("a"), *group("b"), seconds=4)) == scored(8)
        (endpoint,) = score.runtime.judge.endpoints.all
        assert (score.firing, endpoint.limiter.limit, endpoint.watchdog.last_fault) == ([], 2, None)
    assert len(judge.calls) - len(judge.primings) == 8 and "A priming call failed" in caplog.text
    assert all({"temperature", "response_format"} <= set(call.body) for call in judge.questions)


async def test_priming_rests_when_its_calls_keep_hanging(judge, monkeypatch):
    monkeypatch.setattr(priming, "_LEAST_TIMEOUT_SECONDS", 0)
    to_primings(judge, HANG)
    async with scorer(judge, **ON, JUDGE_MAX_CONCURRENT=1, JUDGE_REQUEST_TIMEOUT=6) as score:
        rows = [row for name in "abcdefgh" for row in group(name, size=2)]
        assert rewards(await score(*rows, seconds=1800)) == scored(16) and len(judge.primings) <= 3


async def test_a_group_whose_priming_failed_gets_another_try_when_it_is_sent_again(judge):
    judge.script = lambda call: OUT_OF_FUNDS
    async with scorer(judge, **ON, JUDGE_PROBE_INTERVAL=0.05) as score:
        assert (await score.batch(*group())).outage
        await asyncio.to_thread(until, lambda: not score.runtime.judge._flights)
        judge.script = lambda call: None
        assert rewards(await score(*group(), on_outage="wait")) == scored(4) and judge.hits[-4:] == [True] * 4


async def test_it_is_billed_to_the_run_and_ignores_a_limit_in_the_extra_body(judge):
    extra = {"JUDGE_EXTRA_BODY": '{"max_tokens": 9000, "top_p": 1}'}
    async with scorer(judge, **ON, **PRICES, **extra, REWARD_RUN_BUDGET=1) as score:
        await score(*group(), run="mine")
        (run,), usage = score.runtime.budgets.ledger.runs().items(), judge.usage
        bill = usage["prompt_tokens"] - 0.9 * usage["prompt_cache_hit_tokens"] + usage["completion_tokens"]
        assert (run[0], run[1]["calls"], run[1]["spend"]) == ("mine", 5, approx(bill / 1e6))
        assert score.runtime.judge.usage.tokens["input"] == usage["prompt_tokens"]
        assert b'reward_judge_calls_total{outcome="priming"} 1.0' in score.runtime.metrics.text()
    assert [(call.body["max_tokens"], call.body["top_p"]) for call in judge.calls] == [(1, 1)] + [(9000, 1)] * 4


async def test_a_priming_call_that_ends_in_openais_error_about_the_limit_is_billed(judge):
    to_primings(judge, (400, {"error": {"message": "The limit was reached. Please try again with higher max_tokens."}}))
    async with scorer(judge, **ON, **PRICES) as score:
        await score(*group(), run="mine")
        assert score.runtime.budgets.ledger.runs()["mine"]["calls"] == len(judge.calls) == 5


async def test_priming_calls_that_hang_stay_under_the_budget_and_leave_some_for_rewards(judge):
    to_primings(judge, HANG)
    async with scorer(judge, **ON, **PRICES, REWARD_BUDGET=0.2) as score:
        await score.batch(*(row for name in range(40) for row in group(name, size=2)), seconds=10)
        assert 0 < len(judge.primings) < 10 and judge.questions and score.runtime.budgets.ledger.spent(None) <= 0.2


async def test_openai_gets_a_breakpoint_after_the_prefix_in_every_call(judge):
    refusal = 400, {"error": {"message": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."}}
    judge.script = lambda call: "max_tokens" in call.body and refusal
    async with scorer(judge, **ON, JUDGE_MODEL="gpt-5.6") as score:
        assert rewards(await score(*group())) == scored(4) and judge.hits == [True] * 4
    first, *others = (call.body for call in judge.calls if "max_tokens" not in call.body)
    (shared,) = first["messages"][1]["content"]
    assert shared.items() >= MARK.items() and first["prompt_cache_options"] == {"mode": "explicit"}
    for body in others:
        assert body["messages"][1]["content"][0] == shared and body["prompt_cache_key"] == first["prompt_cache_key"]
    assert {call.user for call in judge.questions} == {question_of(**row).message() for row in group()}


async def test_a_model_that_refuses_breakpoints_is_primed_without_and_no_question_has_one(judge):
    judge.script = lambda call: "prompt_cache" in str(call.body) and (400, {"error": {"message": "Bad content"}})
    async with scorer(judge, **ON, JUDGE_MODEL="gpt-6") as score:
        for name in "ab":
            assert rewards(await score(*group(name))) == scored(4)
    assert (len(judge.calls), judge.hits) == (1 + 2 + 8, [True] * 8)
