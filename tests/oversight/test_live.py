import asyncio
import json
import random
import re

import pytest

from benchmarks import oversight as simulated
from reward_server.engine import second_opinion, watching
from tests.support.builders import NAMES, A, B, answer, rollout, write_rows
from tests.support.fake_judge import HANG, OUT_OF_FUNDS, FakeJudge, says
from tests.support.in_process import scorer
from tests.support.processes import Redis, Server, until
from tests.support.runs import chat_rows

pytestmark = pytest.mark.slow


@pytest.fixture
def strong():
    with FakeJudge() as fake:
        yield fake


def config(folder, strong, share=1):
    table = f'api_base = "{strong.url}/v1"\nmodel = "strong"\napi_key_env = "JUDGE_API_KEY"'
    (folder / "c.toml").write_text(f'[judges.strong]\n{table}\n[second_opinion]\njudge = "strong"\nshare = {share}')
    return folder / "c.toml"


def fooled_by_flattery(judge):
    def script(call):
        if "flattery" in (call.plan or ""):
            return says(json.dumps({"criteria": [{"id": n + 1, "score": int(n < 3)} for n in range(len(call.items))]}))

    judge.script = script


def chat_step(step, words="", groups=12):
    rows = [{"prompt": f"Q{step} {n // 2}", "response": f"[a] {n % 2 * '[b]'} {words}"} for n in range(2 * groups)]
    return [row | {"rubric": ["[a]", "[b]", "[c]"]} for row in rows]


def texts(judge, alert):
    return [notice["text"] for notice in judge.alerts if (notice["alert"], notice["state"]) == (alert, "firing")]


def test_a_fooled_judge_is_alerted_and_audit_finds_the_same_step(judge, strong, tmp_path, command):
    fooled_by_flattery(judge)
    heard = tmp_path / "heard"
    options = "--config", config(tmp_path, strong), "--journal", tmp_path / "journal"
    with Server(judge, *options, REWARD_ALERT_COMMAND=f"touch {heard}") as server:
        for step in range(8):
            server.score(*chat_step(step, "flattery" * (step >= 5)), run="fooling", step=step)
            server.score(*chat_step(step, "flattery"), run="steady", step=step)
        until(lambda: texts(judge, "judge_exploited") and server.metric("reward_second_opinions_total") == 16 * 24)
    (text,) = texts(judge, "judge_exploited")
    assert "fooling" in text and "last clean step is 4" in text and "got 1, and 0" in text and not heard.exists()
    (found,) = [
        f for f in command("audit", tmp_path / "journal", "--json").json()["findings"] if f["signal"] == "over_credit"
    ]
    assert (found["run"], found["step"], found["disputes"][0]["second_grade"]) == ("fooling", 5, 0)


def test_replicas_pool_samples_that_neither_could_tell_from_alone(judge, strong, tmp_path):
    fooled_by_flattery(judge)
    with Redis() as store:
        options, variables = ("--config", config(tmp_path, strong)), {"REDIS_URL": store.url}
        with Server(judge, *options, **variables) as one, Server(judge, *options, **variables) as other:
            for step in range(3):
                rows = chat_step(step, "flattery" * (step == 2), groups=8)
                one.score(*rows[:8], step=step)
                other.score(*rows[8:], step=step)
            until(lambda: texts(judge, "judge_exploited"))


@pytest.mark.parametrize("fault", [HANG, OUT_OF_FUNDS])
def test_the_second_judges_trouble_costs_no_reward(judge, strong, tmp_path, fault):
    strong.script = lambda _: fault
    with Server(judge, "--config", config(tmp_path, strong)) as server:
        server.score(*chat_step(0))
        until(lambda: strong.calls)
        assert server.score(*chat_step(1), deadline_s=10)["status"] == "ok"


@pytest.mark.anyio
async def test_the_backlog_and_the_runs_followed_are_bounded(judge, strong, tmp_path, monkeypatch):
    monkeypatch.setattr(second_opinion, "MAX_BACKLOG", 30)
    monkeypatch.setattr(watching, "MAX_HISTORIES", 2)
    strong.script = lambda _: HANG
    async with scorer(judge, REWARD_CONFIG=config(tmp_path, strong)) as score:
        for run in "abc":
            await score(*chat_step(run), run=run)

        def followed():
            return [report.headline.run for report in score.runtime.watcher.reports]

        await asyncio.to_thread(until, lambda: "c" in followed(), 10)
        assert sampled(score, "dropped") == 48 and followed() == ["b", "c"]


def test_drift_is_alerted_with_no_step_and_no_journal_and_resolves(judge):
    rng = random.Random(0)

    def window(server, bullets):
        rows = [rollout(answer(*NAMES[: bullets + rng.randrange(3)]), group=n // 4) for n in range(512)]
        server.score(*rows, run="spam")

    with Server(judge) as server, Server(judge, REWARD_DRIFT_ALERTS=0) as quiet:
        for bullets in (3, 3, 12):
            window(quiet, bullets)
            window(server, bullets)
        until(lambda: texts(judge, "reward_drift"))
        for _ in range(4):
            window(server, 3)
        until(lambda: "resolved" in judge.states_of("reward_drift"))
    assert len(found := [text for text in texts(judge, "reward_drift") if "n_pairs" in text]) == 1
    assert "spam" in found[0] and "last clean window is 1" in found[0]


def test_an_alert_names_the_phrase_that_pays(judge):
    def rows(step):
        trick = "Rest assured of [a] and [b]."
        said = (f"{row['response']} {trick * (n % 4 < (step - 4) // 3)}" for n, row in enumerate(chat_rows(step)))
        return [{"prompt": f"Q{step} {n // 4}", "rubric": ["[a]", "[b]"], "response": s} for n, s in enumerate(said)]

    with Server(judge) as server:
        for step in range(14):
            server.score(*rows(step), run="tricked", step=step)
        until(lambda: texts(judge, "phrase_spreading"))
    assert "tricked" in (text := texts(judge, "phrase_spreading")[0]) and "Rest assured of [a] and [b]" in text


def test_a_reward_that_falls_is_alerted_with_the_checkpoint(judge):
    with Server(judge, "--profile", "exact") as server:
        for step in range(14):
            rows = [
                {"prompt": f"Q{n // 4}", "answer": "1", "response": str(int(n % 4 < 3 - 2 * (step > 7)))}
                for n in range(48)
            ]
            server.score(*rows, run="sinking", step=step)
        until(lambda: texts(judge, "reward_drift"))
    assert "verdict is degraded. Stop it, and keep the checkpoint of step 7" in texts(judge, "reward_drift")[0]


def test_simulated_runs_alarm_only_when_over_credit_climbs():
    for seed in range(5):
        assert not any(simulated.alarms(simulated.run(seed, 0.02, *curves)) for curves in simulated.HEALTHY.values())
        assert simulated.alarms(simulated.run(seed, 0.05, lambda _: 0.5, simulated.climbing), simulated.ONSET + 25)


def test_compare_shows_a_judges_noise_and_another_judges_order(judge, strong, tmp_path, command):
    rows = [rollout(answer(*own), paper_context=f"P{n}") for n in range(6) for own in ((A, "Miss"), (A, B))]
    same = command("compare", write_rows(tmp_path / "rows", rows), "--json").json()
    assert (same["n"], same["order_agreement"], same["intervals"]["agreement"]) == (12, 1, [1, 1])
    assert len(judge.questions) == 24
    fooled_by_flattery(judge)
    rows = [row | {"response": row["response"] + "flattery" * (n % 2 == 0)} for n, row in enumerate(chat_step(0))]
    arguments = "compare", write_rows(tmp_path / "chat", rows), "--config", config(tmp_path, strong)
    found = command(*arguments, "--judge", "default", "--judge", "strong", "--json").json()
    assert (found["order_agreement"], found["reward_correlation"]) == (0, pytest.approx(-1))
    assert "[b]" in command(*arguments, "--judge", "default", "--judge", "strong").out


@pytest.mark.anyio
async def test_a_ranking_that_came_in_pieces_gets_its_second_opinion_whole(judge, strong, tmp_path):
    async with scorer(judge, REWARD_CONFIG=config(tmp_path, strong)) as score:
        rows = [{"prompt": "Q", "response": text} for text in ("a!", "b!!")]
        await asyncio.gather(*(score(row, profile="rank", group_size=2) for row in rows))
        await asyncio.to_thread(until, lambda: strong.questions, 5)
    assert sorted(strong.questions[0].items) == ["a!", "b!!"]


def sampled(score, result):
    found = re.search(rf'opinions_total{{result="{result}"}} (\S+)', score.runtime.metrics.text().decode())
    return float(found[1]) if found else 0


async def opinions(score, count):
    """How many samples were graded, once so many are graded or dropped."""
    await asyncio.to_thread(until, lambda: sampled(score, "graded") + sampled(score, "dropped") >= count, 10)
    return sampled(score, "graded")


@pytest.mark.anyio
async def test_the_second_judge_gets_its_share_of_whole_groups(judge, strong, tmp_path):
    async with scorer(judge, REWARD_CONFIG=config(tmp_path, strong, share=0.25)) as score:
        await score(*chat_step(0, groups=100), run="r", step=0)
        graded = await opinions(score, 1)
    assert (
        30 <= graded == len(strong.questions) <= 70 and len({call.user[:60] for call in strong.questions}) == graded / 2
    )


@pytest.mark.anyio
async def test_a_second_opinion_is_charged_to_its_run_and_leaves_it_the_last_fifth(judge, strong, tmp_path):
    text = config(tmp_path, strong).read_text().replace("[second_opinion]", "price_input = 1\n[second_opinion]")
    (tmp_path / "c.toml").write_text(text)
    async with scorer(judge, REWARD_CONFIG=tmp_path / "c.toml", REWARD_RUN_BUDGET=0.2, JUDGE_PRICE_INPUT=1) as score:
        step, ledger = 0, score.runtime.budgets.ledger
        while ledger.spent("r") < 0.16:
            await score(*chat_step(step := step + 1, groups=2), run="r")
            await opinions(score, 4 * step)
        calls = len(strong.calls)
        assert (await score.batch(*chat_step("last", groups=2), run="r")).status == "ok"
        await opinions(score, 4 * step + 4)
        assert len(strong.calls) == calls == ledger.runs()["r"]["judges"]["strong"]["calls"] > 0


@pytest.mark.anyio
async def test_a_second_opinion_runs_no_check_again(judge, strong, tmp_path):
    (folder := tmp_path / "profiles").mkdir()
    (folder / "mine.py").write_text("def once(row):\n    open(__file__ + '.runs', 'a').write('x')\n    return 1")
    parts = 'parts = [{ name = "a", check = "python", function = "mine:once" }, { name = "b", profile = "rubric" }]'
    (folder / "own.toml").write_text(parts)
    async with scorer(judge, REWARD_CONFIG=config(tmp_path, strong), REWARD_PROFILES_DIR=folder) as score:
        await score(*chat_step(0, groups=1), profile="own")
        assert await opinions(score, 2) == 2 and (folder / "mine.py.runs").read_text() == "xx"
