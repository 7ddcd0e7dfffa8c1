"""The console in a real browser."""

import contextlib
import gzip
import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from reward_server.console import pages
from reward_server.console.runs import Run
from reward_server.oversight.history import HistoryKey, RunHistory
from reward_server.server.serve import shows_rollouts
from tests.support.builders import NAMES, A, B, answer, rollout
from tests.support.processes import COMMAND, ROOT, Process, Server, free_port, program, run_command, until
from tests.support.runs import from_step, write_run

HOSTILE = "<img src=x onerror=alert(1)></script>'\""
RUN = Run(RunHistory(HistoryKey("r", "main", "train", "task1", False)), [])
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    page, troubles = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.set_default_timeout(90_000)
    page.on("pageerror", troubles.append)
    page.on("dialog", troubles.append)
    page.on(
        "request", lambda request: request.url.startswith(("http://127.0.0.1", "data:")) or troubles.append(request)
    )
    yield page
    assert not troubles and page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.close()


@contextlib.contextmanager
def console(journal, **variables):
    with Process([*COMMAND, "console", journal, "--port", port := free_port()], port, **variables) as process:
        yield process.url


def test_from_the_verdict_to_a_corrected_grade_that_calibrate_reads(page, tmp_path):
    write_run(tmp_path, from_step(6, bullets=14), run=f"gamed {HOSTILE}", steps=10)
    write_run(tmp_path, from_step(0), run="night", steps=10, zeroed=range(4, 8))
    write_run(tmp_path, from_step(0), "task2", run="fine", steps=10)
    with console(tmp_path) as url:
        page.goto(url)
        expect(page.locator(".verdict")).to_have_text(["Gamed from step 6.", "Steps lost.", "Healthy."])
        expect(page.locator(".run").first).to_contain_text("keep the checkpoint of step 5")
        for box in page.get_by_role("checkbox").all()[:2]:
            box.check()
        page.get_by_role("button", name="Compare").press("Enter")
        expect(page.locator(".wide .legendtext")).to_have_text([f"gamed {HOSTILE}", "night"])
        for name, file in (("gamed", "matches"), ("fine", "labels")):
            page.goto(url)
            page.get_by_role("link", name=name).click()
            page.locator(".wide .nsewdrag").hover()
            expect(page.locator(".hovertext")).to_contain_text(re.compile(r"step \d: -?0\.\d"))
            page.get_by_role("button", name="Open").click()
            page.get_by_label("Order").select_option("high")
            page.get_by_role("button", name="Show").click()
            page.get_by_role("link", name="Open this rollout").first.click()
            for grade in page.get_by_label("Your grade").all():
                grade.select_option("0")
            page.get_by_role("button", name="Save").click()
            page.goto(page.url.partition("#")[0])
            expect(page.get_by_text("Saved.")).to_be_visible()
            done = run_command("calibrate", tmp_path / f"corrections/{file}.jsonl", "--judge", "embedded", "--json")
            (run,) = json.loads(done.stdout)["runs"]
            assert run["n"] == 1 and (run.get("accuracy", 0) > 0.9 or run["precision"] == 0)


def test_a_live_page_follows_the_run_and_shows_hostile_text_as_text(page, judge, tmp_path):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "search", "arguments": HOSTILE}}]}
    turns = [call, {"role": "tool", "content": "x" * 50_000}, {"role": "assistant", "content": HOSTILE}]
    with Server(judge, "--journal", tmp_path) as server:
        page.goto(server.url)
        expect(page.get_by_text("No run has ended a step yet")).to_be_visible()
        server.score({"prompt": HOSTILE, "response": turns, "rubric": [HOSTILE], "id": HOSTILE}, run="live", step=0)
        expect(page.locator(".verdict")).to_have_text(["Too little data.", "Answering."])
        page.get_by_role("link", name="live").click()
        page.get_by_role("button", name="Open").click()
        page.get_by_role("link", name="<img").click()
        expect(page.get_by_text(f"calls search {HOSTILE}")).to_be_visible()
        page.get_by_text("The exchange with the judge").click()
        exchange = {judge.questions[0].user, judge.verdict(judge.questions[0])}
        assert exchange <= set(page.locator("details.group pre").all_text_contents())
        assert not page.locator("main img").count()


def test_a_released_journal_opens_gzipped_and_with_a_torn_file_beside_it(page, tmp_path):
    shutil.copytree(ROOT / "tests/released/1/journal", tmp_path, dirs_exist_ok=True)
    file = next(tmp_path.glob("*.jsonl"))
    (tmp_path / "torn.jsonl").write_bytes(file.read_bytes()[:50])
    file.with_suffix(".jsonl.gz").write_bytes(gzip.compress(file.read_bytes()))
    file.unlink()
    with console(tmp_path, REWARD_PROMPTS_DIR=ROOT / "tests/released/1/prompts") as url:
        page.goto(url)
        page.locator(".run a").first.click()
        page.get_by_role("button", name="Open").click()
        expect(page.locator(".answers article").first).to_contain_text("advantage")
        page.locator(".answers a").first.click()
        (prompt,) = (ROOT / "tests/released/1/prompts").iterdir()
        expect(page.locator("details.group pre").first).to_contain_text(prompt.read_text().strip().splitlines()[-1])


def test_without_a_journal_runs_come_from_memory(judge):
    with Server(judge) as server:
        for step in range(6):
            server.score(*[rollout(answer(*NAMES[: 2 + n % 3]), group=n) for n in range(8)], run="r", step=step)
        until(lambda: "Healthy." in server.http.get("/").text)
        link = re.search(r'href="(/console/run[^"]+)', server.http.get("/").text)[1]
        assert "Mean reward" in server.http.get(link).text
        assert "--journal" in server.http.get(link.replace("/run", "/step") + "&step=1").text


def test_other_pages_can_neither_read_nor_spend(server):
    body, rebound = {"rollouts": [rollout(answer(A, B))]}, {"Host": "evil.example", "Origin": "http://evil.example"}
    assert server.http.get("/", headers={"Host": "evil.example"}).status_code == 403
    for headers in ({"Origin": "http://evil.example"}, {"Origin": "null"}, rebound):
        assert server.http.post("/reward", json=body, headers=headers).status_code == 403
    for headers in ({"Host": "trainers-name:6013"}, {"Origin": server.url}):
        assert server.http.post("/reward", json=body, headers=headers).status_code == 200


@pytest.mark.parametrize(
    ("host", "key", "flag", "shows"),
    [
        ("127.0.0.1", "", False, True),
        ("0.0.0.0", "", False, False),
        ("0.0.0.0", "k", False, True),
        ("0.0.0.0", "", True, True),
    ],
)
def test_an_open_server_keeps_rollouts_to_itself(host, key, flag, shows):
    assert shows_rollouts(host, key, flag) is shows
    private = pages.Ask("step", [RUN.id], {"step": "0"}, None, None, shows, {})
    assert pages.render(private, [RUN]).status == (404 if shows else 403)
