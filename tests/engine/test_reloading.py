import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

from reward_server.core.types import Origin
from reward_server.engine.reloading import Snapshots
from tests.support.builders import NAMES, answer, rollout
from tests.support.clock import on_fake_clock
from tests.support.fake_judge import FakeJudge
from tests.support.processes import Server, until

PROFILE = 'extends = "tm_only"\n[count]\ntol = 0\nbase = {}'
FIVE = rollout(answer(*NAMES[:5]))


def test_a_step_that_has_begun_keeps_its_profile_and_a_broken_file_changes_nothing(judge, tmp_path):
    (own := tmp_path / "own.toml").write_text(PROFILE.format(0.1))
    with Server(judge, "--profile", own, "--journal", tmp_path / "j") as server:

        def rewards(*steps):
            return [server.score(FIVE, run="r", step=step)["rewards"][0] for step in steps]

        assert rewards(1) == [0.9]
        own.write_text(PROFILE.format(0.2))
        assert server.http.post("/reload").json() == {"changed": ["profile own"], "needs_restart": []}
        assert rewards(1, 2, None) == [0.9, 0.8, 0.8]
        own.write_text(PROFILE.format("oops"))
        refused = server.http.post("/reload")
        assert (refused.status_code, "own.toml" in refused.text, rewards(3), len(judge.calls)) == (422, True, [0.8], 1)
    records = [json.loads(line) for file in (tmp_path / "j").glob("*.jsonl") for line in file.read_text().splitlines()]
    assert [record["changed"] for record in records if record["kind"] == "reload"] == [["profile own"]]


def test_watch_takes_up_a_raised_budget_and_a_new_judge_for_requests_that_wait(judge, tmp_path):
    config = tmp_path / "server.toml"
    config.write_text("judge_price_input = 1\nreward_budget = 0.0001")
    with FakeJudge() as spare, Server(judge, "--config", config, "--watch") as server, ThreadPoolExecutor() as pool:
        held = pool.submit(server.score, FIVE, on_outage="wait")
        until(lambda: judge.states_of("budget_spent"))
        judge.script = lambda call: (403, "Suspended")
        config.write_text("judge_price_input = 1\nreward_budget = 5")
        until(lambda: judge.states_of("judge_rejected"))
        table = (
            f'[judges.spare]\napi_base = "{spare.url}/v1"\nmodel = "m"\napi_key_env = "JUDGE_API_KEY"\nprice_input = 0'
        )
        config.write_text(f'judge_price_input = 1\nreward_budget = 5\n[judges.default]\nfallback = "spare"\n{table}')
        assert [(r["judge"], r["status"]) for r in held.result()["results"]] == [("spare", "scored")]
        config.write_text("reward_budget = ")
        until(lambda: judge.states_of("reload_failed") == ["firing"])
        assert judge.states_of("budget_spent") == ["firing", "resolved"]


@on_fake_clock
async def test_a_step_that_keeps_being_sent_gets_a_reload_after_ten_minutes():
    snapshots, got = Snapshots("old"), []
    for minute in range(13):
        with snapshots.held(Origin("main", "first", 1)) as setup:
            got.append(setup)
        if minute in (1, 5):
            snapshots.replace(f"new {minute}")
        await asyncio.sleep(61)
    assert got == ["old"] * 11 + ["new 5"] * 2
