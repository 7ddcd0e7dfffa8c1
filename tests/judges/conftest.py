import pytest
from tenacity import wait_fixed

from reward_server.judges import retry


@pytest.fixture(autouse=True)
def _short_backoff(monkeypatch):
    monkeypatch.setattr(retry, "ERROR_BACKOFF", wait_fixed(0.001))
