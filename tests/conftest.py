import gc
import json
import os
import sys
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from reward_server.cli.main import main
from reward_server.client import _call
from reward_server.common.files import raise_open_file_limit
from tests.support.fake_judge import FakeJudge
from tests.support.processes import OWN_VARIABLES, Server

_UNTIMED = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=100, derandomize=True, **_UNTIMED)
settings.register_profile("long", max_examples=10_000, derandomize=False, **_UNTIMED)
settings.load_profile("quick")
raise_open_file_limit()


def pytest_collection_finish():
    # Else each full collection walks every test and library again.
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"In CI a skip is a failure: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _without_own_variables(monkeypatch):
    # Proxies stay, as model downloads may need them.
    for name in [name for name in os.environ if OWN_VARIABLES.match(name) and "proxy" not in name.lower()]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session", autouse=True)
def _indexes_apart(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def judge():
    with FakeJudge() as fake:
        yield fake


@pytest.fixture(scope="session")
def server():
    """Shared by the tests that leave its judge as it is."""
    with FakeJudge() as fake, Server(fake) as running:
        yield running


@pytest.fixture
def sent(server, monkeypatch):
    """The rows that a client in this process sends. Its URL is the shared server's."""
    rows, encode = [], _call.plain_rows

    def recorded(*arguments):
        body = encode(*arguments)
        rows.extend(json.loads(body)["rollouts"])
        return body

    monkeypatch.setattr(_call, "plain_rows", recorded)
    monkeypatch.setenv("REWARD_SERVER_URL", server.url)
    return rows


@pytest.fixture
def command(judge, monkeypatch, capsys):
    """Runs the command line in this process, with the fake judge in its environment."""
    for name, value in judge.variables.items():
        monkeypatch.setenv(name, value)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["reward-server", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=exit_.value.code, out=out, err=err, json=lambda: json.loads(out))

    return run


@pytest.fixture
def anyio_backend():
    return "asyncio"
