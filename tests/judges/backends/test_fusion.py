import asyncio

import pytest

from reward_server.engine import config
from reward_server.judges.backends.sandbox import sandbox_options
from reward_server.rewards.code.hacks import CHEATS
from tests.support.builders import outcomes
from tests.support.in_process import scorer
from tests.support.programs import ADD, PIPED, SUM, FakeFusion, row, run, wrongly_graded

SANDBOX_ERROR = 200, {"status": "SandboxError", "message": "No space left on device", "run_result": None}
STOPPED = 200, {"status": "Failed", "run_result": {"status": "TimeLimitExceeded", "stdout": "", "stderr": ""}}
FORGED = 200, {"status": "Success", "run_result": {"stdout": '{"share": 0, "reason": "", "token": "guess"}\t\n'}}


@pytest.fixture
def fusion(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with FakeFusion() as fake:
        yield fake


def sent(fusion, text):
    return sum(text in body["stdin"] for body in fusion.calls)


def test_each_program_is_one_call_and_no_cheat_earns_anything(fusion):
    right = {"asserts": row(ADD), "piped": row(SUM, PIPED)}
    assert not wrongly_graded(right, 1, REWARD_SANDBOX_URL=f"{fusion.url}/run_code")
    assert len(fusion.calls) == 2
    # With no isolation here, that one would search this machine.
    cheats = {name: row(f"{cheat}add = cheat") for name, (_, cheat) in CHEATS.items() if name != "read_the_tests"}
    assert not wrongly_graded(cheats, 0, REWARD_SANDBOX_URL=fusion.url)


@pytest.mark.parametrize("reply", [SANDBOX_ERROR, STOPPED, FORGED, (504, "Gateway timeout"), (429, ""), (200, [])])
def test_its_own_error_is_no_failed_test(fusion, reply):
    fusion.script = lambda body: len(fusion.calls) == 1 and reply
    assert outcomes(run(row(ADD), REWARD_SANDBOX_URL=fusion.url)) == [("scored", 1)]


def test_a_program_that_breaks_it_every_time_gets_the_worst(fusion):
    fusion.script = lambda body: "# breaks" in body["stdin"] and SANDBOX_ERROR
    rows = row(f"{ADD} # breaks"), row(ADD)
    assert outcomes(run(*rows, REWARD_SANDBOX_URL=fusion.url)) == [("failed", 0), ("scored", 1)]


def test_the_store_keeps_a_verdict_but_not_a_timeout(fusion, tmp_path):
    rows = row(ADD), row(ADD), row("import time\ntime.sleep(5)")
    for _ in range(2):
        results = run(*rows, keys="time_limit = 0.3", REWARD_SANDBOX_URL=fusion.url, REWARD_CACHE_FILE=tmp_path / "c")
        assert outcomes(results) == [("scored", 1), ("scored", 1), ("failed", 0)]
    assert (sent(fusion, "a + b"), sent(fusion, "sleep")) == (1, 2)


@pytest.mark.anyio
async def test_a_timeout_that_is_sent_again_is_not_run_again(fusion, judge, tmp_path):
    (tmp_path / "own.toml").write_text('check = "code"\ntime_limit = 0.3')
    async with scorer(judge, REWARD_SANDBOX_URL=fusion.url, REWARD_PROFILES_DIR=tmp_path) as score:
        for _ in range(2):
            assert outcomes(await score(row("import time\ntime.sleep(5)"), profile="own")) == [("failed", 0)]
            await score.runtime.reload()
    assert len(fusion.calls) == 1


@pytest.mark.anyio
async def test_it_has_an_outage_of_its_own(fusion, judge, monkeypatch):
    timers = {"unavailable_after": 0.2, "probe_interval": 0.05}
    monkeypatch.setattr(config, "sandbox_options", lambda *given: sandbox_options(*given).model_copy(update=timers))
    fusion.script = lambda body: SANDBOX_ERROR
    async with scorer(judge, REWARD_SANDBOX_URL=fusion.url) as score:
        (result,) = await score(row(ADD), profile="code")
        assert (result.status, result.reason) == ("zeroed", "judge_unavailable")
        assert any("REWARD_SANDBOX_URL" in alert.text for alert in score.runtime.alerts.active.values())
        assert outcomes(await score(row(ADD, prompt="Add.", rubric=["return"]))) == [("scored", 1)]
        waiting = asyncio.create_task(score(row(ADD), profile="code", on_outage="wait"))
        fusion.script = lambda body: None
        assert outcomes(await waiting) == [("scored", 1)]


def test_a_package_that_the_server_lacks_makes_a_row_invalid_for_a_right_program_too(fusion):
    tests = "from pytest import approx\nassert add(0.1, 0.2) == approx(0.3)"
    rows = row(f"import pytest\n{ADD}", tests), row("add = max", tests)
    options = {"keys": 'packages = ["pytest"]', "REWARD_SANDBOX_URL": fusion.url}
    assert outcomes(run(*rows, **options)) == [("scored", 1), ("scored", 0)]
    bare = "import sys\nsys.path = [path for path in sys.path if 'site-packages' not in path]\n"
    fusion.script = lambda body: body.update(code=bare + body["code"])
    assert outcomes(run(*rows, **options)) == [("invalid", 0)] * 2
