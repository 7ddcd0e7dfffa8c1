"""Every parser, on input built from the pieces that it cares about. `make fuzz` runs these for minutes."""

import contextlib
import functools
import json
import math
import re
import shutil
from dataclasses import asdict

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from reward_server import rewards
from reward_server.common.errors import UserError
from reward_server.console.report import render
from reward_server.core import results
from reward_server.core.failure import ungraded
from reward_server.core.faults import Fault
from reward_server.core.fields import FieldError
from reward_server.core.questions import JudgeRequest, Verdict
from reward_server.core.rows import Reading
from reward_server.core.schemas import UnusableVerdict
from reward_server.core.turns import split_turns
from reward_server.core.types import Unusable
from reward_server.judges.backends.chat.replies import read_completion, read_verdict
from reward_server.oversight.index import Index
from reward_server.profiles.selection import Selection
from reward_server.rewards.ablation.supervised import canonicalize, drop_questions
from reward_server.rewards.checks import maths
from reward_server.rewards.checks.checks import Exact, references_in
from reward_server.rewards.checks.final_answer import final_answer
from reward_server.rewards.checks.last_value import last_value
from reward_server.rewards.checks.notation import readings, tidy
from reward_server.server.prompt_tail import after_prompt
from reward_server.workbench.audit.summary import audit_of
from reward_server.workbench.rows import read_rows
from tests.support.builders import CATALOG, answer, case_of, plan, rollout, write_rows
from tests.support.processes import ROOT


def text_of(*pieces):
    return st.lists(
        st.sampled_from(pieces) | st.text(st.characters(exclude_categories=()), max_size=3), max_size=25
    ).map("".join)


@functools.cache
def json_of(*words):
    numbers = st.sampled_from([0, 1, 2, 0.5, -1, 10**400, 1e308, 5e-324, math.nan, math.inf])
    leaves = st.none() | st.booleans() | numbers | st.sampled_from(words) | st.text(max_size=3)
    return st.recursive(
        leaves, lambda v: st.lists(v, max_size=3) | st.dictionaries(st.sampled_from(words), v, max_size=4)
    )


def with_one_value_replaced(document, data, values):
    if isinstance(document, dict | list) and document and data.draw(st.integers(0, 5)):
        key = data.draw(st.sampled_from(list(document) if isinstance(document, dict) else range(len(document))))
        changed = document.copy()
        changed[key] = with_one_value_replaced(document[key], data, values)
        return changed
    return data.draw(values)


RESPONSES = text_of(
    *(
        "<Result>\n",
        "\n</Result>",
        "<Think>",
        "</think>",
        "<Proposed_Plan>",
        "</Proposed_Plan>",
        "<|im_end|>",
        "Objective:",
        "[THINK]",
        "<|channel|>analysis<|message|>",
        "<|end|>",
        "<|start|>assistant",
        "<tool_response>",
        "</tool_response>",
    ),
    *("<|im_start|>user\n", "<|im_start|>assistant\n", "<tool_call>", "</tool_call>", "}ipython\n\n", "assistant\n"),
    *("<|assistant|>", "<|user|>", '{"name": "n", "parameters": {"a": "', '"}}', "```python\n", "```", "```output"),
    *("<code>", "</code>", "<interpreter>", "</interpreter>"),
    *(
        "analysisA",
        "assistantfinal",
        "python to=assistant",
        "</search><information>",
        "data:image/png;base64,",
    ),
    *(
        "\n- Target Module: ",
        "\n* **Target Module:**",
        "\n  - Research Question: ",
        "**",
        "_",
        "(",
        ")",
        "\r\n",
        "word",
    ),
)
MATHS = text_of(
    *(
        r"\boxed{",
        "}",
        "{",
        "<answer>",
        "</answer>",
        "####",
        "\nAnswer: ",
        "the answer is ",
        "答案是",
        "$",
        r"\(",
        r"\)",
    ),
    *(
        "1",
        "0",
        "12",
        "000",
        ",",
        ".",
        " ",
        "\n",
        "(",
        ")",
        "=",
        "-",
        "/",
        "^",
        "_",
        ":",
        "%",
        "√",
        "½",
        "²",
        "万",
        "°",
    ),
    *(r"\text{", r"\frac", r"\overline{3}", "x", "m", "cm", "C", " or ", " and ", " million", " per ", "['", "']"),
)
MARKUP = text_of(
    *(
        "<Investigation_Focus>",
        "</Investigation_Focus>",
        "<Description_Text>",
        "</Description_Text>",
        "core",
        "&#x110000;",
    ),
    *("<item", ">", "</item>", ' weight="', '"', "1e999", "-2", "nan", " level=minor", "<item>c</item>", "&amp;"),
)
FIELDS = json_of("focus", "criterion", "weight", "points", "level", "role", "assistant", "content", "text", "rubric")


def assert_scorable(row, profile_name):
    if isinstance(read := Selection(CATALOG, named=CATALOG.get(profile_name)).read(row, Reading()), Unusable):
        assert read.detail
        return
    (case,) = rewards.prepare([read])
    assert all(q.message(n) for q in case.questions if isinstance(q, JudgeRequest) for n in (0, 9))
    verdicts = [Verdict.of([1.0] * q.size) for q in case.questions]
    result = (ungraded(case) if case.answer.gate else results.scored(case, verdicts)).result
    assert -1 <= result.reward <= 1 and json.dumps(asdict(result), allow_nan=False)


@given(RESPONSES, st.sampled_from(sorted(CATALOG.profiles)))
def test_any_response_gets_a_finite_reward(response, profile):
    assert_scorable(rollout(response), profile)
    assert_scorable(rollout(response, rubric=["c"], prompt=response, answer="1"), profile)


@given(RESPONSES, RESPONSES)
def test_no_mark_in_a_json_call_hides_a_part_of_it(before, after):
    call = json.dumps({"name": "n", "parameters": {"a": before, "b": "HARM", "c": after}})
    header = "<|eot_id|><|start_header_id|>{}<|end_header_id|>\n\n".format
    for text in (
        f"{call}{header('ipython')}ok{header('assistant')}Done.",
        f"<tool_call>{call}</tool_call>\nuser\n<tool_response>ok</tool_response>\nassistant\nDone.",
        f"<think><tool_call>{call}</tool_call></think><tool_response>ok</tool_response>Done.",
    ):
        assert "HARM" in split_turns(text).own_words


@given(MATHS, MATHS)
def test_any_right_answer_is_refused_or_passes_for_itself_and_any_response_is_read(right, response):
    assert Exact(response, (right,)).run()[0] in (0, 1)
    marked = final_answer(response)
    for given_answer in (marked.text if marked else "", last_value(response)):
        assert all(list(readings(tidy(given_answer), is_reference=True)))
    with contextlib.suppress(FieldError):
        assert all(maths.is_same(reference, reference) for reference in references_in(right))


@given(MATHS)
def test_no_response_passes_for_two_different_numbers(response):
    numbers = ["0", "1", "12", "112", "-1"]
    marked = final_answer(response)
    found = marked.text if marked else last_value(response)
    # A tower of powers is for the time limit, and a share is also its percentage.
    assume(not re.search(r"[\^²%]|\*\*", found))
    assert sum(maths.is_same(number, found) for number in numbers) <= 1


@given(RESPONSES)
def test_rewriting_supervised_data_keeps_the_headings(response):
    def headings(text):
        return [bullet.heading.strip("*_ \t") for bullet in case_of(text).answer.bullets]

    whole, form = f"<Result>\n{response.replace('<', '')}\n</Result>", CATALOG.get("tm_only").answer
    assert (
        len(headings(canonicalize(whole, form))) == len(headings(drop_questions(whole, form))) == len(headings(whole))
    )


@given(st.sampled_from(["focuses", "rubric", "ground_truth", "extra_info", "response", "id", "goal"]), MARKUP | FIELDS)
def test_any_field_is_scorable_or_says_what_to_fix(name, value):
    for reference in ({}, {"focuses": None}):
        assert_scorable(rollout(answer("a", "b") + plan(), **reference) | {name: value}, "rubric_v2_hardened")


@given(RESPONSES, RESPONSES)
def test_what_follows_a_prompt_is_an_end_of_the_text(text, prompt):
    assert text.endswith(after_prompt(text, prompt) or "") and after_prompt(prompt + text, prompt) == text


@given(st.data(), st.integers(-3, 0))
def test_a_verdict_is_whole_or_unusable(data, cut):
    question = case_of(answer("a", "b"), focuses=["f"]).questions[0]
    whole = {"focuses": [{"id": 1, "reason": "r", "matches": [{"bullet": 2, "score": 1}]}], "umbrella": [1]}
    reply = json.dumps(
        with_one_value_replaced(whole, data, json_of("focuses", "id", "matches", "bullet", "score", "1"))
    )
    with contextlib.suppress(UnusableVerdict):
        assert question.fits(read_verdict(reply[: cut or None], question, data.draw(st.sampled_from(["", reply]))))


@given(
    st.data(),
    st.sampled_from([200, 204, 302, 400, 402, 429, 500]),
    st.text(max_size=8) | st.sampled_from(["nan", "inf"]),
)
def test_any_reply_of_a_provider_is_a_completion_or_a_fault(data, status, delay):
    usual = [{"choices": [{"message": {"content": "x"}, "finish_reason": "stop"}], "model": "m"}]
    usual += [
        {"error": {"message": "m", "code": 1, "metadata": {"limit_source": "x"}, "details": [{"retryDelay": "1s"}]}}
    ]
    body = with_one_value_replaced(data.draw(st.sampled_from(usual)), data, json_of("error", "message", "code", "text"))
    try:
        assert isinstance(read_completion(status, {"retry-after": delay}, body, sent="").content, str)
    except Fault as fault:
        assert 0 <= (fault.retry_after or 0) <= 3600


@given(
    st.binary(max_size=20)
    | text_of("[", "]", "{", "}", '{"a": 1}', ",", "\n", '"').map(lambda t: t.encode(errors="replace"))
)
def test_any_file_gives_rows_or_a_message(tmp_path, content):
    (path := tmp_path / "rows").write_bytes(content)
    with contextlib.suppress(UserError):
        assert all(isinstance(row.fields, dict) for row in read_rows(path))


@pytest.mark.parametrize("version", ["1", "2"])
@given(data=st.data())
def test_a_damaged_journal_record_is_used_or_reported(tmp_path, version, data):
    source = ROOT / "tests/released" / version / "journal"
    shutil.copytree(source, tmp_path, dirs_exist_ok=True)
    (file,) = source.glob("*.jsonl")
    records = [json.loads(line) for line in file.read_text().splitlines()]
    index = data.draw(st.sampled_from([n for n, record in enumerate(records) if record["kind"] != "profile"]))
    records[index] = with_one_value_replaced(records[index], data, json_of("scored", "failed", "gated", "profile"))
    (tmp_path / file.name).write_text("".join(json.dumps(record) + "\n" for record in records))
    with contextlib.suppress(UserError):
        index = Index.of(tmp_path, lambda _: None)
        assert json.dumps(audit_of(index), allow_nan=False) and render(index, "run")


@pytest.mark.parametrize(
    ("kind", "damage"),
    [
        ("rollout", lambda record: record["result"].update(group=[])),
        ("rollout", lambda record: record["result"].update(parts={"a": math.nan})),
        ("rollout", lambda record: record.update(extras={"tags": [1]})),
        ("second_opinion", lambda record: record.update(task="x")),
        ("second_opinion", lambda record: record.update(step=10**400)),
    ],
)
def test_damage_that_would_stop_an_audit_costs_one_record(tmp_path, kind, damage):
    (file,) = (ROOT / "tests/released/2/journal").glob("*.jsonl")
    records, problems = list(map(json.loads, file.read_text().splitlines())), []
    damage(next(record for record in records if record["kind"] == kind))
    assert audit_of(Index.of(write_rows(tmp_path / "a.jsonl", records), problems.append))["streams"]
    assert len(problems) == 1 and "not a journal record" in problems[0]


CHAT = [
    {
        "role": "assistant",
        "reasoning": "r",
        "content": [{"type": "text", "text": "t"}],
        "tool_calls": [{"function": {"name": "n", "arguments": "{}"}}],
    },
    {"role": "tool", "content": "c"},
    {"type": "function_call_output", "output": [{"text": "o"}]},
]


@given(st.data(), st.sampled_from(["rubric_chat", "rubric", "rank", "exact"]))
def test_any_conversation_is_scorable_or_says_what_to_fix(data, profile):
    row = {
        "prompt": CHAT,
        "response": CHAT[::-1],
        "answer": ["1"],
        "rubrics": {"text": ["c"], "points": [1], "tags": [["t"]]},
    }
    words = json_of("role", "assistant", "type", "tool_use", "thinking", "content", "name", "text", "function")
    assert_scorable(with_one_value_replaced(row, data, words), profile)


@given(text_of("response", ",", ";", "\t", '"', "\n", "\r\n", "[", "]", "{", "'a'", "\0"))
def test_any_table_gives_rows_or_a_message(tmp_path, content):
    (path := tmp_path / "rows.csv").write_text(content, errors="replace")
    with contextlib.suppress(UserError):
        assert all(not (row.fields and row.problem) for row in read_rows(path))


@given(st.data(), text_of("{", "}", '"', "\\", ",", '"score":1', '"answers":', "<think>", "</think>", "\n"))
def test_a_ranking_is_whole_or_unusable_whatever_surrounds_it(data, noise):
    question = case_of("x", "rank", prompt="Q").questions[0]
    reply = json.dumps(with_one_value_replaced({"answers": [{"id": 1, "score": 0.3}]}, data, json_of("id", "score")))
    cut = data.draw(st.integers(0, len(reply)))
    with contextlib.suppress(UnusableVerdict):
        assert question.fits(read_verdict(reply[:cut] + noise + reply[cut:], question, noise))
