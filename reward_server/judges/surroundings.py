"""What all the judges of a process share."""

from dataclasses import dataclass

from reward_server.common.tasks import Changes
from reward_server.judges.budgets import Budgets
from reward_server.state.breaker import CircuitBreaker
from reward_server.telemetry.alerts import Alerts
from reward_server.telemetry.metrics import Metrics


@dataclass(frozen=True)
class Surroundings:
    """`changes` hears when an outage starts or ends. Only a server polls balances and tells its replicas of outages."""

    metrics: Metrics
    alerts: Alerts
    changes: Changes
    budgets: Budgets
    breaker: CircuitBreaker | None
    serving: bool
