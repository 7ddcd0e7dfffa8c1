import pytest

from reward_server.judges.client import inquiry as api


@pytest.fixture(autouse=True)
def _short_backoff(monkeypatch):
    monkeypatch.setattr(api, "_FIRST_BACKOFF_SECONDS", 0.001)


@pytest.fixture
def anyio_backend():
    return "asyncio"
