import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from pytest import approx

from reward_server.core.questions import RequestContext
from reward_server.core.types import Origin
from reward_server.engine.runtime import open_store
from reward_server.judges.backend import Call
from reward_server.judges.ledger import Claim, Ledger
from reward_server.settings import Settings
from reward_server.state.breaker import CircuitBreaker
from reward_server.telemetry.alerts import Alerts
from reward_server.telemetry.metrics import Metrics
from tests.support.builders import A, B, answer, question_of, rollout, write_rows
from tests.support.fake_judge import HANG, says
from tests.support.in_process import scorer
from tests.support.processes import Redis, Server, until

pytestmark = pytest.mark.anyio

PRICES = {"JUDGE_PRICE_INPUT": 1, "JUDGE_PRICE_OUTPUT": 1}


def fresh(count, tag=""):
    return [rollout(answer(A, B), paper_context=f"Paper {tag}{n}") for n in range(count)]


async def test_a_runs_budget_holds_for_that_run_alone_and_over_a_restart(judge, tmp_path):
    judge.seconds = lambda _: 0.05
    variables = PRICES | {"REWARD_RUN_BUDGET": 0.2, "REWARD_CACHE_FILE": tmp_path / "cache"}
    async with scorer(judge, **variables) as score:
        assert (await score.batch(*fresh(512), run="greedy")).outage == "budget_spent"
        assert 0.18 < judge.tokens / 1e6 <= 0.2
        assert score.firing == [("budget_low", "run greedy"), ("budget_spent", "run greedy")]
        # One of them was the other run's to pay for.
        assert {r.status for r in await score(*fresh(512)[-3:], run="modest")} == {"scored"}
    async with scorer(judge, **variables) as score:
        assert (await score.batch(*fresh(8, "again"), run="greedy")).outage == "budget_spent"
        runs = score.runtime.budgets.ledger.runs()
        assert runs["greedy"]["spend"] <= 0.2 and sum(run["spend"] for run in runs.values()) == approx(
            judge.tokens / 1e6
        )


async def test_replicas_share_one_budget_and_a_shared_call_is_charged_once(judge):
    judge.seconds = lambda _: 0.05
    with Redis() as store:
        variables = PRICES | {"REWARD_BUDGET": 0.4, "REDIS_URL": store.url}
        async with scorer(judge, **variables) as one, scorer(judge, **variables) as other:
            await asyncio.gather(one(*fresh(4), run="a"), one(*fresh(4), run="b"))
            assert sum(run["calls"] for run in one.runtime.budgets.ledger.runs().values()) == 4
            batches = await asyncio.gather(one.batch(*fresh(256, "a"), run="a"), other.batch(*fresh(256, "b"), run="b"))
    assert [batch.outage for batch in batches] == ["budget_spent"] * 2 and 0.36 < judge.tokens / 1e6 <= 0.4


async def test_while_redis_is_down_a_replica_spends_what_it_had_reserved_and_then_stops(judge):
    with Redis() as store:
        async with scorer(judge, **PRICES, REWARD_BUDGET=0.4, REDIS_URL=store.url) as score:
            await score(*fresh(2))
            store.kill()
            assert (await score.batch(*fresh(8, "a"))).status == "ok"
            assert (await score.batch(*fresh(150, "b"))).outage == "budget_spent" and judge.tokens / 1e6 < 0.05
            with Redis(store.port):
                assert (await score.batch(*fresh(150, "b"), on_outage="wait")).status == "ok"


@pytest.fixture(params=["redis", "sqlite"])
def stored(request, tmp_path):
    if request.param == "sqlite":
        yield {"REWARD_CACHE_FILE": tmp_path / "cache"}
        return
    with Redis() as store:
        yield {"REDIS_URL": store.url}


async def test_of_processes_that_reserve_the_last_of_a_budget_at_once_one_gets_it(stored):
    settings = Settings(**{name.lower(): value for name, value in stored.items()})
    ledgers = [Ledger(CircuitBreaker(open_store(settings), Alerts(Metrics()))) for _ in range(4)]
    await asyncio.gather(*(one.sync(lambda: {None: Claim(0, 0.6, 1, 0.6)}) for one in ledgers))
    await asyncio.gather(*(one.breaker.close() for one in ledgers))
    assert sorted(one.claims[None] for one in ledgers) == [0, 0, 0, 0.6]


async def test_calls_under_way_when_a_process_is_killed_count_as_spent(judge, stored, monkeypatch):
    monkeypatch.setattr("reward_server.judges.ledger._SILENT_SECONDS", 0)
    judge.script, variables = lambda call: HANG, PRICES | stored | {"REWARD_RUN_BUDGET": 1}
    with Server(judge, **variables) as server, ThreadPoolExecutor() as pool:
        pool.submit(server.score, *fresh(20), run="r")
        until(lambda: len(judge.questions) == 20)
        server.kill()
    async with scorer(judge, **variables) as score:
        assert 20 * 0.0095 < score.runtime.budgets.ledger.runs()["r"]["spend"] < 0.5


def billing(judge, usage_of):
    """The list that gets the cost of each call."""
    bill = []

    def script(call):
        read, written = usage_of(sum(len(message["content"]) for message in call.body["messages"]), call.body)
        bill.append((read + written) / 1e6)
        return 200, says(judge.verdict(call))[1] | {"usage": {"prompt_tokens": read, "completion_tokens": written}}

    judge.script = script
    return bill


@pytest.mark.parametrize(
    ("usage_of", "variables"),
    [
        (lambda chars, body: (chars, 10), {"JUDGE_MAX_OUTPUT_TOKENS": 100}),
        (lambda chars, body: (10, body["max_tokens"]), {"JUDGE_PRICE_INPUT": 0}),
        (lambda chars, body: (10, body["max_tokens"]), {"JUDGE_EXTRA_BODY": '{"max_tokens": 60000}'}),
    ],
    ids=["a token a character", "all of the output limit", "a limit in the extra body"],
)
async def test_a_wave_of_calls_that_cost_all_they_can_stays_under_the_budget(judge, usage_of, variables):
    bill = billing(judge, usage_of)
    async with scorer(judge, **PRICES | variables, REWARD_BUDGET=0.5) as score:
        assert (await score.batch(*fresh(300))).outage == "budget_spent" and 0.4 < sum(bill) <= 0.505


async def test_a_call_that_times_out_is_booked_at_all_that_it_could_have_cost(judge):
    judge.in_turn(HANG)
    async with scorer(judge, **PRICES, REWARD_BUDGET=5, JUDGE_REQUEST_TIMEOUT=0.2) as score:
        await score(*fresh(1), run="r")
        assert score.runtime.budgets.ledger.spent("r") > judge.calls[0].body["max_tokens"] / 1e6


@pytest.mark.parametrize(("words", "budget"), [(200_000, 0.25), (12_000, 0.03)])
async def test_a_call_that_is_too_dear_for_what_is_left_fails_alone(judge, words, budget):
    rows = [{"prompt": "Q", "rubric": ["a"], "response": text} for text in ("a " * words, "a")]
    async with scorer(judge, **PRICES, REWARD_RUN_BUDGET=budget) as score:
        assert [(r.reason, r.reward) for r in await score(*rows)] == [("judge_over_budget", -1), ("ok", 1)]
        assert not score.firing


async def test_a_judge_that_reports_no_usage_still_uses_up_the_budget(judge):
    judge.script = lambda call: (200, says(judge.verdict(call))[1] | {"usage": None})
    async with scorer(judge, **PRICES, REWARD_BUDGET=0.05) as score:
        assert (await score.batch(*fresh(100))).outage == "budget_spent" and len(judge.calls) < 35


def test_without_prices_the_cost_is_unknown_and_an_unknown_variable_is_named(judge):
    with Server(judge, REWARD_BUDGIT=5) as server:
        server.score(*fresh(2), run="r")
        run = server.http.get("/status").json()["runs"]["r"]
        assert (run["calls"], run["spend"]) == (2, None) and "did you mean REWARD_BUDGET?" in server.log


@pytest.mark.parametrize("pooling", ["rollout", "group"])
def test_an_estimate_calls_no_judge_and_is_close_to_what_score_then_spends(
    judge, command, tmp_path, monkeypatch, pooling
):
    for name, value in (PRICES | {"JUDGE_POOLING": pooling}).items():
        monkeypatch.setenv(name, str(value))
    rows = [rollout(answer(A, f"Guess {n}"), paper_context=f"Paper {n // 4}. " * 900) for n in range(20)]
    guess = command("estimate", write_rows(tmp_path / "rows", rows), "--rollouts", 2000, "--json").json()
    assert not judge.calls and guess["pooled"]["calls"] == 500
    spent = command("score", tmp_path / "rows").err
    assert (guess["calls"], guess["cost"]) == (100 * len(judge.calls), approx(judge.tokens / 1e4, rel=0.1))
    assert f"{len(judge.calls)} calls" in spent and f"{judge.tokens / 1e6:.4f}" in spent


def test_a_data_set_with_no_responses_can_be_estimated(command, tmp_path):
    rows = write_rows(tmp_path / "rows", [{"prompt": f"Q{n}", "rubric": ["a"]} for n in range(5)])
    calls = [
        command("estimate", rows, "--rollouts", 80, *more, "--json").json()["calls"]
        for more in ((), ("--profile", "rank"))
    ]
    assert calls == [80, 10] and "unknown" in command("estimate", rows).out


@pytest.mark.parametrize("model", ["gpt-5.6", "an alias"])
async def test_a_write_to_the_prefix_cache_costs_a_quarter_more_and_is_reserved(judge, model):
    usage = {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 200, "cache_write_tokens": 800}}
    judge.script = lambda call: (200, says(judge.verdict(call))[1] | {"usage": usage})
    async with scorer(judge, **PRICES, JUDGE_MODEL=model) as score:
        backend = score.runtime.judge.endpoints.all[0].backend
        call = Call(question_of(answer(A)), RequestContext(Origin(), score.runtime.config.prompts_by_label, 0))
        assert bool(backend.most_tokens(call).cache_write) == (model == "gpt-5.6")
        await score(*fresh(1))
        assert (most := backend.most_tokens(call)).cache_write == most.input
    assert score.runtime.judge.usage.spend == approx((200 + 1.25 * 800) / 1e6)
