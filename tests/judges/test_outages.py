import json
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.builders import A, B, C, answer, rollout, statuses
from tests.support.fake_judge import HANG, KEY, OUT_OF_FUNDS, SERVER_ERROR, says
from tests.support.processes import Redis, Server, run_command, until

KNOWN, NEW = rollout(answer(A, B)), rollout(answer(A, B, C))
QUICK = {"JUDGE_PROBE_INTERVAL": 0.2}


def outage_of(server):
    return server.http.get("/status").json()["watchdog"]["outage"]


def test_an_empty_account_zeroes_the_whole_batch_alerts_once_stops_spending_and_recovers(judge):
    with Server(judge, **QUICK) as server:
        server.score(KNOWN)
        judge.script = lambda call: HANG if "Slow" in call.bullets else OUT_OF_FUNDS
        reply = server.score(KNOWN, NEW, rollout(answer(A, "Slow")), rollout("gated"), {}, run="night", step=27)
        assert (reply["status"], reply["reason"], reply["rewards"]) == ("zeroed", "judge_out_of_funds", [0] * 5)
        assert set(statuses(reply)) == {"zeroed"}
        calls = len(judge.calls)
        until(lambda: len(judge.calls) > calls + 2)
        questions = len(judge.questions)
        assert server.score(NEW, KNOWN)["status"] == "zeroed" and len(judge.questions) == questions
        assert server.metric("reward_judge_out_of_funds") == 1 and server.http.get("/health").is_success
        assert len(judge.calls[-1].user) > 10_000

        judge.script = lambda call: None
        until(lambda: not outage_of(server))
        reply = server.score(KNOWN, NEW)
        assert reply["rewards"] == [0.5, 0.75] and reply["results"][0]["metrics"]["cached"]
        until(lambda: judge.states_of("judge_out_of_funds") == ["firing", "resolved"])
    assert 'run "night", step 27' in judge.alerts[0]["text"]


def test_a_waiting_request_is_held_until_the_judge_is_back_or_its_deadline(judge):
    judge.script = lambda call: OUT_OF_FUNDS
    with Server(judge, REWARD_ON_OUTAGE="wait", **QUICK) as server, ThreadPoolExecutor() as pool:
        held = pool.submit(server.score, NEW)
        assert server.score(KNOWN, deadline_s=0.5)["status"] == "zeroed"
        assert not held.done()
        judge.script = lambda call: None
        assert held.result()["rewards"] == [0.75]


@pytest.mark.parametrize(
    ("fault", "outage"),
    [((401, {"error": {"message": f"Bad key {KEY}"}}), "judge_rejected"), (SERVER_ERROR, "judge_unavailable")],
)
def test_the_other_outages_zero_and_alert_and_show_no_secret(judge, fault, outage):
    judge.script = lambda call: fault
    hook = f"{judge.url}/hook?token=hook-secret"
    with Server(judge, JUDGE_UNAVAILABLE_AFTER=0.3, REWARD_ALERT_WEBHOOK_URL=hook, **QUICK) as server:
        reply = server.score(NEW)
        until(lambda: judge.states_of(outage) == ["firing"])
        shown = (
            f"{reply} {judge.alerts} {server.log}" + server.http.get("/status").text + server.http.get("/metrics").text
        )
    assert (reply["status"], reply["reason"]) == ("zeroed", outage)
    assert KEY not in shown and "hook-secret" not in shown


def test_many_failed_rollouts_raise_an_alert_that_also_reaches_a_command(judge, tmp_path):
    judge.script = lambda call: says("No.")
    heard = tmp_path / "heard"
    command = shlex.join([sys.executable, "-c", "import sys; open(sys.argv[1], 'w').write(input())", str(heard)])
    with Server(judge, REWARD_ALERT_COMMAND=command) as server:
        assert server.score(*[NEW] * 20, run="$(reboot)")["status"] == "degraded"
        notice = json.loads(until(lambda: heard.exists() and heard.read_text()))
    assert (notice["alert"], notice["state"]) == ("judge_failing", "firing") and "$(reboot)" in notice["text"]


def test_an_idle_replica_hears_of_an_empty_account_but_not_from_an_offline_command(judge):
    with Redis() as store:
        shared = QUICK | {"REDIS_URL": store.url}
        with Server(judge, **shared) as busy, Server(judge, **shared) as idle:
            judge.script = lambda call: OUT_OF_FUNDS
            assert run_command("probe", **judge.variables, **shared).returncode == 2
            assert not outage_of(idle)
            busy.score(NEW)
            until(lambda: outage_of(idle) == "judge_out_of_funds")
            judge.script = lambda call: None
            until(lambda: not outage_of(busy) and not outage_of(idle))
            assert idle.score(NEW)["rewards"] == [0.75]
            until(lambda: judge.states_of("judge_out_of_funds") == ["firing", "resolved"])
