import pytest

from tests.support.fake_judge import KEY, OUT_OF_FUNDS, says
from tests.support.processes import ROOT, Redis, free_port, run_command


def states(done):
    return {check["name"]: check["state"] for check in done.json()["checks"]}


def test_doctor_tries_each_part_for_real(command, judge, monkeypatch, tmp_path):
    with Redis() as store:
        variables = {"REDIS_URL": store.url, "REWARD_JOURNAL": str(tmp_path)}
        variables |= {"JUDGE_BALANCE_URL": f"{judge.url}/balance", "REWARD_ALERT_WEBHOOK_URL": f"{judge.url}/hook"}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        assert command("doctor").status == 0 and not judge.alerts
        done = command("doctor", "--test-alert", "--json")
    assert (set(states(done).values()), len(judge.calls), judge.states_of("test")) == ({"ok"}, 2, ["firing"])


@pytest.mark.parametrize(
    ("fault", "cause"), [(OUT_OF_FUNDS, "out of funds"), (says("No."), "unusable"), ((401, KEY), "rejects")]
)
def test_doctor_names_every_fault_and_no_secret(command, judge, monkeypatch, fault, cause):
    judge.script = lambda call: fault
    monkeypatch.setenv("REDIS_URL", f"redis://:redis-secret@127.0.0.1:{free_port()}")
    done = command("doctor", "--json")
    assert (done.status, states(done)["judge"], states(done)["cache"], len(judge.calls)) == (1, "failed", "failed", 1)
    assert cause in done.out and "secret" not in done.out + done.err


def test_the_readme_shows_what_the_demo_prints():
    done = run_command("demo")
    assert "no_result_close" in done.stdout and done.stdout in (ROOT / "README.md").read_text(encoding="utf-8")
