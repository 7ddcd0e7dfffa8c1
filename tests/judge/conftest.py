import pytest
from tenacity import wait_fixed

from reward_server.judges.client import inquiry


@pytest.fixture(autouse=True)
def _short_backoff(monkeypatch):
    monkeypatch.setattr(inquiry, "ERROR_BACKOFF", wait_fixed(0.001))
