import pytest

from tests.support.fake_judge import KEY, OUT_OF_FUNDS, says
from tests.support.processes import Redis, free_port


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
    assert (done.status, states(done)["judge"], states(done)["cache"], len(judge.questions)) == (
        1,
        "failed",
        "failed",
        1,
    )
    assert cause in done.out and "secret" not in done.out + done.err


def test_the_demo_shows_each_term_of_a_reward_under_its_answer(command):
    lines = command("demo", "--profile", "tm_only", "--judge", "embedded").out.splitlines()
    (head,) = (line for line in lines if line.startswith("profile tm_only"))
    for answer, term, shown in (
        ("doubled", "doubling penalty", "-0.12"),
        ("one bullet", "format factor", "x 0.5"),
        ("malformed", "not graded", "no_result_close"),
    ):
        (line,) = (line for line in lines if line.startswith(term))
        assert line.endswith(shown) and len(line) == head.index(answer) + len(answer)


@pytest.mark.parametrize(
    ("path", "keys"),
    [
        ("/open-apis/bot/v2/hook/x", {"msg_type", "content"}),
        ("/robot/send?access_token=x", {"msgtype", "text"}),
        ("/cgi-bin/webhook/send?key=x", {"msgtype", "text"}),
        ("/api/webhooks/1/x", {"content", "allowed_mentions"}),
        ("/api/webhooks/1/x/slack", {"text", "alert", "state"}),
    ],
)
def test_each_chat_service_gets_its_own_body(command, judge, monkeypatch, path, keys):
    monkeypatch.setenv("REWARD_ALERT_WEBHOOK_URL", f"{judge.url}/hook{path}")
    assert command("doctor", "--test-alert").status == 0
    assert set(judge.alerts[0]) == keys and "alerts reach you" in str(judge.alerts[0])


@pytest.mark.parametrize(("reply", "status"), [({"code": 19002}, 1), ({"errcode": 310000}, 1), ({"errcode": 0}, 0)])
def test_a_refusal_inside_a_200_is_no_delivery(command, judge, monkeypatch, reply, status):
    monkeypatch.setenv("REWARD_ALERT_WEBHOOK_URL", f"{judge.url}/hook")
    judge.hook_reply = reply
    assert command("doctor", "--test-alert").status == status


def test_doctor_refuses_a_check_that_cannot_be_imported_and_warns_of_a_weak_gate(command, tmp_path):
    parts = 'name="a", check="python", function="nowhere:f", gate=true }, { name="b", check="given", weight=-2'
    (own := tmp_path / "own.toml").write_text(f"parts = [{{ {parts} }}]")
    done = command("doctor", "--profile", own, "--json")
    states = {check["name"]: check["state"] for check in done.json()["checks"]}
    assert (done.status, states["checks"], states["profiles"]) == (1, "failed", "warning")
