import pytest

from reward_server.judges.balance import Balance, BalanceError, balance_url, read_balance
from reward_server.judges.options import JudgeOptions
from reward_server.telemetry.alerts import Alert, Alerts, Topic
from reward_server.telemetry.metrics import Metrics
from tests.support.builders import A, B, answer, rollout
from tests.support.processes import Server, until


def is_low_after(polls):
    """The polls are a minute apart."""
    metrics, minute = Metrics(), [0]
    alerts = Alerts(metrics)
    balance = Balance(JudgeOptions(), metrics.of_judge("default"), Topic(alerts), clock=lambda: 60 * minute[0])
    for amounts in polls:
        balance.record(amounts)
        minute[0] += 1
    return (Alert.BALANCE_LOW, "") in alerts.active


@pytest.mark.parametrize(
    ("polls", "low"),
    [
        ([{"USD": 4.2, "CNY": 0}], True),
        ([{"USD": -1, "CNY": 30}], False),
        ([{}], False),
        ([{"USD": 100 - 0.2 * minute} for minute in range(10)], True),
        ([{"USD": 100 - 0.1 * minute} for minute in range(10)], False),
        ([{"USD": 100 - 0.2 * minute} for minute in range(10)] + [{"USD": 500}], False),
    ],
)
def test_the_balance_is_low_under_the_limit_or_when_it_would_not_last_12_hours(polls, low):
    assert is_low_after(polls) is low


def test_replies_are_read_by_their_shape():
    assert read_balance({"data": {"limit_remaining": 7}}) == {"USD": 7}
    assert read_balance({"data": {"limit_remaining": None}}) == {}
    assert balance_url(JudgeOptions(api_base="https://api.deepseek.com/v1")) == "https://api.deepseek.com/user/balance"
    with pytest.raises(BalanceError):
        read_balance({"balance_infos": [{"currency": "USD", "total_balance": "NaN"}]})


def test_the_server_warns_at_its_start_and_goes_on_scoring(judge):
    judge.balance = "4.20"
    with Server(judge, JUDGE_BALANCE_URL=f"{judge.url}/balance") as server:
        until(lambda: judge.states_of("judge_balance_low") == ["firing"])
        assert server.metric("reward_judge_balance", currency="USD") == 4.2
        assert server.score(rollout(answer(A, B)))["rewards"] == [0.5]
