"""The console in a real browser."""

import contextlib
import gzip
import json
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from reward_server.console import pages
from reward_server.oversight.index import Index
from reward_server.server.startup import shows_rollouts
from tests.support.builders import NAMES, A, B, answer, rollout
from tests.support.fake_judge import says
from tests.support.processes import COMMAND, ROOT, Process, Server, free_port, program, run_command, until
from tests.support.runs import Trainer, audited, chat_rows, from_step, refuse, write_chat, write_run

pytestmark = pytest.mark.slow

HOSTILE = "<img src=x onerror=alert(1)></script>'\""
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


def tricked(step):
    own = {"response": "All was checked.", "grades": [1, 1]}
    return [row | (own if n % 4 < step // 4 else {}) for n, row in enumerate(chat_rows(step, 0.3))]


def click_on(page, line, step):
    plot = page.locator(".wide .plot")
    chart, box = json.loads(plot.get_attribute("data-chart")), plot.bounding_box()
    y = next(y for at, y, _ in chart["lines"][line]["points"] if at == step)
    plot.click(position={"x": box["width"] * (step + 0.5) / (chart["steps"][1] + 1), "y": box["height"] * y / 100})


def test_a_point_opens_its_own_run_and_a_lost_step_has_no_value(page, tmp_path):
    lost = {"failure": "judge_deadline", "is_own": False}
    write_chat(tmp_path, lambda step: chat_rows(step, 0.2, **lost if step == 3 else {}), 7, run="low")
    write_chat(tmp_path, lambda step: chat_rows(step, 0.8), 7, run="high", time=1.7e9 + 9)
    with console(tmp_path) as url:
        page.goto(url)
        for box in page.get_by_role("checkbox").all():
            box.check()
        page.get_by_role("button", name="Compare").click()
        for line, name in enumerate(("high", "low")):
            click_on(page, line, 5)
            expect(page).to_have_title(f"{name}, step 5 · reward-server")
            page.go_back()
        page.get_by_role("link", name="low").click()
        page.locator(".wide .plot").hover()
        expect(page.locator("#tip")).to_have_text("low, step 3: lost")


def test_a_narrow_dark_page_leads_from_the_phrase_to_its_answers_and_back_resets_the_filters(page, tmp_path):
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 400, "height": 800})
    with console(write_chat(tmp_path, tricked, 12)) as url:
        page.goto(url)
        expect(page.locator(".run mark")).to_have_text("All was checked")
        for name, mark in (("r", ".phrase mark"), ("Find the answers", "#hits mark"), ("Step 11", "pre.own mark")):
            page.get_by_role("link", name=re.compile(f"^{name}\\b")).first.click()
            expect(page.locator(mark).first).to_have_text("All was checked")
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.get_by_role("link", name="step 11").click()
        page.get_by_label("With a rollout").select_option("gated")
        page.get_by_role("button", name="Show").click()
        expect(page.get_by_text("0 of 12 groups")).to_be_visible()
        page.go_back()
        expect(page.get_by_text("12 of 12 groups")).to_be_visible()
        expect(page.get_by_label("With a rollout")).to_have_value("")


def test_a_refresh_keeps_the_focus_and_what_is_typed(page, tmp_path):
    with Trainer(tmp_path) as trainer:
        trainer.send(0, chat_rows(0))
        audited(tmp_path)
        with console(tmp_path) as url:
            page.goto(url)
            page.get_by_role("link", name="r", exact=True).click()
            page.get_by_role("searchbox").press_sequentially("half")
            for step in range(1, 12):
                trainer.send(step, tricked(step))
            expect(page.locator(".phrase")).to_be_visible()
            page.keyboard.type(" a word")
            expect(page.get_by_role("searchbox")).to_have_value("half a word")


def test_the_first_example_earns_a_reward_and_a_judge_that_gives_no_verdicts_is_red(page, judge):
    with Server(judge) as server:
        page.goto(server.url)
        sent = subprocess.run(
            page.inner_text("#example") + " --noproxy '*'", shell=True, capture_output=True, check=True
        )
        assert json.loads(sent.stdout)["rewards"][0] > 0
        expect(page.locator(".run a")).to_have_text("first")
        judge.script = lambda _: says("I would rather chat.") if _.plan else None
        server.score(*[{"prompt": "Q", "response": f"Hm {n}", "rubric": ["a"]} for n in range(3)])
        expect(page.locator(".judge.bad")).to_contain_text("No verdict on 75%")


def test_from_the_verdict_to_a_corrected_grade_that_calibrate_reads(page, tmp_path):
    write_run(tmp_path, from_step(6, bullets=14), run=f"gamed {HOSTILE}", steps=10)
    write_run(tmp_path, from_step(0), run="night", steps=10, zeroed=range(7, 10))
    write_run(tmp_path, from_step(0), "task2", run="fine", steps=10)
    with console(tmp_path) as url:
        page.goto(url)
        expect(page.locator(".verdict")).to_have_text(["Gamed from step 6.", "Faulty from step 7.", "Healthy."])
        expect(page.locator(".run").first).to_contain_text("keep the checkpoint of step 5")
        for box in page.get_by_role("checkbox").all()[:2]:
            box.check()
        page.get_by_role("button", name="Compare").press("Enter")
        expect(page.locator(".wide .legend span")).to_have_text([f"gamed {HOSTILE}", "night"])
        expect(page.locator(".wide .strip")).to_have_count(2)
        for name, file in (("gamed", "matches"), ("fine", "labels")):
            page.goto(url)
            page.get_by_role("link", name=name).click()
            page.locator(".wide .plot").hover()
            expect(page.locator("#tip")).to_contain_text(re.compile(r"step \d: -?0\.\d"))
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
        expect(page.locator(".verdict")).to_have_text(["Answering.", "Too little data."])
        page.get_by_role("link", name="live").click()
        expect(page.locator(".wide .dots")).to_have_count(1)
        page.get_by_role("button", name="Open").click()
        expect(page.get_by_text("The policy called a tool")).to_be_visible()
        page.get_by_role("link", name="Open this rollout").click()
        expect(page.locator("pre.own")).to_have_text([f"search {HOSTILE}", HOSTILE])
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
        expect(page.locator(".group article").first).to_contain_text("advantage")
        page.locator(".group article a").first.click()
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
def test_an_open_server_keeps_rollouts_to_itself(host, key, flag, shows, tmp_path):
    assert shows_rollouts(host, key, flag) is shows
    index = Index.of(write_chat(tmp_path, tricked, 12), refuse)
    for view in ("step", "search", "run"):
        ask = pages.Ask(view, [index.headlines()[0].id], {"text": "checked"}, None, None, shows, {})
        page = pages.from_journal(tmp_path, ask)
        assert (page.status, "was <mark>checked" in page.html or "All was checked" in page.html) == (
            200 if shows or view == "run" else 403,
            shows,
        )
