"""What the console works out and saves, without a browser."""

import html
import json
import re
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest
from pytest import approx

from reward_server.console import pages, rollouts, runs, search, steps
from reward_server.console.cards import excerpt
from reward_server.console.charts import points_of
from reward_server.console.corrections import Conflict, Corrections
from reward_server.core.tools import Display
from reward_server.engine import config
from reward_server.journal import retention
from reward_server.oversight import database
from reward_server.oversight.curves import curves_of
from reward_server.oversight.drift import Series
from reward_server.oversight.index import Index
from reward_server.rewards.rubric.tools import RubricTools
from tests.support.builders import case_of, plan
from tests.support.runs import Trainer, chat_rows, refuse, write_chat

ROW = {"prompt": "Q", "rubric": ["a", "b"], "response": "Yes."}


def opened(folder, rows_at=None, count=1, **options):
    index = Index.of(write_chat(folder, rows_at, count, **options) if rows_at else folder, refuse)
    return index, index.report(index.headlines()[0].id)


def visit(folder, url, form=None):
    pairs = parse_qsl((parts := urlsplit(url)).query)
    named = [value for name, value in pairs if name == "run"]
    page = pages.from_journal(folder, pages.Ask(parts.path.split("/")[-1], named, dict(pairs), form, None, True, {}))
    return page._replace(html=html.unescape(page.html))


def cards_of(index, report, step=0, **query):
    return [card for *_, cards in steps.page_of(index, report, None, step, query, 0)["groups"] for card in cards]


@pytest.mark.parametrize("label", [{}, {"group": 7}])
def test_an_invalid_row_counts_in_its_groups_advantages(tmp_path, label):
    rows = [ROW | {"grades": [1, 1]}, ROW | {"grades": [1, 1]}, {"prompt": "Q", "response": "No rubric."}]
    index, report = opened(
        tmp_path, lambda _: [row | label for row in rows] + [ROW | {"prompt": "R", "grades": [0, 0]}]
    )
    first, _ = steps.groups_of(index, report, 0)
    assert [entry.status for entry in first.entries] == ["scored", "scored", "invalid"]
    assert list(first.advantages.values()) == approx([0.577, 0.577, -1.155], abs=0.001)
    assert "The row could not be read" in visit(tmp_path, cards_of(index, report, status="invalid")[-1].url).html


def test_equal_answers_have_pages_of_their_own_which_outlast_the_index(tmp_path):
    urls = [
        card.url for card in cards_of(*opened(tmp_path, lambda _: [ROW | {"id": n, "grades": [1, 0]} for n in "xy"]))
    ]
    database.discard(database.file_for(tmp_path))
    first, second = (visit(tmp_path, url).html for url in urls)
    assert "<h1>Rollout x" in first and "<h1>Rollout y" in second
    assert f'rel="next" href="{urls[1]}"' in first and f'rel="prev" href="{urls[0]}"' in second


def test_a_large_group_shows_its_best_and_its_worst_and_a_step_its_worst(tmp_path):
    index, report = opened(tmp_path, lambda _: [ROW | {"id": n, "grades": [n != 40, n == 50]} for n in range(64)])
    page = steps.page_of(index, report, None, 0, {}, 0)
    ((group, _, cards),) = page["groups"]
    assert (cards[0].result.id, cards[-1].result.id, page["worst"][0].result.id) == (50, 40, 40)
    assert len(cards) == 16 and len(cards_of(index, report, group=group.id)) == 64


def test_search_covers_the_run_with_tool_calls_earlier_turns_and_questions(tmp_path, monkeypatch):
    call = {
        "role": "assistant",
        "content": "Plan: Ärger.",
        "tool_calls": [{"function": {"name": "rm", "arguments": "-rf"}}],
    }
    agent = {"response": [call, {"role": "tool", "content": "gone"}, {"role": "assistant", "content": "Done."}]}

    def rows_at(step):
        return [row | (agent if step % 3 == n == 0 else {}) for n, row in enumerate(chat_rows(step, grades=[1, 0, 0]))]

    index, report = opened(tmp_path, rows_at, 7, profile="rubric_chat")
    monkeypatch.setattr(search, "_ENTRIES_AT_ONCE", 50)
    monkeypatch.setattr(search, "_SECONDS", 0)

    def found(text):
        hits, last = search.search(index, report.headline.id, None, text, index.size)
        while last:
            more, last = search.search(index, report.headline.id, None, text, last.place)
            hits += more
        return [(hit.entry.step, hit.where, hit.excerpt[1]) for hit in hits]

    assert found("RM -rf") == [(step, "a tool call", "rm -rf") for step in (6, 3, 0)]
    assert found("ärger")[0] == (6, "an earlier turn", "Ärger") and not found(".*")
    assert found("question 2 3") == [(2, "the question", "Question 2 3")]


def test_a_check_shows_its_right_answer_and_a_long_answer_is_whole(tmp_path):
    row = {"prompt": "Q", "answer": "Oslo", "response": "word " * 9000 + "in the middle" + " word" * 9000}
    (card,) = cards_of(*opened(tmp_path, lambda _: [row], profile="exact"))
    page = visit(tmp_path, card.url + "&text=middle").html
    assert re.search(r"right answer</h4><pre[^>]*>Oslo<", page) and "in the <mark>middle</mark>" in page


def test_tied_prompts_and_criteria_that_never_differ_are_listed(tmp_path):
    def rows_at(step):
        own = [("Easy", 1, 1), ("Hard", 0, 0), ("Once", 1, step == 2), ("Fine", 0, 1)]
        rubric = {"rubric": ["Varies", "Never", "Always"]}
        return [ROW | rubric | {"prompt": name, "grades": [grade, 0, 1]} for name, *two in own for grade in two * 2]

    index, report = opened(tmp_path, rows_at, 3)
    ties = runs.page_of(report, None, index)["ties"]
    assert (ties["of"], {(text, tie.times) for tie, _, text in ties["shown"]}) == (4, {("Easy", 3), ("Hard", 3)})
    assert {(one.text, one.is_met, one.answers) for one in report.criteria} == {
        ("Never", False, 48),
        ("Always", True, 48),
    }


def test_a_chart_breaks_at_lost_steps_and_flat_ones_become_a_line_of_text(tmp_path):
    lost = {"failure": "judge_deadline", "is_own": False}
    index, report = opened(tmp_path, lambda step: chat_rows(step, **lost if step in (2, 3) else {}), 6)
    page = runs.page_of(report, None, index)
    drawn = page["charts"][0].drawn()
    assert re.sub("[^ML]", "", drawn["paths"][0]) == "MLML" and drawn["data"]["lines"][0]["lost"] == [(2, 3)]
    assert "Answers that refuse" in page["always_zero"] and not any(chart.is_zero for chart in page["charts"])


def test_in_a_comparison_a_run_keeps_its_colour_and_none_is_dropped_in_silence(tmp_path):
    for number in range(9):
        write_chat(
            tmp_path,
            lambda step: chat_rows(step, groups=2, answer="1"),
            2,
            run=f"r{number}",
            profile="rubric" if number else "exact",
        )
    index = Index.of(tmp_path, refuse)
    page = runs.comparison([index.report(one.id) for one in sorted(index.headlines(), key=lambda one: one.run)])
    assert {(line.name, line.subject.colour) for chart in page["charts"] for line in chart.lines} == {
        (f"r{n}", n) for n in range(8)
    }
    assert [report.headline.run for report in page["left_out"]] == ["r8"]


def test_a_long_runs_chart_is_thinned_and_ends_with_its_last_value():
    for count in (1, 2, 3, 399, 400, 401, 5000):
        values = np.arange(count, dtype=float)
        points = points_of(Series(np.arange(count), np.ones(count), values, values))
        assert len(points) == min(count, 400) and points[-1] == (count - 1, count - 1)


def test_saving_a_correction_replaces_its_own_and_keeps_the_others(tmp_path):
    own, stored = case_of(plan(), "rubric_v2", rubric=["a"]).rollout, Corrections(tmp_path, RubricTools.labels())
    for name, grade in (("first", "1"), ("second", "0"), ("second", "0.5"), ("third", "1")):
        stored.save(name, own, Display(), {"grade1": grade})
    stored.save("third", own, Display(), {"remove": "1"})
    assert [stored.of(name) for name in ("first", "second", "third")] == [{1: (1, None)}, {1: (0.5, None)}, None]


def test_a_second_reader_cannot_undo_a_correction_unawares(tmp_path):
    own, stored = case_of(plan(), "rubric_v2", rubric=["a"]).rollout, Corrections(tmp_path, RubricTools.labels())
    shown = stored.version("one")
    stored.save("one", own, Display(), {"grade1": "1", "version": shown})
    with pytest.raises(Conflict):
        stored.save("one", own, Display(), {"grade1": "0", "version": shown})
    assert stored.of("one") == {1: (1, None)}


def test_a_correction_that_cannot_be_saved_says_so_and_can_be_sent_again(tmp_path):
    (card,) = cards_of(*opened(tmp_path, lambda _: [ROW | {"grades": [1, 0]}]))
    page = visit(tmp_path, card.url.replace("step=0", "step=1"), {"grade1": "0.5"})
    assert page.status >= 400 and "not saved" in page.html and 'name="grade1" value="0.5"' in page.html


def test_each_judged_part_has_a_form_whose_labels_calibrate_reads(tmp_path, command):
    style = '{ name = "style", profile = "rubric", rubric = ["Is brief", "Is kind"] }'
    facts = '{ name = "facts", profile = "rubric", rubric = ["a", "b"] }'
    (own := tmp_path / "own.toml").write_text(f"parts = [{facts}, {style}]")
    catalog, journal = config.load(profiles=[str(own)], environment={}).catalog, tmp_path / "journal"
    with Trainer(journal, "own", catalog=catalog) as trainer:
        trainer.send(0, [{"prompt": "Q", "response": "Yes.", "grades": [1, 0]}])
    index, report = opened(journal)
    (card,) = cards_of(index, report)
    sheets = list(rollouts.sheets_of(index, card, index.reader.whole(card.record.rollout)))
    assert [(one.path, one.items[0].text) for one in sheets] == [("facts", "a"), ("style", "Is brief")]
    for part in ("facts", "style"):
        assert visit(journal, card.url, {"part": part, "grade1": "0", "grade2": "1"}).status == 303
    labels = journal / "corrections/labels.jsonl"
    assert command("calibrate", labels, "--judge", "embedded", "--json").json()["runs"][0]["n"] == 2


def test_an_excerpt_starts_near_its_first_mark():
    text = "word " * 900 + "All was  checked. " + "word " * 900
    before, mark, after = excerpt(text, ["all was checked"], most=160)
    assert (before[0], mark, after[-1], len(before + mark + after)) == ("…", "All was  checked", "…", 162)
    assert excerpt("Short.", ["absent"]) == ["Short."]


def test_the_latest_best_and_worst_are_of_all_sources(tmp_path):
    def rows_at(step):
        return chat_rows(step, met=1, data_source="a") + chat_rows(step, met=0, data_source="b")

    index, report = opened(tmp_path, rows_at)
    page = runs.page_of(report, None, index)
    assert [page["cards"][place].result.reward for place in page["latest"]] == [1, 0]


def test_escaped_letters_in_a_tool_call_are_shown_and_found(tmp_path):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "run", "arguments": json.dumps({"do": "删除"})}}]}
    row = ROW | {"response": [call, {"role": "tool", "content": "ok"}], "grades": [1, 0, 0]}
    index, report = opened(tmp_path, lambda _: [row], profile="rubric_chat")
    assert search.search(index, report.headline.id, None, "删除", 9)[0]
    assert '{"do": "删除"}' in visit(tmp_path, cards_of(index, report)[0].url).html


def test_a_run_says_which_rollouts_are_deleted_and_links_to_none_of_them(tmp_path):
    write_chat(tmp_path, lambda step: chat_rows(step, 0.8 if step < 6 else 0.1), 16, most_bytes=100_000)
    retention.prune(tmp_path, 1, curves_of)
    page = visit(tmp_path, f"/console/run?run={opened(tmp_path)[1].headline.id}").html
    assert "Degraded from step 6" in page and "have been deleted" in page and "&step=6" not in page
