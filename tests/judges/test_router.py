"""Named judges, their addresses and keys, and fallbacks."""

import asyncio
import json

import pytest

from reward_server.common.errors import UserError
from reward_server.engine.config import load
from tests.support.builders import A, B, answer, rollout
from tests.support.fake_judge import HANG, KEY, OUT_OF_FUNDS, SERVER_ERROR, FakeJudge, says
from tests.support.in_process import scorer
from tests.support.processes import Redis, Server, free_port, until

pytestmark = pytest.mark.anyio

QUICK = {"JUDGE_PROBE_INTERVAL": 0.1}


def groups(count, size=1, tag=""):
    return [
        rollout(answer(A, B, f"Miss {n}"), paper_context=f"Paper {tag}{g}") for g in range(count) for n in range(size)
    ]


def named(name, *urls, keys='"JUDGE_API_KEY"'):
    addresses = json.dumps([f"{url}/v1" for url in urls])
    timing = "probe_interval = 0.1\nunavailable_after = 0.3\n"
    return f'[judges.{name}]\napi_base = {addresses}\nmodel = "{name}"\napi_key_env = {keys}\n{timing}'


@pytest.fixture
def spare():
    with FakeJudge() as fake:
        yield fake


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "profiles").mkdir(exist_ok=True)
        if "[judges.spare]" in text:
            (tmp_path / "profiles/own.toml").write_text('extends = "tm_only"\njudge = "spare"')
        (tmp_path / "server.toml").write_text(f'reward_profiles_dir = "profiles"\n{text}')
        return {"REWARD_CONFIG": str(tmp_path / "server.toml")}

    return write


async def until_true(condition):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def test_a_fallback_takes_the_whole_request_and_keeps_the_groups_that_it_began(judge, spare, config):
    spare.script = lambda call: call.items and says(spare.verdict(call).replace('"score": 1', '"score": 0.5'))
    async with scorer(
        judge, **config('[judges.default]\nfallback = "spare"\n' + named("spare", spare.url)), **QUICK
    ) as score:
        await score(*groups(2), step=1)
        judge.script = lambda call: OUT_OF_FUNDS if "Paper 3" in call.user or not call.items else None
        assert {(r.judge, r.reward) for r in await score(*groups(4), step=2)} == {("spare", 0.25)}
        assert score.firing == [("judge_out_of_funds", "")]
        judge.script = lambda call: None
        await until_true(lambda: not score.runtime.judge.outage)
        later_piece = groups(1, size=2)[1]
        assert [(await score(later_piece, step=step))[0].judge for step in (2, 3)] == ["spare", "default"]


async def test_a_waiting_request_takes_whichever_judge_is_back_first(judge, spare, config):
    judge.script = spare.script = lambda call: OUT_OF_FUNDS
    async with scorer(
        judge, **config('[judges.default]\nfallback = "spare"\n' + named("spare", spare.url)), **QUICK
    ) as score:
        waiting = asyncio.create_task(score(*groups(2), on_outage="wait"))
        assert (await score.batch(*groups(2))).outage == "judge_out_of_funds"
        spare.script = lambda call: None
        assert {(result.judge, result.status) for result in await waiting} == {("spare", "scored")}


def test_one_judges_outage_leaves_the_others_work_alone_and_each_is_shown_apart(judge, spare, config):
    judge.script = lambda call: OUT_OF_FUNDS
    with Server(judge, **config(named("spare", spare.url))) as server:
        assert server.score(*groups(2))["status"] == "zeroed"
        assert server.score(*groups(2), profile="own")["rewards"] == [0.5] * 2
        assert server.score({"response": "a", "answer": "a"}, profile="exact")["rewards"] == [1]
        assert [server.metric("reward_judge_out_of_funds", judge=name) for name in ("default", "spare")] == [1, 0]
        assert {name: own["outage"] for name, own in server.http.get("/status").json()["judges"].items()} == {
            "default": "judge_out_of_funds",
            "spare": None,
        }


def test_with_one_judge_no_series_has_a_judge_label(server):
    assert "\nreward_judge_out_of_funds 0.0" in server.http.get("/metrics").text


async def test_groups_are_spread_whole_and_an_address_that_dies_is_skipped_and_taken_back(judge, spare, config):
    judge.seconds = spare.seconds = lambda _: 0.05
    async with scorer(
        judge, **config(named("spare", judge.url, spare.url, f"http://127.0.0.1:{free_port()}"))
    ) as score:
        assert {r.reward for r in await score(*groups(12, 4), profile="own")} == {0.5}
        papers = [{call.user[:30] for call in one.questions} for one in (judge, spare)]
        assert min(map(len, papers)) >= 3 and not papers[0] & papers[1]
        spare.script = lambda call: SERVER_ERROR
        assert {r.reward for r in await score(*groups(12, tag="b"), profile="own")} == {0.5}
        await until_true(lambda: [alert for alert, _ in score.firing] == ["judge_address_down"] * 2)
        spare.script, calls = lambda call: None, len(spare.questions)
        await until_true(lambda: len(score.firing) == 1)
        await score(*groups(12, tag="c"), profile="own")
        assert len(spare.questions) > calls


def test_an_empty_key_is_skipped_and_no_key_leaves_its_own_judge(judge, spare, config, tmp_path):
    spare.keys = {"sk-empty-secret", "sk-full-secret"}
    spare.script = lambda call: OUT_OF_FUNDS if "empty" in call.headers["Authorization"] else None
    keys = {"ONE": "sk-empty-secret", "TWO": "sk-full-secret"}
    with Server(
        judge, "--journal", tmp_path / "j", **config(named("spare", spare.url, keys='["ONE", "TWO"]')), **keys
    ) as server:
        reply = server.score(*groups(8), profile="own")
        until(lambda: judge.states_of("judge_address_down"))
        shown = f"{reply}{judge.alerts}{server.log}{server.http.get('/status').text}{server.http.get('/metrics').text}"
    shown += "".join(file.read_text() for file in (tmp_path / "j").glob("*.jsonl"))
    assert reply["rewards"] == [0.5] * 8 and "secret" not in shown and not judge.states_of("judge_out_of_funds")
    assert KEY not in {call.headers["Authorization"] for call in spare.calls} and not judge.calls


def test_doctor_and_the_judge_flag_know_each_judge(judge, spare, config, command, monkeypatch):
    monkeypatch.setenv(*config(named("spare", spare.url, f"http://127.0.0.1:{free_port()}")).popitem())
    checks = command("doctor", "--json").json()["checks"]
    assert [(c["name"], c["state"]) for c in checks if "judge" in c["name"]] == [
        ("judge", "ok"),
        ("judge spare", "ok"),
        ("judge spare", "failed"),
    ]
    done = command("probe", "--judge", "spare", "--json")
    assert (done.json()["judge"], len(judge.questions)) == ("spare", 1) and "cost is unknown" in done.err


URL = "http://127.0.0.1:1"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[judges.default]\nfallback = "nobody"', '"nobody", which is unknown'),
        (
            '[judges.default]\nfallback = "a"\n' + named("a", URL) + 'fallback = "default"',
            "loop: default → a → default",
        ),
        (named("a", URL, keys='"UNSET_KEY"'), "UNSET_KEY, which is unset"),
        (named("a", URL, keys='"sk-pasted-secret"'), "^(?!.*secret).*never the key"),
        (named("a", URL) + 'api_key = "sk-secret"', "^(?!.*secret).*api_key_env"),
        ('[judges.a]\nmodel = "m"', "needs `api_base`"),
        ("reward_budget = 5", "JUDGE_PRICE_INPUT"),
        ("reward_run_budget = 5\njudge_price_input = 1\n" + named("a", URL), r"price_input .* \[judges.a\]"),
        (
            named("spare", URL).replace("[judges.spare]", "[judges.other] # [judges.spare]"),
            'own.*"spare", which is unknown',
        ),
    ],
)
def test_a_bad_config_names_the_fix(config, text, message):
    with pytest.raises(UserError, match=message):
        load(environment={"JUDGE_API_BASE": URL, "JUDGE_MODEL": "m", "JUDGE_API_KEY": "k"} | config(text))


async def test_an_address_that_hangs_loses_its_calls_to_another_before_the_deadline(judge, spare, config):
    judge.script = lambda call: HANG
    async with scorer(judge, **config(named("spare", judge.url, spare.url))) as score:
        assert {(r.status, r.reward) for r in await score(*groups(8), profile="own", seconds=4)} == {("scored", 0.5)}


async def test_a_hung_judge_gives_way_to_its_fallback_before_a_short_deadline(judge, spare, config):
    judge.script = lambda call: HANG
    async with scorer(judge, **config('[judges.default]\nfallback = "spare"\n' + named("spare", spare.url))) as score:
        assert {(r.judge, r.reward) for r in await score(*groups(4), seconds=3)} == {("spare", 0.5)}


async def test_a_group_that_two_judges_graded_says_so_and_is_counted(judge, spare, config):
    async with scorer(judge, **config('[judges.default]\nfallback = "spare"\n' + named("spare", spare.url))) as score:
        first, second, other, _ = groups(2, size=2)
        await score(first, step=1)
        judge.script = lambda call: OUT_OF_FUNDS
        straddling, whole = await score(second, other, step=1)
        assert "another judge" in straddling.detail and whole.detail is None
        assert b'reward_mixed_results_total{lane="offline"} 1.0' in score.runtime.metrics.text()


async def test_a_fallback_behind_the_same_address_and_key_has_its_own_funds(judge, config):
    judge.script = lambda call: call.body["model"] == "paid" and OUT_OF_FUNDS
    tables = f'{named("default", judge.url)}fallback = "free"\n{named("free", judge.url)}'
    with Redis() as store:
        variables = config(tables) | {"REDIS_URL": store.url, "JUDGE_MODEL": "paid"}
        async with scorer(judge, **variables) as score:
            for step in range(8):
                assert (await score.batch(*groups(1, tag=step))).status == "ok"
                await asyncio.sleep(0.15)
            assert list(score.runtime.alerts.active) == [("judge_out_of_funds", "")]
