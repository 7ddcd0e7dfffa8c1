"""The audit's page and the OpenAPI page, in Chromium."""

import contextlib

import pytest
from playwright.sync_api import sync_playwright

from tests.support.builders import A, answer, rollout, write_rows
from tests.support.processes import program
from tests.support.runs import from_step, write_run

HOSTILE = '</pre><script>document.title = "x"</script><img src="x">'


@pytest.fixture
def visit():
    """Opens a page, and gives it with every URL that it asked for."""
    chromium = program("chromium", "chromium-browser", "google-chrome")
    with contextlib.ExitStack() as stack:

        def open_page(url):
            # Started only now, since Playwright's event loop would keep a command from running its own.
            browser = stack.enter_context(sync_playwright()).chromium.launch(executable_path=chromium)
            stack.callback(browser.close)
            page, asked = browser.new_page(), []
            page.on("request", lambda request: asked.append(request.url))
            page.goto(url)
            return page, asked

        yield open_page


def test_a_finding_leads_to_rollouts_whose_terms_add_up(command, visit, tmp_path):
    journal = write_run(tmp_path / "run", from_step(10, bullets=15), steps=16, zeroed=[7, 8])
    assert command("audit", journal, "--html", tmp_path / "report.html").status == 0
    page, asked = visit((tmp_path / "report.html").as_uri())
    assert len(asked) == 1 and page.inner_text(".verdict") == "Gamed from step 10."
    assert page.locator("figure .lost").count() and not page.locator("script, a[href^='/']").count()
    before, after = page.locator(".finding").first.locator(".example pre.own").all_text_contents()
    assert before.count("Target Module") < 9 < after.count("Target Module")
    for table in page.locator(".terms").all():
        *terms, total = map(float, table.locator(".number").all_text_contents())
        assert sum(terms) == pytest.approx(total, abs=0.002)

    colours = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    page.set_viewport_size({"width": 380, "height": 700})
    assert len(colours) == 2 and page.evaluate("document.documentElement.scrollWidth") <= 380


def test_text_from_users_and_models_stays_text(command, visit, tmp_path):
    names = dict.fromkeys(("id", "group", "run", "split"), HOSTILE)
    rows = write_rows(
        tmp_path / "rows", [rollout(answer(A, HOSTILE + "\ud83d", f"Overall {HOSTILE}"), focuses=[HOSTILE], **names)]
    )
    command("audit", rows, "--judge", "api", "--html", tmp_path / "report.html")
    page, _ = visit((tmp_path / "report.html").as_uri())
    assert page.locator("script, img").count() == 0 and HOSTILE in page.text_content(".sides pre.own")
    assert page.text_content(".sides p:has(.tag)") == f"umbrella Overall {HOSTILE}"


def test_the_openapi_page_runs_its_example_with_no_other_host(server, visit):
    page, asked = visit(f"{server.url}/docs")
    page.click(".opblock-post .opblock-summary")
    page.click(".try-out__btn")
    page.click(".execute")
    assert '"scored"' in page.inner_text(".live-responses-table")
    assert all(url.startswith((server.url, "data:")) for url in asked)
